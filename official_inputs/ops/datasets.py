"""Helpers for datasets whose elements are chunks of rows, and for elements of any structure."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import require

# Fused, each thread copies its own row into the batch. The deprecation notice that is unwrapped here says
# to leave fusing to the optimizer, which is off because it delays the first batch.
_map_and_batch = inspect.unwrap(tf.data.experimental.map_and_batch)


def stacked(rows: tf.data.Dataset, parse: Callable[..., Any], size: int | tf.Tensor) -> tf.data.Dataset:
    """Batches of `size` parsed rows."""
    # With autotuning off, AUTOTUNE stands for the threads of the machine that runs the graph.
    return rows.apply(_map_and_batch(parse, size, drop_remainder=True, num_parallel_calls=tf.data.AUTOTUNE))


def size_of(batch: Any) -> int:
    """The rows of a batch of any structure."""
    return next((x.shape[0] for x in tf.nest.flatten(batch) if x is not None and x.shape.rank), 1)


def no_rows(chunks: tf.data.Dataset) -> Any:
    """An element like those of `chunks`, of length 0."""

    def empty(spec: tf.TensorSpec) -> tf.Tensor:
        return tf.zeros([0, *(size or 0 for size in spec.shape[1:])], spec.dtype)

    return tf.nest.map_structure(empty, chunks.element_spec)


def ending_empty(chunks: tf.data.Dataset, count: tf.Tensor | None = None) -> tf.data.Dataset:
    """`chunks`, followed by one empty chunk or `count` of them, so that a later stage sees an early end."""
    empty = tf.data.Dataset.from_tensors(no_rows(chunks))
    return chunks.concatenate(empty if count is None else empty.repeat(count))


def guarded(elements: tf.data.Dataset, limit: tf.Tensor | int) -> tf.data.Dataset:
    """Tries `limit` times to take an element, and gives those that don't fail.

    `ignore_errors` alone spins on a missing file, and beside a range, `zip` tries once too often.
    """
    spec, turns = tf.nest.flatten(elements.element_spec), tf.data.Dataset.range(1).repeat(limit)
    tries = tf.raw_ops.DirectedInterleaveDataset(
        selector_input_dataset=tf.data.experimental.to_variant(turns),
        data_input_datasets=[tf.data.experimental.to_variant(elements)],
        output_types=[each.dtype for each in spec],
        output_shapes=[each.shape for each in spec],
        stop_on_empty_dataset=True,
    )
    return tf.data.experimental.from_variant(tries, elements.element_spec).ignore_errors()


def ticks(seconds: float | tf.Tensor) -> tf.data.Dataset:
    """Endless zeros, with a pause before each."""
    zeros = tf.data.Dataset.range(1).repeat()
    slowed = tf.raw_ops.SleepDataset(
        input_dataset=tf.data.experimental.to_variant(zeros),
        sleep_microseconds=tf.cast(seconds * 1e6, tf.int64),
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(slowed, zeros.element_spec)


def length_of(chunk: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(chunk)[0], tf.int64)[0]


def nonempty(chunks: tf.data.Dataset, *message: Any) -> tf.data.Dataset:
    """`chunks`, or an error if there is none. Repeating nothing would spin for ever."""

    def goes_on(index: tf.Tensor, chunk: Any) -> tf.Tensor:
        has_rows = length_of(chunk) > 0
        return require(has_rows, has_rows | (index > 0), lambda: message)

    return ending_empty(chunks).enumerate().take_while(goes_on).map(lambda _, chunk: chunk)


def as_element(value: Any) -> Any:
    """`value` as tf.data takes it from a function: a list is one tensor, not a structure."""
    if isinstance(value, Mapping):
        return type(value)((key, as_element(each)) for key, each in value.items())  # type: ignore[call-arg]
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(as_element, value))
    return tf.convert_to_tensor(value) if isinstance(value, list) else value


class Box:
    """Packs elements of one structure and any shapes into scalars, which can be stacked, and back."""

    @tf.autograph.experimental.do_not_convert
    def pack(self, element: Any) -> tf.Tensor:
        element = tf.nest.map_structure(as_tensor, as_element(element))
        self._spec = tf.nest.map_structure(
            lambda x: None if x is None else tf.type_spec_from_value(x), element
        )
        parts = tf.nest.flatten(element, expand_composites=True)
        self._parts = [None if x is None else tf.TensorSpec.from_tensor(x) for x in parts]
        return tf.raw_ops.OptionalFromValue(components=[x for x in parts if x is not None])

    @tf.autograph.experimental.do_not_convert
    def unpack(self, packed: tf.Tensor) -> Any:
        """Call it after `pack` has been traced."""
        specs = [spec for spec in self._parts if spec is not None]
        types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
        found = iter(tf.raw_ops.OptionalGetValue(optional=packed, output_types=types, output_shapes=shapes))
        parts = [None if spec is None else tf.ensure_shape(next(found), spec.shape) for spec in self._parts]
        return tf.nest.pack_sequence_as(self._spec, parts, expand_composites=True)


def as_tensor(value: Any) -> Any:
    return value if value is None or tf.is_tensor(value) else tf.convert_to_tensor(value)
