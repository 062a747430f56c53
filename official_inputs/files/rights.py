"""Who may read a file, so that no copy of it has wider rights."""

import contextlib
import os
import pathlib
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from official_inputs.files.storage import is_remote


class Rights(NamedTuple):
    """The widest modes that a copy and its folder may have, and the one group that they are meant for."""

    file_mode: int
    folder_mode: int
    group: int | None = None


EVERYONE = Rights(0o644, 0o777)
OWNER = Rights(0o600, 0o700)


def rights_of(originals: Iterable[str]) -> Rights:
    """The rights of those who may read all of `originals`, and pass through the folders above them.

    Where that is not known, as for an object in a bucket, only the owner has any.
    """
    groups = set()
    try:
        for path, found, needed in _gates(originals):
            is_open_to_group = found.st_mode >> 3 & needed == needed
            if is_open_to_group and found.st_mode & needed == needed:
                continue
            groups.add(found.st_gid)
            if not is_open_to_group or len(groups) > 1 or _has_access_list(path):
                return OWNER
    except OSError:
        return OWNER
    return Rights(0o640, 0o770, groups.pop()) if groups else EVERYONE


def _gates(originals: Iterable[str]) -> Iterator[tuple[str, os.stat_result, int]]:
    """Each original and each folder above it, with its status and the bits that a reader needs there."""
    seen = set()
    for path in originals:
        if is_remote(path):
            raise OSError(f"{path} has no mode")
        if stat.S_ISLNK((found := os.lstat(path)).st_mode):
            found = os.stat(path := os.path.realpath(path))
        yield path, found, stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else 0)
        folder = os.path.dirname(path)
        if folder not in seen:
            seen.add(folder)
            real = pathlib.Path(folder).resolve()
            yield from ((str(each), each.stat(), stat.S_IXOTH) for each in (real, *real.parents))


def _has_access_list(path: str) -> bool:
    """With one, the group's bits are the most that anyone on it may do, and not what the group may."""
    return hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)


def narrow(path: str | os.PathLike[str], rights: Rights) -> None:
    """Takes from a file or folder what exceeds `rights`. A remote one, or another user's, is left alone."""
    with contextlib.suppress(OSError):
        found = os.stat(path)
        if rights.group not in (None, found.st_gid) and not _give_to_group(path, rights):
            rights = OWNER
        allowed = rights.folder_mode if stat.S_ISDIR(found.st_mode) else rights.file_mode
        if excess := found.st_mode & 0o077 & ~allowed:
            os.chmod(path, stat.S_IMODE(found.st_mode) & ~excess)


def create_empty(path: str | os.PathLike[str], rights: Rights) -> None:
    """Makes a new local file that never has more than `rights`: whoever opens it once could read on."""
    mode = rights.file_mode if rights.group is None else OWNER.file_mode
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
    if rights.group is not None and _give_to_group(path, rights):
        os.chmod(path, rights.file_mode)


def _give_to_group(path: str | os.PathLike[str], rights: Rights) -> bool:
    """False if this user is not in the group."""
    try:
        os.chown(path, -1, -1 if rights.group is None else rights.group)
    except OSError:
        return False
    return True
