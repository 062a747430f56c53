"""Reads a CSV file with pyarrow, a chunk of rows at a time, with every cell as text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import csv

from official_inputs.convert.tables.layout import Dialect, Layout
from official_inputs.errors import DataError, counted
from official_inputs.files.text import not_text

_BLOCK_BYTES = 2 * 2**20  # The longest row. pyarrow reads up to 32 blocks ahead.
_CHUNK_BYTES = 16 * 2**20


def chunks_of(path: str, layout: Layout, dialect: Dialect) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The file's rows in tables of about 16 MiB, each with its rows' numbers as a spreadsheet shows them."""
    keys = [str(place) for place in range(len(layout.names))]
    blank: list[int] = []  # For each line that was skipped, the first row whose number it raises.
    uneven: list[csv.InvalidRow] = []

    def on_uneven_row(row: csv.InvalidRow) -> str:
        if row.text.replace(layout.separator, "").strip():
            uneven.append(row)
            return "error"
        blank.append(row.number - len(blank))
        return "skip"

    first = layout.lines_above + 1
    try:
        with csv.open_csv(
            path,
            csv.ReadOptions(
                use_threads=False,  # With threads, rows have no numbers.
                block_size=_BLOCK_BYTES,
                skip_rows=layout.lines_above,
                column_names=keys,
                encoding=dialect.encoding,
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=dialect.quotes is not False and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven_row,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        ) as reader:
            for table in _joined(reader):
                rows, first = np.arange(first, first + len(table)), first + len(table)
                yield table, rows + np.searchsorted(blank, rows, "right")
    except UnicodeError:
        raise not_text(path, dialect.encoding) from None
    except (pa.ArrowInvalid, OSError) as error:
        if "invalid UTF8" in str(error):
            raise not_text(path, dialect.encoding) from None
        raise DataError(_uneven(path, uneven[0]) if uneven else _unreadable(path, error)) from None


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(each.nbytes for each in waiting) >= _CHUNK_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def _uneven(path: str, row: csv.InvalidRow) -> str:
    return (
        f"{path}, row {row.number:,} has {counted(row.actual_columns, 'cell')}, not {row.expected_columns}: "
        f"{row.text[:80]!r}. Correct or remove it. A cell that holds the separator needs quotation marks."
    )


def _unreadable(path: str, error: Exception) -> str:
    if "straddl" in str(error):
        return f"{path} has a row of over {_BLOCK_BYTES // 2**20} MiB. Look for a quotation mark left open."
    return f"{path} can't be read as CSV: {error}"
