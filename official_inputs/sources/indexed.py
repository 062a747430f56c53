"""What users can do with any indexed source."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int
from official_inputs.sources import subsets
from official_inputs.sources.record_set import RecordSet

# From a serialized record to what a plain parser function gets.
Decoder = Callable[[tf.Tensor], Any]


class IndexedSource:
    """Records that can be counted and reached by number. Numbers run from 0 across the files."""

    def __init__(self, records: RecordSet, name: str, decoder: Decoder | None = None) -> None:
        self._records, self._name, self._decoder = records, name, decoder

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

    def select(self, numbers: Iterable[int]) -> "IndexedSource":
        """A source of just these records, with every promise. They keep the order that they have here."""
        records = self._records.take(subsets.sorted_numbers(numbers, len(self)))
        return IndexedSource(records, "Subset of " + self._name.removeprefix("Subset of "), self._decoder)

    def where(self, predicate: Callable[[Any], Any]) -> "IndexedSource":
        """The records for which `predicate` is true. It runs now, once for each serialized record.

        It may be plain Python on `bytes`, or TensorFlow ops on a scalar string.
        """
        return self.select(subsets.matching(self._records, predicate))

    def holdout(self, size: int | float, *, seed: int = 0) -> tuple["IndexedSource", "IndexedSource"]:
        """`(rest, held)`, where `size` is a count or a fraction.

        The held records are scattered, and depend only on `seed` and the number of records.
        """
        count = subsets.held_count(size, len(self))
        return self._without(subsets.scattered(len(self), seed, range(count)))

    def folds(self, k: int, *, seed: int = 0) -> list[tuple["IndexedSource", "IndexedSource"]]:
        """`k` pairs `(rest, held)` for cross-validation. Each record is held in exactly one."""
        size, k = len(self), as_int("k", k, minimum=2)
        if k > size:
            raise ValueError(f"k={k} is more than the source's {size} records. Use fewer folds.")
        folds = (range(fold * size // k, (fold + 1) * size // k) for fold in range(k))
        return [self._without(subsets.scattered(size, seed, fold)) for fold in folds]

    def _without(self, held: np.ndarray) -> tuple["IndexedSource", "IndexedSource"]:
        return self.select(np.delete(np.arange(len(self)), held)), self.select(held)


# For the package's other layers, so that neither becomes part of the public interface.


def records_of(source: IndexedSource) -> RecordSet:
    return source._records


def decoder_of(source: IndexedSource) -> Decoder | None:
    return source._decoder
