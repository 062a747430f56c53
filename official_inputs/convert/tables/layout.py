"""Finds a CSV file's separator and header in its first lines."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Sequence

from official_inputs.errors import DataError, counted
from official_inputs.files import delimited
from official_inputs.files.text import text_lines

_LOG = logging.getLogger(__name__)

# Given a file's first row, the names of its columns if that row is data, or None if it is the header.
Namer = Callable[[Sequence[str]], Sequence[str] | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How the CSV files are written, as far as the flags say."""

    separator: str | None = None
    skip_rows: int = 0
    decimal_comma: bool = False
    encoding: str = "utf-8"
    quotes: bool | None = None  # None stands for CSV's rule, with a question where it seems not to hold.


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # Empty where a column has none.
    lines_above: int  # Above the data.


def layout_of(path: str, dialect: Dialect, namer: Namer) -> Layout:
    numbered = itertools.islice(enumerate(text_lines(path, dialect.encoding), 1), dialect.skip_rows, None)
    top, quotes = list(itertools.islice(numbered, delimited.FIRST_LINES)), dialect.quotes is not False
    lines = [line for _, line in top]
    separator = dialect.separator or _separator(path, lines, dialect)
    rows = list(delimited.rows_of(lines, separator, quotes=quotes))
    if not rows:
        raise DataError(f"{path} is empty{' below --skip_rows' * bool(dialect.skip_rows)}. Export it again.")
    start, end, first = rows[0].line - 1, rows[0].last_line, rows[0].cells
    width = delimited.usual_width(rows)
    # The first column may go without a name, as pandas and R leave their index.
    unnamed = any(
        cell and not name for *_, row in rows for name, cell in zip(first[1:], row[1:], strict=False)
    )
    if len(first) < width or (unnamed and namer(first) is None):
        header = next(
            (at - 1 for at, _, cells in rows[1:] if sum(map(bool, cells)) >= max(width - 1, 2)), end
        )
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


def _separator(path: str, lines: list[str], dialect: Dialect) -> str:
    scores = {
        each: delimited.regularity(list(delimited.rows_of(lines, each, quotes=dialect.quotes is not False)))
        for each in delimited.SEPARATORS
    }
    best = max(scores, key=scores.__getitem__)
    rivals = [each for each, (rows, _) in scores.items() if each != best and rows == scores[best][0] > 0]
    if rivals and best == "," and dialect.decimal_comma:
        return rivals[0]
    if rivals:
        _LOG.info("Taking %r for the separator of %s. If it is %r, pass --separator.", best, path, rivals[0])
    return best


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
