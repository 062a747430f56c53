"""Reading all records in Python, many at a time. For small ones that is far quicker than `tf.data`."""

import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

from official_inputs.files.access import decompressed, open_file
from official_inputs.files.framing import CHECKSUM_BYTES, HEADER_BYTES, masked_checksum
from official_inputs.files.index import CHUNK_RECORDS
from official_inputs.files.record_set import Part, Records
from official_inputs.files.workers import in_chunks
from official_inputs.progress import progress_bar

_LIST_BYTES = 4 * 2**20
_LIST_RECORDS = 4096
# Where records begin further apart than this, a read for each costs less.
_DENSE_BYTES = 2048


def in_lists(records: Iterable[bytes]) -> Iterator[list[bytes]]:
    return in_chunks(records, _LIST_RECORDS, _LIST_BYTES)


def with_progress(title: str, total: int, chunks: Iterable[list[bytes]]) -> Iterator[tuple[int, list[bytes]]]:
    """Each of `chunks` after the number of its first record, under a progress bar."""
    first = 0
    with progress_bar(title, total=total, unit="record", unit_scale=True, delay=2) as bar:
        for chunk in chunks:
            yield first, chunk
            first += len(chunk)
            bar.update(len(chunk))


def read_in_bulk(records: Records) -> Iterator[list[bytes]]:
    """The records in order, in lists. Damage raises as it does when they are read singly."""
    if not records.parts:
        yield from in_lists(records)
        return
    for part in records.parts:
        done = 0
        for chunk in _while_sound(part):
            done += len(chunk)
            yield chunk
        if done < len(part):
            yield from in_lists(Part(part.file, part.ordinals[done:]).read())


def _while_sound(part: Part) -> Iterator[list[bytes]]:
    """The part's first records, for as long as they lie close together and their checksums are right."""
    if part.file.num_bytes > _DENSE_BYTES * part.file.num_records:
        return
    with open_file(part.file.path, retry_if_missing=True) as stored:
        file = decompressed(stored, part.file.compression)
        for first in range(0, len(part), CHUNK_RECORDS):
            ordinals = part.ordinals_at(np.arange(first, min(first + CHUNK_RECORDS, len(part))))
            starts, ends = part.file.offsets(ordinals), part.file.offsets(ordinals + 1)
            if ends[-1] - starts[0] > _DENSE_BYTES * len(ordinals):
                return
            cuts = np.flatnonzero(np.diff(starts // _LIST_BYTES)) + 1
            for span in zip(np.split(starts, cuts), np.split(ends, cuts), strict=True):
                if not (payloads := _payloads(file, *span)):
                    return
                yield payloads


def _payloads(file: BinaryIO, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
    """The records between these bytes, with one read. Nothing if any is damaged."""
    origin, size = int(starts[0]), int(ends[-1] - starts[0])
    try:
        file.seek(origin)
        content = file.read(size)
    except (EOFError, zlib.error):
        return []
    if len(content) < size:
        return []
    starts, ends = starts - origin + HEADER_BYTES, ends - origin - CHECKSUM_BYTES
    payloads = [content[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    found = np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(payloads))
    stored = np.frombuffer(content, np.uint8)[ends[:, None] + np.arange(CHECKSUM_BYTES)].view("<u4")[:, 0]
    return payloads if np.array_equal(masked_checksum(found), stored) else []
