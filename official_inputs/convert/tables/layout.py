"""Finds a CSV file's separator and header in its first lines."""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
import statistics
from collections.abc import Callable, Sequence

import pyarrow as pa

from official_inputs.errors import DataError, counted

_SEPARATORS = ",\t;|"
_LINES = 100
# Given a file's first row, the names of its columns if that row is data, or None if it is the header.
Namer = Callable[[Sequence[str]], Sequence[str] | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How the CSV files are written, as far as the flags say. See docs/tables.md."""

    separator: str | None = None
    skip_rows: int = 0
    decimal_comma: bool = False
    encoding: str = "utf-8"


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # Empty where a column has none.
    lines_above: int  # Above the data.


def not_text(path: str, dialect: Dialect) -> DataError:
    return DataError(
        f"{path} is not text in {dialect.encoding}. Save it as CSV in UTF-8, or pass its --encoding, such "
        "as cp1252 or utf-16."
    )


def layout_of(path: str, dialect: Dialect, namer: Namer) -> Layout:
    lines = _first_lines(path, dialect)
    separator = dialect.separator or max(_SEPARATORS, key=lambda each: _regularity(_rows(lines, each)))
    rows = _rows(lines, separator)
    if not rows:
        raise DataError(f"{path} is empty{' below --skip_rows' * bool(dialect.skip_rows)}. Export it again.")
    if rows != _rows(lines, separator, skipinitialspace=True):
        raise DataError(
            f"{path} has a space between a separator and an opening quotation mark, which in CSV then "
            "quotes nothing. Save it without spaces after the separators."
        )
    start, end, first = rows[0]
    width = statistics.mode(len(cells) for _, _, cells in rows)
    # The first column may go without a name, as pandas and R leave their index.
    unnamed = any(
        cell and not name for *_, row in rows for name, cell in zip(first[1:], row[1:], strict=False)
    )
    if len(first) < width or (unnamed and namer(first) is None):
        header = next((at for at, _, cells in rows[1:] if sum(map(bool, cells)) >= max(width - 1, 2)), end)
        raise DataError(
            f"{path} begins with {lines[start].strip()[:60]!r}, which doesn't name its {width} columns. "
            f"If it is a title, pass --skip_rows={dialect.skip_rows + header}. If it is the header, give "
            f"each column a name, or pass another --separator than {separator!r}."
        )
    if (names := namer(first)) is not None:
        if len(names) < len(first) and not any(first[len(names) :]):  # Each row ends in a separator.
            names = [*names, *first[len(names) :]]
        if len(names) != len(first):
            raise DataError(f"{path} has {counted(len(first), 'column')}, but --header names {len(names)}.")
        return Layout(separator, list(names), dialect.skip_rows + start)
    _check_header(path, first)
    return Layout(separator, first, dialect.skip_rows + end)


def _first_lines(path: str, dialect: Dialect) -> list[str]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), dialect.encoding, newline="") as file:
            lines = itertools.islice(file, dialect.skip_rows, dialect.skip_rows + _LINES)
            return [line.removeprefix("\ufeff") for line in lines]
    except UnicodeError:
        raise not_text(path, dialect) from None
    except OSError as error:
        raise DataError(f"{path} can't be read: {error}") from None


def _rows(
    lines: list[str], separator: str, skipinitialspace: bool = False
) -> list[tuple[int, int, list[str]]]:
    """The rows that aren't blank, each as (lines before it, lines up to its end, cells)."""
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=skipinitialspace), [], 0
    with contextlib.suppress(csv.Error):  # A very long cell. The rows before it will do.
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append((start, reader.line_num, stripped))
            start = reader.line_num
    return rows


def _regularity(rows: list[tuple[int, int, list[str]]]) -> tuple[int, int]:
    """A score for a separator: how many rows have the usual number of columns, and that number.

    The first is 0 if the usual number is 1.
    """
    widths = [len(cells) for _, _, cells in rows] or [1]
    usual = statistics.mode(widths)
    return widths.count(usual) * (usual > 1), usual


def _check_header(path: str, names: list[str]) -> None:
    numbers = [float(name) for name in names if re.fullmatch(r"-?\d+(\.\d*)?", name)]
    is_series = len(numbers) > 1 and {b - a for a, b in itertools.pairwise(numbers)} == {1}  # Years, say.
    if numbers and not is_series:
        raise DataError(
            f"{path} seems to have no header: its first row holds the number {numbers[0]:g}. Name the "
            "columns with --header=A,B,C. If that row is a header, pass --skip_rows=1 as well."
        )
    for name in filter(None, names):
        if names.count(name) > 1:
            raise DataError(
                f"{path} has two columns named {name!r}. Rename one, or if the header is further down, "
                "pass --skip_rows."
            )
