"""Datasets whose start step can be set after they are made, since Keras has its input before it restores."""

import weakref
from typing import Any

import tensorflow as tf

from official_inputs.batching import Batches
from official_inputs.compat import keras_data
from official_inputs.compat.tensorflow import ANONYMOUS_RESOURCE
from official_inputs.input_fn import InputFn, dataset_from, datasets_of, is_changing
from official_inputs.ops.unoptimized import unoptimized


def late_start_of(fn: InputFn) -> "LateStart":
    """Makes `fn`'s datasets read their start step late, and returns the object that sets it."""
    if not isinstance(fn._late_start, LateStart) or not fn._late_start.is_for(fn):
        fn._late_start = LateStart(fn)
        # In `fit(train(), callbacks=[BackupAndResume(train, ...)])`, the dataset is made first.
        if fn.num_steps is None:
            for dataset, context in datasets_of(fn).items():
                keras_data.substitute(dataset, dataset_from(fn, fn.start_step, context))
    return fn._late_start


class _Cell:
    """A start step, and whether an iterator has started from it.

    They are bare variables on the host that reads: `tf.Variable` would be mirrored in a strategy's scope.
    """

    def __init__(self, step: int) -> None:
        self._step, self._was_read = (
            tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=ANONYMOUS_RESOURCE) for _ in range(2)
        )
        self.set(step)

    def set(self, step: int) -> None:
        with tf.device(self._step.device):
            _assign(self._step, step)
            _assign(self._was_read, 0)

    def read(self) -> tf.Tensor:
        with tf.control_dependencies([_assign(self._was_read, 1)]):
            return _read(self._step)

    @property
    def was_read(self) -> bool:
        with tf.device(self._step.device):
            return bool(_read(self._was_read))


class LateStart:
    """Makes the datasets of one `InputFn`."""

    def __init__(self, fn: InputFn) -> None:
        self._run, self._earliest = _run_of(fn), 0
        self._cells: weakref.WeakKeyDictionary[tf.data.Dataset, _Cell] = weakref.WeakKeyDictionary()

    def __call__(self, batches: Batches, default: int, earliest: int) -> tf.data.Dataset:
        """A dataset of `batches`, which have no step before `earliest`."""
        self._earliest = max(self._earliest, earliest)
        cell = _Cell(default)
        # Only inside a dataset function is a variable read when the iterator starts.
        dataset = unoptimized(lambda: batches(cell.read()))
        self._cells[dataset] = cell
        return dataset

    def is_for(self, fn: InputFn) -> bool:
        """Whether its datasets still give `fn`'s steps, which a resume may have changed."""
        return self._run == _run_of(fn)

    def check(self, fn: InputFn, step: int) -> None:
        """Raises unless its datasets can give `fn`'s steps from `step` on."""
        if not self.is_for(fn) or step < self._earliest:
            raise ValueError(
                "This run changes, and its backup is no longer the one that BackupAndResume found when it "
                "was made. Make the InputFn and the callback anew for this fit."
            )

    def set(self, step: int) -> None:
        for cell in self._cells.values():
            cell.set(step)

    @property
    def was_read(self) -> bool:
        """Whether an iterator has started since the step was set."""
        return any(cell.was_read for cell in self._cells.values())


def _run_of(fn: InputFn) -> Any:
    return is_changing(fn) and fn.fingerprint


def _assign(variable: tf.Tensor, value: int) -> tf.Operation | None:
    return tf.raw_ops.AssignVariableOp(resource=variable, value=tf.constant(value, tf.int64))


def _read(variable: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.int64), [])
