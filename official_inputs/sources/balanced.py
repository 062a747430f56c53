"""A source whose classes come at chosen shares. It is an order of its own, on one reader."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from official_inputs.errors import counted, warn
from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.info.data_info import DataInfo
from official_inputs.order.balancing import BalancedOrder
from official_inputs.order.steps import Run
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.held import HeldReader, HeldRecords
from official_inputs.reading.image_reader import ImageReader
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader
from official_inputs.reading.short_blocks import ShortBlockReader
from official_inputs.sources import Source

if TYPE_CHECKING:
    from official_inputs.sources.indexed import IndexedSource

# A seek takes about as long as reading 64 KiB, so below this it is nearly all of the work.
_SMALL_RECORD_BYTES = 2048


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
        self, inventory: Mapping[str, Any] | None, count: int, block_bytes: int | None
    ) -> tuple["Balanced", Renumbering] | None:
        if not (found := self._source._earlier(inventory, count, block_bytes)):
            return None
        classes = self._classes[found[1].new_numbers(np.arange(count)).numpy()]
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
        reader = _reader_for_any_order(records, run, self._may_load)
        # Classes are numbered as they first appear, so the first records leave no number out.
        reader.order = BalancedOrder.of(self._classes[: len(records)], self._power, run.seed)
        return reader

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        classes = int(self._classes.max(initial=-1)) + 1
        sizes = f"{counted(len(self), 'record')} in {classes:,} class{'es' * (classes != 1)}"
        return f"<Balanced {self._source._name}: {sizes}, power={self._power:g}>"


def _reader_for_any_order(records: Records, run: Run, may_load: bool) -> BlockReader:
    """A reader that takes each record by itself: with a seek, or from memory."""
    if isinstance(records, ImageSet):
        return ImageReader(records, run)
    if isinstance(records, HeldRecords):
        return HeldReader(records, dataclasses.replace(run, caches=False))
    assert isinstance(records, RecordSet)
    extent, compressed = records.extent, records.compressed_paths
    # What fits in the pool is held whole by the usual readers too.
    gains = may_load and (compressed or records.is_on_gcs or extent.block_records > 1)
    if run.caches or (gains and len(records) <= extent.pool_records):
        kind = LongBlockReader if compressed or extent.has_long_blocks else ShortBlockReader
        return kind(records, dataclasses.replace(run, caches=True))
    in_memory_advice = (
        f"pass cache=True to InputFn, which holds {extent.total_bytes / 1e9:,.2f} GB on each host"
    )
    if compressed:
        raise ValueError(
            f"balanced reads each record by itself, which can't be done in {compressed[0]}, since it is "
            f"compressed. Decompress the files, or {in_memory_advice}."
        )
    if records.is_on_gcs:
        raise ValueError(
            "balanced reads each record by itself, and in a bucket each such read fetches up to "
            f"64 MiB. Give the source local_copy=FOLDER, or {in_memory_advice}."
        )
    if len(records) > extent.pool_records and extent.total_bytes < _SMALL_RECORD_BYTES * len(records):
        warn(
            f"balanced seeks to each of these {len(records):,} small records, which is many times slower "
            f"than reading them in blocks. If training waits for its input, {in_memory_advice}."
        )
    return ShortBlockReader(records, run, singly=True)
