"""Reads the columns of a set of CSV files by name, a chunk of rows at a time."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.tables.cells import Cells, distinct
from official_inputs.convert.tables.chunks import chunks_of
from official_inputs.convert.tables.layout import Dialect, Layout, Namer, layout_of
from official_inputs.errors import DataError, suggestion
from official_inputs.files.delimited import header_word, is_header
from official_inputs.files.finding import find_files
from official_inputs.files.storage import is_remote
from official_inputs.files.workers import in_parallel
from official_inputs.progress import progress_bar

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)

Chunk = dict[str, Cells]


class Table(Protocol):
    """What learning and converting need of the files that they read. `TableFiles` describes it."""

    notes: dict[str, None]

    def has(self, name: str) -> bool: ...

    def chunks(self, names: Collection[str], activity: str) -> Iterator[dict[str, Any]]: ...


class TableFiles:
    """Files with the same columns, in any order.

    Attributes:
        notes: What the user should know about the files, as keys, by the time they have been read.
    """

    def __init__(self, files: str, dialect: Dialect, namer: Namer) -> None:
        if is_remote(files):
            raise ValueError(f"--input={files} is not a local file. Copy it here first.")
        self._dialect = dialect
        self._layouts = {path: layout_of(path, dialect, namer) for path in find_files(files, any_format=True)}
        self.notes: dict[str, None] = {}

    @property
    def names(self) -> list[str]:
        return [_composed(name) for name in next(iter(self._layouts.values())).names if name]

    def has(self, name: str) -> bool:
        return any(_column_index(layout, name) is not None for layout in self._layouts.values())

    def chunks(self, names: Collection[str], activity: str, *, verbatim: bool = False) -> Iterator[Chunk]:
        """The columns `names`, a chunk of rows at a time. Rows that are all blank are passed over.

        With `verbatim`, cells keep their spaces and spelling. With no `activity` there is no progress bar.
        """
        indexes = {path: self._column_indexes(path, names) for path in self._layouts}
        with progress_bar(activity, disable=not activity, unit="row", unit_scale=True, delay=1) as bar:
            for path, layout in self._layouts.items():
                for columns in self._columns(path, layout, verbatim):
                    self._check_headers(columns)
                    self._check_unnamed(columns)
                    yield {name: columns[index] for name, index in indexes[path].items()}
                    bar.update(len(columns[0].rows))

    def _column_indexes(self, path: str, names: Collection[str]) -> dict[str, int]:
        layout, indexes = self._layouts[path], {}
        for name in names:
            if (index := _column_index(layout, name)) is None:
                raise DataError(
                    f"{path} has no column {name!r}. {suggestion(name, filter(None, layout.names))}"
                )
            indexes[name] = index
        for index, name in enumerate(layout.names):
            if name and index not in indexes.values():
                self.notes[f"Left out: the column {name}, which is not one of the training data's."] = None
        return indexes

    def _columns(self, path: str, layout: Layout, verbatim: bool) -> Iterator[list[Cells]]:
        columns: list[Cells] = []
        for table, rows in chunks_of(path, layout, self._dialect):
            encoded = list(in_parallel(_as_written if verbatim else distinct, table.columns))
            filled = np.zeros(len(rows), bool)
            for texts, picks in encoded:
                filled |= (pc.binary_length(texts).to_numpy() > 0)[picks]
                if filled.all():
                    break
            if filled.any():
                rows, comma = rows[filled], self._dialect.decimal_comma
                columns = [
                    Cells(path, name, rows, texts, picks[filled], comma)
                    for name, (texts, picks) in zip(layout.names, encoded, strict=True)
                ]
                yield columns
        last = (cells.texts[cells.picks[-1]].as_py() for cells in columns)
        if _TOTAL.fullmatch(word := next(filter(None, last), "")):
            note = (
                f"{path} ends in a row that begins with {word!r}. It was kept: if it is a total, remove it."
            )
            self.notes[note] = None

    def _check_headers(self, columns: list[Cells]) -> None:
        """Raises for a row that is the header again, as files that were joined have."""
        names, rows = [cells.name for cells in columns], np.ones(len(columns[0].rows), bool)
        words = pa.array([*map(header_word, names), ""])
        for cells in columns:
            is_name = pc.is_in(pc.utf8_lower(pc.utf8_trim(cells.texts, '\ufeff"')), words)
            rows &= is_name.to_numpy(zero_copy_only=False)[cells.picks]
            if not rows.any():
                return
        for at in np.flatnonzero(rows):
            if is_header((cells.texts[cells.picks[at]].as_py() for cells in columns), names):
                problem = f"{columns[0].path}, row {columns[0].rows[at]:,} repeats the columns' names."
                if names[1:]:
                    raise DataError(
                        f"{problem} Remove it. If files were joined, give --input a pattern for them."
                    )
                self.notes[f"{problem} It was kept: if it is no value, remove it."] = None
                return

    def _check_unnamed(self, columns: list[Cells]) -> None:
        for index, cells in enumerate(columns):
            if cells.name or not (filled := cells.matches(r"\S")).any():
                continue
            if index or np.isnan(cells.numbers[filled]).any():
                raise DataError(
                    f"{cells.path}: column {index + 1} has values, but no name in the header. Give it one, "
                    "or if the names are further down, pass --skip_rows."
                )
            self.notes["Left out: the first column, whose numbers have no name, as with an index."] = None


def _as_written(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    return column.combine_chunks(), np.arange(len(column))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _column_index(layout: Layout, name: str) -> int | None:
    """The index of the column `name`, or None. An exact match wins over one in another letter case."""
    names = list(map(_composed, layout.names))
    alike = [index for index, each in enumerate(names) if each.casefold() == name.casefold()]
    return names.index(name) if name in names else next(iter(alike), None)
