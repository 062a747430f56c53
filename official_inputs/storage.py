"""Writing files so that a reader sees all of one or nothing."""

import contextlib
import posixpath
import uuid
from collections.abc import Iterator

import tensorflow as tf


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
