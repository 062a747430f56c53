"""What every way of reading gives."""

import abc
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import asserted
from official_inputs.order.hosts import Share
from official_inputs.order.shuffles import Order
from official_inputs.reading.pieces import LOST
from official_inputs.reading.runs import Runs, RunTables
from official_inputs.sources.record_set import RecordSet

# The position of a row that only fills a batch.
PADDING = -1
# TensorFlow's own message names no file, and there is none for a file cut short.
_UNREADABLE = (
    ": the record cannot be read. The file is damaged, or it was removed or changed after it was indexed. "
    "Copy it again. `official-inputs check` lists all damage."
)


class Rows(NamedTuple):
    """Positions, the numbers of their records, and the records, each stacked to one length."""

    positions: tf.Tensor
    numbers: tf.Tensor
    records: Any  # Serialized, but for a `Stream` whatever its `dataset_fn` gives.
    origins: Any = ()  # From a `Stream`, which has no index to look a record's file up in.
    lengths: Any = ()  # What a `Bucket` pads the row to.


class Reader(abc.ABC):
    """Reads `records` in `order`, epoch after epoch. Position `p` is place `p % N` of epoch `p // N`."""

    def __init__(self, records: RecordSet, order: Order, runs: Runs, *, tolerant: bool) -> None:
        """A `tolerant` reader gives `LOST` for a record that can't be read, where others raise."""
        self.records, self.order, self.runs, self.tolerant = records, order, runs, tolerant

    @abc.abstractmethod
    def rows(self, share: Share) -> tf.data.Dataset:
        """The `Rows` at the share's positions, ascending, in chunks of any size."""

    def numbers_at(self, positions: range) -> np.ndarray:
        """The numbers of the records at `positions`, without reading any."""
        epochs, places = np.divmod(np.array(positions, np.int64), len(self.records))
        with tf.init_scope():
            numbers = [
                self.order.numbers(tf.constant(e), tf.constant(places[epochs == e]))
                for e in np.unique(epochs)
            ]
        return np.concatenate([np.zeros(0, np.int64), *numbers])

    def _numbers_in_stretch(self, positions: tf.Tensor) -> tf.Tensor:
        return self.order.numbers(positions[0] // len(self.records), positions % len(self.records))


def unless_lost(value: tf.Tensor, records: tf.Tensor, numbers: tf.Tensor, runs: RunTables) -> tf.Tensor:
    """`value`, or an error that names the first of `records` that is lost."""
    is_lost = records == LOST
    first = tf.reduce_min(tf.where(is_lost, numbers, tf.int64.max), keepdims=True)
    first = tf.minimum(first, runs.starts[-1] - 1)  # A name is made even if none is lost.
    return asserted(value, ~tf.reduce_any(is_lost), [runs.names(first)[0], _UNREADABLE])


def stretches(share: Share, size: int, length: int, per_epoch: int) -> tf.data.Dataset:
    """The share's positions in vectors, none empty, that cut each epoch of `size` into `per_epoch` stretches.

    A stretch has `length` positions before the share is taken. The last of an epoch has what is left.
    """

    def stretch_of(position: tf.Tensor) -> tf.Tensor:
        return position // size * per_epoch + tf.minimum(position % size // length, per_epoch - 1)

    def start_of(stretch: tf.Tensor) -> tf.Tensor:
        return stretch // per_epoch * size + stretch % per_epoch * length

    def positions_in(stretch: tf.Tensor) -> tf.Tensor:
        low = tf.maximum(start_of(stretch), share.start)
        return share.between(low, tf.maximum(low, tf.minimum(start_of(stretch + 1), share.stop)))

    numbers = tf.data.Dataset.range(stretch_of(share.start), stretch_of(share.stop - 1) + 1)
    return numbers.map(positions_in).filter(lambda positions: tf.size(positions) > 0)
