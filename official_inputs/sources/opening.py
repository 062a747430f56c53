"""The source at a path that a command or a config names: records, or a folder or list of images."""

import os
from collections.abc import Iterable
from typing import Any

from official_inputs.files.finding import Files
from official_inputs.files.images.recognising import images_at
from official_inputs.sources.images import Images
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords


def labels_at(path: str, is_multilabel: Any) -> str:
    """`Images`' argument. A folder's name is one class, also for a model that predicts several."""
    return "several" if is_multilabel and not os.path.isdir(path) else "one"


def refuse_images_among(files: Files) -> None:
    """Raises for images among other paths, as a shell makes of `photos/*`."""
    names = files if isinstance(files, list | tuple) else []
    for path in filter(None, map(images_at, names if names[1:] else [])):
        raise ValueError(
            f"{path} is images, and one of {len(names):,} paths. Give a single folder that has a folder for "
            "each class, or a single list."
        )


def source_at(
    files: Files,
    *,
    split: str | None = None,
    classes: str | Iterable[str] | None = None,
    is_multilabel: bool = False,
    **of_records: Any,
) -> IndexedSource:
    """`classes` and `is_multilabel` are for images. `of_records` are further arguments of `TFRecords`."""
    if (path := images_at(files, split)) is None:
        refuse_images_among(files)
        if classes:
            raise ValueError(
                f"classes numbers the labels of image files, but {files!r} is records. Remove it."
            )
        return TFRecords(files, split=split, **of_records)
    for name, value in of_records.items():
        if value and (name, value) != ("rows_per_record", 1):
            way_out = (
                "set OFFICIAL_INPUTS_CACHE" if name == "index" else "use `official-inputs convert images`"
            )
            raise ValueError(
                f"{name}={value!r} goes with records, and {path} is images. Remove it, or {way_out}."
            )
    return Images(path, classes=classes or None, labels=labels_at(path, is_multilabel))
