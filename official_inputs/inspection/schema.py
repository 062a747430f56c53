"""Which features the records have, and what those hold."""

import collections
from typing import Any

import numpy as np

from official_inputs.inspection.columns import Table
from official_inputs.inspection.spread import Spread


class Schema:
    """Statistics of each feature of the records. A feature counts as present where it has a value.

    Attributes:
        examples: How many records have any feature.
    """

    def __init__(self) -> None:
        self.examples = 0
        self.feature_lists: set[str] = set()
        self._features: dict[tuple[str, str], tuple[Spread, Spread]] = collections.defaultdict(
            lambda: (Spread(), Spread())
        )

    def add(self, table: Table) -> None:
        self.feature_lists.update(table.feature_lists)
        self.examples += int(np.count_nonzero(sum(column.lengths for column in table.columns.values())))
        for key, (kind, values, lengths) in table.columns.items():
            if len(values):
                counts, contents = self._features[key, kind]
                counts.add(lengths[lengths > 0])
                contents.add(np.fromiter(map(len, values), np.int64) if kind == "bytes" else values)

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "key": key,
                "type": kind,
                "records": counts.count,
                "length": counts.summary(),
                "values": contents.summary(),
                "not_finite": contents.not_finite,
            }
            for (key, kind), (counts, contents) in sorted(self._features.items())
        ]
