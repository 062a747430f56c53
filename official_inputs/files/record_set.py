"""A set of records in indexed files: all of some files, or any part of them."""

import abc
import bisect
import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, StorageError
from official_inputs.files import framing
from official_inputs.files.access import read_bytes, write_atomically
from official_inputs.files.finding import INDEX_SUFFIX
from official_inputs.files.index import FileIndex
from official_inputs.files.rights import rights_of
from official_inputs.files.storage import is_on_gcs, is_remote
from official_inputs.order.shuffles import Extent, default_block_bytes

# Enough to find keys or a schema, and quick to read.
_SAMPLE_RECORDS = 100
_SAMPLE_BYTES = 4 * 2**20
# Fewer would not show what varies between records, so they may be large.
_FEW_RECORDS = 8
# Bounds the memory for offsets while a whole file is read.
_READ_RECORDS = 2**20

SEEK_TABLE_VERSION = 1

Location = tuple[str, int]  # A path, and an ordinal in that file.


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Some records of one file. A record's *ordinal* is its number in that file."""

    file: FileIndex
    ordinals: range | np.ndarray  # Ascending.

    def __len__(self) -> int:
        return len(self.ordinals)

    def ordinals_at(self, indices: np.ndarray) -> np.ndarray:
        return self.ordinals.start + indices if isinstance(self.ordinals, range) else self.ordinals[indices]

    def take(self, indices: np.ndarray) -> "Part":
        ordinals = self.ordinals_at(indices)
        has_gaps = ordinals[-1] - ordinals[0] >= len(ordinals)
        return Part(self.file, ordinals if has_gaps else range(ordinals[0], ordinals[-1] + 1))

    def num_bytes(self) -> int:
        if len(self) == self.file.num_records:
            return self.file.num_bytes
        if isinstance(self.ordinals, range):
            return int(np.ptp(self.file.offsets(np.array([self.ordinals.start, self.ordinals.stop]))))
        return int(np.sum(self.file.offsets(self.ordinals + 1) - self.file.offsets(self.ordinals)))

    def read(self) -> Iterator[bytes]:
        for start in range(0, len(self), _READ_RECORDS):
            ordinals = np.asarray(self.ordinals[start : start + _READ_RECORDS])
            located = zip(ordinals.tolist(), self.file.offsets(ordinals).tolist(), strict=True)
            yield from framing.read_records(self.file.path, self.file.compression, located)


class Records(abc.ABC):
    """Records that are numbered from 0, and can be reached by number.

    Attributes:
        places: The number that users know each record by, or None if that is its own.
    """

    block_bytes: int
    rows_per_record = 1
    parts: Sequence[Part] = ()  # Those of TFRecord files.
    places: np.ndarray | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __iter__(self) -> Iterator[bytes]: ...

    @abc.abstractmethod
    def head(self, count: int) -> "Records": ...

    @abc.abstractmethod
    def take(self, numbers: np.ndarray) -> "Records":
        """The records with these numbers, which ascend."""

    def subset(self, numbers: np.ndarray) -> "Records":
        """`take`, for a source of its own, whose `places` count from 0 again."""
        return self.take(numbers)

    def listed(self) -> "Records":
        """The same records in the order that users see: that of their `places`."""
        return self

    @abc.abstractmethod
    def locate(self, numbers: np.ndarray) -> list[tuple[str, int]]:
        """The path of each record, and its ordinal in that file."""

    def numbers_of(self, locations: Sequence[Location]) -> list[int | None]:
        """The number that rows carry for the record at each location, or None if it is not among these."""
        numbers = np.arange(len(self))
        known = dict(zip(self.locate(numbers), numbers if self.places is None else self.places, strict=True))
        return [int(known[each]) if each in known else None for each in locations]

    def with_blocks(self, block_bytes: int) -> "Records":
        return self

    @property
    @abc.abstractmethod
    def extent(self) -> Extent: ...

    @functools.cached_property
    @abc.abstractmethod
    def digest(self) -> str:
        """A hash of the records, which stays when they are copied to another folder."""

    @property
    def content_digest(self) -> str:
        """A hash that changes whenever any of the records' places has other bytes."""
        return self.digest

    @property
    def record_files(self) -> list[str]:
        """The paths of the TFRecord files that they lie in. Images that are read in place have none."""
        return [part.file.path for part in self.parts]

    @property
    def compressed_paths(self) -> list[str]:
        return []

    @property
    def is_on_gcs(self) -> bool:
        return False

    def name_of(self, number: int) -> str:
        """How a message names the record."""
        ((path, ordinal),) = self.locate(np.array([number]))
        return f"{path}, record {ordinal}"

    def record(self, number: int) -> bytes:
        (record,) = self.take(np.array([number]))
        return record

    @functools.cached_property
    def sample(self) -> tuple[bytes, ...]:
        """The first records, the same on every host."""
        return leading_sample(record for _, record in self.head(_SAMPLE_RECORDS).undamaged())

    def undamaged(self) -> Iterator[tuple[int, bytes]]:
        """The numbers and bytes of the sound records. Naming or skipping the others is for the pipeline."""
        done = 0
        while done < len(self):
            try:
                for record in self.take(np.arange(done, len(self))):
                    yield done, record
                    done += 1
            except StorageError:
                raise
            except DataError:
                done += 1


class RecordSet(Records):
    """Records of TFRecord files, numbered from 0 across `parts`."""

    parts: list[Part]

    def __init__(
        self, parts: Iterable[Part], block_bytes: int | None = None, rows_per_record: int = 1
    ) -> None:
        """By default `block_bytes` suits the records' sizes and their storage."""
        parts = list(parts)
        self.parts = [part for part in parts if len(part)]
        self.starts = np.cumsum([0, *map(len, self.parts)])
        self.rows_per_record = rows_per_record
        self.block_bytes = block_bytes or default_block_bytes(
            len(self), self._num_bytes, remote=any(is_remote(part.file.path) for part in parts)
        )

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __iter__(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from part.read()

    def head(self, count: int) -> "RecordSet":
        sizes = np.maximum(count - self.starts[:-1], 0)
        parts = (Part(part.file, part.ordinals[:size]) for part, size in zip(self.parts, sizes, strict=True))
        return RecordSet(parts, self.block_bytes, self.rows_per_record)

    def take(self, numbers: np.ndarray) -> "RecordSet":
        edges = np.searchsorted(numbers, self.starts)
        owners = np.flatnonzero(np.diff(edges))
        parts = (self.parts[i].take(numbers[edges[i] : edges[i + 1]] - self.starts[i]) for i in owners)
        return RecordSet(parts, self.block_bytes, self.rows_per_record)

    def locate(self, numbers: np.ndarray) -> list[tuple[str, int]]:
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        return [
            (self.parts[i].file.path, int(self.parts[i].ordinals[index]))
            for i, index in zip(owners, numbers - self.starts[owners], strict=True)
        ]

    def numbers_of(self, locations: Sequence[Location]) -> list[int | None]:
        owners = {part.file.path: slot for slot, part in enumerate(self.parts)}

        def number_of(path: str, ordinal: int) -> int | None:
            ordinals = self.parts[owners[path]].ordinals if path in owners else ()
            index = bisect.bisect_left(ordinals, ordinal)
            is_held = index < len(ordinals) and ordinals[index] == ordinal
            return int(self.starts[owners[path]]) + index if is_held else None

        return list(itertools.starmap(number_of, locations))

    def with_blocks(self, block_bytes: int) -> "RecordSet":
        return RecordSet(self.parts, block_bytes, self.rows_per_record)

    @property
    def compressed_paths(self) -> list[str]:
        return [part.file.path for part in self.parts if part.file.compression]

    @property
    def is_on_gcs(self) -> bool:
        return any(is_on_gcs(part.file.path) for part in self.parts)

    @functools.cached_property
    def _num_bytes(self) -> int:
        return sum(part.num_bytes() for part in self.parts)

    @property
    def extent(self) -> Extent:
        return Extent(len(self), self._num_bytes, self.block_bytes)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the records and of how they are stored, but not of the files' names."""
        digest = hashlib.sha256()
        for part in self.parts:
            first, last = int(part.ordinals[0]), int(part.ordinals[-1])
            digest.update(f"{part.file.digest} {bool(part.file.compression)} {first} {last};".encode())
            if last - first >= len(part):
                digest.update(np.asarray(part.ordinals, "<i8").tobytes())
        return digest.hexdigest()[:16]


def first_numbers(record_sets: Sequence[Records]) -> list[int]:
    """Rows' numbers run on from one set to the next. Returns the first of each."""
    return list(itertools.accumulate(map(len, record_sets[:-1]), initial=0))


def locate_rows(record_sets: Sequence[Records], numbers: np.ndarray) -> list[Location]:
    """The location of the record of each number that a row carries."""
    firsts, found = first_numbers(record_sets), dict[int, Location]()
    owners = np.searchsorted(firsts, numbers, side="right") - 1
    for owner in np.unique(owners):
        records, slots = record_sets[owner].listed(), np.flatnonzero(owners == owner)
        own = numbers[slots] - firsts[owner]
        own = own if records.places is None else np.searchsorted(records.places, own)
        found.update(zip(slots.tolist(), records.locate(own), strict=True))
    return [found[slot] for slot in range(len(numbers))]


def leading_sample(records: Iterable[bytes]) -> tuple[bytes, ...]:
    """As many of the first `records` as a parser needs to find keys or a schema."""
    sample, size = [], 0
    for record in itertools.islice(records, _SAMPLE_RECORDS):
        sample.append(record)
        size += len(record)
        if size > _SAMPLE_BYTES * (1 if len(sample) >= _FEW_RECORDS else 64):
            break
    return tuple(sample)


def seek_table(records: RecordSet, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The table of offsets that `compute` gives, which must depend only on `records` and `name`.

    For a huge source it is stored with the index, so that a later start reads no record's length.
    """
    entries = [part.file.entry for part in records.parts if isinstance(part.file.entry, str)]
    if not entries:
        return compute()
    key = hashlib.sha256(f"{SEEK_TABLE_VERSION} {records.digest} {name}".encode()).hexdigest()[:32]
    path = posixpath.join(posixpath.dirname(entries[0]), f"{key}.table{INDEX_SUFFIX}")
    # `zipfile` raises a dozen kinds for a damaged archive.
    with contextlib.suppress(Exception):
        return np.load(io.BytesIO(read_bytes(path)))["table"]
    table, stored = compute(), io.BytesIO()
    np.savez(stored, table=table)
    with contextlib.suppress(tf.errors.OpError):  # A shared index may be read-only.
        write_atomically(path, stored.getvalue(), rights_of(entries))
    return table
