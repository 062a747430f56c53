"""What every way of reading gives."""

import abc
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.order.hosts import Share
from official_inputs.order.shuffles import Order
from official_inputs.sources.record_set import RecordSet


class Rows(NamedTuple):
    """Vectors of one length: positions, the numbers of their records, and the serialized records."""

    positions: tf.Tensor
    numbers: tf.Tensor
    records: tf.Tensor


class Reader(abc.ABC):
    """Reads `records` in `order`, epoch after epoch. Position `p` is place `p % N` of epoch `p // N`."""

    def __init__(self, records: RecordSet, order: Order) -> None:
        self.records, self.order = records, order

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
        return np.concatenate(numbers)
