"""What a source's first records show about a table's columns. One odd record among them does no harm."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import counted, suggestion, warn
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.tables.columns import SampleLists, TableColumn

_TYPE_OF = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
_KIND_OF = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


class SampledColumns:
    """Finds a schema in a sample, and fits a schema's columns to how the sample stores them."""

    def __init__(self, sample: Sequence[bytes], rows_per_record: int) -> None:
        self._lists, self._count, self._rows = SampleLists(sample), len(sample), rows_per_record
        has_only_lists = self._lists.kinds and not self._lists.has_context
        self._keys = SampleKeys(() if has_only_lists else sample)

    def names(self) -> list[str]:
        """The names of the features and feature lists whose type the sample shows."""
        return sorted(
            {name for keys in (self._keys, self._lists) for name, kinds in keys.kinds.items() if kinds}
        )

    def found(self, names: Iterable[str]) -> dict[str, Any]:
        """A schema for these features, as a user would write it."""
        return {name: self._found_list(name) if self._is_list(name) else self._found(name) for name in names}

    def _is_list(self, name: str) -> bool:
        if self._keys.kinds.get(name) and name in self._lists.kinds:
            raise ValueError(
                f"The records have both a feature and a feature list {name!r}. Choose one with the column's "
                f'feature_list in a schema, as in {{"{name}": {{"type": ..., "feature_list": True}}}}, or '
                "leave it out of columns."
            )
        return name in self._lists.kinds and not self._keys.kinds.get(name)

    def _found_list(self, name: str) -> dict[str, Any]:
        widths = {len(frame) for frame in self._lists.values(name)}
        of_frame = [-1] if len(widths) > 1 or 0 in widths else list(widths - {1})
        return {"type": _TYPE_OF[_kind(self._lists, name)], "shape": [-1, *of_frame], "feature_list": True}

    def _found(self, name: str) -> Any:
        type_name = _TYPE_OF[_kind(self._keys, name)]
        lengths = [len(each) for each in self._keys.values(name)]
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

    def fitted(self, column: TableColumn) -> TableColumn:
        """`column`, adjusted to how the sample stores it. Raises if it could read none of those records."""
        if column.feature_list is None:
            column = dataclasses.replace(column, feature_list=self._is_list(column.name))
        if column.feature_list:
            return self._fitted_list(column)
        if column.is_variable and self._rows > 1:
            raise ValueError(
                f"The column {column.name!r} has a -1 in its shape, so with rows_per_record={self._rows} its "
                "rows can't be told apart. Give its full shape."
            )
        self._check_present(column)
        if not self._keys.kinds.get(column.name):
            return column
        column = dataclasses.replace(column, stored=_stored(self._keys, column))
        if column.is_raw and self._rows in map(len, self._keys.values(column.name)):
            column = dataclasses.replace(column, pieces=self._rows)
        self._check_length(column)
        return column

    def _fitted_list(self, column: TableColumn) -> TableColumn:
        name, frames = column.name, self._lists.lengths.get(column.name)
        if self._rows > 1:
            raise ValueError(
                f"The column {name!r} is a feature list, so with rows_per_record={self._rows} its rows can't "
                "be told apart. Leave it out of columns."
            )
        self._check_present(column)
        if not column.shape or (frames and column.shape[0] not in (-1, *frames)):
            found = f" The first record has {counted(frames[0], 'frame')}." if frames else ""
            raise ValueError(
                f"The column {name!r} is a feature list, so its shape {list(column.shape)} must begin with "
                f"the frames.{found} For any number, write {[-1, *column.shape]}."
            )
        if column.default is not None and len(set(map(str, column.default.flat))) > 1:
            raise ValueError(f"The column {name!r} is a feature list, so its default must be one value.")
        if not self._lists.kinds.get(name):
            return column
        column = dataclasses.replace(column, stored=_stored(self._lists, column))
        lengths, unit, needed = _sizes(self._lists, column.frame)
        if not any(n % needed == 0 if column.frame.is_variable else n == needed for n in lengths):
            raise ValueError(
                f"The column {name!r} has {counted(lengths[0], unit)} a frame, but the shape "
                f"{list(column.shape)} needs "
                f"{'a multiple of ' if column.frame.is_variable else ''}{needed:,}. "
                "Correct the shape: it is the frames, and then the shape of one."
            )
        return column

    def _check_present(self, column: TableColumn) -> None:
        name = column.name
        own, other = (self._lists, self._keys) if column.feature_list else (self._keys, self._lists)
        if name in other.kinds and name not in own.kinds:
            raise ValueError(
                f"The column {name!r} has feature_list={column.feature_list}, but in the first records it is "
                f"{'no' if column.feature_list else 'a'} feature list. Leave feature_list out."
            )
        if self._count and name not in own.kinds and column.default is None:
            raise ValueError(
                f"The first records have no column {name!r}. {suggestion(name, own.kinds | other.kinds)}"
            )

    def _check_length(self, column: TableColumn) -> None:
        lengths, unit, row = _sizes(self._keys, column)
        if any(n % row == 0 if column.is_variable else n == row * self._rows for n in lengths):
            return
        rows, left_over = divmod(lengths[0], row)
        advice = f", or if a record holds {counted(rows, 'row')}, set rows_per_record={rows}"
        raise ValueError(
            f"The column {column.name!r} has {counted(lengths[0], unit)} a record, but the shape "
            f"{list(column.shape)}{f' with rows_per_record={self._rows}' if self._rows > 1 else ''} needs "
            f"{'a multiple of ' if column.is_variable else ''}{row * self._rows:,}. "
            f"Correct the shape{advice if rows and not left_over else ''}."
        )


def _kind(keys: SampleKeys | SampleLists, name: str) -> str:
    kinds = [_KIND_OF[type(values[0])] for values in keys.values(name) if values]
    return collections.Counter(kinds or sorted(keys.kinds[name])).most_common(1)[0][0]


def _stored(keys: SampleKeys | SampleLists, column: TableColumn) -> str:
    kind, dtype = _kind(keys, column.name), column.dtype
    is_byte = dtype in (tf.uint8, tf.int8)
    casts = kind == "int64_list" and (column.stored == "float_list" or is_byte)
    if kind == column.stored or casts or (kind == "bytes_list" and is_byte):
        return kind
    raw = ", or if it holds raw numbers, set raw" if kind == "bytes_list" else ""
    raise ValueError(
        f"The column {column.name!r} is stored as {kind}, which can't be read as "
        f"{'raw ' if column.is_raw else ''}{dtype.name}. Give it the type {_TYPE_OF[kind]}{raw}."
    )


def _sizes(keys: SampleKeys | SampleLists, column: TableColumn) -> tuple[list[int], str, int]:
    """How much each record or frame holds, in which unit, and how much of that the shape takes."""
    stored = keys.values(column.name)
    if not column.is_raw:
        return [len(values) for values in stored], "value", column.size
    lengths = [sum(len(each) for each in values if isinstance(each, bytes)) for values in stored]
    return lengths, "byte", column.size * column.dtype.size
