"""The one guard for every file or folder that a command writes.

An input is never replaced. Another file is replaced only if the same command wrote it and it hasn't changed
since, or if the user says so. A *receipt* in the cache folder tells what a command wrote (docs/formats.md).
"""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator

import filelock

from official_inputs.errors import StorageError, tensorflow_errors
from official_inputs.files import access
from official_inputs.files.anywhere import realpath
from official_inputs.files.finding import find_files
from official_inputs.files.index_folder import IndexFolder
from official_inputs.files.listing import files_below
from official_inputs.files.storage import absolute, gfile, is_remote, needs_copy
from official_inputs.files.suffixes import INFO_SUFFIX, Suffix
from official_inputs.terminal import quoted

_RECEIPT_VERSION = 1
_SHARD_END = re.compile(r"(-\d+-of-\d+[^/]*|\.(tf)?records?)$")


class Destination:
    """A file or folder to write. Making one raises `ValueError` if it must not be written, so do that first.

    Args:
        path: On any `tf.io.gfile` file system. A link is followed.
        command: Who writes it, such as "predict". Each command may replace what it wrote itself.
        inputs, listed: What the command reads, as for `refuse_inputs`.
        overwrite: Whether a file that is no input may be replaced, whoever wrote it.
        is_folder: Whether a folder is written. Of what that holds already, only the command's own files
            are removed, and with `overwrite`, those in the way of a new one.
        option: What messages call the path.
        permission: What messages call `overwrite`, or None if the user has no such thing.
        is_own: For a file that itself tells who wrote it: a test of the path, in place of a receipt.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        command: str,
        inputs: Iterable[str | None] = (),
        *,
        listed: Iterable[str] = (),
        overwrite: bool = False,
        is_folder: bool = False,
        option: str = "--output",
        permission: str | None = "--overwrite",
        is_own: Callable[[str], bool] | None = None,
    ) -> None:
        self.path, self._named = resolved(path), f"{option}={quoted(os.fspath(path))}"
        self._command, self._overwrite, self._is_folder = command, overwrite, is_folder
        self._permission, self._is_own = permission, is_own
        self._key = hashlib.sha256(os.fsencode(f"{_RECEIPT_VERSION} {command} {self.path}")).hexdigest()[:32]
        self._receipt = posixpath.join(IndexFolder().folder, "outputs", f"{self._key}.json")
        self._digest = functools.cache(lambda path, status: _digest(path))  # Read again only if changed.
        self._refuse_unwritable(os.fspath(path))
        self.refuse_inputs(inputs, listed)
        self._refuse_others_files()

    def refuse_inputs(self, inputs: Iterable[str | None] = (), listed: Iterable[str] = ()) -> None:
        """Raises if it would replace an input, by whatever name. Call it again when more are known.

        Args:
            inputs: Files, patterns and folders. Those that name nothing are passed over. A shard brings the
                files that a converter wrote beside it. A folder stands for all below it, except what this
                command wrote there.
            listed: Files that are many or slow to find. They are looked at only if the path holds something
                that this command didn't write.
        """
        if not access.status_if_there(self.path):
            return
        identities = {_identity(path) for path in (self.path, *self._present().values())}
        is_own = not self._others_files()
        names = (name for name in inputs if name and _root(name) == _root(self.path))
        for path in itertools.chain(*map(_paths_of, names), () if is_own else listed):
            if _identity(path) in identities or is_within(path, self.path):
                problem = f"would replace {quoted(path)}"
            elif not is_own and (is_within(self.path, path) or _links_to(path, identities)):
                problem = f"would replace a part of {quoted(path)}"
            else:
                continue
            raise ValueError(f"{self._named} {problem}, which is an input. Choose another path.")

    def write(self, data: bytes | str) -> None:
        """Writes a whole file."""
        with self.writing() as path, open(path, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)

    @contextlib.contextmanager
    def writing(self) -> Iterator[str]:
        """Yields a local path to write the file to, or to fill as a folder. It appears at the end."""
        with _scratch_folder(*self._scratch_place()) as scratch:
            staged = os.path.join(scratch, "new")
            if self._is_folder:
                os.mkdir(staged)
            yield staged
            self._refuse_others_files()  # One may have come in the meantime.
            self._publish(staged)

    def _refuse_unwritable(self, given: str) -> None:
        if needs_copy(self.path):
            raise ValueError(f"{self._named} has a scheme that TensorFlow lacks. Write it here, and copy it.")
        status = access.status_if_there(self.path)
        if not self._is_folder and (given.endswith("/") or (status and status.is_folder)):
            raise ValueError(f"{self._named} is a folder. Add a file's name.")
        if self._is_folder and status and not status.is_folder:
            raise ValueError(f"{self._named} is a file, and has to be a folder. Choose another path.")
        if is_remote(self.path):
            return
        if status and not status.is_folder and not os.path.isfile(self.path):
            raise ValueError(f"{self._named} is no ordinary file. Choose another path.")
        folder = self._scratch_place()[0]
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
            raise ValueError(
                f"{self._named} can't be written: {quoted(folder)} is no folder that you may write to."
            )

    def _refuse_others_files(self) -> None:
        if self._overwrite or not (others := self._others_files()):
            return
        if not self._is_folder and not access.status_of(self.path).size:  # As `mktemp` leaves it.
            return
        found = f"holds a file, {quoted(min(others))}," if self._is_folder else "is a file"
        way_out = f"pass {self._permission}" if self._permission else "remove the file"
        raise ValueError(
            f"{self._named} {found} that {self._command} didn't write, or that was changed since. "
            f"Choose another path, or {way_out}."
        )

    def _scratch_place(self) -> tuple[str, str]:
        """A folder from which renaming reaches the path, and a name there."""
        if is_remote(self.path):
            return tempfile.gettempdir(), f"official-inputs-{self._key}"
        folder, name = os.path.split(self.path)
        return self.path if os.path.isdir(self.path) else folder, name[:50]  # It may be a mount point.

    def _present(self) -> dict[str, str]:
        """The files that are there now, without any run's scratch files."""
        scratch = _scratch_pattern(self._scratch_place()[1])
        return {name: path for name, path in _files_at(self.path) if not scratch.match(name)}

    def _written(self) -> set[tuple[str, str]]:
        """The names and digests in the receipt. One that is lost or damaged vouches for nothing."""
        with contextlib.suppress(ValueError, TypeError):
            return {(name, digest) for name, digest in json.loads(access.read_bytes(self._receipt))}
        return set()

    def _own_files(self) -> set[tuple[str, str]]:
        written = self._written()
        names = {name for name, _ in written}
        present = ((name, path) for name, path in self._present().items() if name in names)
        return written & {(name, self._digest(path, access.status_of(path))) for name, path in present}

    def _others_files(self) -> set[str]:
        if self._is_own:
            return {name for name, path in self._present().items() if not self._is_own(path)}
        return self._present().keys() - dict(self._own_files()).keys()

    def _publish(self, staged: str) -> None:
        old, new, present = self._own_files(), dict(_files_at(staged)), self._present()
        if not self._is_own:
            # It comes first and names the old files too, so that a kill leaves only files that it knows.
            receipt = json.dumps(sorted(old | {(name, _digest(path)) for name, path in new.items()}))
            with contextlib.suppress(OSError, *tensorflow_errors("OpError")):  # The next run will ask.
                access.write_atomically(self._receipt, receipt)
        if not is_remote(self.path) and not os.path.isdir(self.path):
            os.replace(staged, self.path)
            return
        if self._is_folder:
            for name, _ in old:
                access.remove(present[name])
        for name, path in new.items():
            target = posixpath.join(self.path, name) if name else self.path
            if is_remote(target):
                access.write_atomically(target, access.read_bytes(path))
            else:
                gfile().makedirs(os.path.dirname(target))
                os.replace(path, target)


def resolved(path: str | os.PathLike[str]) -> str:
    """One spelling for all that lead to the same place."""
    return realpath(absolute(path))


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies below it."""
    return posixpath.join(resolved(path), "").startswith(posixpath.join(resolved(folder), ""))


def companions(paths: Iterable[str], *suffixes: str) -> list[str]:
    """The files with these `suffixes` that a converter wrote beside the shards among `paths`."""
    stems = {_SHARD_END.sub("", path) for path in paths if _SHARD_END.search(path)}
    return sorted(filter(access.status_if_there, (stem + suffix for stem in stems for suffix in suffixes)))


def _root(path: str) -> list[str]:
    """The scheme and bucket of a remote path. An input in another one need not be reached."""
    return absolute(path).split("/")[:3] if is_remote(absolute(path)) else []


def _identity(path: str) -> str | tuple[int, int]:
    """It is the same for hard links too, and where the file system ignores case."""
    if is_remote(path) or not os.path.exists(path):
        return resolved(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _paths_of(name: str) -> list[str]:
    """The file or folder `name`, or the files that it matches, with those that go with them."""
    paths = [path for part in {name, *name.split(",")} for path in _matches(part.strip())]
    return paths + companions(paths, INFO_SUFFIX, *Suffix.ALL)


def _matches(name: str) -> list[str]:
    path = absolute(name)
    if name and (os.path.exists(path) or (is_remote(path) and not re.search("[*?[@]", path))):
        return [path]
    try:
        return find_files(name, any_format=True, allow_gaps=True) if re.search("[*?[@]", name) else []
    except ValueError as error:
        if isinstance(error, StorageError) and is_remote(path):
            raise
        return []


def _links_to(folder: str, identities: set[str | tuple[int, int]]) -> bool:
    return os.path.isdir(folder) and any(_identity(path) in identities for path in files_below(folder))


def _files_at(path: str, name: str = "") -> Iterator[tuple[str, str]]:
    """The name and path of each file below `path`, or of the file `path` itself, whose name is empty."""
    if not (status := access.status_if_there(path)):
        return
    if not status.is_folder:
        yield name, path
        return
    for entry in filter(None, access.entries_of(path)):
        yield from _files_at(posixpath.join(path, entry), posixpath.join(name, entry))


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with access.open_file(path) as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def _scratch_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"\.{re.escape(name)}\.[0-9a-f]{{32}}")


@contextlib.contextmanager
def _scratch_folder(parent: str, name: str) -> Iterator[str]:
    """Yields a hidden folder in `parent`, after removing those that killed runs left for the same `name`.

    Each has a lock beside it, which its run holds as long as it lives.
    """

    @contextlib.contextmanager
    def held(folder: str) -> Iterator[str]:
        with filelock.FileLock(f"{folder}.lock", timeout=0):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                with contextlib.suppress(FileNotFoundError):
                    os.remove(f"{folder}.lock")

    os.makedirs(parent, exist_ok=True)
    for stem in {entry.removesuffix(".lock") for entry in os.listdir(parent) if entry.endswith(".lock")}:
        if _scratch_pattern(name).fullmatch(stem):
            with contextlib.suppress(filelock.Timeout, PermissionError), held(os.path.join(parent, stem)):
                pass
    with held(os.path.join(parent, f".{name}.{uuid.uuid4().hex}")) as folder:
        os.mkdir(folder, 0o700)
        yield folder
