"""The records of an indexed source: which rows of which files."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from official_inputs.errors import DataError
from official_inputs.order.geometry import Extent
from official_inputs.sources import framing
from official_inputs.sources.file_index import FileIndex

# Enough to find keys or a schema, and quick to read.
_SAMPLE_RECORDS = 100
_SAMPLE_BYTES = 4 * 2**20
# Fewer would not show what varies between records, so they may be large.
_FEW_RECORDS = 8
# Bounds the memory for offsets while a whole file is read.
_READ_RECORDS = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Some records of one file. A *row* is a record's number in the file, a *place* its number here."""

    file: FileIndex
    rows: range | np.ndarray  # Ascending.

    def __len__(self) -> int:
        return len(self.rows)

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows.start + places if isinstance(self.rows, range) else self.rows[places]

    def take(self, places: np.ndarray) -> "Part":
        rows = self.rows_at(places)
        has_gaps = rows[-1] - rows[0] >= len(rows)
        return Part(self.file, rows if has_gaps else range(rows[0], rows[-1] + 1))

    def num_bytes(self) -> int:
        if len(self) == self.file.num_records:
            return self.file.num_bytes
        if isinstance(self.rows, range):
            return int(np.ptp(self.file.offsets(np.array([self.rows.start, self.rows.stop]))))
        return int(np.sum(self.file.offsets(self.rows + 1) - self.file.offsets(self.rows)))

    def read(self) -> Iterator[bytes]:
        for start in range(0, len(self), _READ_RECORDS):
            rows = np.asarray(self.rows[start : start + _READ_RECORDS])
            places = zip(rows.tolist(), self.file.offsets(rows).tolist(), strict=True)
            yield from framing.read_records(self.file.path, self.file.compression, places)


class RecordSet:
    """Records numbered from 0 across `parts`."""

    def __init__(self, parts: Iterable[Part], block_bytes: int, rows_per_record: int = 1) -> None:
        self.parts = [part for part in parts if len(part)]
        self.starts = np.cumsum([0, *map(len, self.parts)])
        self.block_bytes, self.rows_per_record = block_bytes, rows_per_record

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __iter__(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from part.read()

    def head(self, count: int) -> "RecordSet":
        sizes = np.maximum(count - self.starts[:-1], 0)
        parts = (Part(part.file, part.rows[:size]) for part, size in zip(self.parts, sizes, strict=True))
        return RecordSet(parts, self.block_bytes, self.rows_per_record)

    def take(self, numbers: np.ndarray) -> "RecordSet":
        """The records with these numbers, which ascend."""
        edges = np.searchsorted(numbers, self.starts)
        owners = np.flatnonzero(np.diff(edges))
        parts = (self.parts[i].take(numbers[edges[i] : edges[i + 1]] - self.starts[i]) for i in owners)
        return RecordSet(parts, self.block_bytes, self.rows_per_record)

    def record(self, number: int) -> bytes:
        (record,) = self.take(np.array([number]))
        return record

    def locate(self, numbers: np.ndarray) -> list[tuple[str, int]]:
        """The path of each record, and its row in that file."""
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        return [
            (self.parts[i].file.path, int(self.parts[i].rows[place]))
            for i, place in zip(owners, numbers - self.starts[owners], strict=True)
        ]

    @property
    def compressed_paths(self) -> list[str]:
        return [part.file.path for part in self.parts if part.file.compression]

    @functools.cached_property
    def sample(self) -> tuple[bytes, ...]:
        """The first records, the same on every host."""
        return leading_sample(self.head(_SAMPLE_RECORDS)._undamaged())

    def _undamaged(self) -> Iterator[bytes]:
        """The pipeline names or skips a damaged record, so it must not stop the pipeline from being made."""
        done = 0
        while done < len(self):
            try:
                for record in self.take(np.arange(done, len(self))):
                    done += 1
                    yield record
            except DataError:
                done += 1

    @functools.cached_property
    def extent(self) -> Extent:
        return Extent(len(self), sum(part.num_bytes() for part in self.parts), self.block_bytes)

    @functools.cached_property
    def digest(self) -> str:
        """Changes with the records and with how they are stored, but not with the files' names."""
        digest = hashlib.sha256()
        for part in self.parts:
            first, last = int(part.rows[0]), int(part.rows[-1])
            digest.update(f"{part.file.digest} {bool(part.file.compression)} {first} {last};".encode())
            if last - first >= len(part):
                digest.update(np.asarray(part.rows, "<i8").tobytes())
        return digest.hexdigest()[:16]


def leading_sample(records: Iterable[bytes]) -> tuple[bytes, ...]:
    sample, size = [], 0
    for record in itertools.islice(records, _SAMPLE_RECORDS):
        sample.append(record)
        size += len(record)
        if size > _SAMPLE_BYTES * (1 if len(sample) >= _FEW_RECORDS else 64):
            break
    return tuple(sample)
