"""Reads Parquet files, and the Arrow files that Hugging Face's `save_to_disk` writes."""

import contextlib
import glob
import os
import re
import urllib.parse
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from official_inputs.convert.typed.leaves import Rows
from official_inputs.convert.typed.readers import CHUNK_BYTES, CHUNK_ROWS, FOR_PLAIN_TEXT, Reader, input_files
from official_inputs.errors import DataError, StorageError
from official_inputs.files.text import HEAD_BYTES, refuse_other_format

# `datasets` leaves the results of each `map` beside the data, as cache-HASH.arrow.
_NAMES = re.compile(r"\.(parquet|parq|pq|feather)$|^(?!cache-).*\.arrow$", re.IGNORECASE)
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_PROBED_ROWS = 16
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# By their logs, which alone say which files count.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class ParquetReader(Reader):
    """A folder's name such as `year=2024` below `given` is a column, as Spark and pyarrow write them."""

    def __init__(self, given: str) -> None:
        _refuse_versioned(given)
        paths = input_files(given, _NAMES, ".parquet or .arrow")
        self._partitions = _partitions(given, paths)
        self._indexes: dict[str, dict[str, range]] = {}
        self._schemas, self._count = {}, 0
        for path in paths:
            with _naming_damage(path):
                schema, count = _described(path)
            for name, value in list(self._partitions[path].items()):
                if name in schema.names:
                    del self._partitions[path][name]
                else:
                    schema = schema.append(pa.field(name, value.type))
            self._indexes[path] = _unstored_index(schema, count)
            for name in self._indexes[path]:
                schema = schema.append(pa.field(name, pa.int64()))
            self._schemas[path], self._count = schema, self._count + count

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        return self._schemas

    @property
    def count(self) -> int:
        return self._count

    def rows(self, path: str, columns: Collection[str]) -> Iterator[Rows]:
        constants, indexes, first = self._partitions[path], self._indexes[path], 1
        stored = [name for name in columns if name not in constants and name not in indexes]
        with _naming_damage(path):
            for batch in (_parquet_batches if _start_of(path) == _PARQUET else _arrow_batches)(path, stored):
                table = pa.Table.from_batches([batch])
                for name in constants.keys() & columns:
                    table = table.append_column(name, pa.repeat(constants[name], len(batch)))
                for name in indexes.keys() & columns:
                    numbers = pa.array(indexes[name][first - 1 :][: len(batch)], pa.int64())
                    table = table.append_column(name, numbers)
                if len(batch):
                    yield Rows(path, "row", np.arange(first, first + len(batch)), table)
                first += len(batch)


def _refuse_versioned(folder: str) -> None:
    for log, kind in _VERSIONED.items():
        if glob.glob(log, root_dir=folder):
            raise DataError(
                f"{folder} is a table of {kind}, whose files also hold deleted and replaced rows. Export its "
                "current rows as plain Parquet."
            )


@contextlib.contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is an `ArrowException` too.
        raise StorageError(f"{path} can't be read: there is too little memory. Free some.") from None
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{path} can't be read: {os.strerror(error.errno)}.") from None
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"{path} is damaged or cut short ({cause}). Copy it again.") from None


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    for start in (_PARQUET, _ARROW_FILE, _ARROW_STREAM):
        if head.startswith(start):
            return start
    refuse_other_format(path, head)
    found = f"it begins with {head[:16]!r}" if head else "it is empty"
    raise DataError(
        f"{path} is not a Parquet file: {found}. Check the path, or narrow the pattern. {FOR_PLAIN_TEXT}"
    )


def _described(path: str) -> tuple[pa.Schema, int]:
    if _start_of(path) == _PARQUET:
        with parquet.ParquetFile(path) as file:
            return file.schema_arrow, file.metadata.num_rows
    with pa.memory_map(path) as mapped:  # So counting reads no values.
        reader = _arrow_reader(path, mapped)
        return reader.schema, sum(map(len, reader))


def _unstored_index(schema: pa.Schema, count: int) -> dict[str, range]:
    """An index with a name and even steps, such as ids, of which pandas stores only the ends."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == count:  # A slice of a table keeps the metadata of the whole.
                return {str(index["name"]): numbers}
    return {}


def _arrow_reader(path: str, file: pa.NativeFile) -> pa.RecordBatchReader:
    if _start_of(path) == _ARROW_STREAM:
        return pa.ipc.open_stream(file)
    opened = pa.ipc.open_file(file)
    batches = map(opened.get_batch, range(opened.num_record_batches))
    return pa.RecordBatchReader.from_batches(opened.schema, batches)


def _arrow_batches(path: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(path) as file:
        for batch in _arrow_reader(path, file):
            size = _rows_at_once(batch.nbytes / max(len(batch), 1))
            yield from (batch.select(columns).slice(start, size) for start in range(0, len(batch), size))


def _parquet_batches(path: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    # With a buffer it reads page by page, and not a row group at once, which may be the whole file.
    with parquet.ParquetFile(
        path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
    ) as file:
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        row_bytes = max((each.total_byte_size / each.num_rows for each in groups if each.num_rows), default=1)
        # A value that repeats is stored once, so the file's own sizes may be far too small.
        for first in file.iter_batches(_PROBED_ROWS, columns=columns):
            row_bytes = max(row_bytes, first.nbytes / max(len(first), 1))
            break
        yield from file.iter_batches(_rows_at_once(row_bytes), columns=columns, use_threads=False)


def _rows_at_once(row_bytes: float) -> int:
    return int(np.clip(CHUNK_BYTES // max(row_bytes, 1), 1, CHUNK_ROWS))


def _partitions(given: str, paths: list[str]) -> dict[str, dict[str, pa.Scalar]]:
    """For each file, the columns that its folders' names give. They are numbers if all of them are."""
    fixed = os.path.abspath(given if os.path.isdir(given) else os.path.dirname(re.split(r"[*?\[]", given)[0]))
    found = {
        path: {
            urllib.parse.unquote(name): None if text == _NO_VALUE else urllib.parse.unquote(text)
            for name, text in re.findall(r"([^/=]+)=([^/]*)/", os.path.relpath(path, fixed))
        }
        for path in paths
    }
    texts = {
        name
        for each in found.values()
        for name, text in each.items()
        if text is not None and not re.fullmatch(r"0|-?[1-9]\d{0,17}", text)
    }
    return {
        path: {
            name: pa.scalar(text, pa.string()).cast(pa.string() if name in texts else pa.int64())
            for name, text in each.items()
        }
        for path, each in found.items()
    }
