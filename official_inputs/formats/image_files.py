r"""Finds the image that a name in a list or an annotation stands for, also if another machine wrote it.

A name that leads to no file, in any spelling, stands for the one file below the folder whose path has the
longest ending in common with it: `C:\d\cam2\a.jpeg` finds `2024/cam2/A.JPG`. Folders move as wholes, so such
a match counts only if the other names of its folder have moved alike, and none fits that file as well.
"""

import collections
import contextlib
import functools
import os
import posixpath
import re
import sys
import unicodedata
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from official_inputs.errors import StorageError, counted
from official_inputs.files import anywhere
from official_inputs.files.access import entries_of, is_file, is_folder
from official_inputs.files.folders import Folders
from official_inputs.files.listing import files_below, looks_like_image
from official_inputs.files.retrying import leads_nowhere
from official_inputs.files.split_names import holds_annotations, split_of
from official_inputs.files.storage import is_remote
from official_inputs.problems import Report, Unusable, option

_IS_ANNOTATION = re.compile(r"\.(xml|json|txt|csv)$", re.IGNORECASE)
_IN_PLACE = sys.maxsize
_MOST_NAMESAKES = 20  # Among more, none is sought.


class Found(NamedTuple):
    """The file for a name. `fit` counts the last parts of the name that agree with `path`."""

    name: str
    path: str
    fit: int = _IN_PLACE
    is_as_written: bool = False

    @property
    def is_in_place(self) -> bool:
        return self.fit == _IN_PLACE

    @property
    def written_folder(self) -> str:
        return posixpath.dirname(self.name.replace("\\", "/"))


class ImageFiles:
    """The images in a folder and below it."""

    def __init__(self, folder: str) -> None:
        self.folder, self._listing, self._folders = folder, functools.cache(_listing), Folders()

    def _is_file(self, path: str) -> bool:
        if not is_remote(path):
            return is_file(path)
        folder, name = os.path.split(path)  # One request lists a thousand.
        return self._folders.listing(folder).get(name) is False

    def find(self, name: str) -> Found | Unusable:
        """Returns the one file that `name` stands for, or why there is none. A `StorageError` is raised."""
        written = name.replace("\\", "/")
        path = anywhere.normpath(anywhere.join(self.folder, written))
        paths, fit, denial = [], _IN_PLACE, None
        try:
            for each in (path, anywhere.join(self.folder, written)):  # They differ where ".." follows a link.
                if self._is_file(each):
                    return Found(name, each, is_as_written=True)
            paths = self._spellings(path)
        except StorageError as error:
            # A path from another machine may lead into a folder that is someone else's here.
            if not os.path.isabs(written) or not isinstance(error.__cause__, PermissionError):
                raise
            denial = error
        parts = [part for part in written.split("/") if part.strip(".")]
        if parts and not paths:
            paths, fit = self._by_ending(parts, is_absolute=os.path.isabs(written) or ":" in written)
        if denial and not paths:
            raise denial
        if len(paths) > 1:
            way_out = f"Write its whole path, or give {option('images')} the folder that is meant."
            return Unusable(f"{name} may be {paths[0]} or {paths[1]}", way_out)
        return Found(name, paths[0], fit) if paths else Unusable(f"there is no file {path}")

    def settled(self, matches: Sequence[Found | Unusable], report: Report) -> list[Found | Unusable]:
        """Returns all `matches` of one input, without those that may be another image."""
        results = list(matches)
        if not all(each.is_in_place for each in matches if isinstance(each, Found)):
            objections = self._objections([each for each in matches if isinstance(each, Found)])
            results = [objections.get(each, each) for each in matches]
        if moved := [each for each in results if isinstance(each, Found) and not each.is_as_written]:
            count, (name, path, *_) = counted(len(moved), "image"), min(moved, key=lambda each: each.fit)
            report.note(f"Found {count} under another name or folder, such as {name} at {path}")
        return results

    def _objections(self, matches: list[Found]) -> dict[Found | Unusable, Unusable]:
        split_in = functools.cache(lambda place: split_of(os.path.relpath(place or ".", self.folder)))
        by_folder, by_file = collections.defaultdict(list), collections.defaultdict(list)
        for each in sorted(dict.fromkeys(matches), key=lambda each: -each.fit):
            by_folder[each.written_folder].append(each)
            by_file[each.path].append(each)
        named_folders, causes = set(map(loose, by_folder)), {}
        for folder, members in by_folder.items():
            splits = collections.Counter(split_in(os.path.dirname(each.path)) for each in members)
            best, usual_split = members[0], splits.most_common(1)[0][0]
            for each in (each for each in members if not each.is_in_place):
                place, rivals = os.path.dirname(each.path), by_file[each.path][:2]
                sibling = posixpath.join(posixpath.dirname(folder), os.path.basename(place))
                has_other_folder = each.fit == 1 and folder and place != anywhere.normpath(self.folder)
                if rival := next((x for x in rivals if x.name != each.name and x.fit >= each.fit), None):
                    causes[each] = f"which {rival.name} fits too"
                elif not each.fit:  # The format found it by a second name, so it has not moved.
                    continue
                elif each.fit < best.fit:
                    causes[each] = f"but {best.name} is at {best.path}"
                elif split_in(place) != usual_split:
                    causes[each] = "which is in another split than most"
                elif has_other_folder and loose(sibling) in named_folders:
                    causes[each] = "in a folder that other entries name"
        way_out = f"If it is the right image, correct its name or {option('images')}."
        return {
            each: Unusable(f"its only match is {each.path}, {why}", way_out) for each, why in causes.items()
        }

    def _spellings(self, path: str, is_wanted: Callable[[str], bool] = is_file) -> list[str]:
        """Returns the files that have this path in any spelling. Each folder is listed once."""
        folder, name = os.path.split(path)
        if is_wanted(path):
            return [path]
        near = (
            anywhere.normpath(os.path.join(each, real))
            for each in (self._spellings(folder or ".", is_folder) if name else [])
            for real in self._listing(each).get(loose(name), ())
        )
        return _nearest(name, filter(is_wanted, near))

    def _by_ending(self, parts: list[str], *, is_absolute: bool) -> tuple[list[str], int]:
        """Returns the files that fit the most of a path's last `parts`, and how many they fit."""
        # A path from another machine may be of the time before the images were split.
        own = [] if is_absolute else [os.path.basename(anywhere.abspath(self.folder))]
        for start in range(len(parts)):  # These need no walk through all folders.
            found = self._spellings(anywhere.normpath(os.path.join(self.folder, *parts[start:])))
            fit = len(parts) - start
            if found and (is_absolute or self._is_plausible(parts, own + parts[start:-1], fit)):
                return found, fit
        for fit in range(len(parts), 0, -1):
            if paths := self._endings.get(tuple(map(loose, parts[-fit:]))):
                if len(paths) <= _MOST_NAMESAKES:
                    plausible = (
                        p for p in paths if self._is_plausible(parts, own + self._files[p][:-1], fit)
                    )
                    paths = _nearest(parts[-1], plausible)
                return paths, fit
        return [], 0

    def _is_plausible(self, parts: list[str], folders: list[str], fit: int) -> bool:
        """Returns whether a file in these `folders` can be the one whose written path has `parts`."""
        written = parts[:-1]
        if fit == 1 and written and loose(written[-1]) in self._folders_of_images:
            return False  # Its folder is here, so the file is missing.
        if any(map(holds_annotations, folders)) and not any(map(holds_annotations, written)):
            return False
        wanted, found = (set(map(split_of, each)) - {None} for each in (written, folders))
        return not wanted or not found or bool(wanted & found)

    @functools.cached_property
    def _files(self) -> dict[str, list[str]]:
        """Each file below the folder, with the parts of its path from there."""
        paths, start = [], len(os.path.join(self.folder, ""))
        with _unless_forbidden():  # With a folder unseen, no file is known to be the only one.
            paths = list(files_below(self.folder))
        return {anywhere.normpath(path): path[start:].split(os.sep) for path in paths}

    @functools.cached_property
    def _folders_of_images(self) -> set[str]:
        names = {parts[-2] for parts in self._files.values() if parts[1:] and looks_like_image(parts[-1])}
        return set(map(loose, names))

    @functools.cached_property
    def _endings(self) -> dict[tuple[str, ...], list[str]]:
        """The files by each ending of their paths."""
        found = collections.defaultdict(list)
        for path, (*above, name) in self._files.items():
            above = list(map(loose, above))
            for key in _keys_of(name):
                for start in range(len(above) + 1):
                    found[(*above[start:], key)].append(path)
        return found


def loose(name: str) -> str:
    """Returns a name without letter case, a URL's escapes, its form of accents or the long form of .jpg."""
    return re.sub(r"(?<=\.jp)e(?=g$)|(?<=\.tif)f$", "", _same_letters(urllib.parse.unquote(name)).casefold())


def _same_letters(name: str) -> str:
    return unicodedata.normalize("NFKC", name)  # macOS encodes accents in its own way.


def _keys_of(name: str) -> set[str]:
    """The loose names that may stand for the file `name`: with and without its extension."""
    return set() if _IS_ANNOTATION.search(name) else {loose(name), loose(os.path.splitext(name)[0])}


def _nearest(written: str, paths: Iterable[str]) -> list[str]:
    """Returns those of `paths` whose names are spelled most like `written`."""

    def distance(real: str) -> tuple[bool, bool, bool]:
        lacks_suffix, stem = loose(written) != loose(real), os.path.splitext(real)[0]
        is_respelled = _same_letters(written) != _same_letters(stem if lacks_suffix else real)
        return lacks_suffix and not looks_like_image(real), is_respelled, lacks_suffix

    distances = {path: distance(os.path.basename(path)) for path in paths}
    least = min(distances.values(), default=None)
    return [path for path in distances if distances[path] == least]


@contextlib.contextmanager
def _unless_forbidden() -> Iterator[None]:
    """Ends a search at a folder that is missing or not ours, such as `lost+found`. Other failures raise."""
    try:
        yield
    except StorageError as error:
        if not isinstance(error.__cause__, PermissionError) and not leads_nowhere(error.__cause__):
            raise


def _listing(folder: str) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    with _unless_forbidden():
        for name in sorted(entries_of(folder)):
            for key in _keys_of(name):
                found[key].append(name)
    return found
