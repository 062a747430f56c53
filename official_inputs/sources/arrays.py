"""Columns in memory, or in mapped files, as an indexed source."""

import functools
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs.errors import suggestion
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.files.image_set import checksum
from official_inputs.ops.gathering import Gatherer, has_uneven_rows, row_spec
from official_inputs.prepare.serializer import in_key_order, serialized
from official_inputs.python.layout import as_array, leaves_of, rebuilt
from official_inputs.python.records import (
    ColumnDataset,
    as_image_file,
    is_pixels,
    looks_like_pixels,
    names_of_tuple,
)
from official_inputs.python.shipping import Shipped
from official_inputs.reading.held import HeldRecords, Holder
from official_inputs.sources.indexed import IndexedSource

# Beyond this the fingerprint reads only some rows, so that a start doesn't go through a huge mapped file.
_MOST_HASHED_BYTES, _ROWS_HASHED, _CHUNK_BYTES = 2**30, 4096, 2**24


class Arrays(IndexedSource):
    """Arrays that have a row for each example. It is an indexed source, and keeps every promise.

    With no parser, batches have the structure and the types of `data`, with text as bytes. A function of
    your own gets one row in that structure, or as `batch` a batch. The built-in parsers read a column as the
    feature of its name. Under `image`, uint8 rows of `[height, width]` or `[height, width, channels]` are
    pixels. The parts of a tuple are called `image` or else `inputs`, `label` and `weight`.

    - Mapped arrays, as from `np.load(path, mmap_mode="r")`, are read where they lie, and so is any data of
      more than 1 GiB. Only a plain graph has to copy those. Don't write to the arrays during a run.
    - A column may hold lists or arrays of different lengths. Batch those with a `Bucket`, or resize them.
    - A float may be NaN. Any other missing value, a date or another object is refused.
    - The order is a perfect shuffle. `records_at` gives the source's name and the row's index.
    - The fingerprint covers every value, up to 1 GiB, and beyond that 4,096 evenly spread rows. Rows that are
      appended count as added records.
    - Other built-in parsers than `classification` and `features`, and a `Mix` with files, get the rows
      serialized, through Python. That is slower, and no plain graph.

    Args:
        data: A dict or tuple of arrays, which may be nested, one array, a DataFrame or an Arrow table.
    """

    def __init__(self, data: Any) -> None:
        table = Table(_as_columns(data))
        super().__init__(HeldRecords(table, np.arange(len(table))), table.name)


class Table(Holder):
    """`structure` is dicts and tuples of columns, as `Gatherer` takes them."""

    def __init__(self, structure: Any) -> None:
        self.structure, self.columns = structure, leaves_of(structure)
        self.names = _names_of(structure)
        if len({len(column) for column in self.columns}) != 1:
            lengths = ", ".join(f"{n} has {len(c):,}" for n, c in zip(self.names, self.columns, strict=True))
            raise ValueError(
                f"Arrays takes columns that have one number of rows, and {lengths or 'got none'}."
            )
        if not len(self):
            raise ValueError("The arrays have no row.")
        self.gatherer = Gatherer(self.columns)
        self.example_bytes = max(sum(len(_bytes_of(column[0])) for column in self.columns), 1)
        self.name = f"Arrays {hashlib.sha256(b''.join(self.digest_parts(np.zeros(1, int)))).hexdigest()[:6]}"

    @classmethod
    def joined(cls, tables: Sequence["Table"]) -> "Table":
        """The rows of all, which have to be alike."""
        forms = [
            (rebuilt(each.structure, iter(each.names)), [s.dtype for s in each.gatherer.specs])
            for each in tables
        ]
        if any(form != forms[0] for form in forms):
            raise ValueError("The Arrays of a Mix must have the same columns, of the same types.")

        def join(columns: Sequence[np.ndarray]) -> np.ndarray:
            if len({(each.shape[1:], each.dtype) for each in columns}) == 1:
                return np.concatenate(columns)
            return np.fromiter((row for each in columns for row in each), object)

        return cls(
            rebuilt(tables[0].structure, map(join, zip(*(each.columns for each in tables), strict=True)))
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    @functools.cached_property
    def shipped(self) -> Shipped:
        return Shipped(ColumnDataset(self.structure), self.name)

    def serialized(self, indices: np.ndarray, seeds: Sequence[int]) -> list[bytes]:
        if not len(indices):
            return []
        features = {}
        for name, column in zip(self.names, self.columns, strict=True):
            rows, first = column[indices], np.asarray(column[0])
            if is_pixels(name, first.dtype, first.shape):
                features[name] = pa.array(map(as_image_file, rows), pa.large_binary())
            else:
                is_uneven = has_uneven_rows(column)
                sizes = [row.size for row in rows] if is_uneven else [math.prod(rows.shape[1:])] * len(rows)
                flat = np.concatenate(list(rows), axis=None) if is_uneven else np.asarray(rows).reshape(-1)
                wide = {"f": np.float32, "O": object}.get(flat.dtype.kind, np.int64)
                features[name] = pa.LargeListArray.from_arrays(
                    np.cumsum([0, *sizes]), pa.array(flat.astype(wide))
                )
        return serialized(in_key_order(pa.record_batch(features))).to_pylist()

    def column(self, key: str | int, indices: np.ndarray) -> np.ndarray:
        if isinstance(key, int) and isinstance(self.structure, tuple):
            return np.asarray(self.structure[key][indices])
        if key not in self.names:
            raise ValueError(f"The arrays have no column {key!r}. {suggestion(key, self.names)}")
        return np.asarray(self.columns[self.names.index(key)][indices])

    def digest_parts(self, indices: np.ndarray) -> Iterator[Any]:
        if len(indices) * self.example_bytes > _MOST_HASHED_BYTES:
            indices = indices[np.arange(_ROWS_HASHED) * len(indices) // _ROWS_HASHED]
        for name, column in zip(self.names, self.columns, strict=True):
            yield f"{name} {column.dtype} {column.shape[1:]}".encode()
            for chunk in self._chunks(indices):
                rows = column[chunk]
                yield b"\0".join(map(_bytes_of, rows)) if column.dtype == object else rows.tobytes()

    def hashes(self, indices: np.ndarray) -> np.ndarray:
        images = [column for name, column in zip(self.names, self.columns, strict=True) if name in IMAGE_KEYS]
        found = []
        for chunk in self._chunks(indices):
            columns = [column[chunk] for column in images or self.columns]
            numeric = [
                np.asarray(each).reshape(len(chunk), -1).view(np.uint8)
                for each in map(np.ascontiguousarray, columns)
                if each.dtype != object
            ]
            parts = [np.hstack(numeric)] if numeric else []
            rows = zip(*parts, *(each for each in columns if each.dtype == object), strict=True)
            found.append(checksum([b"\0".join(map(_bytes_of, row)) for row in rows]).numpy())
        return np.concatenate(found) if images else ~np.concatenate(found)

    def _chunks(self, indices: np.ndarray) -> list[np.ndarray]:
        return np.array_split(indices, -(-len(indices) // max(_CHUNK_BYTES // self.example_bytes, 1)))


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    return b"\0".join(value.flat) if value.dtype == object else value.tobytes()


def _names_of(structure: Any, prefix: str = "") -> list[str]:
    if isinstance(structure, dict):
        return [name for key, inner in structure.items() for name in _names_of(inner, f"{prefix}{key}/")]
    if prefix and not isinstance(structure, tuple):
        return [prefix[:-1]]
    parts = structure if isinstance(structure, tuple) else (structure,)
    spec = row_spec(parts[0]) if isinstance(parts[0], np.ndarray) and len(parts[0]) else None
    has_image = bool(spec and looks_like_pixels(spec.dtype.as_numpy_dtype, spec.shape.as_list()))
    keys = map(str, range(len(parts))) if prefix else names_of_tuple(len(parts), has_image)
    # The columns of `(frame, labels)` keep their own names.
    inner = (
        (part, "" if isinstance(part, dict) and not prefix else f"{prefix}{key}/")
        for part, key in zip(parts, keys, strict=True)
    )
    return [name for part, own in inner for name in _names_of(part, own)]


def _as_columns(data: Any, name: str = "") -> Any:
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = dict(zip(data.column_names, data.columns, strict=True))
    elif hasattr(data, "columns") and hasattr(data, "__getitem__"):  # A DataFrame of pandas or Polars.
        if len(set(map(str, data.columns))) < len(data.columns):
            raise ValueError("Two of the table's columns have one name. Rename one.")
        data = {key: data[key] for key in data.columns}
    if isinstance(data, Mapping):
        return {str(key): _as_columns(value, str(key)) for key, value in data.items()}
    if isinstance(data, tuple):
        return tuple(_as_columns(part, name) for part in data)
    try:
        return _as_column(data)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{f'The column {name!r}' if name else 'An array'} can't be batched. {error} Fill in what is "
            "missing, turn dates into numbers, or leave it out."
        ) from None


def _as_column(values: Any) -> np.ndarray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        if values.null_count and not pa.types.is_floating(values.type):
            raise ValueError(f"{values.null_count:,} of its values are missing.")
        values = values.to_numpy(zero_copy_only=False)
    is_list = isinstance(values, list) and len(values) and not isinstance(values[0], int | float | np.number)
    array = np.fromiter(values, object) if is_list else np.asanyarray(values)
    if not array.ndim:
        raise ValueError(f"It is one {type(values).__name__}, and no array with a row for each example.")
    if array.dtype.kind not in "USO" or not len(array):
        if isinstance(array, np.memmap) and array.dtype.isnative:
            return array
        return as_array(array.astype(array.dtype.newbyteorder("="), copy=False))
    if array.ndim > 1 or any(isinstance(each, str | bytes) for each in array[:100]):
        odd = next((n for n, each in enumerate(array.flat) if not isinstance(each, str | bytes)), None)
        if odd is not None:
            raise ValueError(f"Among its texts, row {odd:,} has {array.flat[odd]!r:.40}.")
        texts = (each.encode() if isinstance(each, str) else bytes(each) for each in array.flat)
        return np.fromiter(texts, object, array.size).reshape(array.shape)
    rows = list(map(as_array, array))
    telling = [row for row in rows if row.size] or rows
    if len({row.ndim for row in telling}) > 1:
        raise ValueError("Its rows have different ranks.")
    dtypes = {row.dtype for row in telling}
    dtype = np.dtype(np.float32) if np.dtype(np.float32) in dtypes else np.result_type(*dtypes)
    rows = [
        (row if row.size else row.reshape(0, *telling[0].shape[1:])).astype(dtype, copy=False) for row in rows
    ]
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else np.fromiter(rows, object)
