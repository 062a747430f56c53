"""The index folder: one entry for each data file, built when it is missing or out of date.

Entries are written atomically and hold the same facts whoever writes them, so hosts that share a folder
need no lock.
"""

import concurrent.futures
import hashlib
import os
import posixpath
import random
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from official_inputs.errors import DataError, counted, warn
from official_inputs.progress import progress_bar
from official_inputs.sources import framing
from official_inputs.sources.file_index import CHUNK_RECORDS, DamagedIndexError, FileIndex, NewerIndexError
from official_inputs.sources.files import INDEX_SUFFIX, absolute, is_remote
from official_inputs.sources.streams import naming_failures, open_seekable
from official_inputs.storage import write_atomically

Result = TypeVar("Result")

# These threads mostly wait for the disk or the network. On object storage each holds 64 MiB.
_THREADS = 8
_PATIENCE_SECONDS = 0.05
# Beyond this, the records' lengths stay on disk: a billion of them take a gigabyte.
_HELD_BYTES = 64 * 2**20


def _default_folder() -> str:
    if folder := os.environ.get("OFFICIAL_INPUTS_CACHE"):
        return absolute(folder)
    return absolute(os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "official_inputs"))


def stamp_of(path: str) -> list[Any]:
    """The file's size, and something else that changes when it is rewritten."""
    with naming_failures(path):
        if not is_remote(path):  # gfile rounds times to a second.
            status = os.stat(path)
            return [status.st_size, status.st_mtime_ns]
        remote = tf.io.gfile.stat(path)
        if remote.mtime_nsec:
            return [remote.length, remote.mtime_nsec]
        with tf.io.gfile.GFile(path, "rb") as file:  # This file system keeps no times.
            head = file.read(2**16)
            file.seek(max(0, remote.length - 2**16))
            return [remote.length, zlib.crc32(head + file.read())]


def refuse_changed(files: Iterable[FileIndex]) -> None:
    """Old offsets may fit a new file. Remote files are left out, since each would cost a request."""
    for file in files:
        if not is_remote(file.path) and stamp_of(file.path) != file.stamp:
            raise DataError(
                f"{file.path} was changed after it was indexed. Make the source and the InputFn anew."
            )


class IndexFolder:
    """Loads, builds and stores the indexes of data files."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = _default_folder() if folder is None else absolute(folder)
        self.write_failure: str | None = None
        self._problems: dict[str, str] = {}
        self._newer: set[str] = set()
        self._stopping = threading.Event()
        self._held_bytes = _HELD_BYTES  # For one entry.

    def entry_path(self, path: str) -> str:
        return posixpath.join(self.folder, hashlib.sha256(os.fsencode(path)).hexdigest()[:32] + INDEX_SUFFIX)

    def indexes(self, paths: Sequence[str]) -> list[FileIndex]:
        """The index of each of `paths`. Raises `DataError` for a file that is not whole."""
        self._held_bytes = _HELD_BYTES // max(len(paths), 1)
        stamps = dict(zip(paths, self._look_at_each(stamp_of, paths), strict=True))
        loaded = self._look_at_each(lambda path: self._load(path, stamps[path]), paths)
        found = {index.path: index for index in loaded if index is not None}
        if missing := [path for path in paths if path not in found]:
            found |= {index.path: index for index in self._build_all(missing, stamps)}
        if self._problems:
            first, *others = self._problems.values()
            warn(first + f" {len(others)} more entries are unusable." * bool(others))
        return [found[path] for path in paths]

    def _look_at_each(self, function: Callable[[str], Result], paths: Sequence[str]) -> list[Result]:
        """For small reads. Threads pay only where these wait: otherwise they fight over the interpreter."""
        results: list[Result] = []
        began, worked = time.perf_counter(), time.thread_time()
        for path in paths:
            results.append(function(path))
            busy = time.thread_time() - worked
            if time.perf_counter() - began > 3 * busy + _PATIENCE_SECONDS:
                break
        return results + self._for_each(function, paths[len(results) :])

    def _for_each(self, function: Callable[[str], Result], paths: Sequence[str]) -> list[Result]:
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            futures = [pool.submit(function, path) for path in paths]
            try:
                for future in concurrent.futures.as_completed(futures):
                    future.result()
            except BaseException:  # The first bad file, or Ctrl-C, doesn't wait for the rest.
                self._stopping.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def _load(self, path: str, stamp: list[Any]) -> FileIndex | None:
        entry = self.entry_path(path)
        try:
            with open_seekable(entry) as file:
                start = file.read(self._held_bytes + 1)
            index = FileIndex(path, start if len(start) <= self._held_bytes else entry)
        except (OSError, tf.errors.OpError):
            return None
        except DamagedIndexError as error:
            self._problems[path] = f"The index {entry} of {path} was damaged ({error}), and is built anew."
            return None
        except NewerIndexError as error:
            self._newer.add(path)
            self._problems[path] = (
                f"The index {entry} of {path} is from a newer release: {error}. It is left alone, and the "
                "file is scanned in each run. Upgrade official-inputs, or use another index folder."
            )
            return None
        return index if index.stamp == stamp else None

    def _build_all(self, paths: list[str], stamps: dict[str, list[Any]]) -> list[FileIndex]:
        # Looking at every file's start first names a stray file at once, however long the others take.
        compressions = dict(zip(paths, self._for_each(framing.detect_compression, paths), strict=True))
        total = sum(stamps[path][0] for path in paths)
        title = f"Indexing {counted(len(paths), 'file')}"
        with progress_bar(title, total=total, unit="B", unit_scale=True) as bar:

            def build(path: str) -> FileIndex:
                return self._build(path, stamps[path], compressions[path], bar.update)

            # Hosts that start together go different ways, and so pick up each other's entries.
            return self._for_each(build, random.SystemRandom().sample(paths, len(paths)))

    def _build(
        self, path: str, stamp: list[Any], compression: str, advance: Callable[[int], Any]
    ) -> FileIndex:
        unreported = stamp[0]

        def chunks() -> Iterator[tuple[Any, bytearray]]:
            nonlocal unreported
            for lengths, checksums in framing.scan(path, compression, CHUNK_RECORDS):
                if self._stopping.is_set():
                    raise concurrent.futures.CancelledError
                if not compression:
                    scanned = sum(lengths) + framing.FRAMING_BYTES * len(lengths)
                    advance(scanned)
                    unreported -= scanned
                yield lengths, checksums

        index = self._load(path, stamp)  # Another host may have got here first.
        if index is None:
            index = FileIndex.build(path, stamp, compression, chunks())
            if self._store(index) and len(index.entry) > self._held_bytes:
                index = FileIndex(path, self.entry_path(path))
        advance(unreported)
        return index

    def _store(self, index: FileIndex) -> bool:
        if index.path in self._newer or self.write_failure:
            return False
        try:
            write_atomically(self.entry_path(index.path), index.entry)
        except tf.errors.OpError as error:
            self.write_failure = f"The index can't be written to {self.folder} ({error.message})."
        return not self.write_failure
