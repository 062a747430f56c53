"""Lists folders of images and annotations, and tells what their names stand for."""

import os
import re
from collections.abc import Iterator

from official_inputs.files.retrying import patiently
from official_inputs.files.split_names import *  # noqa: F403  TRANSITION

# What macOS, Windows and Synology's servers leave in folders of photos.
_HIDDEN = re.compile(r"\..*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)


def entries(folder: str) -> list[os.DirEntry[str]]:
    found = patiently(folder, lambda: list(os.scandir(folder)), was_there=False, verb="listed")
    visible = (entry for entry in found if not _HIDDEN.fullmatch(entry.name))
    return sorted(visible, key=lambda entry: entry.name)


def entries_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[os.DirEntry[str]]:
    """All files below `folder`. It follows links, except those to a folder `above`."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in entries(folder):
            yield from entries_below(entry.path, above | {real}) if entry.is_dir() else [entry]


def files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    return (entry.path for entry in entries_below(folder, above))
