"""Which features the records have, and what those hold."""

import collections
from typing import Any

import numpy as np

from official_inputs.inspection.columns import Column, Table
from official_inputs.inspection.spread import Spread


class _Feature:
    def __init__(self) -> None:
        self.lengths, self.values, self.frames = Spread(), Spread(), Spread()

    def add(self, column: Column, lengths: np.ndarray) -> None:
        self.lengths.add(lengths)
        values = column.values
        self.values.add(np.fromiter(map(len, values), np.int64) if column.kind == "bytes" else values)

    def summary(self) -> dict[str, Any]:
        return {
            "length": self.lengths.summary(),
            "values": self.values.summary(),
            "not_finite": self.values.not_finite,
        }


class Schema:
    """Statistics of each feature and feature list of the records. One is present where it has a value.

    Attributes:
        examples: How many records have any of them.
    """

    def __init__(self) -> None:
        self.examples = 0
        self.feature_lists: set[str] = set()
        self._features: dict[tuple[str, str], _Feature] = collections.defaultdict(_Feature)
        self._lists: dict[tuple[str, str], _Feature] = collections.defaultdict(_Feature)

    def add(self, table: Table) -> None:
        self.feature_lists.update(table.feature_lists)
        present = [np.flatnonzero(sum(column.lengths for column in table.columns.values()))]
        for key, column in table.columns.items():
            if len(column.values):
                self._features[key, column.kind].add(column, column.lengths[column.lengths > 0])
        for key, column, counts, numbers in table.frames:
            self._lists[key, column.kind].add(column, column.lengths)
            self._lists[key, column.kind].frames.add(counts[counts > 0])
            present.append(numbers[counts > 0])
        self.examples += len(np.unique(np.concatenate(present)))

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"key": key, "type": kind, "records": each.lengths.count, **each.summary()}
            for (key, kind), each in sorted(self._features.items())
        ]

    def sequences(self) -> list[dict[str, Any]]:
        """As `summary`, for the feature lists. A length is then that of a frame."""
        return [
            {
                "key": key,
                "type": kind,
                "records": each.frames.count,
                "frames": each.frames.summary(),
                **each.summary(),
            }
            for (key, kind), each in sorted(self._lists.items())
        ]
