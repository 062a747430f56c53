"""Checks that run in the graph."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def require(
    value: tf.Tensor, condition: tf.Tensor, message: Callable[[], Sequence[str | tf.Tensor]]
) -> tf.Tensor:
    """`value` if `condition` holds, and otherwise an `InvalidArgumentError`.

    `message` returns strings and scalars to join. They are computed only on failure.
    """

    def fail() -> tf.Tensor:
        parts = [tf.convert_to_tensor(part) for part in message()]
        text = tf.strings.join([part if part.dtype == tf.string else tf.as_string(part) for part in parts])
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[text])]):
            return tf.identity(value)

    return tf.cond(condition, lambda: value, fail)
