"""Finds and reads what `check` is given, and goes on after damage."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from official_inputs import problems
from official_inputs.errors import DataError, StorageError
from official_inputs.files import finding, framing
from official_inputs.files.access import entries_of
from official_inputs.files.image_set import ImageSet
from official_inputs.files.images.recognising import images_at
from official_inputs.progress import progress_bar
from official_inputs.sources.images import read_images, worth_listing
from official_inputs.sources.opening import arguments_for, for_other_split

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
    """One or more sound records of a file, and their ordinals. Or else images, which have `paths`."""

    path: str
    ordinals: list[int]
    records: list[bytes]
    paths: Sequence[str] = ()

    def location(self, index: int) -> tuple[str, int | None]:
        return (self.paths[index], None) if self.paths else (self.path, self.ordinals[index])


Report = Callable[[Damage], None]


def without_pointer(message: object) -> str:
    return str(message).replace(framing.SEE_CHECK, "")


def present_files(names: Sequence[str], split: str | None, report: Report) -> list[str]:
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


def read_chunks(paths: Sequence[str], report: Report) -> Iterator[Chunk]:
    with progress_bar("Checking", unit=" records", delay=1, leave=False) as bar:
        for done, path in enumerate(paths):
            bar.set_postfix_str(f"file {done + 1:,} of {len(paths):,}", refresh=False)
            for chunk in _chunks_of(path, report):
                yield chunk
                bar.update(len(chunk.records))


def _chunks_of(path: str, report: Report) -> Iterator[Chunk]:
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
        end = without_pointer(error) + " Nothing after it in this file can be read." * hides_more
    if chunk.records:
        yield chunk
    if end:
        report(Damage(kind, path, ordinal + 1 if ordinal >= 0 else None, end))


class Named(NamedTuple):
    """Paths, patterns and folders, and the split that is picked in a folder. The rest is for images."""

    names: Sequence[str]
    split: str | None = None
    of_images: Mapping[str, Any] = {}
    is_multilabel: bool = False


class CheckedFiles:
    """Finds what is `named`, and reports what is missing or left out. The options may be another split's."""

    def __init__(self, named: Named, report: Report, *, is_other: bool = False) -> None:
        self._report, self._images = report, []
        found = [images_at(name, named.split) for name in named.names]
        others = [name for name, path in zip(named.names, found, strict=True) if not path]
        self._records = present_files(others, named.split, report) if others else []
        for path in filter(None, found):
            given = (
                for_other_split(path, named.of_images) | {"classes": None} if is_other else named.of_images
            )
            heard = problems.Report(problems.as_flag)
            records = read_images(
                path, heard, max_left_out=1, **arguments_for(path, given, named.is_multilabel)
            )
            for each in worth_listing(heard):
                file = os.path.join(path, each.place) if os.path.isdir(path) else path
                report(Damage("left out", file, None, f"Left out: {each.text(problems.as_flag)}"))
            self._images.append(records.listed())
        self.paths = self._records + [path for each in self._images for path in each.table.paths]

    def chunks(self) -> Iterator[Chunk]:
        yield from read_chunks(self._records, self._report) if self._records else ()
        for images in self._images:
            yield from _chunks_of_images(images, self._report)


def _chunks_of_images(images: ImageSet, report: Report) -> Iterator[Chunk]:
    records: list[bytes] = []
    paths, size = [], 0
    numbers = progress_bar("Checking", iterable=range(len(images)), unit=" images", delay=1, leave=False)
    for number in numbers:
        path = images.table.paths[number]
        try:
            records.append(images.record(number))
        except DataError as error:
            report(
                Damage("unreadable" if isinstance(error, StorageError) else "file", path, None, str(error))
            )
            continue
        paths.append(path)
        size += len(records[-1])
        if len(records) == CHUNK_RECORDS or size >= CHUNK_BYTES:
            yield Chunk("", [], records, paths)
            records, paths, size = [], [], 0
    if records:
        yield Chunk("", [], records, paths)
