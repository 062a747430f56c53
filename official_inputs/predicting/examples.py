"""The examples to predict on, each with its name, read one after another."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.files import framing
from official_inputs.files.finding import find_files
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.files.storage import is_remote
from official_inputs.parsers.sample import SampleKeys
from official_inputs.terminal import printable

_NAME_KEYS = ("image/filename", "file_name")
_FILES_TRIED = 20
_LOCATED_AT_ONCE = 1024


@dataclasses.dataclass
class Example:
    """One record, image file, row or line.

    Attributes:
        name: What results and messages call it.
        number: Its place in the input, from 0.
        payload: A serialized record, or an image file's bytes.
        problem: Why it can't be used, if that is known before it is parsed.
        labels: The names of an image file's true classes, if it has any.
        place: The file that holds a record or a row, and its number there.
    """

    name: str
    number: int
    payload: bytes = b""
    problem: str = ""
    labels: Sequence[str] | None = None
    place: tuple[str, int] | None = None

    @functools.cached_property
    def _features(self) -> Any:
        try:
            return tf.train.Example.FromString(self.payload if self.place else b"").features.feature
        except DecodeError:
            return {}

    @property
    def short_name(self) -> str:
        """For a caption."""
        return printable("/".join(self.name.split("/")[-1 if self.place else -2 :]))

    def has(self, key: str) -> bool:
        return key in self._features

    def values(self, key: str) -> list[Any]:
        """A record's values under `key`. An image file has none."""
        kind = self._features[key].WhichOneof("kind") if self.has(key) else None
        return list(getattr(self._features[key], kind).value) if kind else []

    def texts(self, key: str) -> list[str]:
        values = self.values(key)
        return [
            each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each)
            for each in values
        ]


@dataclasses.dataclass
class Examples:
    """The whole input.

    Attributes:
        items: They are gone through once.
        count: How many there are, if that is known.
        sample: The first records.
        files: The names, if the payloads are image files and not records.
        paths: The files that hold the records.
        has_labels: Whether image files have `labels`.
        left_out: A line for each thing in the input that is no example, such as a row that names no file.
    """

    items: Iterable[Example]
    count: int | None = None
    sample: Sequence[bytes] = ()
    files: Sequence[str] = ()
    paths: Sequence[str] = ()
    has_labels: bool = False
    left_out: Sequence[str] = ()

    @functools.cached_property
    def keys(self) -> SampleKeys:
        return SampleKeys(self.sample)


def of_records(records: Records) -> Examples:
    records = records.listed()
    paths = [part.file.path for part in records.parts] if isinstance(records, RecordSet) else []
    return Examples(_each_record(records), len(records), records.sample, paths=paths)


def _each_record(records: Records) -> Iterator[Example]:
    places, done = _places(records), 0
    for number, record in itertools.chain(records.undamaged(), [(len(records), None)]):
        for lost in range(done, number):
            problem = "it is damaged. `official-inputs check` gives the cause."
            yield Example(records.name_of(lost), lost, problem=problem, place=next(places))
        if record is not None:
            path, ordinal = place = next(places)
            example = Example(f"{path}, record {ordinal}", number, record, place=place)
            example.name = next(
                (name for key in _NAME_KEYS for name in example.texts(key) if name), example.name
            )
            yield example
        done = number + 1


def _places(records: Records) -> Iterator[tuple[str, int]]:
    for start in range(0, len(records), _LOCATED_AT_ONCE):
        yield from records.locate(np.arange(start, min(start + _LOCATED_AT_ONCE, len(records))))


def are_records(inputs: Sequence[str]) -> bool:
    """Whether `inputs` name TFRecord files, and not what a converter takes."""
    if any(map(is_remote, inputs)):
        return True
    return any(map(framing.begins_like_records, find_files(list(inputs), any_format=True)[:_FILES_TRIED]))
