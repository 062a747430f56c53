"""Label maps: the Object Detection API's `.pbtxt`, and Model Garden's CSV of `id,name`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

from official_inputs.errors import DataError, is_int
from official_inputs.files.delimited import Row, check_quotes, is_header, rows_of, separator_of
from official_inputs.files.text import text_lines, unpacked_name
from official_inputs.info.class_lists import read_class_list

TABLE_SUFFIXES = (".csv", ".tsv")
_MOVED_UP = "# Each id is one above the annotations' own, which count from 0."
_SCHEMA = """
name: "label_map.proto"
message_type { name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT64 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
}
"""
_DESCRIPTOR = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
_LabelMap = message_factory.GetMessages([_DESCRIPTOR])["LabelMap"]


def read_label_map(label_map: Any) -> dict[str, int]:
    """Each class's id by its name, from a file or a dict. A display name counts as a name too."""
    if isinstance(label_map, Mapping):
        origin, pairs = "label_map", list(label_map.items())
    elif isinstance(label_map, str | os.PathLike):
        origin = os.fspath(label_map)
        pairs = _read_pairs(origin)
    else:
        raise ValueError(f"label_map={label_map!r} must be a file, or a dict from names to ids.")
    ids: dict[str, int] = {}
    for name, number in pairs:
        if number == 0 and name.strip("_").lower() == "background":
            continue
        if not is_int(number) or number < 1:
            raise DataError(
                f"{origin} gives {name!r} the id {number!r}. Count from 1, since 0 is the background."
            )
        if not name.strip():
            raise DataError(f"{origin} gives the id {number} no name. Add one.")
        if ids.setdefault(name, number) != number:
            raise DataError(f"{origin} gives {name!r} the ids {ids[name]} and {number}. Remove one.")
    if not ids:
        raise DataError(f"{origin} names no class. Check the file.")
    return ids


def _read_pairs(path: str) -> list[tuple[str, int]]:
    lines = list(text_lines(path))
    if unpacked_name(path).lower().endswith(TABLE_SUFFIXES):
        return _pairs_in_table(path, lines)
    try:
        items = text_format.ParseLines(lines, _LabelMap(), allow_unknown_field=True).item
    except (ValueError, text_format.ParseError) as error:
        raise DataError(
            f'{path} is no label map: {error}. Write it like item {{ id: 1 name: "cat" }}, '
            "or as a .csv with rows like 1,cat."
        ) from None
    if nameless := [item.id for item in items if not item.name and not item.display_name]:
        raise DataError(f"{path} gives the id {nameless[0]} no name. Add one.")
    return [(name, item.id) for item in items for name in (item.name, item.display_name) if name]


def _is_pair(row: Row) -> bool:
    number, *others = row.cells
    return bool(re.fullmatch(r"[+-]?\d+(\.0*)?", number) and others and not any(others[1:]))


def _pairs_in_table(path: str, lines: Sequence[str]) -> list[tuple[str, int]]:
    separator = separator_of(lines, lambda rows: sum(map(_is_pair, rows)))
    check_quotes(path, lines, separator, width=2)
    pairs = []
    for row in rows_of(lines, separator):
        if _is_pair(row):
            pairs.append((row.cells[1], int(row.cells[0].partition(".")[0])))
        elif not is_header(row.cells, ["id", "name"]):
            raise DataError(
                f"{path} is no label map: line {row.line} is {lines[row.line - 1].strip()[:60]!r}. Write an "
                "id and a name on each line, like 1,cat, and put a name that holds the separator in quotes."
            )
    return pairs


def read_class_names(path: str) -> dict[int, str]:
    """Each class's name by its number, from a label map or a class list."""
    if unpacked_name(path).lower().endswith((".pbtxt", *TABLE_SUFFIXES)):
        return {number: name for name, number in read_label_map(path).items()}  # A display name comes last.
    return dict(enumerate(read_class_list(path)))


def id_offset_in(path: str) -> int:
    """What the converter that wrote this label map added to the annotations' own ids."""
    return int(any(line.strip() == _MOVED_UP for line in text_lines(path)))


def label_map_text(names: Mapping[int, str], id_offset: int = 0) -> str:
    items = [{"id": number, "name": name} for number, name in sorted(names.items())]
    return (f"{_MOVED_UP}\n" if id_offset else "") + text_format.MessageToString(
        _LabelMap(item=items), as_utf8=True
    )
