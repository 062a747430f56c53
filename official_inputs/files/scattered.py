"""Reads scattered records in one call that lets other threads run. A seek of TensorFlow's takes 100 µs."""

import itertools
import os

import google_crc32c
import numba
import numpy as np
from numba import types

from official_inputs.files.framing import CHECKSUM_BYTES, FRAMING_BYTES, HEADER_BYTES, masked_checksum
from official_inputs.ops.compiling import compiled_once

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_close = types.ExternalFunction("close", types.intc(types.intc))
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_MOST_READ_BLIND = 2**17


@compiled_once(numba.int64(numba.uint8[::1], numba.int64[:, ::1], numba.uint8[::1]), nogil=True)
def _read(names: np.ndarray, reads: np.ndarray, out: np.ndarray) -> int:
    """Returns how many fail. Each has the start of its file's name, its offset, its size and its place."""
    name, file, failures = -1, types.intc(-1), 0
    for read in reads:
        if read[0] != name:
            if file >= 0:
                _close(file)
            name, file = read[0], _open(types.uintp(names[read[0] :].ctypes.data), types.intc(_READ_ONLY))
        room = types.uintp(out[read[3] :].ctypes.data)
        failures += file < 0 or _pread(file, room, types.uintp(read[2]), read[1]) != read[2]
    if file >= 0:
        _close(file)
    return failures


def read_scattered(paths: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
    """The records that begin at `starts`, and end by `ends`. If one is unread or damaged, none is given."""
    distinct = dict.fromkeys(paths.tolist())
    places = dict(
        zip(distinct, itertools.accumulate((len(path) + 1 for path in distinct), initial=0), strict=False)
    )
    names = np.frombuffer(bytearray(b"\0".join([*distinct, b""])), np.uint8)
    files = np.fromiter(map(places.get, paths), np.int64, len(paths))
    order = np.lexsort((starts, files))

    def content(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        firsts, out = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.uint8)
        if _read(names, np.stack([files, starts, sizes, firsts], 1)[order], out):
            return None
        return out, firsts

    sizes = ends - starts
    if sizes.max() > _MOST_READ_BLIND:  # In a subset, the next record may lie far on.
        if not (heads := content(np.full_like(sizes, 8))):
            return []
        sizes = np.minimum(sizes, heads[0].view("<i8").clip(0, 2**32) + FRAMING_BYTES)
    if not (read := content(sizes)):
        return []
    out, firsts = read
    lengths = out[firsts[:, None] + np.arange(8)].view("<i8")[:, 0]
    if np.any((lengths < 0) | (lengths > sizes - FRAMING_BYTES)):
        return []
    firsts, view = firsts + HEADER_BYTES, out.data
    found = [
        bytes(view[start:stop])
        for start, stop in zip(firsts.tolist(), (firsts + lengths).tolist(), strict=True)
    ]
    checksums = masked_checksum(np.fromiter(map(google_crc32c.value, found), np.uint32, len(found)))
    stored = out[(firsts + lengths)[:, None] + np.arange(CHECKSUM_BYTES)].view("<u4")[:, 0]
    return found if np.array_equal(checksums, stored) else []
