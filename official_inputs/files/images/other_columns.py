"""A list's other columns, such as the patient, as features."""

import logging
import re
from collections.abc import Mapping, Sequence

from official_inputs.errors import warn
from official_inputs.files.images.image_features import CLASS_NAME_KEY, IMAGE_FEATURES, LABEL_KEY
from official_inputs.files.images.labelled import Value

_LOG = logging.getLogger(__name__)

_OWN_KEYS = {*IMAGE_FEATURES, LABEL_KEY, CLASS_NAME_KEY}
# With a leading zero, or too long for 64 bits, it is a code and stays text.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_NUMBER = re.compile(r"-?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][+-][0-9]+)?")
_WHOLE_WITH_POINT = re.compile(rf"{_WHOLE.pattern}(\.0*)?")
_LIKE_A_NUMBER = re.compile(r"[+-]?\d[\d\s,.']*")
_DECIMAL_COMMA = re.compile(r"-?[0-9][0-9.]*,[0-9]+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_EXACT_IN_A_FLOAT = 2**24
_MOST_IN_A_FLOAT = 3.4e38
_KINDS = {int: "whole numbers", float: "numbers", str: "text"}


def features_of(
    path: str, header: Sequence[str], columns: Sequence[int], rows: Sequence[Sequence[str]]
) -> list[tuple[tuple[str, Value], ...]]:
    """Each row's keys and values in `columns`. A cell with no value leaves its key out."""
    kept: dict[str, tuple[int, Mapping[str, Value]]] = {}
    cells = {column: {row[column] for row in rows} for column in columns}
    has_decimal_commas = any(_DECIMAL_COMMA.fullmatch(cell) for own in cells.values() for cell in own)
    for column in columns:
        if not (values := _values(cells[column])):
            continue
        if (key := header[column]) in kept or key in _OWN_KEYS:
            warn(f"Column {column + 1} of {path} is not kept, since its name {key!r} is taken. Rename it.")
            continue
        if has_decimal_commas:
            values = _beside_decimal_commas(path, key, cells[column], values)
        _warn_of_numbers_as_text(path, key, values)
        kept[key] = column, values
    if kept:
        kinds = (f"{key!r} ({_KINDS[type(next(iter(each.values())))]})" for key, (_, each) in kept.items())
        _LOG.info("Keeping as features: %s.", ", ".join(kinds))
    return [
        tuple((key, values[row[column]]) for key, (column, values) in kept.items() if row[column] in values)
        for row in rows
    ]


def _values(cells: set[str]) -> Mapping[str, Value]:
    """The value of each cell that has one. All are of one kind."""
    numbers = [cell for cell in cells if cell.lower() not in _NO_NUMBER]
    if numbers and all(map(_WHOLE_WITH_POINT.fullmatch, numbers)):
        wholes = {cell: int(cell.partition(".")[0]) for cell in numbers}
        # Pandas gives ids a point if one is missing, and as floats, long ones would fall together.
        if all(map(_WHOLE.fullmatch, numbers)) or max(map(abs, wholes.values())) > _EXACT_IN_A_FLOAT:
            return wholes
    if numbers and all(_NUMBER.fullmatch(cell) and abs(float(cell)) < _MOST_IN_A_FLOAT for cell in numbers):
        return {cell: float(cell) for cell in numbers}
    return _as_text(cells)


def _as_text(cells: set[str]) -> Mapping[str, Value]:
    return {cell: cell for cell in cells if cell}


def _beside_decimal_commas(
    path: str, key: str, cells: set[str], values: Mapping[str, Value]
) -> Mapping[str, Value]:
    """`values`, or text if all their fractions look like 1.021, which may be 1021 in such a list."""
    pointed = [cell for cell, value in values.items() if isinstance(value, float) and "." in cell]
    if not pointed or not all(map(_THOUSANDS.fullmatch, pointed)):
        return values
    warn(
        f"In {path}, the column {key!r} is kept as text: the list has decimal commas, so the point in "
        f"{min(pointed)!r} may part thousands. For numbers, save it with decimal points."
    )
    return _as_text(cells)


def _warn_of_numbers_as_text(path: str, key: str, values: Mapping[str, Value]) -> None:
    """Codes such as 007 are meant as text. A decimal comma, or a word among numbers, hardly is."""
    cells = [cell for cell, value in values.items() if value is cell and cell.lower() not in _NO_NUMBER]
    odd = [
        cell for cell in cells if not _NUMBER.fullmatch(cell) and not (cell.isascii() and cell.isdecimal())
    ]
    if odd and 2 * sum(_LIKE_A_NUMBER.fullmatch(cell) is not None for cell in cells) > len(cells):
        warn(
            f"In {path}, the column {key!r} is kept as text, because of {min(odd)!r}. For numbers, write "
            "only digits and a decimal point, and leave a cell blank where there is none."
        )
