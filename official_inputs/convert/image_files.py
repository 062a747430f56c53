"""Finds the images that annotations name, also where the names were written on another machine."""

import collections
import contextlib
import functools
import itertools
import logging
import os
import re
import sys
import unicodedata
import urllib.parse
from collections.abc import Callable, Sequence
from typing import NamedTuple

from official_inputs.convert import folders
from official_inputs.errors import counted

_LOG = logging.getLogger(__name__)

IMAGE_SUFFIX = r"\.(?:jpe?g?|jfif|mpo|png|gif|webp|bmp|tiff?|p[bgpn]m|jp2|j2k|avif|heic)"
_IS_IMAGE = re.compile(IMAGE_SUFFIX + "$", re.IGNORECASE)
_IS_ANNOTATION = re.compile(r"\.(xml|json|txt|csv)$", re.IGNORECASE)
_IN_PLACE = sys.maxsize


class Found(NamedTuple):
    """`fit` counts the last parts of the name that agree with `path`. Of two claims, the better fit wins."""

    name: str
    path: str
    fit: int = _IN_PLACE
    is_as_written: bool = False

    @property
    def is_in_place(self) -> bool:
        return self.fit == _IN_PLACE


def looks_like_image(name: str) -> bool:
    return _IS_IMAGE.search(name) is not None


class ImageFiles:
    """The images in a folder and below it. The rules are in docs/converting.md."""

    def __init__(self, folder: str) -> None:
        self.folder, self._listing = folder, functools.cache(_listing)

    def find(self, name: str) -> Found | ValueError:
        """The one file that `name` stands for, or why there is none."""
        written = name.replace("\\", "/")
        path = os.path.normpath(os.path.join(self.folder, written))
        for each in (path, os.path.join(self.folder, written)):  # They differ where ".." follows a link.
            if os.path.isfile(each):
                return Found(name, each, is_as_written=True)
        paths, fit = self._spellings(path, os.path.isfile), _IN_PLACE
        if not paths:
            paths, fit = self._elsewhere([part for part in written.split("/") if part.strip(".")])
        if len(paths) > 1:
            return ValueError(f"{name} may be {paths[0]} or {paths[1]}. Write its whole path.")
        return Found(name, paths[0], fit) if paths else ValueError(f"there is no file {path}")

    def settled(self, claims: Sequence[Found | ValueError]) -> list[Found | ValueError]:
        """`claims`, without the guesses that another name fits as well. It says what was guessed."""
        best: dict[str, list[Found]] = collections.defaultdict(list)
        for claim in claims:
            if isinstance(claim, Found):
                best[claim.path] = sorted([*best[claim.path], claim], key=lambda each: -each.fit)[:2]

        def checked(claim: Found | ValueError) -> Found | ValueError:
            if isinstance(claim, Found) and not claim.is_in_place:
                for rival in best[claim.path]:
                    if rival.name != claim.name and rival.fit >= claim.fit:
                        return ValueError(f"its only match is {claim.path}, which {rival.name} fits too")
            return claim

        results = list(map(checked, claims))
        guesses = [each for each in results if isinstance(each, Found) and not each.is_as_written]
        if guesses:
            first = min(guesses, key=lambda each: each.fit)
            count = counted(len(guesses), "image")
            _LOG.info("Found %s under another name or folder, such as %s at %s", count, *first[:2])
        return results

    def _spellings(self, path: str, is_wanted: Callable[[str], bool]) -> list[str]:
        """The paths that are spelled most like `path`."""
        folder, name = os.path.split(path)
        if is_wanted(path) or not name:
            return [path] * is_wanted(path)
        near = [
            (_distance(name, real), os.path.join(each, real))
            for each in self._spellings(folder or ".", os.path.isdir)
            for real in self._listing(each).get(_loose(name), ())
        ]
        return _least([(distance, os.path.normpath(real)) for distance, real in near if is_wanted(real)])

    def _elsewhere(self, parts: list[str]) -> tuple[list[str], int]:
        """The files that fit the most of a path's last `parts`, and how many they fit."""
        for start in range(len(parts)):
            path = os.path.normpath(os.path.join(self.folder, *parts[start:]))
            if found := self._spellings(path, os.path.isfile):
                return found, len(parts) - start
            # Its folder is here, so the file is missing, and one of its name elsewhere is another image.
            if parts[start + 1 :] and any(
                map(self._has_images, self._spellings(os.path.dirname(path), os.path.isdir))
            ):
                return [], 0
        ranked = []
        for path in self._below.get(_loose(parts[-1]), ()) if parts else ():
            own = os.path.relpath(path, self.folder).split(os.sep)
            if not _contradict(parts[:-1], own[:-1]):
                pairs = zip(parts[-2::-1], own[-2::-1], strict=False)
                shared = list(itertools.takewhile(lambda pair: _loose(pair[0]) == _loose(pair[1]), pairs))
                ranked.append(((-len(shared), _distance(parts[-1], own[-1])), path))
        return _least(ranked), 1 - min(ranked)[0][0] if ranked else 0

    def _has_images(self, folder: str) -> bool:
        return any(looks_like_image(names[0]) for names in self._listing(folder).values())

    @functools.cached_property
    def _below(self) -> dict[str, list[str]]:
        paths = []
        with contextlib.suppress(OSError):  # With a folder unseen, no file is known to be the only one.
            paths = list(folders.files_below(self.folder))
        return _by_spelling([os.path.normpath(path) for path in paths])


def _least(ranked: list[tuple]) -> list[str]:
    return (
        [path for rank, path in ranked if rank == min(ranked)[0]]
        if ranked[1:]
        else [path for _, path in ranked]
    )


def _contradict(written: list[str], real: list[str]) -> bool:
    """Whether the `real` folders are those of masks, or of another split than the `written` ones."""
    if any(map(folders.names_annotations, real)) and not any(map(folders.names_annotations, written)):
        return True
    wanted, found = ({folders.split_of(name) for name in each} - {None} for each in (written, real))
    return bool(wanted and found and not wanted & found)


def _same_letters(name: str) -> str:
    """A file name in a form that ignores how accents are encoded (macOS differs) and no-break spaces."""
    return unicodedata.normalize("NFKC", name)


def _loose(name: str) -> str:
    """The same, ignoring letter case, a URL's escapes, and the short form of an extension."""
    return re.sub(r"(?<=\.jp)e(?=g$)|(?<=\.tif)f$", "", _same_letters(urllib.parse.unquote(name)).casefold())


def _distance(written: str, real: str) -> tuple[bool, bool, bool]:
    lacks_suffix, stem = _loose(written) != _loose(real), os.path.splitext(real)[0]
    is_respelled = _same_letters(written) != _same_letters(stem if lacks_suffix else real)
    return lacks_suffix and not looks_like_image(real), is_respelled, lacks_suffix


def _by_spelling(paths: list[str]) -> dict[str, list[str]]:
    """`paths` by their loose names, with and without the extension."""
    found = collections.defaultdict(list)
    for path in paths:
        name = os.path.basename(path)
        if not _IS_ANNOTATION.search(name):
            for key in {_loose(name), _loose(os.path.splitext(name)[0])}:
                found[key].append(path)
    return found


def _listing(folder: str) -> dict[str, list[str]]:
    with contextlib.suppress(OSError):
        return _by_spelling(sorted(os.listdir(folder)))
    return {}
