"""Runs a function on each row of a batch, where rows may have different shapes."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.ops.datasets import stacked


@dataclasses.dataclass(frozen=True, eq=False)
class Uneven(abc.ABC):
    """A column of tensors that can't be stacked. `spec` is that of a row."""

    spec: tf.TensorSpec

    @abc.abstractmethod
    def opened(self) -> tuple[Any, Callable[[Any], tf.Tensor]]:
        """Stacked handles, and a function from a row of those to its tensor."""


@dataclasses.dataclass(frozen=True, eq=False)
class Shaped(Uneven):
    """One whose rows' `shapes` are at hand, in int32."""

    shapes: tf.Tensor

    @abc.abstractmethod
    def packed(self) -> "FlatRows":
        """The same rows in one vector."""


@dataclasses.dataclass(frozen=True, eq=False)
class FlatRows(Shaped):
    """Rows that lie in the vector `values`, each from its place in `starts` on."""

    values: tf.Tensor
    starts: tf.Tensor

    @classmethod
    def of(cls, batch: tf.Tensor) -> "FlatRows":
        """The rows of an ordinary batch, with no copy."""
        shape = tf.shape(batch)
        starts = tf.range(tf.cast(shape[0], tf.int64)) * tf.cast(tf.reduce_prod(shape[1:]), tf.int64)
        spec = tf.TensorSpec(batch.shape[1:], batch.dtype)
        return cls(spec, tf.tile(shape[None, 1:], [shape[0], 1]), tf.reshape(batch, [-1]), starts)

    def opened(self) -> tuple[Any, Callable[[Any], tf.Tensor]]:
        def row(handle: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            start, shape = handle
            values = tf.slice(self.values, [start], [tf.reduce_prod(tf.cast(shape, tf.int64))])
            return tf.ensure_shape(tf.reshape(values, shape), self.spec.shape)

        return (self.starts, self.shapes), row

    def packed(self) -> "FlatRows":
        return self


@dataclasses.dataclass(frozen=True, eq=False)
class SharedRows(Shaped):
    """Rows in a vector of optionals, which share their tensors' memory."""

    optionals: tf.Tensor

    def opened(self) -> tuple[Any, Callable[[Any], tf.Tensor]]:
        return self.optionals, self._unboxed

    def _unboxed(self, optional: tf.Tensor) -> tf.Tensor:
        types, shapes = [self.spec.dtype], [self.spec.shape]
        (row,) = tf.raw_ops.OptionalGetValue(optional=optional, output_types=types, output_shapes=shapes)
        row.set_shape(self.spec.shape)
        return row

    def packed(self) -> FlatRows:
        count = tf.size(self.optionals)
        _, parts = tf.while_loop(
            lambda n, _: n < count,
            lambda n, parts: (n + 1, parts.write(n, tf.reshape(self._unboxed(self.optionals[n]), [-1]))),
            (0, tf.TensorArray(self.spec.dtype, count, infer_shape=False, element_shape=[None])),
        )
        sizes = tf.reduce_prod(tf.cast(self.shapes, tf.int64), 1)
        return FlatRows(self.spec, self.shapes, parts.concat(), tf.cumsum(sizes, exclusive=True))


@dataclasses.dataclass(frozen=True, eq=False)
class Serialized(Uneven):
    """Rows that `tf.io.serialize_tensor` has made into a vector of strings."""

    strings: tf.Tensor

    def opened(self) -> tuple[Any, Callable[[Any], tf.Tensor]]:
        return self.strings, lambda row: tf.ensure_shape(
            tf.io.parse_tensor(row, self.spec.dtype), self.spec.shape
        )


def opened(columns: Any) -> tuple[tuple[Any, ...], Callable[[tuple[Any, ...]], Any]]:
    """Tensors that have a row for each of `columns`' rows, and a function from a row of those to its values.

    `columns` is any structure. What is neither a tensor nor `Uneven` in it is the same for every row.
    """
    leaves = tf.nest.flatten(columns)
    parts = {
        place: leaf.opened() if isinstance(leaf, Uneven) else (leaf, lambda row: row)
        for place, leaf in enumerate(leaves)
        if isinstance(leaf, Uneven) or tf.is_tensor(leaf)
    }

    def row_of(handles: tuple[Any, ...]) -> Any:
        found = {place: read(own) for (place, (_, read)), own in zip(parts.items(), handles, strict=True)}
        return tf.nest.pack_sequence_as(columns, [found.get(*pair) for pair in enumerate(leaves)])

    return tuple(handles for handles, _ in parts.values()), row_of


def only_row(columns: Any) -> Any:
    """The values of a batch that has one row."""
    handles, row_of = opened(columns)
    return row_of(tf.nest.map_structure(lambda column: tf.squeeze(column, 0), handles))


def map_rows(function: Callable[..., Any], *columns: Any) -> Any:
    """Calls `function` on the rows of `columns` in parallel, and stacks the results.

    A result whose shape isn't fixed becomes `Shaped`. One that is no tensor is passed on as it is.
    """
    handles, row_of = opened(columns)
    first = tf.nest.flatten(handles)[0]
    traced: list[Any] = []
    if first.shape[0] == 1:  # With no dataset, the graph of a served model stays simple.
        return tf.nest.map_structure(_as_column, function(*only_row(columns)))

    def call(*row: Any) -> tuple[Any, ...]:
        traced[:] = [result := function(*row_of(row))]
        return tuple(_stackable(leaf) for leaf in tf.nest.flatten(result) if tf.is_tensor(leaf))

    rows = tf.data.Dataset.from_tensor_slices(handles)
    batch = stacked(rows, call, tf.shape(first, tf.int64)[0]).get_single_element()
    parts = iter(batch)

    def column(leaf: Any) -> Any:
        if not tf.is_tensor(leaf):
            return leaf
        part = next(parts)
        for tensor in tf.nest.flatten(part):
            tensor.set_shape(first.shape[:1].concatenate(tensor.shape[1:]))
        return SharedRows(tf.TensorSpec(leaf.shape, leaf.dtype), *part) if isinstance(part, tuple) else part

    return tf.nest.map_structure(column, traced[0])


def _as_column(value: Any) -> Any:
    if not tf.is_tensor(value):
        return value
    batch = tf.expand_dims(value, 0)
    return batch if value.shape.is_fully_defined() else FlatRows.of(batch)


def _stackable(value: tf.Tensor) -> Any:
    if value.shape.is_fully_defined():
        return value
    return tf.shape(value), tf.raw_ops.OptionalFromValue(components=[value])
