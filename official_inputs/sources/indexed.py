"""What users can do with any indexed source."""

from collections.abc import Iterator

from official_inputs.errors import as_int
from official_inputs.sources.record_set import RecordSet


class IndexedSource:
    """Records that can be counted and reached by number. Numbers run from 0 across the files."""

    def __init__(self, records: RecordSet, name: str) -> None:
        self._records, self._name = records, name

    @property
    def block_bytes(self) -> int:
        """The size of the runs of neighbouring records that are read together. The order depends on it."""
        return self._records.block_bytes

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: int) -> bytes:
        """The serialized record."""
        number = as_int("number", number)
        if not -len(self) <= number < len(self):
            raise IndexError(f"There is no record {number:,} in a source of {len(self):,}.")
        return self._records.record(number % len(self))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._records)

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self):,} records, block_bytes={self.block_bytes}>"


def records_of(source: IndexedSource) -> RecordSet:
    """For the package's other layers, so that `RecordSet` stays out of the public interface."""
    return source._records
