"""Reads CSV with pyarrow, every cell as text: for tables, lists of images and label maps."""

import collections
import io
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from official_inputs import limits
from official_inputs.problems import Refusal, option

SEPARATORS = ",\t;|"
# Enough to tell a file's separator and header by.
FIRST_LINES = 100
_CLOSE_IT = "Close it, and write a quotation mark inside a quoted cell twice."
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Row(NamedTuple):
    line: int  # Counted from 1.
    last_line: int
    cells: list[str]


def parsed(
    text: str, separator: str, width: int, *, quotes: bool = True
) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """The rows of `width` cells, and the others, which are numbered from 1 among all."""
    if quotes and separator != " " and ' "' in text:  # To pyarrow, a mark after a space quotes nothing.
        text = re.sub(rf'(?<![^{re.escape(separator)}\r\n]) *("[^"]*(?:""[^"]*)*")', r"\1", text)
    uneven: list[csv.InvalidRow] = []

    def keep(row: csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    keys, encoded = list(map(str, range(width))), text.encode()
    table = csv.read_csv(
        pa.BufferReader(encoded),
        # With threads, rows have no numbers.
        csv.ReadOptions(use_threads=False, block_size=len(encoded) + 1, column_names=keys),
        csv.ParseOptions(
            delimiter=separator,
            quote_char=quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=keep,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    return table, uneven


def rows_of(lines: Iterable[str], separator: str, *, quotes: bool = True) -> list[Row]:
    """The rows that aren't blank, of any widths, without spaces around their cells."""

    def cells_in(text: str, width: int) -> tuple[Iterator[tuple[str, ...]], list[csv.InvalidRow]]:
        limits.COLUMNS.check(width, "A CSV file", "Check its separator, or store lists in Parquet.")
        table, uneven = parsed(text, separator, width, quotes=quotes)
        return zip(*(column.to_pylist() for column in table.columns), strict=True), uneven

    if not (lines := list(lines)) or not (text := "".join(lines)):
        return []
    widths = (min(line.count(separator) + 1, limits.COLUMNS.most) for line in lines[:FIRST_LINES])
    usual, uneven = cells_in(text, statistics.mode(widths))
    by_width = collections.defaultdict(list)
    others: dict[int, tuple[str, ...]] = {}
    for row in uneven:
        by_width[row.actual_columns].append(row)
    for width, alike in by_width.items():
        found, _ = cells_in("\n".join(row.text for row in alike) + "\n", width)
        others.update(zip((row.number for row in alike), found, strict=False))
    rows, line, number = [], 1, 1
    while (cells := others.get(number) or next(usual, None)) is not None:
        if "\n" in (joined := " ".join(cells)) or "\r" in joined:
            inner = len(re.findall(r"\r\n?|\n", joined))
        else:
            inner = 0
        if joined.strip():
            rows.append(Row(line, line + inner, [cell.strip() for cell in cells]))
        line, number = line + inner + 1, number + 1
    return rows


def usual_width(rows: Sequence[Row]) -> int:
    return statistics.mode([len(row.cells) for row in rows] or [1])


def regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """A score for a separator: how many rows have the usual width, unless that is 1, and that width."""
    width = usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows), width


def separator_of(lines: Sequence[str], score: Callable[[Sequence[Row]], Any]) -> str:
    """The separator that gives the first of `lines` the best `score`."""
    return max(SEPARATORS, key=lambda each: score(rows_of(lines[:FIRST_LINES], each)))


def is_header(cells: Iterable[str], names: Iterable[str]) -> bool:
    """Whether `cells` are the columns' `names`, in any order and letter case."""
    found, known = (sorted(filter(None, map(header_word, each))) for each in (cells, names))
    return found == known


def header_word(cell: str) -> str:
    return cell.strip('\ufeff"').lower()


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run `cell`, unless an apostrophe stands before it."""
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def whole_rows(
    path: str,
    blocks: Iterable[str],
    separator: str,
    width: int,
    *,
    first_line: int = 1,
    has_option: bool = False,
    trusted: bool = False,
) -> Iterator[str]:
    """Joins blocks of lines so that none ends within a quoted cell, and refuses stray quotation marks.

    A mark that opens a cell and doesn't close it would swallow rows, and a later mark may close it by chance.
    So a file is also refused if most of its cells of several lines could be rows of their own.

    Args:
        path: For messages.
        blocks: Each holds whole lines.
        separator: The character between cells.
        width: The number of cells in a row.
        first_line: The number of the first block's first line.
        has_option: Whether the user has the option `quotes`.
        trusted: Whether that says that cells of several lines are meant.
    """
    gap, pad = re.escape(separator), "" if separator == " " else " *"
    opened = f'{pad}"[^"]*(?:""[^"]*)*'
    cell = f'(?:{opened}"{pad}|(?!{pad}")[^{gap}]*)'
    complete, unfinished = (re.compile(f"(?:{cell}{gap})*{last}") for last in (cell, opened))
    mark = f"\\x{ord(separator):02x}"
    short_cell = rf'{pad}(?:"(?:[^"\r\n]|"")*"{pad}|(?:[^" {mark}\r\n][^{mark}\r\n]*)?)'
    only_short_cells = rf"\A(?:{short_cell}[{mark}\r\n])*{short_cell}\z"
    if_text = f" If they are plain text, pass {option('quotes', False)}." if has_option else ""

    waiting: list[str] = []
    number, start, first, like_rows = first_line - 1, 0, "", False
    doubts, sure = [], 0

    def unclosed() -> Refusal:
        cause = f"a quotation mark opens a cell, and none closes it at the cell's end: {first.strip()[:80]!r}"
        return Refusal(f"{path}, line {start:,}", cause, _CLOSE_IT + if_text)

    for block in blocks:
        if '"' not in block or (not start and pc.match_substring_regex(block, only_short_cells).as_py()):
            number += block.count("\n") or block.count("\r")
            like_rows &= not start
        else:
            for line in io.StringIO(block, newline=""):
                number += 1
                like_rows = like_rows and line.count(separator) + 1 == width and not line.isspace()
                if '"' not in line:
                    continue
                text = line.rstrip("\r\n")
                if not complete.fullmatch(text := '"' + text if start else text):
                    if not start:
                        start, first, like_rows = number, line, line.count(separator) + 1 >= width
                    if not unfinished.fullmatch(text):
                        raise unclosed()
                elif start:
                    if like_rows:
                        doubts.append((start, number))
                    sure, start, like_rows = sure + (not like_rows), 0, False
        waiting.append(block)
        if not start:
            yield "".join(waiting)
            waiting = []
        elif sum(map(len, waiting[1:])) > limits.LINE.most:
            raise unclosed()
    if start:
        raise unclosed()
    if len(doubts) > sure and not trusted:
        if_meant = f" If it is one row, pass {option('quotes', True)}." if has_option else ""
        cause = "they are one row by their quotation marks, but each looks like a row"
        raise Refusal(
            "{}, lines {:,} to {:,}".format(path, *doubts[0]), cause, _CLOSE_IT + if_text + if_meant
        )


def check_quotes(path: str, lines: Iterable[str], separator: str, width: int, **options: Any) -> None:
    """Raises as `whole_rows` does, for a file that is in memory."""
    list(whole_rows(path, ["".join(lines)], separator, width, **options))
