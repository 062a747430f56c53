"""Reading and writing files on any file system. Writing is always atomic."""

import contextlib
import io
import os
import posixpath
import uuid
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import tensorflow as tf

from official_inputs.errors import DataError

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_CHUNK_BYTES = 2**18


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path).removeprefix("file://")
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


class _ForwardFile(io.RawIOBase):
    """A file whose bytes come from `take`. It seeks forward only, by `jump_to` or else by reading."""

    def __init__(self, take: Callable[[int], bytes], jump_to: Callable[[int], Any] | None = None) -> None:
        self._take, self._jump_to, self._position = take, jump_to, 0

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
        if self._jump_to:
            self._jump_to(self._position)
        else:
            while distance and (passed := self._take(min(distance, _CHUNK_BYTES))):
                distance -= len(passed)
        return self._position


def _remote(path: str) -> _ForwardFile:
    file = tf.io.gfile.GFile(path, "rb")
    size = file.size()
    return _ForwardFile(file.read, lambda position: file.seek(min(position, size)))  # It raises past the end.


def _decompressed(file: BinaryIO, compression: str) -> _ForwardFile:
    """The uncompressed bytes of `file`."""
    # `gzip` reads no zlib and takes trailing zeros, and pyarrow takes joined zlib files.
    # TensorFlow fails on both, so the index must too.
    member = zlib.decompressobj(_WINDOW_BITS[compression])

    def take(size: int) -> bytes:
        nonlocal member
        while True:
            pending = (member.unused_data if member.eof else member.unconsumed_tail) or file.read(
                _CHUNK_BYTES
            )
            if member.eof:
                if not pending:
                    return b""
                if compression != "GZIP":
                    raise zlib.error("more data follows its end")
                member = zlib.decompressobj(_WINDOW_BITS["GZIP"])
            if data := member.decompress(pending, size):
                return data
            if not pending and not member.eof:
                raise EOFError

    return _ForwardFile(take)


@contextlib.contextmanager
def open_forward(path: str, compression: str = "") -> Iterator[BinaryIO]:
    """Opens `path` to be read from front to back. Past its end, seeks succeed and reads give nothing.

    Reading raises `EOFError` where compressed data is cut short, and `zlib.error` where it is damaged.
    """
    with (
        naming_failures(path),
        io.BufferedReader(_remote(path) if is_remote(path) else io.FileIO(path)) as file,
    ):
        yield io.BufferedReader(_decompressed(file, compression), _CHUNK_BYTES) if compression else file


def open_seekable(path: str) -> BinaryIO:
    """Opens `path` for small reads here and there, which cost several times as much through `GFile`."""
    return tf.io.gfile.GFile(path, "rb") if is_remote(path) else open(path, "rb")


@contextlib.contextmanager
def naming_failures(path: str) -> Iterator[None]:
    """Turns the file system's errors into a `DataError`."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message
        raise DataError(f"{path} can't be read: {cause}. Check that it is there and readable.") from None


@contextlib.contextmanager
def scratch_path(path: str) -> Iterator[str]:
    """Yields a hidden name beside `path`, and at the end removes the file if it is still there."""
    folder, name = posixpath.split(path)
    if folder:
        tf.io.gfile.makedirs(folder)
    temporary = posixpath.join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        yield temporary
    finally:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.remove(temporary)


@contextlib.contextmanager
def atomic_path(path: str) -> Iterator[str]:
    """Yields a hidden name beside `path` to write to, and moves it there unless the body raises."""
    with scratch_path(path) as temporary:
        yield temporary
        tf.io.gfile.rename(temporary, path, overwrite=True)


def write_atomically(path: str, data: bytes | str) -> None:
    with atomic_path(path) as temporary, tf.io.gfile.GFile(temporary, "wb") as file:
        file.write(data)
