"""Copies of remote files in a folder of this machine, which several processes may share (docs/formats.md)."""

import concurrent.futures
import contextlib
import functools
import json
import os
import pathlib
import random
import shutil
import threading
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any

import filelock
import tensorflow as tf
import tqdm

from official_inputs.errors import StorageError, counted
from official_inputs.files.access import open_file, status_of, write_atomically
from official_inputs.files.rights import create_empty, narrow, rights_of
from official_inputs.files.stamps import Stamp, is_unchanged, stamp_of
from official_inputs.files.storage import absolute, is_remote
from official_inputs.files.workers import in_threads, in_threads_if_slow
from official_inputs.progress import progress_bar

COPY_VERSION = 1
_CHUNK_BYTES = 2**20
_LOCK_POLL_SECONDS = 0.2

Folder = str | os.PathLike[str]


def copy_path(path: str, folder: Folder) -> str:
    """Where the copy of `path` lies in `folder`."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or is_remote(absolute(folder)):
        raise ValueError(f"local_copy={folder!r} must be a folder on this machine, such as '/tmp/data'.")
    scheme, _, rest = path.partition("://") if is_remote(path) else ("file", "", path[1:])
    return os.path.join(absolute(folder), *map(_safe_name, [scheme, *rest.split("/")]))


def _safe_name(name: str) -> str:
    """An object's name may have parts that are empty or "..", which must neither collide nor lead out."""
    if name in ("", ".", ".."):
        return "%" + name
    return "".join(urllib.parse.quote(letter) if letter in "%\\:\0" else letter for letter in name)


class _Copy:
    """The copy of one file. Hidden beside it are a note of the original, a lock, and an unfinished copy."""

    def __init__(self, original: str, folder: Folder) -> None:
        self.original, self.path = original, pathlib.Path(copy_path(original, folder))
        self._note, self._lock, self._partial = (
            self.path.with_name(f".{self.path.name}.{suffix}") for suffix in ("json", "lock", "partial")
        )
        self._stamp, self._rights = self._stamp_now(), rights_of([original])
        self.size: int = self._stamp[0]
        # An earlier release, or a `chmod` of the original, may have left them wider.
        for path in (self.path, self._partial, self._note):
            narrow(path, self._rights)

    def _stamp_now(self) -> Stamp:
        if is_remote(self.original):
            return list(status_of(self.original, retry_if_missing=True)[1:])
        return stamp_of(self.original, retry_if_missing=True)

    def _noted_stamp(self) -> Stamp:
        """The original's, when the copy was begun. It is empty if that is not known."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            note = json.loads(self._note.read_bytes())
            if (note["version"], note["path"]) == (COPY_VERSION, self.original):
                return note["stamp"]
        return []

    def _write_note(self) -> None:
        note = {"version": COPY_VERSION, "path": self.original, "stamp": self._stamp}
        write_atomically(str(self._note), json.dumps(note), self._rights)

    def _is_noted(self) -> bool:
        return is_unchanged(self._noted_stamp(), self._stamp, str(self._note))

    def is_whole(self) -> bool:
        return self._is_noted() and _size(self.path) == self.size

    def missing_bytes(self) -> int:
        """How much more of the disk it needs. An outdated copy makes room for the new one."""
        return max(0, self.size - max(_size(self._partial), _size(self.path), 0))

    def complete(self, advance: Callable[[int], Any], stopping: threading.Event) -> None:
        lock = filelock.FileLock(self._lock)  # The system releases it if the process is killed.
        while not stopping.is_set():
            with contextlib.suppress(filelock.Timeout), lock.acquire(timeout=_LOCK_POLL_SECONDS):
                if self.is_whole():  # Another process got here first.
                    advance(self.size)
                elif self._has_the_originals_bytes(stopping):  # It stays, since a job may be reading it.
                    self._write_note()
                    advance(self.size)
                else:
                    self._fetch(advance, stopping)
                return

    def _has_the_originals_bytes(self, stopping: threading.Event) -> bool:
        """Compares them, if the original may only have got new rights or another link."""
        if self._noted_stamp()[:2] != self._stamp[:2] or _size(self.path) != self.size:
            return False
        with open_file(self.original, retry_if_missing=True) as source, self.path.open("rb") as copy:
            while chunk := source.read(_CHUNK_BYTES):
                if stopping.is_set():
                    raise concurrent.futures.CancelledError
                if chunk != copy.read(len(chunk)):
                    return False
        return True

    def _fetch(self, advance: Callable[[int], Any], stopping: threading.Event) -> None:
        # In this order, a kill at any point leaves no bytes under the note of another original.
        self.path.unlink(missing_ok=True)
        if not self._is_noted() or not os.access(self._partial, os.W_OK):
            self._partial.unlink(missing_ok=True)
            self._write_note()
            create_empty(self._partial, self._rights)
        with open_file(self.original, retry_if_missing=True) as source, self._partial.open("ab") as target:
            advance(source.seek(target.tell()))
            while chunk := source.read(_CHUNK_BYTES):
                advance(target.write(chunk))
                target.flush()
                if stopping.is_set():
                    raise concurrent.futures.CancelledError
            os.fsync(target.fileno())
        if self._stamp_now() != self._stamp or _size(self._partial) != self.size:
            self._partial.unlink()
            raise StorageError(f"{self.original} changed while it was being copied. Start again.")
        self._partial.replace(self.path)


def _size(path: pathlib.Path) -> int:
    """-1 if there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return -1


def _make_folders(paths: Sequence[str], folder: Folder) -> None:
    """Makes the folders for the copies of `paths`, each with no wider rights than the one it stands for."""
    originals = {}
    for path in {path.rpartition("/")[0]: path for path in paths}.values():
        copy = pathlib.Path(copy_path(path, folder))
        # The folder of the scheme stands for none, and other users may need it.
        for above in copy.parents[: len(copy.relative_to(absolute(folder)).parts) - 2]:
            originals[above] = path = path.rpartition("/")[0]
    for copy in sorted(originals):
        copy.mkdir(parents=True, exist_ok=True)
        narrow(copy, rights_of([originals[copy]]))


def local_copies(paths: Sequence[str], folder: Folder) -> list[str]:
    """The path of a whole, current copy of each of `paths` in `folder`. It fetches those that it lacks."""
    try:
        _make_folders(paths, folder)
        copies = in_threads_if_slow(lambda path: _Copy(path, folder), paths)
        if missing := [copy for copy in copies if not copy.is_whole()]:
            _fetch_all(missing, absolute(folder))
    except (OSError, tf.errors.OpError) as error:
        raise StorageError(
            f"local_copy={os.fspath(folder)!r} can't be written: {error}. Make room, or choose another."
        ) from error
    return [str(copy.path) for copy in copies]


def _fetch_all(copies: list[_Copy], folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    # In this order, what another process copies meanwhile is not counted twice.
    free, needed = shutil.disk_usage(folder).free, sum(copy.missing_bytes() for copy in copies)
    if needed > free:
        in_words = functools.partial(tqdm.tqdm.format_sizeof, suffix="B")
        raise StorageError(
            f"local_copy={folder!r} needs {in_words(needed)} more for {counted(len(copies), 'file')}, and "
            f"its disk has {in_words(free)} free. Make room, or choose a folder on another disk."
        )
    total, stopping = sum(copy.size for copy in copies), threading.Event()
    with progress_bar(
        f"Copying {counted(len(copies), 'file')}", total=total, unit="B", unit_scale=True
    ) as bar:
        # Processes that start together go different ways, and so share the work.
        shuffled = random.SystemRandom().sample(copies, len(copies))
        in_threads(lambda copy: copy.complete(bar.update, stopping), shuffled, stopping)
