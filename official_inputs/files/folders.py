"""Matching patterns against folders, with few requests. A folder that can't be listed raises.

No library does this on every file system: `gfile.glob` and fsspec match hidden files, such as macOS's `._*`,
fail on brackets in a folder's name, and pass over what they can't list.
"""

import collections
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator

from official_inputs.errors import DataError
from official_inputs.files.access import entries_of, status_if_there
from official_inputs.files.storage import is_on_gcs, is_remote

WILDCARD = re.compile(r"[*?[]")


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


class Folders:
    """What one search has learnt. Each folder is listed at most once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, bool]] = {}

    def is_folder(self, path: str) -> bool | None:
        """None if there is no such path."""
        if is_remote(path) and WILDCARD.search(path):  # The folder above is about to be listed anyway.
            above, _, name = path.rstrip("/").rpartition("/")
            return self.listing(above).get(name)
        status = status_if_there(path)
        return status and status.is_folder

    def entries(self, folder: str) -> dict[str, bool]:
        """The names in `folder` that are not hidden, each with whether it is a folder."""
        return {name: kind for name, kind in self.listing(folder).items() if name and name[0] != "."}

    def listing(self, folder: str, *, retry_if_missing: bool = False) -> dict[str, bool]:
        """`entries`, with the hidden ones. It is empty if there is no such folder."""
        if folder not in self._listings:
            # In a bucket, a folder that isn't there lists as empty.
            may_be_there = retry_if_missing or is_on_gcs(folder) or self.is_folder(folder)
            self._listings[folder] = (
                entries_of(folder, retry_if_missing=retry_if_missing) if may_be_there else {}
            )
        return self._listings[folder]

    def glob(self, pattern: str) -> Iterator[str]:
        """The files that match. The longest leading part that exists is taken as it is, brackets and all."""
        base, parts = pattern, collections.deque[str]()
        while WILDCARD.search(base) and not self.is_folder(base):
            base, _, part = base.rpartition("/")
            parts.appendleft(part)
        if parts:
            yield from self.walk(base or "/", list(parts))

    def walk(self, folder: str, parts: list[str]) -> Iterator[str]:
        """The files under `folder` whose further names match `parts`."""
        part, *rest = parts
        if part == "**":
            yield from self.walk(folder, rest or ["*"])
        for name, is_folder in self.entries(folder).items():
            if not matches(name, part):
                continue
            path, leads_on = posixpath.join(folder, name), bool(rest) or part == "**"
            if not leads_on and not is_folder:
                yield path
            elif leads_on and is_folder:
                self.listing(path, retry_if_missing=True)
                yield from self.walk(path, parts if part == "**" else rest)
            elif rest and not is_remote(path) and not os.path.exists(path):
                raise DataError(
                    f"{path} is a link that leads nowhere, so the files under it would be missed. Mount its "
                    "disk, or remove the link."
                )
