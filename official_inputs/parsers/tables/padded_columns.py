"""What becomes of a column with a -1 in its shape: its padding, its mask, and its length for a `Bucket`."""

from typing import Any

import tensorflow as tf

from official_inputs.parsers.tables.columns import Column


def padded(column: Column, rows: Any, count: int | None) -> Any:
    """The `count` rows that `parse_table` gave, as the schema asks for them."""
    if column.ragged or not column.is_variable:
        return rows
    return _dense(rows, [count, *column.padded_shape], column.padding)


def mask_of(column: Column, rows: tf.RaggedTensor, count: int | None) -> tf.Tensor | tf.RaggedTensor:
    """1 where `padded` has the record's own values, else 0. Its shape ends with the column's last -1."""
    mask = rows.with_flat_values(tf.ones(tf.shape(rows.flat_values)[:1], tf.int32))
    return mask if column.ragged else _dense(mask, [count, *column.padded_shape[: rows.ragged_rank]], 0)


def lengths_of(column: Column, rows: Any) -> list[tf.Tensor]:
    """Each row's length, along each axis that has no static size once it is padded."""
    found = []
    for axis, size in enumerate(column.padded_shape, 1):
        if size is None:
            lengths = rows.row_lengths(axis)
            longest = tf.maximum(tf.reduce_max(lengths, list(range(1, axis))), 0) if axis > 1 else lengths
            found.append(tf.cast(longest, tf.int32))
    return found


def _dense(rows: tf.RaggedTensor, shape: list[int | None], padding: Any) -> tf.Tensor:
    return tf.ensure_shape(rows.to_tensor(tf.constant(padding, rows.dtype), shape=shape), shape)
