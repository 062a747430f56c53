"""Serializes many `tf.train.Example`s at once.

A protobuf message is fields of a tag, a length and a payload, so whole columns can be joined with array
operations, with no Python for each row. All that precedes a payload depends only on its length.
"""

import functools
import struct
from collections.abc import Callable, Hashable
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.files.framing import masked_checksum
from official_inputs.formats.batches import RECORD, RESERVED

# The tags of the first three fields of a message, for payloads with a length.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"
# Up to here, what precedes each length is kept in a table.
_TABLED_LENGTHS = 2**12
# A table of varints is quicker than arithmetic while it fits in the cache. Vocabularies end below this.
_TABLED_NUMBERS = 2**18


class Framed(NamedTuple):
    """Records as they lie in a file. Record `n` is `data[edges[n] : edges[n + 1]]`."""

    data: memoryview
    edges: np.ndarray


def serialized(batch: pa.RecordBatch) -> pa.Array:
    """A record for each row, with its features in the columns' order. A null leaves its key out.

    Columns are text, bytes, integers or floats, or lists of those. Floats are stored in 32 bits.
    """
    if RECORD in batch.schema.names:
        return batch[RECORD].cast(pa.large_binary())
    columns = zip(batch.schema.names, batch.columns, strict=True)
    parts = [part for name, column in columns if name not in RESERVED for part in _entries(name, column)]
    lengths = functools.reduce(np.add, map(_lengths, parts), np.zeros(len(batch), np.int64))
    return _joined(_looked_up(lengths, _head, (_FIRST,)), *parts)


def serialized_around(batch: pa.RecordBatch, key: str, lengths: np.ndarray) -> tuple[pa.Array, pa.Array]:
    """What precedes and follows the feature `key` in each record, if it holds so many bytes.

    The batch's own column of that name only says where it stands.
    """
    before: list[pa.Array] = []
    parts = before
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name == key:
            before.append(_looked_up(lengths, _entry_head, key, (_FIRST, _FIRST)))
            parts = []
        elif name not in RESERVED:
            parts += _entries(name, column)
    total = functools.reduce(np.add, map(_lengths, before + parts), lengths)
    return _joined(_looked_up(total, _head, (_FIRST,)), *before), _joined(*parts)


def in_key_order(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The columns in the order in which protobuf writes keys, so that both give the same bytes."""
    return batch.select(sorted(batch.schema.names, key=lambda key: key.encode() + b"\xff"))


def framed(records: pa.Array) -> Framed:
    """The records as a TFRecord file has them."""
    payloads = records.to_numpy(zero_copy_only=False)
    crcs = masked_checksum(np.fromiter(map(google_crc32c.value, payloads), np.uint64, len(records)))
    ends = _strings(4 * np.arange(len(records) + 1), crcs.astype("<u4"))
    _, edges, data = _joined(_looked_up(_lengths(records), _frame_head), records, ends).buffers()
    return Framed(memoryview(data), np.frombuffer(edges, np.int64, len(records) + 1))


def _entries(name: str, column: pa.Array) -> list[pa.Array]:
    """What precedes a feature's values in each record, and then those."""
    if pa.types.is_null(column.type):
        return []
    if pa.types.is_dictionary(column.type):  # Each distinct value is serialized once.
        parts = _entries(name, column.dictionary)
        return [_joined(*parts).take(column.indices).fill_null(b"")] if parts else []
    if pa.types.is_nested(column.type):
        ends, values = np.zeros(len(column) + 1, np.int64), column.flatten()
        np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), out=ends[1:])
    elif column.null_count:
        ends = np.concatenate([[0], np.cumsum(column.is_valid().to_numpy(zero_copy_only=False))])
        values = column.drop_null()
    else:
        ends, values = np.arange(len(column) + 1), column
    if values.null_count:
        raise TypeError(f"The lists of {name} hold nulls, which a feature can't.")
    tags, payloads = _feature(values, ends)
    heads = _looked_up(_lengths(payloads), _entry_head, name, tags)
    return [pc.if_else(column.is_valid(), heads, b"") if column.null_count else heads, payloads]


def _feature(values: pa.Array, ends: np.ndarray) -> tuple[tuple[bytes, ...], pa.Array]:
    """For each record, the values from one of `ends` to the next, and the tags of the fields around them."""
    if pa.types.is_null(values.type):  # Empty lists of no kind.
        return (), _strings(ends, np.zeros(0, np.uint8))
    if not pa.types.is_primitive(values.type):
        texts = values.cast(pa.large_binary())
        if np.array_equal(ends, np.arange(len(texts) + 1)):
            return (_FIRST, _FIRST), texts
        return (_FIRST,), _grouped(_joined(_FIRST, _varints(_lengths(texts)), texts), ends)
    if pa.types.is_floating(values.type):
        return (_SECOND, _FIRST), _strings(4 * ends, values.to_numpy().astype("<f4", copy=False))
    numbers = values.cast(pa.int64()).to_numpy()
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
    if not length and tags[:1] != (_FIRST,):
        tags = tags[:1]  # An empty list of numbers has no field.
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
