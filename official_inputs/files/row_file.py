"""Rows of bytes by number, in one mapped file that the processes of a machine fill together.

The file begins with int64s: where its rows end, how many there are, and each number's offset or 0. A row is
written before its offset, so a kill leaves no row in part. A crash of the machine could, so a file counts
after a reboot only if it was full and flushed (docs/formats.md).
"""

import contextlib
import fcntl
import functools
import hashlib
import mmap
import os
import pathlib
import platform
import shutil
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import psutil

from official_inputs.files.rights import OWNER

_END, _COUNT, _OFFSETS = range(3)


class RowFile:
    """Holds `count` rows once it is full, whose numbers are below `size`."""

    def __init__(self, folder: pathlib.Path, size: int, count: int) -> None:
        self._folder, self._count, self._thread_lock = _own_folder(folder), count, threading.Lock()
        self._in_use = _opened(self._folder / "lock")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        self._file, table_bytes = _opened(self._folder / "rows"), 8 * (_OFFSETS + size)
        with self._locked():
            end = int.from_bytes(os.pread(self._file, 8, 0), "little")
            if not table_bytes <= end <= os.fstat(self._file).st_size:
                (self._folder / "flushed").unlink(missing_ok=True)
                # Real zeros: on a full disk, writing to a hole through a map would end the process.
                self._write(0, [np.zeros(table_bytes, np.uint8)])
                self._write(0, [np.array(table_bytes, "<i8").tobytes()])
            self._table = np.frombuffer(mmap.mmap(self._file, table_bytes), "<i8")
            self._offsets = self._table[_OFFSETS:]
            self._table[_COUNT] = np.count_nonzero(self._offsets)
        self._content = np.zeros(0, np.uint8)
        self._flush_if_full()

    @property
    def missing(self) -> int:
        """How many rows it lacks."""
        return self._count - int(self._table[_COUNT])

    def offsets(self, numbers: np.ndarray) -> np.ndarray:
        """Where each row begins in `content`, or 0 for one that is missing."""
        return self._offsets[numbers]

    def content(self) -> np.ndarray:
        """The file's bytes, with all rows whose offsets have been given out."""
        content, end = self._content, int(self._table[_END])
        if len(content) < end:
            self._content = content = np.frombuffer(mmap.mmap(self._file, end, prot=mmap.PROT_READ), np.uint8)
        return content

    def add(self, numbers: np.ndarray, heads: np.ndarray, tails: Sequence[Sequence[Any]]) -> None:
        """Stores the rows that are still missing.

        Args:
            numbers: No two are the same.
            heads: A uint8 matrix with the first bytes of each row.
            tails: Columns of bytes that follow those, of any length.
        """
        with self._locked():
            slots = np.flatnonzero(self._offsets[numbers] == 0)
            if not len(slots):
                return
            sizes, parts = np.full(len(slots), heads.shape[1]), [heads[slots].reshape(-1)]
            if tails:
                columns: list[Any] = [heads, *tails]
                parts = [column[slot] for slot in slots.tolist() for column in columns]
                sizes = np.reshape(list(map(len, parts)), (len(slots), -1)).sum(1)
            start = int(self._table[_END])
            self._write(start, parts)
            self._table[_END] = start + sizes.sum()
            self._offsets[numbers[slots]] = start + np.cumsum(sizes) - sizes
            self._table[_COUNT] += len(slots)
            self._flush_if_full()

    def _write(self, offset: int, parts: Sequence[Any]) -> None:
        with open(self._file, "r+b", buffering=2**16, closefd=False) as file:
            file.seek(offset)
            file.writelines(parts)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._thread_lock:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def _flush_if_full(self) -> None:
        def flush() -> None:
            with contextlib.suppress(OSError):  # It then lasts until the next reboot.
                os.fsync(self._file)
                mark.touch(OWNER.file_mode)

        if not self.missing and not (mark := self._folder / "flushed").exists():
            threading.Thread(target=flush, daemon=True).start()


# Each holds open files for as long as the process lasts, so input functions share them.
row_file = functools.cache(RowFile)


def _opened(path: pathlib.Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, OWNER.file_mode)


def _own_folder(folder: pathlib.Path) -> pathlib.Path:
    """The folder of a flushed file, or else of this boot. Others that no process uses are removed."""
    boot = hashlib.sha256(f"{platform.node()} {psutil.boot_time():.0f}".encode()).hexdigest()[:16]
    own = min((mark.parent for mark in folder.glob("*/flushed")), default=folder / boot)
    for lock in folder.glob("*/lock"):
        if lock.parent != own:
            with contextlib.suppress(OSError), lock.open("r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent)
    own.mkdir(OWNER.folder_mode, exist_ok=True)
    return own
