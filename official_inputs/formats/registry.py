"""The formats that there are, and which of them a path has."""

import importlib
from typing import cast

from official_inputs.files import anywhere
from official_inputs.files.listing import entries
from official_inputs.files.split_names import split_of, splits_among
from official_inputs.formats.plan import Format
from official_inputs.problems import Refusal, option

# Each is a module of this room. Of those that recognise a path, the first counts.
NAMES = (
    "records",
    "parquet",
    "webdataset",
    "yolo",
    "coco",
    "voc",
    "segmentation",
    "images",
    "jsonl",
    "criteo",
    "csv",
    "text",
)


def format_named(name: str) -> Format:
    return cast(Format, importlib.import_module(f"official_inputs.formats.{name}"))


def recognised(path: str) -> str | None:
    """The name of the format that `path` has, if any."""
    return next((name for name in NAMES if format_named(name).recognises(path)), None)


def splits_of(name: str, path: str) -> list[str]:
    """The values for the option `split` that the names in `path` show. A format may know better."""
    if own := getattr(format_named(name), "splits", None):
        return list(own(path))
    names = splits_among(entry.name for entry in entries(path)) if anywhere.isdir(path) else []
    return sorted({str(split_of(each)) for each in names})


def format_of(path: str) -> str:
    if name := recognised(path):
        return name
    raise Refusal(path, "its format can't be told", f"Name it with {option('format')}: {', '.join(NAMES)}.")
