"""Finds and reads what `check` is given, and goes on after damage."""

import dataclasses
import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

from official_inputs.errors import DataError, StorageError
from official_inputs.files import finding, framing
from official_inputs.files.access import entries_of
from official_inputs.files.suffixes import Suffix
from official_inputs.formats.images import ImagePlan
from official_inputs.info.data_info import info_of_files
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Problem, Refusal, Report
from official_inputs.progress import progress_bar
from official_inputs.sources.images import worth_listing
from official_inputs.sources.opening import Input

# Enough to spread the cost of calling TensorFlow, and little to hold.
CHUNK_RECORDS = 4096
CHUNK_BYTES = 8 * 2**20


class Damage(NamedTuple):
    """One problem that `check` lists.

    `record` is an ordinal, or None for damage to a whole file. `message` names the file and the record too.
    """

    kind: str  # "missing", "unreadable", "file", "record", "left out", "parser" or "mask".
    file: str
    record: int | None
    message: str


class Chunk(NamedTuple):
    """One or more sound records of a file, and their ordinals. Or else converted ones, which have `paths`."""

    path: str
    ordinals: list[int]
    records: list[bytes]
    paths: Sequence[str] = ()

    def location(self, index: int) -> tuple[str, int | None]:
        return (self.paths[index], None) if self.paths else (self.path, self.ordinals[index])


OnDamage = Callable[[Damage], None]


def without_pointer(message: object) -> str:
    return str(message).replace(framing.SEE_CHECK, "")


def present_files(names: Sequence[str], split: str | None, report: OnDamage) -> list[str]:
    """The files that `names` match. It reports those that are missing, and raises if none is there."""
    try:
        paths = finding.find_files(names, split, allow_gaps=True)
    except StorageError:
        raise
    except DataError:
        paths, missing = _one_by_one(names, split)
        if not paths:
            raise
        for damage in missing:
            report(damage)
    for path in _missing_shards(paths):
        report(Damage("missing", path, None, f"{path} is missing. Copy the data again."))
    return paths


def _one_by_one(names: Sequence[str], split: str | None) -> tuple[list[str], list[Damage]]:
    paths, missing = [], []
    for name in names:
        try:
            paths += finding.find_files(name, split, allow_gaps=True)
        except StorageError:
            raise
        except DataError as error:
            if "," not in name:
                missing.append(Damage("missing", name, None, str(error)))
                continue
            found, absent = _one_by_one([part.strip() for part in name.split(",") if part.strip()], split)
            paths, missing = paths + found, missing + absent
    return sorted(paths), missing


def _missing_shards(paths: Sequence[str]) -> Iterator[str]:
    """The shards that are missing from each `-of-N` set that one of `paths` belongs to.

    It lists the folders, since a shell that expands a pattern leaves no trace of what didn't match.
    """

    def set_of(path: str) -> tuple[str, str] | None:
        shard = finding.SHARD_NAME.fullmatch(path)
        return (shard["stem"], shard["rest"]) if shard else None

    wanted = set(filter(None, map(set_of, paths)))
    folders = sorted({posixpath.dirname(stem) for stem, _ in wanted})
    beside = (posixpath.join(folder, name) for folder in folders for name in entries_of(folder))
    for missing, _ in finding.missing_shards(sorted(path for path in beside if set_of(path) in wanted)):
        yield from missing


def read_chunks(paths: Sequence[str], report: OnDamage) -> Iterator[Chunk]:
    with progress_bar("Checking", unit=" records", leave=False) as bar:
        for done, path in enumerate(paths):
            bar.set_postfix_str(f"file {done + 1:,} of {len(paths):,}", refresh=False)
            for chunk in _chunks_of(path, report):
                yield chunk
                bar.update(len(chunk.records))


def _chunks_of(path: str, report: OnDamage) -> Iterator[Chunk]:
    chunk, size, ordinal, end = Chunk(path, [], []), 0, -1, None
    try:
        for ordinal, record in enumerate(framing.read_file(path)):
            if isinstance(record, DataError):
                report(Damage("record", path, ordinal, without_pointer(record)))
                continue
            chunk.ordinals.append(ordinal)
            chunk.records.append(record)
            size += len(record)
            if len(chunk.records) == CHUNK_RECORDS or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = Chunk(path, [], []), 0
    except DataError as error:
        kind = "unreadable" if isinstance(error, StorageError) else "file"
        hides_more = ordinal >= 0 and kind == "file"
        end = without_pointer(error) + (" Nothing after it in this file can be read." if hides_more else "")
    if chunk.records:
        yield chunk
    if end:
        report(Damage(kind, path, ordinal + 1 if ordinal >= 0 else None, end))


class CheckedFiles:
    """Finds the `inputs`, and reports what is missing or left out.

    Attributes:
        paths: The files that hold the examples.
    """

    def __init__(self, inputs: Sequence[Input], report: OnDamage) -> None:
        self._report, self._conversions = report, list[Conversion]()
        records = [name for each in inputs if each.is_records for name in each.names]
        self._records = present_files(records, inputs[0].split, report) if records else []
        self.paths = list(self._records)
        for each in (each for each in inputs if not each.is_records):
            self._conversions.append(conversion := each.conversion(_Losses(), max_left_out=1))
            if isinstance(plan := conversion.plan, ImagePlan):  # In the user's order, and not shuffled.
                images = sorted(plan.images, key=lambda image: image.place)
                conversion.plan = dataclasses.replace(plan, parts=[images] if images else [])
                self.paths += [image.path for image in images]
            else:
                self.paths += filter(os.path.isfile, plan.files)
        self._converted_names: list[str] = []

    @functools.cached_property
    def _stored_names(self) -> list[str]:
        try:
            return list(info_of_files(self._records).class_names.values())
        except DataError as error:
            message = f"The masks' class list can't be used: {error}"
            self._report(Damage("file", self._records[0], None, message))
            return []

    def class_names(self) -> list[str]:
        """Returns those of the masks. Those of a conversion are known only at its end."""
        return self._converted_names or self._stored_names

    def chunks(self) -> Iterator[Chunk]:
        if self._records:
            yield from read_chunks(self._records, self._report)
        for conversion in self._conversions:
            yield from self._converted(conversion)

    def _converted(self, conversion: Conversion) -> Iterator[Chunk]:
        plan, report = conversion.plan, cast(_Losses, conversion.report)
        paths = {image.name: image.path for image in plan.images} if isinstance(plan, ImagePlan) else {}
        records, places, size, refusal = list[bytes](), list[str](), 0, None
        conversion.fit()
        try:
            for record, where, number in conversion.records():
                records.append(record)
                places.append(paths.get(where, where) if number is None else f"{where} {number:,}")
                size += len(record)
                if len(records) == CHUNK_RECORDS or size >= CHUNK_BYTES:
                    yield Chunk("", [], records, places)
                    records, places, size = [], [], 0
            companions = (step.companions().get(Suffix.CLASSES, "") for step in conversion.steps)
            self._converted_names = os.fsdecode(next(filter(None, companions), "")).splitlines()
        except Refusal as error:
            refusal = Damage("file", plan.options.path, None, str(error))
        if records:
            yield Chunk("", [], records, places)
        lost = set()
        for problem in worth_listing(report) if isinstance(plan, ImagePlan) else report.losses:
            path = paths.get(problem.place, problem.place)
            self._report(Damage("left out", path, None, f"Left out: {problem.text()}"))
            lost.add(path)
        self.paths = [path for path in self.paths if path not in lost or not paths]
        if refusal:
            self._report(refusal)


class _Losses(Report):
    """Keeps apart what is damage, from what never was an example."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[Problem] = []

    def leave_out(self, problem: Problem, unit: str = "example", count: int = 1) -> None:
        super().leave_out(problem, unit, count)
        self.losses.append(problem)
