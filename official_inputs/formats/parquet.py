"""Tables, text and images in Parquet files, such as Hugging Face's datasets.

Usage: official-inputs convert parquet --input='data/train-*.parquet' --output=PREFIX [--label=NAME]

Each column becomes a feature of its name, for the features parser. A column of images and its classes are
stored for the classification parser, and --tokenize writes text as `convert text` does. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
"""

import contextlib
import itertools
import os
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from official_inputs.errors import StorageError
from official_inputs.files import anywhere
from official_inputs.files.access import open_file
from official_inputs.files.folders import WILDCARD
from official_inputs.files.spreading import spread
from official_inputs.files.storage import is_remote
from official_inputs.files.text import HEAD_BYTES, refuse_other_format
from official_inputs.formats import typed_tables
from official_inputs.formats.inputs import first_file, input_files, splits_below
from official_inputs.formats.typed_tables import Options, Selection, TablePlan, flattened
from official_inputs.problems import Refusal, Report

ALSO_READS = ("images", "webdataset")
# `datasets` leaves the results of each `map` beside the data, as cache-HASH.arrow.
_NAME = re.compile(r"\.(parquet|parq|pq|feather)$|^(?!cache-).*\.arrow$", re.IGNORECASE)
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_PROBED_ROWS = 16
_RUN_BYTES = 2**27  # A large file is divided into runs of row groups. Each reads the footer anew.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# By their logs, which alone say which files count.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class TableFile(NamedTuple):
    """Its `schema` also has the `unstored` columns: its folders' names, and an index of even steps."""

    path: str
    schema: pa.Schema
    num_rows: int
    unstored: dict[str, pa.Scalar | range]
    row_groups: range = range(0)  # Those of a Parquet file that the part has.
    first_row: int = 0
    num_bytes: int = 0


def recognises(path: str) -> bool:
    if not (file := first_file(path, _NAME)):
        return False
    if anywhere.isdir(path) and anywhere.exists(os.path.splitext(file)[0] + ".tar"):  # As img2dataset writes.
        return False
    with contextlib.suppress(Refusal, OSError):
        return bool(_start_of(file))
    return False


def splits(path: str) -> list[str]:
    return splits_below(path, _NAME)


def plan(options: Options, report: Report) -> TablePlan:
    for log, kind in _VERSIONED.items():
        if anywhere.glob(options.path, log):
            cause = f"{options.path} is a table of {kind}, whose files also hold deleted and replaced rows"
            raise Refusal("", cause, "Export its current rows as plain Parquet.")
    paths = input_files(options, _NAME)
    files = list(itertools.chain.from_iterable(spread(_described, _partitions(options.path, paths).items())))
    count, parts = sum(each.num_rows for each in files), [each for each in files if each.num_rows]
    return typed_tables.plan_table(options, parts, count, Selection(options, "parquet"), read, report)


def _partitions(given: str, paths: list[str]) -> dict[str, dict[str, pa.Scalar]]:
    """For each file, the columns that its folders' names give. pyarrow's own reading makes 7 of `zip=007`."""
    fixed = anywhere.abspath(given if anywhere.isdir(given) else os.path.dirname(WILDCARD.split(given)[0]))
    found = {
        path: {
            urllib.parse.unquote(name): None if text == _NO_VALUE else urllib.parse.unquote(text)
            for name, text in re.findall(r"([^/=]+)=([^/]*)/", os.path.relpath(path, fixed))
        }
        for path in paths
    }
    types = {
        name: pa.string()
        for each in found.values()
        for name, text in each.items()
        if text is not None and not re.fullmatch(r"0|-?[1-9]\d{0,17}", text)
    }
    return {
        path: {
            name: pa.scalar(text, pa.string()).cast(types.get(name, pa.int64()))
            for name, text in each.items()
        }
        for path, each in found.items()
    }


def _opened(path: str, locally: Callable[[str], pa.NativeFile] = pa.OSFile) -> pa.NativeFile:
    return pa.PythonFile(open_file(path, retry_if_missing=True), "r") if is_remote(path) else locally(path)


def _described(found: tuple[str, dict[str, pa.Scalar]]) -> list[TableFile]:
    (path, partitions), groups = found, []
    with _naming_damage(path):
        if _start_of(path) == _PARQUET:
            with _opened(path) as stored, parquet.ParquetFile(stored) as file:
                groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
                # Some writers leave the footer's own count at 0.
                schema, count = file.schema_arrow, sum(each.num_rows for each in groups)
        else:
            with _opened(path, pa.memory_map) as mapped:  # So counting reads no values.
                reader = _arrow_reader(path, mapped)
                schema, count = reader.schema, sum(map(len, reader))
    unstored = {name: value for name, value in partitions.items() if name not in schema.names}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == count:  # A slice of a table keeps the metadata of the whole.
                unstored[str(index["name"])] = numbers
    for name, value in unstored.items():
        schema = schema.append(pa.field(name, pa.int64() if isinstance(value, range) else value.type))
    parts, start, first_row, rows, size = [], 0, 0, 0, 0
    for stop, group in enumerate(groups, 1):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if size >= _RUN_BYTES or stop == len(groups):
            parts.append(TableFile(path, schema, rows, unstored, range(start, stop), first_row, size))
            start, first_row, rows, size = stop, first_row + rows, 0, 0
    return parts or [TableFile(path, schema, count, unstored)]


def read(
    plan: TablePlan, part: TableFile, columns: Collection[str], report: Report
) -> Iterator[pa.RecordBatch]:
    wanted, path, done = plan.stored(columns), part.path, part.first_row
    stored = [name for name in part.schema.names if name in wanted and name not in part.unstored]
    with _naming_damage(path):
        for count, flat in (
            _parquet_rows(path, part.row_groups, stored) if part.row_groups else _arrow_rows(path, stored)
        ):
            for name in wanted & part.unstored.keys():
                value = part.unstored[name]
                is_index = isinstance(value, range)
                flat[name] = pa.array(value[done : done + count]) if is_index else pa.repeat(value, count)
            numbers = np.arange(done + 1, (done := done + count) + 1)
            if count:
                yield typed_tables.batch_of(
                    plan, flat, columns, path=path, unit="row", numbers=numbers, report=report
                )


@contextlib.contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is an `ArrowException` too.
        raise StorageError(f"{path} can't be read: there is too little memory. Free some.") from None
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise StorageError(f"{path} can't be read: {os.strerror(error.errno)}.") from None
        cause = " ".join(str(error).split()).rstrip(".")
        raise Refusal("", f"{path} is damaged or cut short ({cause})", "Copy it again.") from None


def _start_of(path: str) -> bytes:
    with _opened(path) as file:
        head = file.read(HEAD_BYTES)
    for start in (_PARQUET, _ARROW_FILE, _ARROW_STREAM):
        if head.startswith(start):
            return start
    refuse_other_format(path, head)
    found = f"it begins with {head[:16]!r}" if head else "it is empty"
    raise Refusal("", f"{path} is not a Parquet file: {found}", "Check the path, or narrow the pattern.")


def _arrow_reader(path: str, file: pa.NativeFile) -> pa.RecordBatchReader:
    if _start_of(path) == _ARROW_STREAM:
        return pa.ipc.open_stream(file)
    opened = pa.ipc.open_file(file)
    batches = map(opened.get_batch, range(opened.num_record_batches))
    return pa.RecordBatchReader.from_batches(opened.schema, batches)


def _arrow_rows(path: str, columns: list[str]) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    with _opened(path) as file:
        for batch in _arrow_reader(path, file):
            size = _rows_at_once(batch.nbytes / max(len(batch), 1))
            for start in range(0, len(batch), size):
                yield min(size, len(batch) - start), flattened(batch.select(columns).slice(start, size))


def _parquet_rows(path: str, groups: range, columns: list[str]) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    # With a buffer it reads page by page, and not a row group at once, which may be the whole file.
    settings = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
    with (
        _opened(path) as stored,
        parquet.ParquetFile(stored, **settings) as file,
        parquet.ParquetFile(
            stored, metadata=file.metadata, coerce_int96_timestamp_unit="us", **settings
        ) as wide,
    ):
        described = map(file.metadata.row_group, groups)
        row_bytes = max(each.total_byte_size / each.num_rows for each in described if each.num_rows)
        # A value that repeats is stored once, so the file's own sizes may be far too small.
        if first := next(file.iter_batches(_PROBED_ROWS, groups, columns=columns), None):
            row_bytes = max(row_bytes, first.nbytes / len(first))
        size = _rows_at_once(row_bytes)
        # Spark's INT96 times are read twice: nanoseconds end in 2262, and microseconds lack three digits.
        pairs = zip(file.schema_arrow, wide.schema_arrow, strict=True)
        times = [field.name for field, other in pairs if field != other and field.name in columns]
        coarse = wide.iter_batches(size, groups, columns=times, use_threads=False)
        for batch in file.iter_batches(size, groups, columns=columns, use_threads=False):
            flat = flattened(batch)
            if times:
                for name, column in flattened(next(coarse)).items():
                    flat[name] = _true_times(flat[name], column)
            yield len(batch), flat


def _true_times(fine: pa.Array, coarse: pa.Array) -> pa.Array:
    """Times as text in nanoseconds, or where those have overflowed, in microseconds."""
    if pa.types.is_nested(fine.type):
        return typed_tables.in_lists(_true_times(fine.flatten(), coarse.flatten()), fine)
    if fine.type != pa.large_string():
        return fine
    is_right = pc.equal(pc.utf8_slice_codeunits(fine, 0, 19), pc.utf8_slice_codeunits(coarse, 0, 19))
    return pc.if_else(is_right, fine, pc.utf8_replace_slice(coarse, 26, 26, "000"))


def _rows_at_once(row_bytes: float) -> int:
    return int(np.clip(typed_tables.BATCH_BYTES // max(row_bytes, 1), 1, typed_tables.BATCH_ROWS))
