"""Reading and writing files on any file system. Reading outlasts short failures, and writing is atomic."""

import contextlib
import io
import os
import posixpath
import re
import stat
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from official_inputs.errors import StorageError, tensorflow_errors
from official_inputs.files.retrying import is_missing, leads_nowhere, retry_io
from official_inputs.files.rights import Rights, create_empty
from official_inputs.files.storage import Status, as_os_errors, gfile, is_on_gcs, is_remote, storage_of

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_CHUNK_BYTES = 2**18


def status_of(path: str, *, retry_if_missing: bool = False) -> Status:
    return retry_io(path, lambda: storage_of(path).status(path), retry_if_missing=retry_if_missing)


def status_if_there(path: str) -> Status | None:
    """None only if the storage has answered that there is no such path."""
    try:
        return status_of(path)
    except StorageError as error:
        if is_missing(error.__cause__):
            return None
        raise


def is_file(path: str) -> bool:
    """`os.path.isfile`, but a failure to find out is tried again, and then raises `StorageError`."""
    return stat.S_ISREG(_mode_of(path))


def is_folder(path: str) -> bool:
    """Likewise for `os.path.isdir`."""
    return stat.S_ISDIR(_mode_of(path))


def _mode_of(path: str) -> int:
    if is_remote(path):
        status = status_if_there(path)
        return 0 if status is None else stat.S_IFDIR if status.is_folder else stat.S_IFREG

    def mode() -> int:
        try:
            return os.stat(path).st_mode
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError) or leads_nowhere(error):  # A name may hold a null byte.
                return 0
            raise

    return retry_io(path, mode, retry_if_missing=False)


def entries_of(folder: str, *, retry_if_missing: bool = False) -> dict[str, bool]:
    """The names in `folder`, each with whether it is a folder."""
    return retry_io(
        folder, lambda: storage_of(folder).entries(folder), retry_if_missing=retry_if_missing, verb="listed"
    )


class _ResumingFile(io.RawIOBase):
    """A file that after a failure is opened again where it was. Past its end, reads give nothing."""

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size, self._position = path, size, 0
        self._file: BinaryIO | None = None
        self._file_position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(len(buffer))
        except Exception:  # Kept apart, since indexing comes here for each record.
            data = retry_io(self._path, lambda: self._read_anew(len(buffer)), retry_if_missing=True)
        buffer[: len(data)] = data
        self._file_position = self._position = self._position + len(data)
        return len(data)

    def _read(self, count: int) -> bytes:
        if self._position > self._size and self._position != self._file_position:
            return b""  # `GFile` would raise.
        if self._file is None:
            self._file, self._file_position = storage_of(self._path).open(self._path), 0
        if self._file_position != self._position:
            self._file.seek(self._position)
        data = self._file.read(count)
        if not data and self._position < self._size:
            raise OSError(f"only {self._position:,} of its {self._size:,} bytes arrived")
        return data

    def _read_anew(self, count: int) -> bytes:
        with as_os_errors():
            self._release()
            return self._read(count)

    def _release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def close(self) -> None:
        self._release()
        super().close()


def open_file(path: str, *, retry_if_missing: bool = False) -> BinaryIO:
    """Opens `path` to be read. A lasting failure raises `StorageError`, now or in a read."""
    file = _ResumingFile(path, status_of(path, retry_if_missing=retry_if_missing).size)
    return io.BufferedReader(file, _CHUNK_BYTES if is_remote(path) else io.DEFAULT_BUFFER_SIZE)


def read_bytes(path: str) -> bytes:
    with open_file(path) as file:
        return b"".join(iter(lambda: file.read(_CHUNK_BYTES), b""))


class _Inflating(io.RawIOBase):
    """The uncompressed bytes of a file. It seeks forward only, by reading."""

    # `gzip` reads no zlib and takes trailing zeros, and pyarrow takes joined zlib files.
    # TensorFlow fails on both, so the index must too.
    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file, self._compression, self._position = file, compression, 0
        self._member = zlib.decompressobj(_WINDOW_BITS[compression])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        distance = offset if whence == io.SEEK_CUR else offset - self._position
        if distance < 0:
            raise io.UnsupportedOperation("This file is read from front to back only.")
        self._position += distance
        while distance and (passed := self._take(min(distance, _CHUNK_BYTES))):
            distance -= len(passed)
        return self._position

    def _take(self, size: int) -> bytes:
        while True:
            member = self._member
            left = member.unused_data if member.eof else member.unconsumed_tail
            pending = left or self._file.read(_CHUNK_BYTES)
            if member.eof:
                if not pending:
                    return b""
                if self._compression != "GZIP":
                    raise zlib.error("more data follows its end")
                member = self._member = zlib.decompressobj(_WINDOW_BITS["GZIP"])
            if data := member.decompress(pending, size):
                return data
            if not pending and not member.eof:
                raise EOFError


def decompressed(file: BinaryIO, compression: str) -> BinaryIO:
    """`file`, to be read from front to back. Past its end, seeks succeed and reads give nothing.

    Reading raises `EOFError` where compressed data is cut short, and `zlib.error` where it is damaged.
    """
    return io.BufferedReader(_Inflating(file, compression), _CHUNK_BYTES) if compression else file


# These leave TensorFlow unloaded for a local path. Its import takes longer than many a conversion.
def created(path: str) -> BinaryIO:
    return storage_of(path).open(path, "wb")


def write_whole(path: str, data: bytes | str) -> None:
    with created(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def remove(path: str, *, is_folder: bool = False) -> None:
    storage_of(path).remove(path, is_folder=is_folder)


def move(path: str, target: str) -> None:
    storage_of(target).move(path, target)


def make_folder(folder: str) -> None:
    storage_of(folder).make_folder(folder)


@contextlib.contextmanager
def scratch_path(path: str) -> Iterator[str]:
    """Yields a hidden name beside `path`, and at the end removes the file if it is still there."""
    folder, name = posixpath.split(path)
    if is_remote(folder):
        make_folder(folder)
    elif folder and not os.path.isdir(folder):
        gfile().makedirs(folder)  # Its callers expect TensorFlow's errors.
    temporary = posixpath.join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        yield temporary
    finally:
        with contextlib.suppress(OSError, *tensorflow_errors("OpError")):
            remove(temporary)


def is_scratch_of(name: str, entry: str) -> bool:
    """Whether `entry` is a name that `scratch_path` gives beside the file `name`."""
    return re.fullmatch(rf"\.{re.escape(name)}\.[0-9a-f]{{32}}", entry) is not None


@contextlib.contextmanager
def atomic_path(path: str) -> Iterator[str]:
    """Yields a hidden name beside `path` to write to, and moves it there unless the body raises."""
    with scratch_path(path) as temporary:
        yield temporary
        gfile().rename(temporary, path, overwrite=True)


def write_atomically(path: str, data: bytes | str, rights: Rights | None = None) -> None:
    """Writes a whole file, or raises `tf.errors.OpError`.

    Give a copy of the user's data the `rights_of` its originals. In a bucket, it has the bucket's.
    """
    import tensorflow as tf

    # An object appears whole or not at all, and renaming one takes the right to delete.
    with contextlib.nullcontext(path) if is_on_gcs(path) else atomic_path(path) as target:
        if rights and not is_remote(path):
            try:
                create_empty(target, rights)
            except OSError as error:
                raise tf.errors.UnknownError(None, None, f"{path}; {error.strerror}") from error
        with gfile().GFile(target, "wb") as file:
            file.write(data)
