"""A source whose classes come at chosen shares. It is an order of its own, on one reader."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from official_inputs.errors import counted
from official_inputs.info.data_info import DataInfo
from official_inputs.order.balancing import BalancedOrder
from official_inputs.order.steps import Run
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.reader import BlockReader
from official_inputs.sources import Source
from official_inputs.sources.any_order import reader_for_any_order

if TYPE_CHECKING:
    from official_inputs.sources.indexed import IndexedSource


class Balanced(Source):
    """What `IndexedSource.balanced` returns. `classes` has a number for each record, from `Categories`."""

    def __init__(self, source: "IndexedSource", classes: np.ndarray, power: float) -> None:
        self._source, self._classes, self._power = source, classes, power
        self._record_sets, self._decoder = source._record_sets, source._decoder
        self._originals, self._is_split_by_content = source._originals, source._is_split_by_content
        self._whole, self._may_load = source._whole, True

    @property
    def info(self) -> DataInfo:
        return self._source.info

    def _like(self, info: DataInfo) -> "Balanced":
        source = self._source._like(info)
        return self if source is self._source else Balanced(source, self._classes, self._power)

    @property
    def _reopen(self) -> Callable[..., "IndexedSource"] | None:
        return self._source._reopen

    def _earlier(
        self, inventory: Mapping[str, Any] | None, facts: Mapping[str, Any]
    ) -> tuple["Balanced", Renumbering] | None:
        if not (found := self._source._earlier(inventory, facts)):
            return None
        classes = self._classes[found[1].new_numbers(np.arange(len(found[0]))).numpy()]
        _, firsts, dense = np.unique(classes, return_index=True, return_inverse=True)
        earlier = Balanced(found[0], np.argsort(np.argsort(firsts))[dense], self._power)
        earlier._may_load = False  # It is read in the same way as the source that it is part of.
        return earlier, found[1]

    def _open(self, run: Run) -> BlockReader:
        if not run.training:
            raise ValueError(
                "A balanced source repeats some examples and leaves others out, so it is for Mode.TRAIN. "
                "Evaluate the source that it was made from."
            )
        records = self._source._records_for(run)
        reader = reader_for_any_order(records, run, "balanced", self._may_load)
        # Classes are numbered as they first appear, so the first records leave no number out.
        reader.order = BalancedOrder.of(self._classes[: len(records)], self._power, run.seed)
        return reader

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        classes = int(self._classes.max(initial=-1)) + 1
        sizes = f"{counted(len(self), 'record')} in {classes:,} class{'es' if classes != 1 else ''}"
        return f"<Balanced {self._source._name}: {sizes}, power={self._power:g}>"
