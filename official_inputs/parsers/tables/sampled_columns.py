"""What a source's first records show about a table's columns. One odd record among them does no harm."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import counted, suggestion, warn
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.tables.columns import Column

_TYPE_OF = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
_KIND_OF = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


class SampledColumns:
    def __init__(self, sample: Sequence[bytes], rows_per_record: int) -> None:
        self._keys, self._count, self._rows = SampleKeys(sample), len(sample), rows_per_record

    def names(self) -> list[str]:
        """The names of the features whose type the sample shows."""
        return sorted(name for name, kinds in self._keys.kinds.items() if kinds)

    def found(self, names: Iterable[str]) -> dict[str, Any]:
        """A schema for these features, as a user would write it."""
        return {name: self._found(name) for name in names}

    def _found(self, name: str) -> Any:
        type_name, lengths = _TYPE_OF[self._kind(name)], [len(each) for each in self._keys.values(name)]
        if self._rows == 1 and (len(set(lengths)) > 1 or not lengths[0]):
            return {"type": type_name, "shape": [-1]}
        if len(lengths) < self._count:
            warn(
                f"Only {len(lengths)} of the first {self._count} records have the column {name!r}, and the "
                "others will fail. Give it a default in the schema, or leave it out."
            )
        width, left_over = divmod(statistics.mode(lengths), self._rows)
        if left_over or not width:
            raise ValueError(
                f"The column {name!r} has {counted(statistics.mode(lengths), 'value')} a record, which "
                f"rows_per_record={self._rows} doesn't divide. Correct that, or give a schema."
            )
        return type_name if width == 1 else {"type": type_name, "shape": [width]}

    def _kind(self, name: str) -> str:
        kinds = [_KIND_OF[type(values[0])] for values in self._keys.values(name) if values]
        return collections.Counter(kinds or sorted(self._keys.kinds[name])).most_common(1)[0][0]

    def fitted(self, column: Column) -> Column:
        """`column`, adjusted to how the sample stores it. Raises if it could read none of those records."""
        if column.is_variable and self._rows > 1:
            raise ValueError(
                f"The column {column.name!r} has a -1 in its shape, so with rows_per_record={self._rows} its "
                "rows can't be told apart. Give its full shape."
            )
        if self._count and column.name not in self._keys.kinds and column.default is None:
            raise ValueError(
                f"The first records have no column {column.name!r}. "
                f"{suggestion(column.name, self._keys.kinds)}"
            )
        if not self._keys.kinds.get(column.name):
            return column
        column = dataclasses.replace(column, stored=self._stored(column))
        if column.is_raw and self._rows in map(len, self._keys.values(column.name)):
            column = dataclasses.replace(column, pieces=self._rows)
        self._check_length(column)
        return column

    def _stored(self, column: Column) -> str:
        kind, dtype = self._kind(column.name), column.dtype
        is_byte = dtype in (tf.uint8, tf.int8)
        casts = kind == "int64_list" and (column.stored == "float_list" or is_byte)
        if kind == column.stored or casts or (kind == "bytes_list" and is_byte):
            return kind
        raw = ", or if it holds raw numbers, set raw" if kind == "bytes_list" else ""
        raise ValueError(
            f"The column {column.name!r} is stored as {kind}, which can't be read as "
            f"{'raw ' * column.is_raw}{dtype.name}. Give it the type {_TYPE_OF[kind]}{raw}."
        )

    def _check_length(self, column: Column) -> None:
        stored = self._keys.values(column.name)
        if column.is_raw:
            lengths = [sum(len(each) for each in values if isinstance(each, bytes)) for values in stored]
        else:
            lengths = [len(values) for values in stored]
        unit, row = ("byte", column.size * column.dtype.size) if column.is_raw else ("value", column.size)
        if any(n % row == 0 if column.is_variable else n == row * self._rows for n in lengths):
            return
        rows, left_over = divmod(lengths[0], row)
        advice = f", or if a record holds {counted(rows, 'row')}, set rows_per_record={rows}"
        raise ValueError(
            f"The column {column.name!r} has {counted(lengths[0], unit)} a record, but the shape "
            f"{list(column.shape)}{f' with rows_per_record={self._rows}' * (self._rows > 1)} needs "
            f"{'a multiple of ' * column.is_variable}{row * self._rows:,}. "
            f"Correct the shape{advice if rows and not left_over else ''}."
        )
