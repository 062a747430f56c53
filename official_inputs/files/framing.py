"""The TFRecord framing, read in Python so that damage can be named.

A record is its length (8 bytes), a checksum of that (4), the payload, and a checksum of that (4).
TensorFlow's own reader names neither file nor record, and takes a cut inside a header for the end.
"""

import array
import contextlib
import functools
import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c

from official_inputs.errors import DataError, StorageError
from official_inputs.files.access import decompressed, open_file
from official_inputs.files.storage import is_remote

HEADER_BYTES = 12
CHECKSUM_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + CHECKSUM_BYTES
MAX_RECORD_BYTES = 2**31 - 1  # The limit of a protocol buffer.

SEE_CHECK = " `official-inputs check` lists all damage."

_COPY_AGAIN = "Copy or write the file again."
_CUT_SHORT = f"the file ends inside this record. It was probably cut short while being copied. {_COPY_AGAIN}"
# Deflate with any window and no dictionary; the two bytes are a multiple of 31.
_ZLIB_STARTS = {n.to_bytes(2, "big") for n in range(0, 2**15, 31) if n & 0x0F20 == 0x0800}
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
    b"\x93NUMPY": "a NumPy array. Narrow the pattern to leave it out",
    b"\xff\xd8\xff": "a JPEG image. Give its folder to oi.Images, or to `official-inputs convert images`",
    b"\x89PNG": "a PNG image. Give its folder to oi.Images, or to `official-inputs convert images`",
    b"PK\x03\x04": "a ZIP archive. Unpack it first",
    b"PAR1": "a Parquet file. Narrow the pattern to leave it out",
}


def masked_checksum(crc: Any) -> Any:
    """What a file stores for a CRC-32C, or for an array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked_checksum(google_crc32c.value(data)))


@functools.lru_cache(maxsize=4096)  # Small records have few lengths, and they are the numerous ones.
def _length_in(header: bytes) -> int | None:
    """The payload's length, or None if `header` is not a whole, sound one."""
    return int.from_bytes(header[:8], "little") if _checksum(header[:8]) == header[8:] else None


def _record_error(path: str, record: int, offset: int, problem: str) -> DataError:
    return DataError(f"{path}, record {record} (byte {offset:,}): {problem}{SEE_CHECK}")


def _header_problem(header: bytes) -> str:
    if (length := _length_in(header)) is not None:
        return f"the record has {length:,} bytes, and the limit is 2 GiB. Split it up."
    return _CUT_SHORT if len(header) < HEADER_BYTES else f"the record's header is damaged. {_COPY_AGAIN}"


def _inflating_problem(compression: str, cause: zlib.error) -> str:
    return f"the {compression} data is damaged here or soon after ({cause}). {_COPY_AGAIN}"


@contextlib.contextmanager
def open_records(path: str) -> Iterator[tuple[BinaryIO, str]]:
    """The uncompressed bytes of a file that was found, and TensorFlow's name for its compression.

    Raises if it starts like no TFRecord file.
    """
    with open_file(path, retry_if_missing=is_remote(path)) as file:
        compression = _compression_of(path, file.read(32))
        file.seek(0)
        yield decompressed(file, compression), compression


def detect_compression(path: str) -> str:
    with open_records(path) as (_, compression):
        return compression


def _compression_of(path: str, head: bytes) -> str:
    if not head or _length_in(head[:HEADER_BYTES]) is not None:
        return ""
    if head.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    if head[:2] in _ZLIB_STARTS:
        return "ZLIB"
    raise _not_records(path, head)


def first_length(path: str) -> int:
    """The length of the first record of a file that is not compressed, or 0 if it has none."""
    with open_file(path) as file:
        return _length_in(file.read(HEADER_BYTES)) or 0


def begins_like_records(path: str) -> bool:
    """Whether a file begins with a sound header, after unpacking it if it is compressed."""
    try:
        with open_records(path) as (file, _):
            return _length_in(file.read(HEADER_BYTES)) is not None
    except (DataError, EOFError, zlib.error) as error:
        if isinstance(error, StorageError):
            raise
        return False


def _not_records(path: str, head: bytes) -> DataError:
    for magic, what in _LOOKALIKES.items():
        if head.startswith(magic):
            return DataError(f"{path} is not a TFRecord file, but {what}.")
    if len(head) < HEADER_BYTES:
        return DataError(
            f"{path} is not a TFRecord file, or was cut short: it holds only {len(head)} bytes. "
            f"Copy it again, or narrow the pattern to leave it out.{SEE_CHECK}"
        )
    is_table = path.lower().endswith((".csv", ".tsv"))
    uses = " If it lists images, give it to oi.Images, and otherwise to `official-inputs convert csv`."
    return DataError(
        f"{path} is not a TFRecord file, or its start is damaged: it begins with {head[:16]!r}. "
        f"Narrow the pattern to leave it out.{uses if is_table else SEE_CHECK}"
    )


def scan(
    path: str, file: BinaryIO, compression: str, chunk_records: int
) -> Iterator[tuple[array.array, bytearray]]:
    """Hops from header to header, and yields the records' lengths and checksums in chunks.

    Payloads are skipped, so damage inside one shows only when it is read.
    """
    lengths, checksums = array.array("I"), bytearray()
    earlier_records = earlier_bytes = 0

    def error(problem: str) -> DataError:
        offset = earlier_bytes + sum(lengths) + FRAMING_BYTES * len(lengths)
        return _record_error(path, earlier_records + len(lengths), offset, problem)

    try:
        header = file.read(HEADER_BYTES)
        if header and _length_in(header) is None:
            raise _not_records(path, header + file.read(32))
        while header:
            length = _length_in(header)
            if length is None or length > MAX_RECORD_BYTES:
                raise error(_header_problem(header))
            file.seek(length, io.SEEK_CUR)
            gap = file.read(FRAMING_BYTES)  # This record's checksum and the next one's header.
            if len(gap) < CHECKSUM_BYTES:
                raise error(_CUT_SHORT)
            lengths.append(length)
            checksums += gap[:CHECKSUM_BYTES]
            header = gap[CHECKSUM_BYTES:]
            if len(lengths) == chunk_records or not header:
                yield lengths, checksums
                earlier_records += len(lengths)
                earlier_bytes += sum(lengths) + FRAMING_BYTES * len(lengths)
                lengths, checksums = array.array("I"), bytearray()
    except EOFError:
        raise error(_CUT_SHORT) from None
    except zlib.error as cause:
        raise error(_inflating_problem(compression, cause)) from None


def read_file(path: str) -> Iterator[bytes | DataError]:
    """Each record's payload in turn, or in place of a damaged one, the error that names it.

    Raises where the damage hides the records that follow.
    """
    record = offset = 0
    with open_records(path) as (file, compression):
        try:
            while header := file.read(HEADER_BYTES):
                length = _length_in(header)
                if length is None and not record:
                    raise _not_records(path, header + file.read(32))
                if length is None or length > MAX_RECORD_BYTES:
                    raise _record_error(path, record, offset, _header_problem(header))
                payload, checksum = file.read(length), file.read(CHECKSUM_BYTES)
                if len(checksum) < CHECKSUM_BYTES:
                    raise EOFError
                if _checksum(payload) == checksum:
                    yield payload
                else:
                    yield _record_error(path, record, offset, f"the record fails its checksum. {_COPY_AGAIN}")
                record, offset = record + 1, offset + length + FRAMING_BYTES
        except EOFError:
            raise _record_error(path, record, offset, _CUT_SHORT) from None
        except zlib.error as cause:
            raise _record_error(path, record, offset, _inflating_problem(compression, cause)) from None


def read_records(path: str, compression: str, places: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """The payloads at `places`, which are ascending pairs of a record's ordinal and its offset."""
    problem = f"the record is damaged, or the file changed after it was indexed. {_COPY_AGAIN}"
    with open_file(path, retry_if_missing=True) as stored:
        file = decompressed(stored, compression)
        for record, offset in places:
            try:
                file.seek(offset)
                length = _length_in(file.read(HEADER_BYTES))
                payload = file.read(length or 0)
                sound = length is not None and _checksum(payload) == file.read(CHECKSUM_BYTES)
            except (EOFError, zlib.error):
                sound = False
            if not sound:
                raise _record_error(path, record, offset, problem)
            yield payload
