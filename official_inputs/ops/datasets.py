"""Small pieces of datasets."""

from typing import Any

import tensorflow as tf


def no_rows(chunks: tf.data.Dataset) -> Any:
    """An element like those of `chunks`, of length 0."""

    def empty(spec: tf.TensorSpec) -> tf.Tensor:
        return tf.zeros([0, *(size or 0 for size in spec.shape[1:])], spec.dtype)

    return tf.nest.map_structure(empty, chunks.element_spec)


def ending_empty(chunks: tf.data.Dataset, count: tf.Tensor | None = None) -> tf.data.Dataset:
    """`chunks` and then an empty one, or `count`, so that a later stage can see if the end came early."""
    empty = tf.data.Dataset.from_tensors(no_rows(chunks))
    return chunks.concatenate(empty if count is None else empty.repeat(count))
