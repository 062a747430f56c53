"""Many readers as one graph, which is traced and set up once. What differs between them is its input."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.reading.reader import BlockReader

# Sharing a graph copies a reader's tables. With a longer one, the reader gets a graph of its own.
_LONGEST_COPIED = 2**18


def grouped(readers: Sequence[BlockReader]) -> list["AlikeReaders"]:
    groups: dict[Hashable, dict[int, BlockReader]] = collections.defaultdict(dict)
    for number, reader in enumerate(readers):
        groups[tuple(map(_kind_of, _values_in(reader)))][number] = reader
    return [AlikeReaders(group) for group in groups.values()]


class AlikeReaders:
    """Readers that differ only in their integers and tables.

    Attributes:
        numbers: Each reader's place among those that were grouped.
        first: One of the readers.
    """

    def __init__(self, readers: dict[int, BlockReader]) -> None:
        self.numbers, self.first = list(readers), next(iter(readers.values()))
        with tf.init_scope():
            self._columns = [_column(own) for own in zip(*map(_values_in, readers.values()), strict=True)]

    def slots(self) -> tf.data.Dataset:
        return tf.data.Dataset.range(len(self.numbers))

    def at(self, slot: tf.Tensor) -> tuple[tf.Tensor, BlockReader]:
        """The number of the reader in `slot`, and a stand-in for it, which has only its `graph_inputs`."""
        values = (column(slot) for column in self._columns)
        number = tf.gather(tf.constant(self.numbers, tf.int64), slot)
        return number, _rebuilt(self.first, lambda _: next(values))


def _rebuilt(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of a reader or of a part of one, in which `replace` has given each plain value and each type."""
    if isinstance(value, BlockReader):
        copy = object.__new__(replace(type(value)))
        vars(copy).update({name: _rebuilt(getattr(value, name), replace) for name in value.graph_inputs})
        return copy
    if dataclasses.is_dataclass(value):
        return replace(type(value))(**{name: _rebuilt(part, replace) for name, part in vars(value).items()})
    if isinstance(value, tuple):
        return replace(type(value))(*(_rebuilt(part, replace) for part in value))
    return replace(value)


def _values_in(reader: BlockReader) -> list[Any]:
    values: list[Any] = []

    def note(value: Any) -> Any:
        values.append(value)
        return value

    _rebuilt(reader, note)
    return values


def _is_table(value: Any) -> bool:
    return isinstance(value, tf.Tensor | np.ndarray)


def _kind_of(value: Any) -> Hashable:
    """What has to be the same in all readers of one graph."""
    if _is_table(value):
        return (value.dtype, *value.shape[:-1]) if value.shape[-1] <= _LONGEST_COPIED else id(value)
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return int if is_number else str if isinstance(value, str) else value


def _column(values: Sequence[Any]) -> Callable[[tf.Tensor], Any]:
    """A function from a slot to its value. One that all slots share stays as it is."""
    first = values[0]
    if len(values) == 1 or (not _is_table(first) and len(set(values)) == 1):
        return lambda _: first
    if not _is_table(first):
        scalars = tf.convert_to_tensor(values, dtype_hint=tf.int64)
        return lambda slot: tf.gather(scalars, slot)
    joined, sizes = tf.concat(values, -1), np.array([table.shape[-1] for table in values])
    starts, shapes = np.zeros([len(values), joined.shape.rank], np.int64), [each.shape for each in values]
    starts[:, -1] = np.cumsum(sizes) - sizes
    boxes = tf.constant(np.stack([starts, shapes], 1), tf.int64)
    return lambda slot: tf.slice(joined, *tf.unstack(tf.gather(boxes, slot)))
