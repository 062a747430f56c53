"""Reads fields of a file's bytes in a graph. Beyond the end there are zeros, not errors."""

import numpy as np
import tensorflow as tf


def part(data: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """A slice that is short or empty beyond the end, since a damaged file can point anywhere."""
    return tf.strings.substr(
        data, tf.minimum(tf.cast(start, tf.int64), length_of(data)), tf.cast(length, tf.int64)
    )


def length_of(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def has_mark(data: tf.Tensor, start: tf.Tensor | int, mark: bytes) -> tf.Tensor:
    return part(data, start, len(mark)) == mark


def bytes_at(data: tf.Tensor, start: tf.Tensor | int, length: int) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(part(data, start, length), tf.uint8, fixed_length=length), tf.int64)


def unsigned(digits: tf.Tensor, is_little_endian: tf.Tensor | bool = False) -> tf.Tensor:
    """The number whose bytes are along the last axis."""
    weights = 256 ** np.arange(digits.shape[-1], dtype=np.int64)
    return tf.reduce_sum(digits * tf.where(is_little_endian, weights, weights[::-1]), -1)


def replaced(data: tf.Tensor, start: tf.Tensor | int, new: bytes) -> tf.Tensor:
    """`data` with `new` in place of as many bytes at `start`."""
    return tf.strings.join([part(data, 0, start), new, part(data, start + len(new), -1)])
