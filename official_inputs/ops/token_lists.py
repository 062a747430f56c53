"""A record's list of numbers, one for each token: as a list, or as raw bytes under `KEY:TYPE`.

A parser is also traced in a plain graph, where `==` would compare the tensors themselves.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import rarely

ID_TYPES = (tf.uint16, tf.int32)


def raw_key(key: str, dtype: tf.DType) -> str:
    return f"{key}:{dtype.name}"


def features_of(key: str, raw_types: Sequence[tf.DType]) -> dict[str, Any]:
    """What to parse, for records that may have the list in any of these forms."""
    listed = tf.float32 if raw_types[0].is_floating else tf.int64
    raw = {raw_key(key, dtype): tf.io.FixedLenFeature([], tf.string, "") for dtype in raw_types}
    return raw | {key: tf.io.RaggedFeature(listed, row_splits_dtype=tf.int64)}


def lengths_of(parsed: Mapping[str, Any], key: str, raw_types: Sequence[tf.DType]) -> list[tf.Tensor]:
    """For each form, how many values each record has in it. The list comes first."""
    splits = parsed[key].row_splits
    sizes = (tf.strings.length(parsed[raw_key(key, dtype)]) // dtype.size for dtype in raw_types)
    return [splits[1:] - splits[:-1], *(tf.cast(each, tf.int64) for each in sizes)]


def rows_of(parsed: Mapping[str, Any], key: str, raw_types: Sequence[tf.DType]) -> tf.RaggedTensor:
    """Each record's values, as int32 or float32. A whole number that doesn't fit becomes the lowest."""
    listed = parsed[key].values
    if listed.dtype == tf.int64:
        narrow = tf.cast(listed, tf.int32)
        listed = tf.where(tf.equal(tf.cast(narrow, tf.int64), listed), narrow, tf.int32.min)
    raw = (tf.io.decode_raw(tf.strings.reduce_join(parsed[raw_key(key, each)]), each) for each in raw_types)
    values = tf.concat([listed, *(tf.cast(each, listed.dtype) for each in raw)], 0)
    lengths = tf.stack(lengths_of(parsed, key, raw_types))

    def in_order() -> tf.Tensor:
        starts = tf.reshape(tf.cumsum(tf.reshape(lengths, [-1]), exclusive=True), tf.shape(lengths))
        starts, counts = (tf.reshape(tf.transpose(each), [-1]) for each in (starts, lengths))
        return tf.gather(values, tf.ragged.range(starts, starts + counts).values)

    totals = tf.reduce_sum(lengths, 1)
    values = tf.cond(tf.equal(tf.reduce_max(totals), tf.reduce_sum(totals)), lambda: values, rarely(in_order))
    splits = tf.pad(tf.cumsum(tf.reduce_sum(lengths, 0)), [[1, 0]])
    return tf.RaggedTensor.from_row_splits(tf.ensure_shape(values, [None]), splits, validate=False)


def alongside(rows: tf.RaggedTensor, lengths: tf.Tensor, default: int, key: str) -> tf.Tensor:
    """The values of `rows`, which are as long as `lengths`. An empty one has the `default` throughout."""
    own = rows.row_lengths()

    def filled() -> tf.Tensor:
        message = f"The feature {key} does not have a value for each token."
        with tf.control_dependencies(
            [tf.raw_ops.Assert(condition=tf.reduce_all(tf.equal(own, lengths) | (own < 1)), data=[message])]
        ):
            places = tf.where(tf.repeat(own > 0, lengths))
        blank = tf.fill([tf.reduce_sum(lengths)], tf.cast(default, rows.dtype))
        return tf.tensor_scatter_nd_update(blank, places, rows.values)

    return tf.ensure_shape(
        tf.cond(tf.reduce_all(tf.equal(own, lengths)), lambda: rows.values, rarely(filled)), [None]
    )


def as_bytes(values: tf.Tensor) -> tf.Tensor:
    """A vector of numbers as one string. No op does that, but a serialized tensor ends with its bytes."""
    # A single value would be stored in another field.
    whole = tf.io.serialize_tensor(tf.pad(values, [[2, 0]]))
    size = tf.size(values) * values.dtype.size
    return tf.strings.substr(whole, tf.strings.length(whole) - size, size)
