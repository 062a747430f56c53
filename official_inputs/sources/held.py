"""What parsing needs to fetch the examples of `Arrays` and `Indexable` sources by their rows' numbers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops.gathering import is_mapped
from official_inputs.python.layout import rebuilt
from official_inputs.python.shipping import Shipped
from official_inputs.reading.held import HeldRecords
from official_inputs.sources import Source
from official_inputs.sources.arrays import Table


def has_held(source: Source) -> bool:
    return any(isinstance(records, HeldRecords) for records in source._record_sets)


def has_data_set(source: Source) -> bool:
    """Whether the user's own code makes some of its examples."""
    held = (records for records in source._record_sets if isinstance(records, HeldRecords))
    return any(not isinstance(records.holder, Table) for records in held)


def held_examples(source: Source) -> "HeldExamples | None":
    """None if any of its records lie in files."""
    held = [records for records in source._record_sets if isinstance(records, HeldRecords)]
    return HeldExamples(held) if held and len(held) == len(source._record_sets) else None


class HeldExamples:
    """The examples of `record_sets`, whose numbers run on from one to the next.

    Attributes:
        table: All of them, if a graph can gather them. Otherwise workers fetch them from `datasets`.
    """

    def __init__(self, record_sets: Sequence[HeldRecords]) -> None:
        self._holders = holders = list({records.holder: None for records in record_sets})
        self._owners = np.repeat(
            [holders.index(each.holder) for each in record_sets], list(map(len, record_sets))
        )
        self._indices = np.concatenate([each.indices for each in record_sets])
        tables = [each for each in holders if isinstance(each, Table)]
        self.table = tables[0] if tables and not holders[1:] else None
        if (
            holders[1:]
            and tables == holders
            and not any(is_mapped(c) for each in tables for c in each.columns)
        ):
            self.table = Table.joined(tables)

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def datasets(self) -> list[Shipped]:
        return [each.shipped for each in self._holders]

    def places(self, numbers: np.ndarray) -> list[tuple[int, int]]:
        """For each number, its slot in `datasets` and its index there."""
        return list(zip(self._owners[numbers].tolist(), self._indices[numbers].tolist(), strict=True))

    @functools.cached_property
    def _rows(self) -> tf.Tensor | None:
        """Each number's row in `table`, unless it is the number itself."""
        rows = np.cumsum([0, *map(len, self._holders)])[self._owners] + self._indices
        with tf.init_scope():
            return None if np.array_equal(rows, np.arange(len(rows))) else tf.constant(rows)

    def columns(self, numbers: tf.Tensor, names: Sequence[str], *, native: bool) -> dict[str, Any]:
        assert self.table
        return dict(
            zip(names, self._gathered(numbers, list(map(self.table.names.index, names)), native), strict=True)
        )

    def batch(self, numbers: tf.Tensor, *, native: bool) -> Any:
        """In the structure that the user gave."""
        assert self.table
        return rebuilt(
            self.table.structure, iter(self._gathered(numbers, range(len(self.table.names)), native))
        )

    def _gathered(self, numbers: tf.Tensor, slots: Sequence[int], native: bool) -> list[Any]:
        assert self.table
        rows = numbers if self._rows is None else tf.gather(self._rows, numbers)
        return self.table.gatherer.rows(rows, slots, native=native)
