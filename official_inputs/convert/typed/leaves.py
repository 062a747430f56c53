"""Takes nested Arrow columns apart into flat ones, which is all that a `tf.train.Example` can hold."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import DataError

_TYPES = pa.types


class Rows(NamedTuple):
    """Some rows of one file. Messages name the one at `n` as `unit` and `numbers[n]`, such as "line 7"."""

    path: str
    unit: str
    numbers: np.ndarray
    table: pa.Table

    def place(self, at: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[at]:,}"


@dataclasses.dataclass(frozen=True)
class Leaf:
    """The innermost values of a column, such as `objects/bbox`, for some rows.

    `lengths` has, for each depth of lists from the outermost, each list's length. A null list is empty.
    """

    name: str
    rows: Rows
    values: pa.Array
    lengths: tuple[np.ndarray, ...] = ()

    @property
    def kind(self) -> str | None:
        """ "whole", "float" or "text", or None if the type is that of nulls alone."""
        given = self.values.type
        if _TYPES.is_null(given):
            return None
        if _TYPES.is_integer(given):
            return "whole"
        return "float" if _TYPES.is_floating(given) or _TYPES.is_decimal(given) else "text"

    @property
    def non_text(self) -> str | None:
        """What a message calls its values, unless each row has one text or bytes, or nothing."""
        if self.lengths:
            return "lists"
        return None if self.kind in ("text", None) else "numbers"

    def ends(self, depth: int | None = None) -> np.ndarray:
        """Where each row's values begin and end, or with `depth`, its entries of `lengths[depth]`."""
        ends = np.arange(len(self.rows.numbers) + 1)
        for lengths in self.lengths[:depth]:
            ends = np.concatenate([[0], np.cumsum(lengths)])[ends]
        return ends

    @functools.cached_property
    def row_numbers(self) -> np.ndarray:
        """The number of each value's row."""
        return np.repeat(self.rows.numbers, np.diff(self.ends())) if self.lengths else self.rows.numbers


def leaf_names(schema: pa.Schema) -> dict[str, str]:
    """Each leaf's name, with that of the column that holds it."""
    names = {}
    for column in schema:
        for name, *_ in _parts(column.name, pa.nulls(0, column.type), ()):
            if name in names:
                raise DataError(f"There are two columns named {name!r}. Rename one.")
            names[name] = column.name
    return names


def leaves_of(rows: Rows) -> dict[str, Leaf]:
    return {
        name: Leaf(name, rows, values, lengths)
        for column, chunks in zip(rows.table.column_names, rows.table.columns, strict=True)
        for name, values, lengths in _parts(column, chunks.combine_chunks(), ())
    }


def _parts(
    name: str, values: pa.Array, lengths: tuple[np.ndarray, ...]
) -> Iterator[tuple[str, pa.Array, tuple[np.ndarray, ...]]]:
    given = values.type
    if isinstance(given, pa.FixedShapeTensorType):
        if given.permutation and given.permutation != sorted(given.permutation):
            raise DataError(f"The column {name} holds tensors with permuted axes. Store them in C order.")
        flat = values.storage.flatten()
        outer = np.where(values.is_null().to_numpy(zero_copy_only=False), 0, given.shape[0])
        inner = [np.full(len(flat) // math.prod(given.shape[n:]), size) for n, size in enumerate(given.shape)]
        yield from _parts(name, flat, (*lengths, outer, *inner[1:]))
    elif isinstance(given, pa.BaseExtensionType):
        yield from _parts(name, values.storage, lengths)
    elif _TYPES.is_dictionary(given):  # Arrow can't decode one of string views, which Polars writes.
        yield from _parts(name, _plain(values.dictionary).take(values.indices), lengths)
    elif _TYPES.is_struct(given):
        for field, inner in zip(given, values.flatten(), strict=True):
            yield from _parts(f"{name}/{field.name}", inner, lengths)
    elif _TYPES.is_map(given):
        pairs = pa.struct([given.key_field.with_name("key"), given.item_field.with_name("value")])
        yield from _parts(name, values.cast(pa.list_(pairs)), lengths)
    elif _TYPES.is_union(given):
        raise DataError(f"The column {name} is a union of types, which no feature can hold. Cast it to one.")
    elif _TYPES.is_nested(given):
        sizes = pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int64)
        yield from _parts(name, values.flatten(), (*lengths, sizes))
    else:
        yield name, _plain(values), lengths


def _plain(values: pa.Array) -> pa.Array:
    """Booleans and durations as whole numbers, and dates and times as text."""
    given = values.type
    if _TYPES.is_boolean(given) or _TYPES.is_duration(given):
        return values.cast(pa.int64())
    if _TYPES.is_timestamp(given) and given.tz:
        values = values.cast(pa.timestamp(given.unit, "UTC"))
    if _TYPES.is_temporal(given) or _TYPES.is_string_view(given):
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if _TYPES.is_binary_view(given) else values
