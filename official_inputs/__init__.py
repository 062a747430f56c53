"""An exact, resumable and fast input function for Keras, Orbit and Model Garden."""

import importlib
from typing import TYPE_CHECKING, Any

from official_inputs import cluster
from official_inputs.errors import DataError
from official_inputs.modes import Mode

if TYPE_CHECKING:
    from official_inputs import garden, legacy
    from official_inputs.batching.buckets import Bucket
    from official_inputs.callbacks import BackupAndResume
    from official_inputs.input_fn import InputFn
    from official_inputs.parsers.parser import Parser
    from official_inputs.parsers.registry import make_parser, register_parser
    from official_inputs.saving import load, save
    from official_inputs.service.options import Service
    from official_inputs.sources.mix import Mix
    from official_inputs.sources.stream import Stream
    from official_inputs.sources.tfds import Tfds
    from official_inputs.sources.tfrecords import TFRecords

__version__ = "0.1.0"

__all__ = [
    "BackupAndResume",
    "Bucket",
    "DataError",
    "InputFn",
    "Mix",
    "Mode",
    "Parser",
    "Service",
    "Stream",
    "TFRecords",
    "Tfds",
    "cluster",
    "garden",
    "legacy",
    "load",
    "make_parser",
    "register_parser",
    "save",
]

# These load on first use, because importing TensorFlow takes seconds and `--help` needs none of it.
_HOMES = {
    "BackupAndResume": "callbacks",
    "Bucket": "batching.buckets",
    "InputFn": "input_fn",
    "Mix": "sources.mix",
    "Parser": "parsers.parser",
    "Service": "service.options",
    "Stream": "sources.stream",
    "Tfds": "sources.tfds",
    "TFRecords": "sources.tfrecords",
    "load": "saving",
    "make_parser": "parsers.registry",
    "register_parser": "parsers.registry",
    "save": "saving",
}


def __getattr__(name: str) -> Any:
    if name in ("garden", "legacy"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
