"""What a command or a config names: records, or a path in any format with its options."""

import contextlib
import dataclasses
import functools
import inspect
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from official_inputs.errors import DataError, InputWarning, StorageError
from official_inputs.files.finding import Files, find_files
from official_inputs.files.storage import is_remote
from official_inputs.formats import registry
from official_inputs.prepare.conversion import Conversion
from official_inputs.prepare.other_splits import options_like
from official_inputs.problems import Report
from official_inputs.sources import Source
from official_inputs.sources.converted import Converted, format_and_options
from official_inputs.sources.images import Images
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords

RECORDS, IMAGES = "records", "images"
_RECORDS_NAME = re.compile(r"\.(tf)?rec[^/]*$|-\d+-of-\d+$", re.IGNORECASE)
_ONLY_OF_IMAGES = {"labels", "path_column", "label_column"}
_opened: set[tuple[Any, ...]] = set()


@dataclasses.dataclass(frozen=True)
class Input:
    """Data by its name. Making one reads nothing.

    Attributes:
        files: Records, as for `TFRecords`, or one path in any format.
        split: The one to take, where there are several.
        options: The arguments of `Converted`. `like` is the training data's path, or a mapping with the
            fields of its `Input`. Those that are None or empty are not given.
        classifies: Whether it is for a classifier of images, to which boxes or masks beside them are nothing.
        is_multilabel: Whether that predicts several classes.
    """

    files: Files
    split: str | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    classifies: bool = False
    is_multilabel: bool = False

    @property
    def names(self) -> list[Any]:
        return list(self.files) if isinstance(self.files, list | tuple) else [self.files]

    @property
    def path(self) -> str:
        """The one path, where the format is not that of records."""
        return os.path.expanduser(self.names[0])

    @property
    def given(self) -> dict[str, Any]:
        """The options that are not empty."""
        return {name: value for name, value in self.options.items() if value not in (None, "", (), [])}

    @functools.cached_property
    def format(self) -> str:
        """The format's name. What no format recognises counts as records, whose reader names the cause."""
        if len(self.names) != 1:
            return RECORDS
        name = self.given.get("format") or _format_at(self.names[0])
        if name in (RECORDS, IMAGES) or "format" in self.given:
            return name
        if self.classifies and name in ("yolo", "coco", "voc", "segmentation"):
            return IMAGES if registry.format_named(IMAGES).recognises(self.path) else name
        is_list = name in ("csv", "text") and not {"label", "tokenize"} & self.given.keys()
        return IMAGES if is_list and (self.classifies or _ONLY_OF_IMAGES & self.given.keys()) else name

    @property
    def is_records(self) -> bool:
        """Whether it is read as it lies. Records are converted only if that is asked for, as to tokenize."""
        return self.format == RECORDS and (len(self.names) != 1 or "format" not in self.given)

    def fields(self) -> dict[str, Any]:
        """Returns plain values, as the option `like` takes them."""
        fields = {**dataclasses.asdict(self), "options": self.given}
        return {name: value for name, value in fields.items() if value}

    def splits(self) -> list[str]:
        """The splits that `split` can choose among, as far as names show."""
        return [] if self.is_records else registry.splits_of(self.format, self.path)

    def open(self, **of_records: Any) -> IndexedSource:
        """Returns the source. `of_records` are arguments of `TFRecords`, and empty ones are not given."""
        if self.is_records:
            self.check_records()
            return TFRecords(self.files, split=self.split, **of_records)
        arguments = self._arguments()
        for name, value in of_records.items():
            if name == "rows_per_record" and self.format != IMAGES:
                if value != 1:
                    arguments[name] = value
            elif value and (name, value) != ("rows_per_record", 1):
                way_out = "set OFFICIAL_INPUTS_CACHE" if name == "index" else "convert them"
                raise ValueError(
                    f"{name}={value!r} goes with records, and {self.path} is {self.format}. Remove it, or "
                    f"{way_out}."
                )
        like = self._like()
        if self.format != IMAGES or like or arguments.keys() - inspect.signature(Images).parameters.keys():
            return Converted(self.path, format=self.format, like=like, **arguments)
        with _remarking_once((os.path.abspath(self.path), self.split, arguments.get("labels"))):
            return Images(self.path, **arguments)

    def conversion(self, report: Report, **defaults: Any) -> Conversion:
        """Returns the plan and steps that `open` would take, for a command that stores no records.

        `defaults` are options that count where the format has them and they are not given.
        """
        fields = {field.name for field in dataclasses.fields(registry.format_named(self.format).Options)}
        values = {name: value for name, value in defaults.items() if name in fields} | self._arguments()
        name, options = format_and_options(self.path, self.format, values)
        if like := self._like():
            options = options_like(options, like.info, wholly=True)
        return Conversion(name, options, report)

    def _arguments(self) -> dict[str, Any]:
        arguments = {name: value for name, value in self.given.items() if name not in ("format", "like")}
        # A model that predicts several classes splits a list's cells, but not the names of folders.
        if self.format == IMAGES and self.is_multilabel and not os.path.isdir(self.path):
            arguments.setdefault("labels", "several")
        return arguments | ({"split": self.split} if self.split else {})

    def _like(self) -> Any:
        if not (like := self.given.get("like")):
            return None
        return (Input(**like) if isinstance(like, Mapping) else Input(like)).open()

    def check_records(self) -> None:
        """Raises for a converter's options, and for paths of another format that a shell has made.

        A stray file among records is left to their reader, so that `check` lists it and goes on.
        """
        several = self.names if self.names[1:] else []
        others = [(path, name) for path in several if (name := _format_at(path)) != RECORDS]
        if 2 * len(others) > len(self.names):
            path, name = others[0]
            raise ValueError(
                f"{path} is {name}, and one of {len(self.names):,} paths. Give a single folder, file or "
                "list, or a pattern in quotes."
            )
        if unused := self.given.keys() - {"max_left_out"}:
            raise ValueError(
                f"{min(unused)} goes with a folder or list of images, or with data to convert, and "
                f"{self.files!r} is records. Remove it."
            )


def as_source(files: Source | Files) -> Source:
    """A bare path stands for `TFRecords`. For another format, the error names the source that reads it."""
    if isinstance(files, Source):
        return files
    is_table = (
        isinstance(files, Mapping)
        or (isinstance(files, np.ndarray) and files.dtype.kind not in "USO")
        or hasattr(files, "columns")
    )
    is_list = isinstance(files, list | tuple) and not all(
        isinstance(each, str | os.PathLike) for each in files
    )
    is_data_set = hasattr(files, "__getitem__") and not isinstance(
        files, str | bytes | list | tuple | np.ndarray
    )
    if is_table or is_data_set or (is_list and hasattr(files[0], "shape")):  # type: ignore[index]
        kind = "Arrays" if is_table or is_list else "Indexable"
        raise ValueError(f"A {type(files).__name__} is no source by itself. Pass oi.{kind}(data).")
    try:
        return TFRecords(files)
    except StorageError:
        raise
    except DataError:
        if (given := Input(files)).is_records:
            raise
    source = "oi.Images" if given.format == IMAGES else "oi.Converted"
    raise DataError(
        f"{given.path} has the format {given.format}, and a bare path stands for TFRecords. "
        f"Pass {source}({given.path!r})."
    )


def _format_at(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or is_remote(path := os.path.expanduser(path)):
        return RECORDS
    # By their names too, so that damaged records are never converted as something else.
    with contextlib.suppress(ValueError, OSError):
        if any(map(_RECORDS_NAME.search, find_files(path, allow_gaps=True))):
            return RECORDS
    return registry.recognised(os.fspath(path)) or RECORDS


@contextlib.contextmanager
def _remarking_once(key: tuple[Any, ...]) -> Iterator[None]:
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
