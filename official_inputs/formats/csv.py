"""A table in CSV files, for the features parser, or its text as token ids.

Usage: official-inputs convert csv --input=train.csv --output=PREFIX [--label=NAME --categorical=A,B]

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json and PREFIX_vocabulary.json. Types, ids and
scaling are learned from the input, so convert the training data first. With --tokenize it writes text as
`convert text` does, and with --label as well, for text_classification.
"""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted, suggestion
from official_inputs.files import delimited
from official_inputs.files.text import MAY_BE_PACKED, first_lines, text_blocks, text_lines, unpacked_name
from official_inputs.files.workers import in_parallel
from official_inputs.formats import options as shared
from official_inputs.formats.batches import PLACE, place_of, places
from official_inputs.formats.inputs import first_file, input_files, with_split_column
from official_inputs.formats.options import Names, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Refusal, Report, WrongOptions, option

ALSO_READS = ("images", "criteo", "text")
_NAME = re.compile(r"\.(csv|tsv|tab|txt|data?)" + MAY_BE_PACKED, re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)
# Each column of a batch takes some calls, so a wide table has larger batches.
_BLOCK, _BLOCK_FOR_A_COLUMN = 8 * 2**20, 2**13

# Given a file's first row, the names of its columns if that row is data, or None if it is the header.
Namer = Callable[[Sequence[str]], Sequence[str] | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DialectOptions(shared.QuoteOptions):
    separator: str | None = described(
        None, "The character between cells. By default a comma, a tab, ; or |, whichever fits.", of_split=True
    )
    skip_rows: int = described(0, "The number of lines above the table in each file, such as a title.", low=0)
    decimal_comma: bool = described(False, "Numbers are written like 12,5, and not 12.5.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator == r"\t":
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise WrongOptions(rf"{option('separator')} must be one ASCII character, or '\t' for a tab")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(
    shared.LabelOptions,
    shared.TokenOptions,
    shared.TextColumnOptions,
    shared.ColumnOptions,
    shared.TableOptions,
    DialectOptions,
):
    header: Names = described((), "The columns' names, for files that have none.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.header)) < len(self.header):
            raise WrongOptions(f"{option('header')} has a name twice")


class CsvFile(NamedTuple):
    path: str
    separator: str
    names: list[str]  # Empty where a column has none.
    lines_above: int  # Above the data.


def recognises(path: str) -> bool:
    if not (file := first_file(path, _NAME)) or not (lines := first_lines(file, "latin-1")):
        return False
    if re.search(r"\.[ct]sv$", unpacked_name(file), re.IGNORECASE):
        return True
    if any("\0" in line for line in lines):
        return False
    # Sentences have commas too, but not equally many.
    counts = (
        {line.count(each) for line in lines[:-1] or lines if line.strip()} for each in delimited.SEPARATORS
    )
    return len(lines) > 1 and any(len(each) == 1 and 0 not in each for each in counts)


def plan(options: Options, report: Report) -> Plan:
    return plan_files(options, report, lambda _: options.header or None)


def plan_files(options: Any, report: Report, namer: Namer) -> Plan:
    paths = input_files(options, _NAME)
    files = [_laid_out(path, options, namer, report) for path in paths]
    if len({each.separator for each in files}) == 1 and files[0].separator != ",":
        options = dataclasses.replace(options, separator=files[0].separator)
    names = [name for name in files[0].names if name]
    found = Plan(options=options, parts=files, files=paths, columns=names, are_cells=True)
    return with_split_column(found, read)


def _laid_out(path: str, options: DialectOptions, namer: Namer, report: Report) -> CsvFile:
    top = options.skip_rows
    lines = list(itertools.islice(text_lines(path, options.encoding), top, top + delimited.FIRST_LINES))
    separator = options.separator or _separator(path, lines, options, report)
    rows = delimited.rows_of(lines, separator, quotes=options.quotes is not False)
    if not rows:
        raise Refusal(
            path, f"it is empty below {option('skip_rows')}" if top else "it is empty", "Export it again."
        )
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
        raise Refusal(
            path,
            f"it begins with {lines[start].strip()[:60]!r}, which doesn't name its {width} columns",
            f"If it is a title, pass {option('skip_rows', top + header)}. If it is the header, give each "
            f"column a name, or pass another {option('separator')} than {separator!r}.",
        )
    if (names := namer(first)) is None:
        _check_header(path, first)
        return CsvFile(path, separator, [unicodedata.normalize("NFC", name) for name in first], top + end)
    if len(names) < len(first) and not any(first[len(names) :]):  # Each row ends in a separator.
        names = [*names, *first[len(names) :]]
    if len(names) != len(first):
        raise Refusal(
            path, f"it has {counted(len(first), 'column')}, but {option('header')} names {len(names)}"
        )
    return CsvFile(path, separator, list(names), top + start)


def _separator(path: str, lines: list[str], options: DialectOptions, report: Report) -> str:
    scores = {
        each: delimited.regularity(delimited.rows_of(lines, each, quotes=options.quotes is not False))
        for each in delimited.SEPARATORS
        if each == "," or any(each in line for line in lines)
    }
    best = max(scores, key=scores.__getitem__)
    rivals = [each for each, (rows, _) in scores.items() if each != best and rows == scores[best][0] > 0]
    if rivals and best == "," and options.decimal_comma:
        return rivals[0]
    if rivals:
        report.note(f"{path} is split at {best!r}. If it is {rivals[0]!r}, pass {option('separator')}.")
    return best


def _check_header(path: str, names: list[str]) -> None:
    numbers = [float(name) for name in names if re.fullmatch(r"-?\d+(\.\d*)?", name)]
    is_series = len(numbers) > 1 and {b - a for a, b in itertools.pairwise(numbers)} == {1}  # Years, say.
    if numbers and not is_series:
        raise Refusal(
            path,
            f"it seems to have no header: its first row holds the number {numbers[0]:g}",
            f"Name the columns with {option('header', ['A', 'B', 'C'])}. If that row is a header, pass "
            f"{option('skip_rows', 1)} as well.",
        )
    if twice := [name for name, count in collections.Counter(filter(None, names)).items() if count > 1]:
        way_out = f"Rename one, or if the header is further down, pass {option('skip_rows')}."
        raise Refusal(path, f"it has two columns named {twice[0]!r}", way_out)


def read(plan: Plan, part: CsvFile, columns: Collection[str], report: Report) -> Iterator[pa.RecordBatch]:
    # An exact name wins over one in another letter case.
    indexes = {name.casefold(): n for n, name in reversed(list(enumerate(part.names)))}
    indexes |= {name: n for n, name in enumerate(part.names)}
    wanted = {name: indexes.get(name, indexes.get(name.casefold())) for name in columns}
    if lacking := [name for name, index in wanted.items() if index is None]:
        way_out = suggestion(lacking[0], filter(None, part.names))
        raise Refusal(part.path, f"it has no column {lacking[0]!r}", way_out)
    known = {name.casefold() for name in plan.columns}
    for name in part.names:
        if name and name.casefold() not in known:
            report.note(f"Left out: the column {name} of {part.path}, which the first file lacks.")
    last = None
    for last in _batches(part, plan.options):
        _check_repeated_header(part, last, report)
        _check_unnamed(part, last, report)
        yield pa.record_batch({PLACE: last[PLACE]} | {name: last.column(n) for name, n in wanted.items()})
    if last is not None:
        _check_total(last)


def _batches(file: CsvFile, options: DialectOptions) -> Iterator[pa.RecordBatch]:
    """The rows that aren't blank, numbered as a spreadsheet shows them. `PLACE` is the last column."""
    width, quotes = len(file.names), options.quotes is not False
    blocks = text_blocks(file.path, options.encoding, size=max(_BLOCK, _BLOCK_FOR_A_COLUMN * width))
    blocks, done = _below(blocks, file.lines_above), file.lines_above
    if quotes:
        rules = {"first_line": done + 1, "has_option": True, "trusted": bool(options.quotes)}
        blocks = delimited.whole_rows(file.path, blocks, file.separator, width, **rules)  # type: ignore[arg-type]
    for table, uneven in in_parallel(
        lambda text: delimited.parsed(text, file.separator, width, quotes=quotes), blocks, 1, ahead=1
    ):
        if wrong := next((row for row in uneven if row.text.replace(file.separator, "").strip()), None):
            raise Refusal(
                f"{file.path}, row {done + wrong.number:,}",
                f"it has {counted(wrong.actual_columns, 'cell')}, not {width}: {wrong.text[:80]!r}",
                "Correct or remove it. A cell that holds the separator needs quotation marks.",
            )
        numbers = np.arange(done + 1, (done := done + len(table) + len(uneven)) + 1)
        numbers = np.delete(numbers, [row.number - 1 for row in uneven])
        arrays = [column.combine_chunks() for column in table.columns]
        batch = pa.record_batch([*arrays, places(f"{file.path}, row", numbers)], [*table.column_names, PLACE])
        blank = _rows_where(batch, lambda cells: pc.equal(pc.utf8_ltrim_whitespace(cells), ""))
        if len(blank) < len(batch):
            yield batch.take(np.delete(np.arange(len(batch)), blank)) if len(blank) else batch


def _below(blocks: Iterator[str], lines: int) -> Iterator[str]:
    for block in blocks:
        start = 0
        for end in itertools.islice(re.finditer(r"\r\n?|\n|\Z", block), lines):
            if start < len(block):
                start, lines = end.end(), lines - 1
        if start < len(block):
            yield block[start:]


def _rows_where(batch: pa.RecordBatch, holds: Callable[[pa.Array], pa.Array]) -> np.ndarray:
    """The rows of whose cells all pass. Only those that are left are tried on the next column."""
    rows = np.flatnonzero(holds(batch.column(0)).to_numpy(zero_copy_only=False))
    for column in range(1, batch.num_columns - 1):
        if not len(rows):
            break
        rows = rows[holds(batch.column(column).take(rows)).to_numpy(zero_copy_only=False)]
    return rows


def _cells_at(batch: pa.RecordBatch, row: int) -> list[str]:
    return [column[int(row)].as_py().strip() for column in batch.columns[:-1]]


def _check_repeated_header(file: CsvFile, batch: pa.RecordBatch, report: Report) -> None:
    """Files that were joined have their header again."""
    words = pa.array([*map(delimited.header_word, file.names), ""])
    longest = 4 * max(map(len, file.names)) + 16

    def is_name(cells: pa.Array) -> pa.Array:
        short = pc.if_else(pc.less(pc.binary_length(cells), longest), cells, None)
        return pc.is_in(pc.utf8_lower(pc.utf8_trim(short, '\ufeff" ')), words)

    for row in _rows_where(batch, is_name):
        if delimited.is_header(_cells_at(batch, row), file.names):
            if file.names[1:]:
                way_out = f"Remove it. If files were joined, give {option('input')} a pattern for them."
                raise Refusal(place_of(batch, row), "it repeats the columns' names", way_out)
            report.note(f"{place_of(batch, row)} repeats the columns' names. It was kept, as a value.")
            return


def _check_unnamed(file: CsvFile, batch: pa.RecordBatch, report: Report) -> None:
    for index in (index for index, name in enumerate(file.names) if not name):
        cells = pc.utf8_trim_whitespace(batch.column(index))
        if not pc.any(pc.not_equal(cells, "")).as_py():
            continue
        if index or not pc.all(pc.match_substring_regex(cells, r"^(-?\d+(\.\d*)?)?$")).as_py():
            way_out = f"Give it one, or if the names are further down, pass {option('skip_rows')}."
            raise Refusal(file.path, f"column {index + 1} has values, but no name in the header", way_out)
        report.note("Left out: the first column, whose numbers have no name, as with an index.")


def _check_total(batch: pa.RecordBatch) -> None:
    """Refuses a last row of numbers after a word such as "Total", which no other row has."""
    cells = _cells_at(batch, len(batch) - 1)
    word, *rest = filter(None, cells)
    are_numbers = rest and all(re.fullmatch(r"[-+\d.,eE]+", cell) for cell in rest)
    if (
        _TOTAL.fullmatch(word)
        and are_numbers
        and pc.equal(batch.column(cells.index(word)), word).true_count == 1
    ):
        way_out = "Remove it. If it is an example, move it further up."
        raise Refusal(place_of(batch, len(batch) - 1), f"it begins with {word!r}, as a sum does", way_out)
