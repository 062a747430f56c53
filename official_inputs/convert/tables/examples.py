"""Serializes many `tf.train.Example`s at once.

A protobuf message is fields of a tag, a length and a payload, so whole columns can be joined with array
operations, with no Python for each row. All that precedes a payload depends only on its length.
"""

import functools
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.shards import Framed
from official_inputs.files.framing import masked_checksum

# The tags of the first three fields of a message, for payloads with a length.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"
# Up to here, what precedes each length is kept in a table.
_TABLED_LENGTHS = 2**12
# A table of varints is quicker than arithmetic while it fits in the cache. Vocabularies end below this.
_TABLED_NUMBERS = 2**18


def examples(table: pa.Table, rows_per_record: int) -> Iterator[bytes]:
    """Serializes each `rows_per_record` rows as one record.

    Columns are strings, bytes, int64 or float32, or lists of those.
    """
    return iter(serialized(table, rows_per_record).to_numpy(zero_copy_only=False))


def serialized(table: pa.Table, rows_per_record: int = 1, shared: pa.Table | None = None) -> pa.Array:
    """What `examples` gives, as an array. Each record ends with the features of the one row of `shared`."""
    parts = _entries(table, rows_per_record)
    lengths = functools.reduce(np.add, map(_lengths, parts))
    tail = _joined(*_entries(shared, 1))[0].as_py() if shared else b""
    return _joined(_looked_up(lengths + len(tail), _head, (_FIRST,)), *parts, tail)


def framed(records: pa.Array) -> Framed:
    """The records as a TFRecord file has them."""
    payloads = records.to_numpy(zero_copy_only=False)
    crcs = masked_checksum(np.fromiter(map(google_crc32c.value, payloads), np.uint64, len(records)))
    ends = _strings(4 * np.arange(len(records) + 1), crcs.astype("<u4"))
    _, edges, data = _joined(_looked_up(_lengths(records), _frame_head), records, ends).buffers()
    return Framed(memoryview(data), np.frombuffer(edges, np.int64, len(records) + 1))


def table_of(columns: Mapping[str, pa.Array]) -> pa.Table:
    """The columns in the order in which `record_of` writes keys, so that both give the same bytes."""
    return pa.table({key: columns[key] for key in sorted(columns, key=lambda key: key.encode() + b"\xff")})


def _entries(table: pa.Table, rows_per_record: int) -> list[pa.Array]:
    """For each column, what precedes its values in each record, and then those."""
    count, parts = len(table) // rows_per_record, []
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if pa.types.is_large_list(values.type):
            ends, values = values.offsets.to_numpy()[::rows_per_record], values.flatten()
            ends = ends - ends[0]
        else:
            values = values.flatten() if pa.types.is_fixed_size_list(values.type) else values
            ends = np.arange(count + 1) * (len(values) // count)
        tags, payloads = _feature(values, ends)
        parts += [_looked_up(_lengths(payloads), _entry_head, name, tags), payloads]
    return parts


def _feature(values: pa.Array, ends: np.ndarray) -> tuple[tuple[bytes, ...], pa.Array]:
    """For each record, the values from one of `ends` to the next, and the tags of the fields around them."""
    if not pa.types.is_primitive(values.type):
        texts = values.cast(pa.large_binary())
        if np.array_equal(ends, np.arange(len(texts) + 1)):
            return (_FIRST, _FIRST), texts
        return (_FIRST,), _grouped(_joined(_FIRST, _varints(_lengths(texts)), texts), ends)
    numbers = values.to_numpy()
    if numbers.dtype == np.float32:
        return (_SECOND, _FIRST), _strings(4 * ends, numbers.astype("<f4", copy=False))
    return (_THIRD, _FIRST), _grouped(_tabled_varints(numbers), ends)


def _looked_up(lengths: np.ndarray, head: Callable[..., bytes], *arguments: Hashable) -> pa.Array:
    """`head(*arguments, length)` for each of the `lengths`."""
    if (end := 2 ** int(lengths.max(initial=0)).bit_length()) <= min(_TABLED_LENGTHS, len(lengths)):
        return _heads_below(end, head, *arguments).take(lengths)
    encoded = pa.array(lengths).dictionary_encode()
    heads = [head(*arguments, length) for length in encoded.dictionary.to_pylist()]
    return pa.array(heads, pa.large_binary()).take(encoded.indices)


@functools.lru_cache(maxsize=1024)
def _heads_below(end: int, head: Callable[..., bytes], *arguments: Hashable) -> pa.Array:
    return pa.array([head(*arguments, length) for length in range(end)], pa.large_binary())


@functools.lru_cache(maxsize=2**14)
def _head(tags: tuple[bytes, ...], length: int) -> bytes:
    """What precedes `length` bytes in fields that lie within each other, from the outermost on."""
    head = b""
    for tag in reversed(tags):
        size = length + len(head)
        digits = [size >> shift & 0x7F | 0x80 for shift in range(0, size.bit_length() or 1, 7)]
        head = tag + bytes([*digits[:-1], digits[-1] & 0x7F]) + head
    return head


@functools.lru_cache(maxsize=2**14)
def _entry_head(name: str, tags: tuple[bytes, ...], length: int) -> bytes:
    key = name.encode()
    inner = _head((_FIRST,), len(key)) + key + _head((_SECOND, *tags), length)
    return _head((_FIRST,), len(inner) + length) + inner


@functools.lru_cache(maxsize=2**14)
def _frame_head(length: int) -> bytes:
    return struct.pack("<QI", length, masked_checksum(google_crc32c.value(struct.pack("<Q", length))))


def _lengths(strings: pa.Array) -> np.ndarray:
    return pc.binary_length(strings).to_numpy()


def _joined(*parts: bytes | pa.Array) -> pa.Array:
    typed = (
        pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part for part in (*parts, b"")
    )
    return pc.binary_join_element_wise(*typed)


def _tabled_varints(numbers: np.ndarray) -> pa.Array:
    bits = int(numbers.view(np.uint64).max(initial=0)).bit_length()
    return _varints_below(2**bits).take(numbers) if 2**7 < 2**bits <= _TABLED_NUMBERS else _varints(numbers)


@functools.cache
def _varints_below(end: int) -> pa.Array:
    return _varints(np.arange(end))


def _varints(numbers: np.ndarray) -> pa.Array:
    """Each number as a protobuf varint: seven bits a byte, lowest first, the eighth set if more follow."""
    bits = numbers.view(np.uint64)
    highest = int(bits.max(initial=0))
    rest, width = bits.astype(np.min_scalar_type(highest)), max(-(-highest.bit_length() // 7), 1)
    if width == 1:
        return _strings(np.arange(len(rest) + 1), rest)
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width + 1), bool)
    lengths = np.ones(len(rest), np.uint8)
    for place in range(width):
        low, rest = rest.astype(np.uint8), rest >> 7
        used[:, place + 1] = more = rest > 0
        digits[:, place] = low | (more.view(np.uint8) << 7)
        lengths += more
    ends = np.zeros(len(rest) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=ends[1:])
    return _strings(ends, np.compress(used[:, :width].ravel(), digits))


def _grouped(strings: pa.Array, ends: np.ndarray) -> pa.Array:
    """Joins the strings from each of `ends` to the next. It only drops offsets, and copies no bytes."""
    _, offsets, data = strings.buffers()
    return _strings(np.frombuffer(offsets, np.int64, len(strings) + 1)[ends], data)


def _strings(ends: np.ndarray, data: np.ndarray | pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(ends, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(ends) - 1, buffers)
