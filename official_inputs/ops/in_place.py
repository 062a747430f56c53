"""Stacks large examples into memory that earlier batches have used, with our compiled ops."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.ops import native
from official_inputs.ops.datasets import as_element, stacked

# Smaller ones come from malloc's own heap, and gain less than the two ops cost.
_LARGE_ROW_BYTES = 2**16


def stacked_in_place(
    rows: tf.data.Dataset, parse: Callable[..., Any], size: int | tf.Tensor
) -> tf.data.Dataset:
    """What `stacked` gives. Make it anew for each batch, inside a dataset function, and iterate it once."""
    structure = rows.map(parse).element_spec
    specs, count = tf.nest.flatten(structure), None if tf.is_tensor(size) else size
    batches = {
        index: native.new_batch([size, *spec.shape], spec.dtype)
        for index, spec in enumerate(specs)
        if _is_large(spec)
    }
    if not batches:
        return stacked(rows, parse, size)

    def put(slot: tf.Tensor, row: Any) -> tuple[Any, ...]:
        parts = tf.nest.flatten(as_element(parse(row)))
        return tuple(native.put_row(batches[i], slot, x) if i in batches else x for i, x in enumerate(parts))

    def joined(*parts: Any) -> Any:
        whole = [
            tf.ensure_shape(batches[i], [count, *specs[i].shape]) if i in batches else x
            for i, x in enumerate(parts)
        ]
        return tf.nest.pack_sequence_as(structure, whole)

    return stacked(rows.enumerate(), put, size).map(joined)


def _is_large(spec: Any) -> bool:
    return (
        isinstance(spec, tf.TensorSpec)
        and spec.dtype in native.BATCH_TYPES
        and spec.shape.is_fully_defined()
        and spec.shape.rank < native.MAX_BATCH_RANK
        and spec.shape.num_elements() * spec.dtype.size >= _LARGE_ROW_BYTES
    )
