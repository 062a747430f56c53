"""A file on any file system, plain or compressed, as a Python stream of its uncompressed bytes."""

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.sources.files import is_remote

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_CHUNK_BYTES = 2**18


class _ForwardReader(io.RawIOBase):
    """A stream that can be read and skipped, which is all that `io.BufferedReader` is asked for here."""

    def __init__(self) -> None:
        self._position = 0

    def _take(self, size: int) -> bytes:
        raise NotImplementedError

    def _skip(self, size: int) -> None:
        while size > 0 and (data := self._take(min(size, _CHUNK_BYTES))):
            size -= len(data)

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
            raise io.UnsupportedOperation("This stream only goes forward.")
        self._skip(distance)
        self._position += distance
        return self._position


class _RemoteReader(_ForwardReader):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._file = tf.io.gfile.GFile(path, "rb")
        self._size = self._file.size()

    def _take(self, size: int) -> bytes:
        return self._file.read(size)

    def _skip(self, size: int) -> None:
        self._file.seek(min(self._position + size, self._size))  # GFile raises beyond the end.


class _Inflater(_ForwardReader):
    def __init__(self, file: BinaryIO, compression: str) -> None:
        super().__init__()
        self._file, self._compression = file, compression
        self._member = zlib.decompressobj(_WINDOW_BITS[compression])

    def _take(self, size: int) -> bytes:
        while True:
            pending = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            pending = pending or self._file.read(_CHUNK_BYTES)
            if self._member.eof:
                if not pending:
                    return b""
                if self._compression != "GZIP":  # TensorFlow reads on only into a further gzip member.
                    raise zlib.error("more data follows the end of the stream")
                self._member = zlib.decompressobj(_WINDOW_BITS["GZIP"])
            if data := self._member.decompress(pending, size):
                return data
            if not pending and not self._member.eof:
                raise EOFError


@contextlib.contextmanager
def open_stream(path: str, compression: str = "") -> Iterator[BinaryIO]:
    """Opens `path` to be read from front to back. Past its end, seeks succeed and reads give nothing.

    Reading raises `EOFError` where compressed data is cut short, and `zlib.error` where it is damaged.
    """
    with (
        naming_failures(path),
        io.BufferedReader(_RemoteReader(path) if is_remote(path) else io.FileIO(path)) as file,
    ):
        yield io.BufferedReader(_Inflater(file, compression), _CHUNK_BYTES) if compression else file


def open_seekable(path: str) -> BinaryIO:
    """For small reads here and there, which cost several times as much through `GFile`."""
    return tf.io.gfile.GFile(path, "rb") if is_remote(path) else open(path, "rb")


@contextlib.contextmanager
def naming_failures(path: str) -> Iterator[None]:
    """Turns the file system's errors into a `DataError`."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message
        raise DataError(f"{path} can't be read: {cause}. Check that it is there and readable.") from None
