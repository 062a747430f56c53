"""Measures and pads an example's variable dimensions: those from `first_axis` on with no static size."""

from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import require


def _dense(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, tf.RaggedTensor):
        return value.to_tensor()
    return tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else tf.convert_to_tensor(value)


def _variable_axes(tensor: tf.Tensor, first_axis: int) -> list[int]:
    if tensor is None:
        return []
    if tensor.shape.rank is None:
        raise ValueError(
            "Bucket needs to know the rank of each of the parser's tensors. Use tf.ensure_shape."
        )
    return [axis for axis in range(first_axis, tensor.shape.rank) if tensor.shape[axis] is None]


def variable_tensors(value: Any, first_axis: int) -> set[Any]:
    """References to the tensors that have a variable dimension."""
    return {x.ref() for x in tf.nest.flatten(value) if _variable_axes(x, first_axis)}


def longest(value: Any, first_axis: int) -> tf.Tensor:
    tensors = map(_dense, tf.nest.flatten(value))
    sizes = [tf.shape(x)[axis] for x in tensors for axis in _variable_axes(x, first_axis)]
    if not sizes:
        raise ValueError(
            "Bucket has nothing to group by: all of the parser's tensors have fixed shapes. "
            "Leave batching out, or let the parser return sequences unpadded."
        )
    return tf.reduce_max(sizes)


def padded(value: Any, length: tf.Tensor, first_axis: int, fills: Any = None) -> Any:
    """Each variable dimension filled up to `length`, with zeros or empty strings.

    `fills` has the structure of `value`, and gives each tensor a filling of its own.
    """
    value = tf.nest.map_structure(_dense, value)
    found = longest(value, first_axis)
    advice = ". Give Bucket a longer last length, or let the parser truncate."
    length = require(
        length,
        found <= length,
        lambda: ["A sequence has length ", found, ", and the limit is ", length, advice],
    )

    def pad(tensor: tf.Tensor, fill: Any = None) -> tf.Tensor:
        axes = _variable_axes(tensor, first_axis)
        if not axes:
            return tensor
        missing = length - tf.shape(tensor)
        paddings = [[0, missing[axis] if axis in axes else 0] for axis in range(tensor.shape.rank)]
        filling = tf.zeros([], tensor.dtype) if fill is None else tf.constant(fill, tensor.dtype)
        filled = tf.pad(tensor, paddings, constant_values=filling)
        return tf.ensure_shape(filled, tensor.shape)

    return tf.nest.map_structure(pad, value, *([] if fills is None else [fills]))
