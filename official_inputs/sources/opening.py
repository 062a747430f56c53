"""The source at a path that a command or a config names: records, or a folder or list of images."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from official_inputs.errors import InputWarning
from official_inputs.files.finding import Files
from official_inputs.files.images.recognising import images_at
from official_inputs.sources.images import Images
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords

_opened: set[tuple[str, Any]] = set()


def source_at(
    files: Files,
    *,
    split: str | None = None,
    of_images: Mapping[str, Any] | None = None,
    is_multilabel: bool = False,
    **of_records: Any,
) -> IndexedSource:
    """`of_images` are arguments of `Images`, and `of_records` of `TFRecords`. Empty ones are not given."""
    if (path := images_at(files, split)) is None:
        refuse_for_records(files, of_images or {})
        return TFRecords(files, split=split, **of_records)
    for name, value in of_records.items():
        if value and (name, value) != ("rows_per_record", 1):
            way_out = "set OFFICIAL_INPUTS_CACHE" if name == "index" else "convert them"
            raise ValueError(
                f"{name}={value!r} goes with records, and {path} is images. Remove it, or {way_out}."
            )
    arguments = arguments_for(path, of_images or {}, is_multilabel)
    with _remarking_once((path, arguments["labels"])):
        return Images(path, **arguments)


def arguments_for(path: str, given: Mapping[str, Any], is_multilabel: bool) -> dict[str, Any]:
    """A model that predicts several classes parts a list's cells, but not the names of folders."""
    labels = "several" if is_multilabel and not os.path.isdir(path) else "one"
    return {"labels": labels} | {name: value for name, value in given.items() if value}


def for_other_split(path: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of one split's arguments that hold for the one at `path` too. Its images may lie elsewhere."""
    shared = ["classes"] if os.path.isdir(path) else ["classes", "labels", "path_column", "label_column"]
    return {name: given.get(name) for name in shared}


def refuse_for_records(files: Files, of_images: Mapping[str, Any]) -> None:
    """Raises for images among other paths, as a shell makes of `photos/*`, and for options of images."""
    names = files if isinstance(files, list | tuple) else []
    for path in filter(None, map(images_at, names if names[1:] else [])):
        raise ValueError(
            f"{path} is images, and one of {len(names):,} paths. Give a single folder that has a folder for "
            "each class, or a single list."
        )
    for name in filter(of_images.get, of_images):
        raise ValueError(f"{name} goes with a folder or list of images, and {files!r} is none. Remove it.")


@contextlib.contextmanager
def _remarking_once(key: tuple[str, Any]) -> Iterator[None]:
    """An experiment opens its data several times, and what there is to say is said at the first."""
    if key not in _opened:
        yield
        _opened.add(key)
        return
    log = logging.getLogger("official_inputs.problems")
    level = log.level
    try:
        log.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)
            yield
    finally:
        log.setLevel(level)
