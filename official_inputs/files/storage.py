"""The three kinds of file system: this machine's, TensorFlow's remote ones, and fsspec's.

Unlike `tf.io.gfile.isdir` and `listdir`, nothing here takes a failure for "it isn't there". TensorFlow is
imported only for remote paths, so that a command can name a wrong local one at once.
"""

import abc
import contextlib
import glob
import io
import os
import posixpath
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from official_inputs.errors import StorageError, tensorflow_errors


def gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile


def is_remote(path: str) -> bool:
    return "://" in path and "/" not in path.partition("://")[0]


def is_on_gcs(path: str) -> bool:
    """Whether TensorFlow's client for Google Cloud Storage reads `path`. Each seek fetches 64 MiB there."""
    return path.startswith("gs://")


def needs_copy(path: str) -> bool:
    """Whether `path` has a scheme that TensorFlow lacks, so that no graph can read it."""
    if not is_remote(path):
        return False
    # No plugin can have added a scheme before TensorFlow's import, which a converter does without.
    known = gfile().get_registered_schemes() if "tensorflow" in sys.modules else ("file", "gs", "ram")
    return path.partition("://")[0] not in known


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path).removeprefix("file://")
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


class Status(NamedTuple):
    """`version` changes when the file is rewritten. It is 0 where the file system can't tell."""

    is_folder: bool
    size: int = 0
    version: int | str = 0


class Storage(abc.ABC):
    """Each method tries once, and raises `OSError` or `tf.errors.OpError`, also for a missing path."""

    @abc.abstractmethod
    def status(self, path: str) -> Status: ...

    @abc.abstractmethod
    def entries(self, folder: str) -> dict[str, bool]:
        """The names in `folder`, each with whether it is a folder."""

    @abc.abstractmethod
    def open(self, path: str, mode: str = "rb") -> BinaryIO: ...

    @abc.abstractmethod
    def move(self, path: str, target: str) -> None: ...

    @abc.abstractmethod
    def remove(self, path: str, *, is_folder: bool = False) -> None: ...

    @abc.abstractmethod
    def make_folder(self, folder: str) -> None: ...


class _Local(Storage):
    def status(self, path: str) -> Status:
        found = os.stat(path)  # gfile rounds times to a second.
        return Status(stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def entries(self, folder: str) -> dict[str, bool]:
        with os.scandir(folder) as found:
            # A link that can't be followed must not hide its neighbours.
            return {e.name: os.path.isdir(e) if e.is_symlink() else e.is_dir() for e in found}

    def open(self, path: str, mode: str = "rb") -> BinaryIO:
        return io.FileIO(path) if mode == "rb" else open(path, "wb")

    def move(self, path: str, target: str) -> None:
        os.replace(path, target)

    def remove(self, path: str, *, is_folder: bool = False) -> None:
        (shutil.rmtree if is_folder else os.remove)(path)

    def make_folder(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)


class _TensorFlow(Storage):
    def status(self, path: str) -> Status:
        # To ask about a bucket itself takes a right that the object-only roles lack.
        if is_on_gcs(path) and path.rstrip("/").count("/") == 2:
            return Status(is_folder=True)
        found = gfile().stat(path)
        return Status(found.is_directory, found.length, found.mtime_nsec)

    def entries(self, folder: str) -> dict[str, bool]:
        from official_inputs.compat.tensorflow import children_of

        names = sorted(children_of(folder))  # If a name is both an object and a folder, the folder wins.
        if is_on_gcs(folder):
            return {name.rstrip("/"): name.endswith("/") for name in names}
        return {name.rstrip("/"): self.status(posixpath.join(folder, name)).is_folder for name in names}

    def open(self, path: str, mode: str = "rb") -> BinaryIO:
        return gfile().GFile(path, mode)

    def move(self, path: str, target: str) -> None:
        gfile().rename(path, target, overwrite=True)

    def remove(self, path: str, *, is_folder: bool = False) -> None:
        (gfile().rmtree if is_folder else gfile().remove)(path)

    def make_folder(self, folder: str) -> None:
        if not is_on_gcs(folder):  # A bucket needs no folders, and to make one takes more rights.
            gfile().makedirs(folder)


class _Fsspec(Storage):
    def __init__(self, path: str) -> None:
        import fsspec

        try:
            # With no cache, a later source of this process sees what has changed since.
            self._files, _ = fsspec.core.url_to_fs(path, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise StorageError(f"{path} can't be read: {error}. Install fsspec's package for it.") from None

    def status(self, path: str) -> Status:
        with as_os_errors():
            found = self._files.info(path)
            if found["size"] is None and found["type"] != "directory":
                raise StorageError(
                    f"{path} can't be copied: its server doesn't tell its size. Download it yourself."
                )
            if found["type"] == "directory":
                return Status(is_folder=True)
            # `ukey` hashes all that is known, which for some schemes holds the time of the last access.
            version = found.get("ETag") or found.get("mtime") or found.get("modificationTime")
            if not version and found.get("etag"):  # Azure.
                version = f"{found['etag']} {found.get('last_modified')}"
            return Status(False, found["size"], str(version or self._files.ukey(path)))

    def entries(self, folder: str) -> dict[str, bool]:
        with as_os_errors():
            found: list[Any] = self._files.ls(folder, detail=True)
        own = folder.rstrip("/") + "/"  # Some tools store an empty object of this name.
        return {
            posixpath.basename(entry["name"].rstrip("/")): entry["type"] == "directory"
            for entry in sorted(found, key=lambda entry: entry["type"] == "directory")
            if not (entry["name"].endswith("/") and own.endswith(entry["name"]))
        }

    def open(self, path: str, mode: str = "rb") -> BinaryIO:
        with as_os_errors():
            return self._files.open(path, mode)

    def move(self, path: str, target: str) -> None:
        with as_os_errors():  # `mv` would take brackets in a name for a pattern.
            self._files.cp_file(path, target)
            self._files.rm_file(path)

    def remove(self, path: str, *, is_folder: bool = False) -> None:
        with as_os_errors():
            if is_folder:
                self._files.rm(glob.escape(path), recursive=True)
            else:
                self._files.rm_file(path)

    def make_folder(self, folder: str) -> None:
        if not folder.startswith("s3"):  # There it would make a bucket whose name is only misspelt.
            with as_os_errors():
                self._files.makedirs(folder, exist_ok=True)


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    """Each of fsspec's packages lets the errors of its own client through."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (OSError, StorageError, *tensorflow_errors("OpError"))):
            raise
        raise OSError(str(error) or type(error).__name__) from error


def storage_of(path: str) -> Storage:
    if not is_remote(path):
        return _Local()
    return _Fsspec(path) if needs_copy(path) else _TensorFlow()
