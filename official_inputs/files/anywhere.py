"""`os.path` for paths that may lie in any store. A store's failure is tried again, and then raises."""

import glob as patterns
import os
import posixpath
from collections.abc import Sequence

from official_inputs.files.access import status_if_there
from official_inputs.files.folders import WILDCARD, Folders, matches
from official_inputs.files.storage import Status, is_remote


def _status(url: str) -> Status | None:
    if WILDCARD.search(url) and Folders().is_folder(url) is None:
        return None
    return status_if_there(normpath(url))


def exists(path: str) -> bool:
    return _status(path) is not None if is_remote(path) else os.path.exists(path)


def isdir(path: str) -> bool:
    return bool((status := _status(path)) and status.is_folder) if is_remote(path) else os.path.isdir(path)


def isfile(path: str) -> bool:
    if is_remote(path):
        return bool((status := _status(path)) and not status.is_folder)
    return os.path.isfile(path)


def normpath(path: str) -> str:
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}" if is_remote(path) else os.path.normpath(path)


def abspath(path: str) -> str:
    return normpath(path) if is_remote(path) else os.path.abspath(path)


def realpath(path: str) -> str:
    return normpath(path) if is_remote(path) else os.path.realpath(path)


def parent(path: str) -> str:
    """The folder above an absolute path. A bucket is its own, as the root is."""
    is_bucket = is_remote(path) and "/" not in path.partition("://")[2]
    return path if is_bucket else os.path.dirname(path)


def commonpath(paths: Sequence[str]) -> str:
    common = os.path.commonpath(paths)  # It makes one slash of two.
    return common.replace(":/", "://", 1) if is_remote(paths[0]) else common


def samefile(path: str, other: str) -> bool:
    return realpath(path) == realpath(other) if is_remote(path + other) else os.path.samefile(path, other)


def join(folder: str, name: str) -> str:
    """`name` may be a whole address in the folder's own kind of store. Data can't send us to any other."""
    if not is_remote(folder):
        return os.path.join(folder, name)
    is_whole = name.startswith(folder.partition("://")[0] + "://")
    return normpath(name if is_whole else os.path.join(folder, name))


def glob(folder: str, pattern: str) -> list[str]:
    """The files and folders below `folder` that match. Its own name is no pattern."""
    if not is_remote(folder):
        return patterns.glob(os.path.join(patterns.escape(folder), pattern))
    found, folders = [normpath(folder)], Folders()
    for part in filter(None, pattern.split("/")):
        if part in (".", ".."):
            found = [join(each, part) for each in found if "/" in each.partition("://")[2] or part == "."]
        else:
            found = [
                join(each, name) for each in found for name in folders.entries(each) if matches(name, part)
            ]
    return found
