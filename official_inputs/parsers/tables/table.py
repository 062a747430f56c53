"""Parses a batch of a table's records at once, and casts and shapes its columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import require
from official_inputs.parsers.tables.columns import FeatureList, TableColumn, parse_feature_lists, whole_range

_STORED_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
# `decode_raw` lacks the first of each pair.
_DECODED_AS = {tf.uint32: tf.int32, tf.uint64: tf.int64}


def parse_table(records: tf.Tensor, columns: Sequence[TableColumn], rows_per_record: int) -> dict[str, Any]:
    """Parses a vector of records into a tensor `[rows, *shape]` for each column, ragged at each -1."""
    records = tf.convert_to_tensor(records, tf.string)
    # A SequenceExample's context is stored as an Example's features are.
    features = {each.name: _feature(each, rows_per_record) for each in columns if not each.feature_list}
    parsed = tf.io.parse_example(records, features) if features else {}
    lists = parse_feature_lists(
        records, {each.name: _STORED_TYPES[each.stored] for each in columns if each.feature_list}
    )

    def rows_of(column: TableColumn) -> Any:
        if column.feature_list:
            return _sequences(column, lists[column.name], records.shape[0])
        if column.is_variable:
            return _variable(column, parsed[column.name], records.shape[0])
        return _fixed(column, parsed[column.name], rows_per_record)

    return {column.name: rows_of(column) for column in columns}


def takes_column(column: TableColumn, spec: tf.TensorSpec) -> bool:
    """Whether `from_columns` gives what parsing would, for an array whose rows have `spec`."""
    numbers = "float_list" if spec.dtype.is_floating else "int64_list"
    kind = "bytes_list" if spec.dtype == tf.string else numbers
    return (
        not column.is_variable
        and not column.is_raw
        and (kind, spec.shape.num_elements()) == (column.stored, column.size)
    )


def from_columns(batch: Mapping[str, tf.Tensor], columns: Sequence[TableColumn]) -> dict[str, tf.Tensor]:
    def rows_of(column: TableColumn, values: tf.Tensor) -> tf.Tensor:
        if values.dtype != column.dtype:
            values = _cast(column, tf.cast(values, _STORED_TYPES[column.stored]))
        if values.shape[1:] == column.shape:
            return values
        return tf.reshape(values, [values.shape[0] or -1, *column.shape])

    return {column.name: rows_of(column, batch[column.name]) for column in columns}


def _feature(column: TableColumn, rows: int) -> Any:
    dtype, default = _STORED_TYPES[column.stored], column.default
    if column.is_variable:
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    if default is not None:
        default = np.tile(default.ravel(), rows)
    if column.is_raw:
        pieces = None if default is None else [each.tobytes() for each in np.split(default, column.pieces)]
        return tf.io.FixedLenFeature([column.pieces], dtype, pieces)
    if default is None:
        return tf.io.FixedLenFeature([rows * column.size], dtype)
    if dtype == tf.int64 and not all(np.isfinite(each) and each == int(each) for each in default):
        raise ValueError(
            f"The column {column.name!r} is stored as whole numbers, so its default must be one too."
        )
    return tf.io.FixedLenFeature([rows * column.size], dtype, default.astype(dtype.as_numpy_dtype))


def _fixed(column: TableColumn, values: tf.Tensor, rows: int) -> tf.Tensor:
    count = -1 if values.shape[0] is None else values.shape[0] * rows
    if column.is_raw:
        needed, lengths = rows * column.size * column.dtype.size // column.pieces, tf.strings.length(values)
        values = _decoded(
            column, _checked(column, values, lengths, lengths == needed, f"bytes, not {needed}")
        )
    else:
        values = _cast(column, values)
    return tf.reshape(values, [count, *column.shape])


def _variable(column: TableColumn, stored: tf.RaggedTensor, count: int | None) -> tf.RaggedTensor:
    if column.is_raw:
        joined = tf.strings.reduce_join(stored, axis=1)
        values, lengths = tf.strings.reduce_join(joined), tf.cast(tf.strings.length(joined), tf.int64)
        unit, step = "bytes", column.size * column.dtype.size
    else:
        values, lengths, unit, step = stored.values, stored.row_lengths(), "values", column.size
    if step > 1:
        values = _checked(column, values, lengths, lengths % step == 0, f"{unit}, not a multiple of {step}")
    axis = column.shape.index(-1)
    if pad_to := column.padded_shape[axis]:
        most = pad_to * step
        values = _checked(column, values, lengths, lengths <= most, f"{unit}, but pad_to allows {most}")
    values = _decoded(column, values) if column.is_raw else _cast(column, values)

    before, after = column.shape[:axis], column.shape[axis + 1 :]
    lengths = tf.ensure_shape(lengths // step, [count])
    rows = tf.RaggedTensor.from_row_lengths(
        tf.reshape(values, [-1, *after]),
        tf.repeat(lengths, math.prod(before)) if before else lengths,
        validate=False,
    )
    for size in reversed(before):
        rows = tf.RaggedTensor.from_uniform_row_length(rows, size, validate=False)
    return rows


def _sequences(column: TableColumn, stored: FeatureList, count: int | None) -> tf.Tensor | tf.RaggedTensor:
    """A feature list's rows. Its frames are read like the rows of a column, and then dealt to the records."""
    frame, lengths, size = column.frame, tf.ensure_shape(stored.lengths, [count]), column.padded_shape[0]
    frames = (
        _variable(frame, stored.frames, None) if frame.is_variable else _fixed_frames(frame, stored.frames)
    )
    if column.shape[0] == -1:
        if size:
            lengths = _checked(column, lengths, lengths, lengths <= size, f"frames, but pad_to allows {size}")
        return tf.RaggedTensor.from_row_lengths(frames, lengths, validate=False)
    lengths = _checked(column, lengths, lengths, lengths == size, f"frames, not {size}")
    rows = tf.size(lengths, tf.int64) if count is None else count
    with tf.control_dependencies([lengths]):  # Or the reshaping might fail first, with a worse message.
        if frame.is_variable:
            return tf.RaggedTensor.from_uniform_row_length(frames, size, rows, validate=False)
        return tf.reshape(frames, [rows, *column.shape])


def _fixed_frames(frame: TableColumn, stored: tf.RaggedTensor) -> tf.Tensor:
    feature, lengths = _feature(frame, 1), stored.row_lengths()
    (width,), has_default = feature.shape, feature.default_value is not None
    fits = (lengths == width) | ((lengths == 0) & has_default)
    values = _checked(frame, stored.values, lengths, fits, f"values in a frame, not {width}")
    values = tf.reshape(values, [-1, width])
    if has_default:  # An empty frame takes it from before the others.
        is_stored = tf.cast(lengths > 0, tf.int64)
        default = tf.constant(feature.default_value, feature.dtype, [1, width])
        values = tf.gather(tf.concat([default, values], 0), tf.cumsum(is_stored) * is_stored)
    return _fixed(frame, values, 1)


def _decoded(column: TableColumn, strings: tf.Tensor) -> tf.Tensor:
    if column.dtype in _DECODED_AS:
        return tf.bitcast(tf.io.decode_raw(strings, _DECODED_AS[column.dtype]), column.dtype)
    return tf.io.decode_raw(strings, column.dtype)


def _cast(column: TableColumn, values: tf.Tensor) -> tf.Tensor:
    dtype = column.dtype
    if dtype in (tf.float16, tf.bfloat16):
        wide = tf.cast(values, tf.float32)
        fits = tf.math.is_inf(tf.cast(wide, dtype)) == tf.math.is_inf(wide)
        values = _checked(column, values, values, fits, f"as a value, which is too large for {dtype.name}")
    elif (dtype.is_integer and dtype != tf.int64) or dtype.is_bool:
        values = _in_range(column, values)
    return values if values.dtype == dtype else tf.cast(values, dtype)


def _in_range(column: TableColumn, values: tf.Tensor) -> tf.Tensor:
    low, high = whole_range(column.dtype)
    low, high = (0, column.limit - 1) if column.limit else (low, min(high, tf.int64.max))
    if low == 0:  # One pass does for both ends: without its sign, a negative number is a huge one.
        fits = tf.reduce_max(tf.bitcast(values, tf.uint64)) <= tf.constant(high, tf.uint64)
    else:
        fits = (tf.reduce_min(values) >= low) & (tf.reduce_max(values) <= high)
    what = "its range" if column.limit else f"the range of {column.dtype.name}"
    return require(
        values,
        fits,
        lambda: [
            f"The column {column.name} has ",
            values[(values < low) | (values > high)][0],
            f" as a value, which is outside {what}, {low} to {high}.",
        ],
    )


def _checked(
    column: TableColumn, values: tf.Tensor, shown: tf.Tensor, fits: tf.Tensor, ending: str
) -> tf.Tensor:
    """`values`, or an error that gives the first of `shown` where `fits` is false."""
    return require(
        values,
        tf.reduce_all(fits),
        lambda: [f"The column {column.name} has ", shown[~fits][0], f" {ending}."],
    )
