"""The folder that stores indexes, with one entry for each data file (docs/formats.md).

Entries are written atomically and hold the same facts whoever writes them, so hosts that share a folder need
no lock.
"""

import collections
import concurrent.futures
import contextlib
import hashlib
import json
import os
import posixpath
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from official_inputs.errors import DataError, StorageError, counted, tensorflow_errors, warn
from official_inputs.files import framing
from official_inputs.files.access import open_file, read_bytes, status_if_there, write_atomically
from official_inputs.files.cache_folder import chosen_folder, home_folder
from official_inputs.files.finding import INDEX_SUFFIX, SHARD_NAME
from official_inputs.files.framing import FRAMING_BYTES
from official_inputs.files.index import CHUNK_RECORDS, DamagedIndexError, FileIndex, NewerIndexError
from official_inputs.files.retrying import is_missing
from official_inputs.files.rights import OWNER, Rights, narrow, rights_of
from official_inputs.files.spreading import has_cluster, spread
from official_inputs.files.stamps import Stamp, is_unchanged, stamp_of
from official_inputs.files.storage import absolute, is_on_gcs, is_remote
from official_inputs.files.workers import in_threads, in_threads_if_slow
from official_inputs.progress import progress_bar

# Beyond this, the records' lengths stay on disk: a billion of them take a gigabyte.
_HELD_BYTES = 64 * 2**20
_CHANGED = " was changed after it was indexed. Make the source and the InputFn anew."


def index_beside(path: str) -> str:
    """Where a conversion in parts leaves the index of a shard. It is hidden, so no pattern matches it."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}{INDEX_SUFFIX}")


def _from_converter(path: str) -> FileIndex | None:
    """The index that was written with the shard, if that is still as it was."""
    if not SHARD_NAME.fullmatch(path) or not status_if_there(beside := index_beside(path)):
        return None
    with contextlib.suppress(DamagedIndexError, NewerIndexError):
        index = FileIndex(path, read_bytes(beside))
        return index if is_unchanged(index.stamp, stamp_of(path), beside) else None
    return None


def _scan(path: str, stamp: Stamp, on_bytes: Callable[[int], Any] = lambda _: None) -> FileIndex:
    """Reads a file's headers. `on_bytes` hears how far that has come, as far as it is known."""

    def chunks(file: BinaryIO, compression: str) -> Iterator[tuple[Any, bytearray]]:
        for lengths, checksums in framing.scan(path, file, compression, CHUNK_RECORDS):
            on_bytes(0 if compression else sum(lengths) + FRAMING_BYTES * len(lengths))
            yield lengths, checksums

    with framing.open_records(path) as (file, compression):
        return FileIndex.build(path, stamp, compression, chunks(file, compression))


def _scanned_entry(file: tuple[str, Stamp]) -> bytes | str:
    return _scan(*file).entry


def local_cache_folder() -> str:
    """The folder for what has to lie on this machine, also where the index is remote."""
    folder = IndexFolder().folder
    if is_remote(folder):
        os.makedirs(folder := home_folder(), mode=OWNER.folder_mode, exist_ok=True)
    return folder


def _rights_of_index(path: str) -> Rights | None:
    """An index holds no record, so that of an object in a bucket is for all who share the index folder."""
    return None if is_remote(path) else rights_of([path])


def refuse_changed(files: Iterable[FileIndex]) -> None:
    """Raises if a file changed since it was indexed. Remote ones would each cost a request, and pass."""
    doubted = collections.defaultdict(list)
    for file in files:
        if not is_remote(file.path) and (stamp := stamp_of(file.path, retry_if_missing=True)) != file.stamp:
            if stamp[:2] != file.stamp[:2]:
                raise DataError(file.path + _CHANGED)
            doubted[file.folder].append(file)  # It may only have got new rights, or another link.
    for folder, earlier in doubted.items():
        current = IndexFolder(folder).indexes([file.path for file in earlier])
        for file, now in zip(earlier, current, strict=True):
            if now.digest != file.digest:
                raise DataError(file.path + _CHANGED)
            file.stamp = now.stamp


class IndexFolder:
    """Loads, builds and stores the indexes of data files."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        chosen = chosen_folder() if folder is None else absolute(folder)
        self.folder = chosen or home_folder()
        if chosen is None:  # That also hides the copies of data that earlier releases left open there.
            with contextlib.suppress(OSError):
                os.makedirs(self.folder, exist_ok=True)
            narrow(self.folder, OWNER)
        self.write_failure: str | None = None
        self._problems: dict[str, str] = {}
        self._is_unreadable = False
        self._newer: set[str] = set()
        self._doubted: dict[str, FileIndex] = {}  # Entries of files that have their size, but other times.
        self._stopping = threading.Event()
        self._held_bytes = _HELD_BYTES  # For one entry.

    def entry_path(self, path: str) -> str:
        return posixpath.join(self.folder, hashlib.sha256(os.fsencode(path)).hexdigest()[:32] + INDEX_SUFFIX)

    def indexes(self, paths: Sequence[str], originals: Mapping[str, str] | None = None) -> list[FileIndex]:
        """The index of each of `paths`, which may be copies of `originals`.

        Raises:
            DataError: A file is not whole.
        """
        self._held_bytes = _HELD_BYTES // max(len(paths), 1)
        stamps = dict(zip(paths, in_threads_if_slow(stamp_of, paths), strict=True))
        loaded = in_threads_if_slow(lambda path: self._load(path, stamps[path]), paths)
        found = {index.path: index for index in loaded if index is not None}

        def adopted(path: str) -> FileIndex | None:
            index = _from_converter((originals or {}).get(path, path))
            if index and index.num_bytes == stamps[path][0]:
                return self._kept(index.moved(path, stamps[path]))
            return None

        written = in_threads_if_slow(adopted, [path for path in paths if path not in found])
        found |= {index.path: index for index in written if index is not None}
        if missing := [path for path in paths if path not in found]:
            found |= {index.path: index for index in self._build_all(missing, stamps)}
        if self._problems:
            first, *others = self._problems.values()
            warn(first + (f" {len(others)} more entries are unusable." if others else ""))
        for index in found.values():
            index.folder = self.folder
        return [found[path] for path in paths]

    def _load(self, path: str, stamp: Stamp) -> FileIndex | None:
        if self._is_unreadable:  # Each further entry would be waited for as long.
            return None
        entry = self.entry_path(path)
        try:
            with open_file(entry) as file:
                start = file.read(self._held_bytes + 1)
            index = FileIndex(path, start if len(start) <= self._held_bytes else entry)
        except StorageError as error:
            if not is_missing(error.__cause__):
                self._is_unreadable = is_remote(entry)
                self._problems[path] = f"The index of {path} is built anew, because {error}"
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
        if index.stamp[0] != stamp[0]:
            return None
        if not is_unchanged(index.stamp, stamp, entry) and not self._is_confirmed(index, stamp):
            self._doubted[path] = index
            return None
        index.stamp = stamp
        return index

    def _confirmations(self, index: FileIndex, stamp: Stamp) -> list[str]:
        """Where an empty file may say that a scan has found `index` right for a file with this stamp.

        The entry stays as it is, since each host may have a copy of the data with times of its own. The
        user's own folder is for an index that is read-only.
        """
        key = hashlib.sha256(json.dumps([index.path, stamp, index.digest]).encode()).hexdigest()[:32]
        return [posixpath.join(each, f"{key}.same{INDEX_SUFFIX}") for each in (self.folder, home_folder())]

    def _is_confirmed(self, index: FileIndex, stamp: Stamp) -> bool:
        shared, own = self._confirmations(index, stamp)
        return os.path.exists(own) or status_if_there(shared) is not None

    def _confirm(self, index: FileIndex, stamp: Stamp) -> None:
        for path in self._confirmations(index, stamp):
            try:
                return write_atomically(path, b"")
            except tensorflow_errors("OpError") as error:
                message = error.message  # type: ignore[attr-defined]
        self.write_failure = f"The index can't be written to {self.folder} ({message})."

    def _build_all(self, paths: list[str], stamps: dict[str, Stamp]) -> list[FileIndex]:
        if has_cluster():
            entries = zip(
                paths, spread(_scanned_entry, ((path, stamps[path]) for path in paths)), strict=True
            )
            shown = progress_bar("Indexing", iterable=entries, total=len(paths), unit="file")
            return [self._kept(FileIndex(path, entry)) for path, entry in shown]
        # Looking at every file's start first names a stray file at once, however long the others take.
        # In a bucket it would fetch 64 MiB of each.
        in_threads(framing.detect_compression, [path for path in paths if not is_on_gcs(path)])
        total = sum(stamps[path][0] for path in paths)
        title = f"Indexing {counted(len(paths), 'file')}"
        with progress_bar(title, total=total, unit="B", unit_scale=True) as bar:

            def build(path: str) -> FileIndex:
                return self._build(path, stamps[path], bar.update)

            # Hosts that start together go different ways, and so pick up each other's entries.
            return in_threads(build, random.SystemRandom().sample(paths, len(paths)), self._stopping)

    def _build(self, path: str, stamp: Stamp, advance: Callable[[int], Any]) -> FileIndex:
        unreported = stamp[0]

        def on_bytes(count: int) -> None:
            nonlocal unreported
            if self._stopping.is_set():
                raise concurrent.futures.CancelledError
            advance(count)
            unreported -= count

        # Another host may have got here first.
        index = self._load(path, stamp) or self._kept(_scan(path, stamp, on_bytes))
        advance(unreported)
        return index

    def _kept(self, index: FileIndex) -> FileIndex:
        """Stores a new index, or confirms the equal one that is there."""
        path, earlier = index.path, self._doubted.get(index.path)
        if earlier and (earlier.digest, earlier.compression) == (index.digest, index.compression):
            self._confirm(earlier, index.stamp)
            if rights := _rights_of_index(path):
                narrow(self.entry_path(path), rights)
            earlier.stamp = index.stamp
            return earlier
        is_large = self._store(index) and len(index.entry) > self._held_bytes
        return FileIndex(path, self.entry_path(path)) if is_large else index

    def _store(self, index: FileIndex) -> bool:
        if index.path in self._newer or self.write_failure:
            return False
        try:
            write_atomically(self.entry_path(index.path), index.entry, _rights_of_index(index.path))
        except tensorflow_errors("OpError") as error:
            self.write_failure = f"The index can't be written to {self.folder} ({error.message})."  # type: ignore[attr-defined]
        return not self.write_failure


def load_indexes(
    paths: list[str], folder: str | os.PathLike[str] | None, originals: Mapping[str, str] | None = None
) -> list[FileIndex]:
    """The index of each of `paths`, with a warning if it can't be stored in `folder`."""
    store = IndexFolder(folder)
    indexes = store.indexes(paths, originals)
    if store.write_failure:
        warn(
            f"{store.write_failure} The files will be scanned again in each run. To avoid that, set "
            "OFFICIAL_INPUTS_CACHE or index= to a folder that you can write to."
        )
    return indexes
