"""Gathers a batch's rows from columns in memory."""

import collections
import functools
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops.buffers import new_array
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.rows import FlatRows

# Up to this, columns are copied into tensors, since a gather in the graph needs no Python.
_MOST_COPIED_BYTES = 2**30


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def has_uneven_rows(column: np.ndarray) -> bool:
    return column.dtype == object and isinstance(column.flat[0], np.ndarray)


def row_spec(column: np.ndarray) -> tf.TensorSpec:
    if not has_uneven_rows(column):
        return tf.TensorSpec(column.shape[1:], column.dtype)
    sizes = zip(*{row.shape for row in column}, strict=True)
    return tf.TensorSpec([own[0] if len(set(own)) == 1 else None for own in sizes], column[0].dtype)


class Gatherer:
    """`columns` have one length. One of objects holds bytes, or arrays of one type and rank."""

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self._columns, self._tensors = columns, dict[tuple[int, ...], Any]()
        numeric = [slot for slot, each in enumerate(columns) if each.dtype != object]
        is_large = sum(columns[slot].nbytes for slot in numeric) > _MOST_COPIED_BYTES
        self._left_in_place = [slot for slot in numeric if is_large or is_mapped(columns[slot])]

    @functools.cached_property
    def specs(self) -> list[tf.TensorSpec]:
        return list(map(row_spec, self._columns))

    def rows(self, indices: tf.Tensor, slots: Sequence[int], *, native: bool) -> list[Any]:
        """A tensor or a `FlatRows` for each column in `slots`. A graph that isn't `native` holds a copy."""
        in_place = [slot for slot in slots if native and slot in self._left_in_place]
        found = dict(zip(in_place, self._from_python(indices, in_place), strict=True))
        # Single numbers lie side by side in one matrix, so a row is one read from memory, and not a hundred.
        groups = collections.defaultdict(list)
        for slot in (slot for slot in slots if slot not in found):
            column = self._columns[slot]
            groups[column.dtype if column.ndim == 1 and column.dtype != object else slot].append(slot)
        for group in map(tuple, groups.values()):
            found.update(zip(group, self._from_tensors(indices, group), strict=True))
        return [found[slot] for slot in slots]

    def _from_python(self, indices: tf.Tensor, slots: Sequence[int]) -> list[tf.Tensor]:
        def arrays(indices: np.ndarray) -> list[np.ndarray]:
            return [_taken(np.asarray(self._columns[slot]), indices) for slot in slots]

        specs = [self.specs[slot] for slot in slots]
        specs = [tf.TensorSpec([indices.shape[0], *spec.shape], spec.dtype) for spec in specs]
        return in_python(arrays, [indices], specs, is_pure=True) if slots else []

    def _from_tensors(self, indices: tf.Tensor, group: tuple[int, ...]) -> list[Any]:
        columns = [self._columns[slot] for slot in group]
        if group not in self._tensors:
            with tf.init_scope(), tf.device("CPU"):
                self._tensors[group] = list(map(tf.constant, _as_tables(columns)))
        first, *others = self._tensors[group]
        if others:
            shapes, starts = (tf.gather(each, indices) for each in others)
            return [FlatRows(self.specs[group[0]], shapes, first, starts)]
        rows = tf.gather(first, indices)
        return tf.unstack(tf.transpose(rows), len(group)) if group[1:] else [rows]


def _taken(column: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if not column.flags.c_contiguous:  # `take` would first copy it whole.
        return column[indices]
    return column.take(indices, 0, new_array((len(indices), *column.shape[1:]), column.dtype), mode="clip")


def _as_tables(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    if columns[1:] or not has_uneven_rows(columns[0]):
        return [np.stack(columns, 1) if columns[1:] else np.asarray(columns[0])]
    shapes = np.array([row.shape for row in columns[0]], np.int32)
    sizes = shapes.prod(1, np.int64)
    return [np.concatenate(list(columns[0]), axis=None), shapes, np.cumsum(sizes) - sizes]
