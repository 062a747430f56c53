"""Keeping serialized records in memory, which changes the speed and never the batches."""

from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from official_inputs.order.geometry import ceil_div
from official_inputs.order.hosts import Host, Share, StridedShare
from official_inputs.reading.choose import reader_for
from official_inputs.reading.reader import Reader, Rows, stretches

_STRETCH_BYTES = 8 * 2**20
_STRETCH_RECORDS = 2**16


class Caches:
    """Hands each pipeline on a device the same cached datasets, so that a later one reads no file."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if not tf.executing_eagerly():  # What is made in a graph belongs to that graph.
            return make()
        key = key, tf.identity(0).device
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


class CachedReader(Reader):
    """Loads every record, in file order, before its first row, and gives them in the order of `reader`."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader.records, reader.order, reader.runs, tolerant=reader.tolerant)
        size = len(self.records)
        everything = StridedShare(Host(0, 1, 1), tf.constant(0, tf.int64), tf.constant(size, tf.int64))
        chunks = (
            reader_for(self.records, None, tolerant=self.tolerant)
            .rows(everything)
            .map(lambda rows: rows.records)
        )
        # `rebatch` holds each record twice for a moment, and `batch` has 100 bytes of overhead for each.
        is_small = self.records.extent.total_bytes < 256 * size
        whole = chunks.rebatch(size) if is_small else chunks.unbatch().batch(size)
        # With a known length the cache is complete at once. Otherwise it waits for an end that never comes.
        self._whole = whole.apply(tf.data.experimental.assert_cardinality(1)).cache()

    def rows(self, share: Share) -> tf.data.Dataset:
        size = len(self.records)
        length = min(self.records.extent.records_in(_STRETCH_BYTES), _STRETCH_RECORDS) * share.host.count

        def pick(positions: tf.Tensor, records: tf.Tensor) -> Rows:
            numbers = self._numbers_in_stretch(positions)
            return Rows(positions, numbers, tf.gather(records, numbers))

        def from_memory(records: tf.Tensor) -> tf.data.Dataset:
            return stretches(share, size, length, ceil_div(size, length)).map(
                lambda each: pick(each, records)
            )

        return self._whole.flat_map(from_memory).prefetch(1)
