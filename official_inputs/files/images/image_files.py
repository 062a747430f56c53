"""Finds the images that annotations name, also where the names were written on another machine."""

import collections
import functools
import logging
import os
import posixpath
import sys
from collections.abc import Sequence
from typing import NamedTuple

from official_inputs.errors import StorageError, counted
from official_inputs.files.access import is_file
from official_inputs.files.images import folders
from official_inputs.files.images.spellings import (
    Spellings,
    keys_of,
    looks_like_image,
    loose,
    nearest,
    unless_forbidden,
)

_LOG = logging.getLogger(__name__)

_IN_PLACE = sys.maxsize
_MOST_NAMESAKES = 20  # Among more, none is sought.
_MOVES_SHOWN = 10


class Found(NamedTuple):
    """`fit` counts the last parts of the name that agree with `path`. Of two claims, the better fit wins."""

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
    """The images in a folder and below it. `cli/convert/__init__.py` has the rules."""

    def __init__(self, folder: str) -> None:
        self.folder, self._spellings = folder, Spellings()

    def find(self, name: str) -> Found | ValueError:
        """The one file that `name` stands for, or why there is none. A `StorageError` is raised."""
        written = name.replace("\\", "/")
        path = os.path.normpath(os.path.join(self.folder, written))
        paths, fit, refusal = [], _IN_PLACE, None
        try:
            for each in (path, os.path.join(self.folder, written)):  # They differ where ".." follows a link.
                if is_file(each):
                    return Found(name, each, is_as_written=True)
            paths = self._spellings.of(path)
        except StorageError as error:
            # A path from another machine may lead into a folder that is someone else's here.
            if not os.path.isabs(written) or not isinstance(error.__cause__, PermissionError):
                raise
            refusal = error
        parts = [part for part in written.split("/") if part.strip(".")]
        if parts and not paths:
            paths, fit = self._elsewhere(parts, is_whole=os.path.isabs(written) or ":" in written)
        if refusal and not paths:
            raise refusal
        if len(paths) > 1:
            return ValueError(f"{name} may be {paths[0]} or {paths[1]}. Write its whole path.")
        return Found(name, paths[0], fit) if paths else ValueError(f"there is no file {path}")

    def settled(self, claims: Sequence[Found | ValueError]) -> list[Found | ValueError]:
        """`claims`, without the guesses that the others speak against. It says what was guessed."""
        found = [claim for claim in claims if isinstance(claim, Found)]
        others = _Others(self.folder, found) if any(not each.is_in_place for each in found) else None

        def checked(claim: Found | ValueError) -> Found | ValueError:
            if others and isinstance(claim, Found) and (objection := others.objection_to(claim)):
                return ValueError(f"its only match is {claim.path}, {objection}")
            return claim

        results = list(map(checked, claims))
        _tell_of([each for each in results if isinstance(each, Found) and not each.is_as_written])
        return results

    def _elsewhere(self, parts: list[str], *, is_whole: bool) -> tuple[list[str], int]:
        """The files that fit the most of a path's last `parts`, and how many they fit."""
        # A path from another machine may be of the time before the images were split.
        own = [] if is_whole else [os.path.basename(os.path.abspath(self.folder))]
        for start in range(len(parts)):
            path = os.path.normpath(os.path.join(self.folder, *parts[start:]))
            found = self._spellings.of(path)
            if found and (is_whole or self._may_lie(parts, [*own, *parts[start:-1]], len(parts) - start)):
                return found, len(parts) - start
        for fit in range(len(parts), 0, -1):
            if namesakes := self._below.get(tuple(map(loose, parts[-fit:]))):
                if len(namesakes) > _MOST_NAMESAKES:
                    return namesakes, fit
                places = {path: os.path.relpath(path, self.folder).split(os.sep)[:-1] for path in namesakes}
                possible = (path for path in namesakes if self._may_lie(parts, own + places[path], fit))
                return nearest(parts[-1], possible), fit
        return [], 0

    def _may_lie(self, parts: list[str], real: list[str], fit: int) -> bool:
        """Whether the image with the path `parts` may be its namesake in the `real` folders."""
        written = parts[:-1]
        if fit == 1 and written and loose(written[-1]) in self._folders_of_images:
            return False  # Its folder is here, so the file is missing.
        if any(map(folders.holds_annotations, real)) and not any(map(folders.holds_annotations, written)):
            return False
        wanted, found = ({folders.split_of(name) for name in each} - {None} for each in (written, real))
        return not wanted or not found or bool(wanted & found)

    @functools.cached_property
    def _files(self) -> dict[str, list[str]]:
        """Each file below the folder, with the parts of its path from there."""
        paths, start = [], len(os.path.join(self.folder, ""))
        with unless_forbidden():  # With a folder unseen, no file is known to be the only one.
            paths = list(folders.files_below(self.folder))
        return {os.path.normpath(path): path[start:].split(os.sep) for path in paths}

    @functools.cached_property
    def _folders_of_images(self) -> set[str]:
        names = {parts[-2] for parts in self._files.values() if parts[1:] and looks_like_image(parts[-1])}
        return set(map(loose, names))

    @functools.cached_property
    def _below(self) -> dict[tuple[str, ...], list[str]]:
        """The files by each end of their paths."""
        found = collections.defaultdict(list)
        for path, (*above, name) in self._files.items():
            above = list(map(loose, above))
            for key in keys_of(name):
                for start in range(len(above) + 1):
                    found[(*above[start:], key)].append(path)
        return found


class _Others:
    """Where all entries were found, which shows whether one that was found elsewhere is the right image."""

    def __init__(self, folder: str, claims: list[Found]) -> None:
        self._split_in = functools.cache(lambda place: folders.split_of(os.path.relpath(place, folder)))
        self._best: dict[str, list[Found]] = collections.defaultdict(list)
        self._leaders: dict[str, Found] = {}  # For each written folder.
        self._splits: dict[str, collections.Counter[str | None]] = collections.defaultdict(
            collections.Counter
        )
        for claim in claims:
            self._best[claim.path] = sorted([*self._best[claim.path], claim], key=lambda each: -each.fit)[:2]
            if self._leaders.setdefault(claim.written_folder, claim).fit < claim.fit:
                self._leaders[claim.written_folder] = claim
            self._splits[claim.written_folder][self._split_of(claim)] += 1
        self._named_folders = set(map(loose, self._leaders))
        self._folder = os.path.normpath(folder)

    def _split_of(self, claim: Found) -> str | None:
        return self._split_in(os.path.dirname(claim.path) or ".")

    def objection_to(self, claim: Found) -> str | None:
        if claim.is_in_place:
            return None
        for rival in self._best[claim.path]:
            if rival.name != claim.name and rival.fit >= claim.fit:
                return f"which {rival.name} fits too"
        if not claim.fit:  # It was found by a second name, and so has not moved.
            return None
        if (leader := self._leaders[claim.written_folder]).fit > claim.fit:
            return f"but {leader.name} is at {leader.path}. If it is the right image, move it there."
        (usual, _), *_ = self._splits[claim.written_folder].most_common()
        if self._split_of(claim) != usual:
            return "which is in another split than most. Give --images the folder of one split."
        place = os.path.dirname(claim.path) or "."
        sibling = posixpath.join(posixpath.dirname(claim.written_folder), os.path.basename(place))
        has_moved = claim.fit == 1 and claim.written_folder and place != self._folder
        if has_moved and loose(sibling) in self._named_folders:
            return "in a folder that other entries name, and this one doesn't"
        return None


def _tell_of(guesses: list[Found]) -> None:
    """One line for each way in which images have moved, with the rarest first."""
    moves = collections.defaultdict(list)
    for each in guesses:
        ends = (each.name.replace("\\", "/").split("/"), each.path.split(os.sep))
        moves[() if each.is_in_place else tuple("/".join(end[: -max(each.fit, 1)]) for end in ends)].append(
            each
        )
    ranked = sorted(moves.values(), key=len)
    for same in ranked[:_MOVES_SHOWN]:
        count = counted(len(same), "image")
        _LOG.info("Found %s under another name or folder, such as %s at %s", count, *same[0][:2])
    if rest := ranked[_MOVES_SHOWN:]:
        _LOG.info("Found %s more from or in %d other folders.", f"{sum(map(len, rest)):,}", len(rest))
