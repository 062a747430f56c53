"""Checks and rare cases in the graph, at little cost to the common case."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.compat.tensorflow import NOT_INLINED


def rarely(branch: Callable[[], Any]) -> Callable[[], Any]:
    """Wraps a `tf.cond` branch that seldom runs, so that it is one node of the graph.

    TensorFlow visits each op of a branch even when it isn't taken.
    """
    if tf.executing_eagerly():  # There is no graph, and tracing at each call would make TensorFlow warn.
        return branch
    return tf.function(lambda: branch(), autograph=False, experimental_attributes=NOT_INLINED)


def require(
    value: tf.Tensor, condition: tf.Tensor, message: Callable[[], Sequence[str | tf.Tensor]]
) -> tf.Tensor:
    """`value` if `condition` holds, and otherwise an `InvalidArgumentError`.

    `message` returns strings and scalars to join. They are computed only on failure. TensorFlow puts a
    backslash before each quotation mark, so messages do without them.
    """
    return tf.cond(condition, lambda: value, rarely(lambda: asserted(value, condition, message())))


def asserted(value: tf.Tensor, condition: tf.Tensor, message: Sequence[str | tf.Tensor]) -> tf.Tensor:
    """`value` if `condition` holds, and otherwise an `InvalidArgumentError`, for code that seldom runs.

    Unlike `require`, it joins the message on every call, but delays the first batch less.
    """
    parts = [tf.convert_to_tensor(part) for part in message]
    text = tf.strings.join([part if part.dtype == tf.string else tf.as_string(part) for part in parts])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[text])]):
        return tf.identity(value)


def assert_all(conditions: tf.Tensor, message: str) -> None:
    """An `InvalidArgumentError` unless all `conditions` hold.

    With a fixed message it needs no branch, unlike `require`. Branches add seconds to a pipeline's start.
    """
    tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])
