"""The examples to predict on, each with its name, read one after another."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from official_inputs.files.record_set import Records
from official_inputs.parsers.sample import SampleKeys
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Problem, Report
from official_inputs.sources.columns import features_of
from official_inputs.terminal import printable

_NAME_KEYS = ("image/filename", "file_name")
_SAMPLE = 32
_LOCATED_AT_ONCE = 1024


@dataclasses.dataclass
class Example:
    """One record, image file, row or line.

    Attributes:
        name: What results and messages call it.
        number: Its place in the input, from 0.
        payload: A serialized record. That of an image file has only the image.
        problem: Why it can't be used, if that is known before it is parsed.
        labels: The names of an image file's true classes, if it has any.
        place: The file that holds a record or a row, and its number there.
        is_raw: Whether nothing has tried to decode its image yet.
    """

    name: str
    number: int
    payload: bytes = b""
    problem: str = ""
    labels: Sequence[str] | None = None
    place: tuple[str, int] | None = None
    is_raw: bool = False

    @functools.cached_property
    def _features(self) -> Any:
        return features_of(self.payload) if self.place else {}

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
        files: The names, if the input is image files.
        paths: The files that hold the records.
        has_labels: Whether image files have `labels`.
        left_out: What in the input is no example, such as a row that names no file. It may grow meanwhile.
    """

    items: Iterable[Example]
    count: int | None = None
    sample: Sequence[bytes] = ()
    files: Sequence[str] = ()
    paths: Sequence[str] = ()
    has_labels: bool = False
    left_out: Sequence[Problem] = ()

    @functools.cached_property
    def keys(self) -> SampleKeys:
        return SampleKeys(self.sample)


def of_records(records: Records) -> Examples:
    records = records.listed()
    return Examples(_each_record(records), len(records), records.sample, paths=records.record_files)


def _each_record(records: Records) -> Iterator[Example]:
    places, done = _places(records), 0
    for number, record in itertools.chain(records.undamaged(), [(len(records), None)]):
        for lost in range(done, number):
            problem = "it is damaged. `official-inputs check` gives the cause."
            yield Example(records.name_of(lost), lost, problem=problem, place=next(places))
        if record is not None:
            path, ordinal = place = next(places)
            yield _named(Example(f"{path}, record {ordinal}", number, record, place=place))
        done = number + 1


def _places(records: Records) -> Iterator[tuple[str, int]]:
    for start in range(0, len(records), _LOCATED_AT_ONCE):
        yield from records.locate(np.arange(start, min(start + _LOCATED_AT_ONCE, len(records))))


def of_rows(rows: Iterable[Example], count: int | None, report: Report) -> Examples:
    """Examples that are converted as they are asked for. The first are looked at now."""
    rows = iter(rows)
    first = list(itertools.islice(rows, _SAMPLE))
    sample = [each.payload for each in first if not each.problem]
    return Examples(itertools.chain(first, rows), count, sample, left_out=report.left_out)


def of_conversion(conversion: Conversion) -> Examples:
    """The records that a fitted `conversion` would write, without writing them."""

    def rows() -> Iterator[Example]:
        for number, (record, where, row) in enumerate(conversion.records()):
            name = where if row is None else f"{where} {row:,}"
            yield _named(Example(name, number, record, place=(where, row or 0), is_raw=True))

    return of_rows(rows(), conversion.plan.count, conversion.report)


def _named(example: Example) -> Example:
    example.name = next((name for key in _NAME_KEYS for name in example.texts(key) if name), example.name)
    return example
