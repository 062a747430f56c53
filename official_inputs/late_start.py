"""A start step that is set after the dataset is made. Keras builds its input before any callback restores."""

import weakref

import tensorflow as tf

from official_inputs.feeds.feed import Batches

# TensorFlow's name for a resource that is shared with no other, and is freed with its handle.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


class LateStart:
    """Sets the start step of the datasets that were made since it was last set, and are still in use."""

    def __init__(self) -> None:
        self._cells: weakref.WeakKeyDictionary[tf.data.Dataset, tf.Tensor] = weakref.WeakKeyDictionary()

    @property
    def is_awaited(self) -> bool:
        return bool(self._cells)

    def dataset(self, batches: Batches, default: int) -> tf.data.Dataset:
        # A bare variable on the host that reads: `tf.Variable` would be mirrored in a strategy's scope.
        cell = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=_ANONYMOUS)
        _assign(cell, default)
        # Only inside a dataset function is a variable read when the iterator starts.
        dataset = tf.data.Dataset.from_tensors(0).flat_map(lambda _: batches(_read(cell)))
        self._cells[dataset] = cell
        return dataset

    def set(self, step: int) -> None:
        while self._cells:
            _assign(self._cells.popitem()[1], step)


def _assign(cell: tf.Tensor, step: int) -> None:
    with tf.device(cell.device):
        tf.raw_ops.AssignVariableOp(resource=cell, value=tf.constant(step, tf.int64))


def _read(cell: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.raw_ops.ReadVariableOp(resource=cell, dtype=tf.int64), [])
