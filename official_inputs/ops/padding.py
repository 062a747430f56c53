"""Measures and pads an example's variable dimensions: those from `first_axis` on with no static size."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
    """Fills up each variable dimension.

    Args:
        value: Any structure of tensors.
        length: The size to fill up to. A longer dimension is an error.
        first_axis: The first that may be filled.
        fills: Each tensor's filling, in the same structure. By default zeros or empty strings.

    Returns:
        The same structure, of dense tensors.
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


class Padding(NamedTuple):
    """How one example is filled up. The attributes are `Bucket`'s `pad_value` and `with_mask`."""

    value: Any = 0
    with_mask: bool = False

    def apply(self, example: Any, length: tf.Tensor) -> Any:
        example = tf.nest.map_structure(_dense, example)
        filled = padded(example, length, 0, self._fills(example) if self.value else None)
        return _with_masks(example, filled, length, "inputs") if self.with_mask else filled

    def _fills(self, example: Any) -> Any:
        if isinstance(self.value, Mapping):
            return _by_key(example, self.value)
        variable = [x for x in tf.nest.flatten(example) if _variable_axes(x, 0) and x.dtype != tf.string]
        chosen = {x.ref() for x in [x for x in variable if x.dtype.is_floating] or variable}
        return tf.nest.map_structure(
            lambda x: self.value if x is not None and x.ref() in chosen else None, example
        )


ZEROS = Padding()


def _by_key(example: Any, values: Mapping[str, Any]) -> Any:
    known = set[str]()

    def fills(part: Any, key: Any) -> Any:
        if isinstance(part, Mapping):
            known.update(part)
            return {name: fills(inner, name) for name, inner in part.items()}
        return tuple(fills(inner, key) for inner in part) if isinstance(part, tuple) else values.get(key)

    found = fills(example, None)
    if unknown := values.keys() - known:
        raise ValueError(f"pad_value names {min(unknown)!r}, which the parser's examples don't have.")
    return found


def _with_masks(example: Any, filled: Any, length: tf.Tensor, name: str | None) -> Any:
    """`filled` with a mask beside each variable tensor of its dicts. A bare one is put under `name`."""
    if isinstance(example, tuple):
        parts = enumerate(zip(example, filled, strict=True))
        return tuple(_with_masks(*pair, length, None if slot else name) for slot, pair in parts)
    if not isinstance(example, Mapping):
        is_masked = name and _variable_axes(example, 0)
        return _with_masks({name: example}, {name: filled}, length, None) if is_masked else filled
    result = {key: _with_masks(example[key], part, length, None) for key, part in filled.items()}
    for key, part in example.items():
        if tf.is_tensor(part) and (axes := _variable_axes(part, 0)):
            result.setdefault(f"{key}_mask", tf.sequence_mask(tf.shape(part)[axes[0]], length, tf.int32))
    return result
