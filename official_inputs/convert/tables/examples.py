"""Serializes many `tf.train.Example`s at once.

A protobuf message is fields of a tag, a length and a payload, so whole columns can be joined with array
operations, with no Python for each row.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The tags of the first three fields of a message, for payloads with a length.
_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"


def examples(table: pa.Table, rows_per_record: int) -> Iterator[bytes]:
    """Serializes each `rows_per_record` rows as one record.

    Columns are strings, bytes, int64 or float32, or lists of those.
    """
    count = len(table) // rows_per_record
    entries = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = column.combine_chunks()
        if pa.types.is_large_list(values.type):
            ends, values = values.offsets.to_numpy()[::rows_per_record], values.flatten()
            ends = ends - ends[0]
        else:
            values = values.flatten() if pa.types.is_fixed_size_list(values.type) else values
            ends = np.arange(count + 1) * (len(values) // count)
        key = _field(_FIRST, pa.array([name.encode()], pa.large_binary()))[0].as_py()
        entries.append(_field(_FIRST, _joined(key, _field(_SECOND, _feature(values, ends)))))
    return iter(_field(_FIRST, _joined(*entries)).to_numpy(zero_copy_only=False))


def _feature(values: pa.Array, ends: np.ndarray) -> pa.Array:
    """For each record, the feature that holds the values from one of `ends` to the next."""
    if not pa.types.is_primitive(values.type):
        return _field(_FIRST, _grouped(_field(_FIRST, values.cast(pa.large_binary())), ends))
    numbers = values.to_numpy()
    if numbers.dtype == np.float32:
        return _field(_SECOND, _field(_FIRST, _strings(4 * ends, numbers.astype("<f4", copy=False))))
    return _field(_THIRD, _field(_FIRST, _grouped(_varints(numbers), ends)))


def _field(tag: bytes, payloads: pa.Array) -> pa.Array:
    return _joined(tag, _varints(pc.binary_length(payloads).to_numpy()), payloads)


def _joined(*parts: bytes | pa.Array) -> pa.Array:
    typed = (
        pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part for part in (*parts, b"")
    )
    return pc.binary_join_element_wise(*typed)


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
