"""Lists folders of images and annotations, without what systems hide in them."""

import contextlib
import itertools
import os
import re
from collections.abc import Generator, Iterator
from typing import NamedTuple, TypeAlias

from official_inputs.files.retrying import retry_io
from official_inputs.files.storage import is_remote, storage_of

# What macOS, Windows and Synology's servers leave in folders of photos.
_HIDDEN = re.compile(r"\..*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)
IMAGE_SUFFIX = r"\.(?:jpe?g?|jfif|mpo|png|gif|webp|bmp|tiff?|p[bgpn]m|jp2|j2k|avif|heic)"
_IS_IMAGE = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_FOLDERS_SAMPLED, _ENTRIES_SAMPLED = 30, 50


def looks_like_image(name: str) -> bool:
    return _IS_IMAGE.search(name) is not None


class _RemoteEntry(NamedTuple):
    name: str
    path: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder


Entry: TypeAlias = os.DirEntry[str] | _RemoteEntry


def _scanned(folder: str) -> Generator[Entry, None, None]:
    if is_remote(folder):
        found = storage_of(folder).entries(folder)
        yield from (_RemoteEntry(name, os.path.join(folder, name), found[name]) for name in found if name)
    else:
        with os.scandir(folder) as listing:
            yield from listing


def entries(folder: str) -> list[Entry]:
    found = retry_io(folder, lambda: list(_scanned(folder)), retry_if_missing=False, verb="listed")
    visible = (entry for entry in found if not _HIDDEN.fullmatch(entry.name))
    return sorted(visible, key=lambda entry: entry.name)


def entries_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[Entry]:
    """All files below `folder`. It follows links, except those to a folder `above`."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in entries(folder):
            yield from entries_below(entry.path, above | {real}) if entry.is_dir() else [entry]


def files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    return (entry.path for entry in entries_below(folder, above))


def sample_below(folder: str) -> Iterator[str]:
    """A few files of the nearest folders, to recognise a dataset by. It lists no local one whole."""
    folders = [folder]
    for each in itertools.islice(folders, _FOLDERS_SAMPLED):  # It grows meanwhile.
        with contextlib.suppress(OSError), contextlib.closing(_scanned(each)) as listing:
            for entry in itertools.islice(listing, _ENTRIES_SAMPLED):
                if _HIDDEN.fullmatch(entry.name):
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file():
                    yield entry.path
