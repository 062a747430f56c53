"""The rules of CSV that tables, lists of images and label maps share."""

import csv
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from official_inputs.errors import DataError, warn

SEPARATORS = ",\t;|"
# Enough to tell a file's separator and header by.
FIRST_LINES = 100
_CLOSE_IT = "Close it, and write a quotation mark inside a quoted cell twice."


class Row(NamedTuple):
    line: int  # Counted from 1.
    last_line: int
    cells: list[str]


def rows_of(
    lines: Iterable[str], separator: str, *, quotes: bool = True, padded: bool = True
) -> Iterator[Row]:
    """The rows that aren't blank, without spaces around cells. If `padded`, one may precede a quotation."""
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    # Python's reader refuses a cell of over 128 KiB, by a limit that the whole process shares.
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    reader, line = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=padded), 1
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(line, reader.line_num, stripped)
        line = reader.line_num + 1


def usual_width(rows: Sequence[Row]) -> int:
    return statistics.mode([len(row.cells) for row in rows] or [1])


def regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """A score for a separator: how many rows have the usual width, unless that is 1, and that width."""
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows), width


def separator_of(lines: Sequence[str], score: Callable[[Sequence[Row]], Any]) -> str:
    """The separator that gives the first of `lines` the best `score`."""
    return max(SEPARATORS, key=lambda each: score(list(rows_of(lines[:FIRST_LINES], each))))


def is_header(cells: Iterable[str], names: Iterable[str]) -> bool:
    """Whether `cells` are the columns' `names`, in any order and letter case."""
    found, known = (sorted(filter(None, map(header_word, each))) for each in (cells, names))
    return found == known


def header_word(cell: str) -> str:
    return cell.strip('\ufeff"').lower()


def check_quotes(
    path: str,
    lines: Iterable[tuple[int, str]],
    separator: str,
    width: int,
    *,
    advice: str = "",
    trusted: bool = False,
    on_doubt: Callable[[str], None] = warn,
) -> None:
    """Raises for a quotation mark that opens a cell and doesn't close it, which would swallow rows.

    A later mark may close it by chance. So unless they are `trusted`, cells whose first and last lines could
    be rows of their own are pointed out too. `lines` come with their numbers, and `advice` is given where
    there is a flag `--quotes`.
    """
    gap, pad = re.escape(separator), "" if separator == " " else " *"
    opened = f'{pad}"[^"]*(?:""[^"]*)*'
    cell = f'(?:{opened}"{pad}|(?!{pad}")[^{gap}]*)'
    complete, unfinished = (re.compile(f"(?:{cell}{gap})*{last}") for last in (cell, opened))
    start, first = 0, ""
    for number, line in lines:
        if '"' not in line:
            continue
        text = '"' * bool(start) + line.rstrip("\r\n")
        if not complete.fullmatch(text):
            start, first = (start, first) if start else (number, line)
            if not unfinished.fullmatch(text):
                break
        elif start:
            widths = {first.count(separator) + 1, line.count(separator) + 1}
            if not trusted and min(widths) >= width:
                doubt = f"{path}, lines {start:,} to {number:,} are one row by their quotation marks"
                # Quoted cells with such tabs hardly occur, but for indented ones.
                if separator == "\t" and widths == {width} and not line.startswith("\t"):
                    if_right = " If it is one row, pass --quotes." * bool(advice)
                    raise DataError(f"{doubt}, but each looks like a row. {advice or _CLOSE_IT}{if_right}")
                on_doubt(f"{doubt}. If each is a row, close the mark on the first.")
                trusted = True
            start = 0
    if start:
        raise DataError(
            f"{path}, line {start:,}: a quotation mark opens a cell, and none closes it at the cell's end: "
            f"{first.strip()[:80]!r}. {_CLOSE_IT} {advice}".strip()
        )
