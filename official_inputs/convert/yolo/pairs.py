"""Finds a YOLO split's images, and the label file of each."""

import collections
import functools
import logging
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from official_inputs.convert.yolo.layouts import Layout
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.access import is_folder
from official_inputs.files.images import folders
from official_inputs.files.images.image_files import Found, ImageFiles
from official_inputs.files.images.spellings import looks_like_image, loose
from official_inputs.files.text import text_lines

_LOG = logging.getLogger(__name__)

_IMAGE_FOLDERS = ("images", "jpegimages")
_NO_LABELS = re.compile(r"(classes|labels|readme.*|license.*|train|val|valid|test)\.txt", re.IGNORECASE)
_ENTRIES_TRIED = 20


class Pairs(NamedTuple):
    """The images' paths, each with its label file's or with None. All images lie below `base`."""

    base: str
    labels: dict[str, str | None]


def find_pairs(layout: Layout, label_folder: str | None, left_out: list[str]) -> Pairs:
    images: dict[str, None] = {}
    entries = 0
    for source in layout.sources:
        for path in _below(source) if os.path.isdir(source) else _listed(source, layout.root, left_out):
            images[os.path.abspath(path)], entries = None, entries + 1
    if not images:
        first = f" The first entry: {left_out[0]}" if left_out else ""
        raise DataError(
            f"There is no image in {' or '.join(layout.sources)}. Give --input the dataset's data.yaml, or "
            f"the folder of its images.{first}"
        )
    if entries > len(images):
        warn(f"{counted(entries - len(images), 'image')} listed more than once will be converted once.")
    base = os.path.commonpath(list({os.path.dirname(path) for path in images}))
    labels, unused = _paired(images, _LabelFolders(base, label_folder))
    if all(map(os.path.isdir, layout.sources)):  # The labels of a list share their folder with other splits'.
        left_out += [f"{path}: no image has its name" for path in unused]
    _warn_of_shared(labels)
    return Pairs(base, labels)


def _below(folder: str) -> Iterable[str]:
    return filter(looks_like_image, folders.files_below(folder))


def _listed(path: str, root: str, left_out: list[str]) -> list[str]:
    names = [name for line in text_lines(path) if (name := line.strip().strip('"'))]
    here = os.path.dirname(path) or "."

    def found_from(folder: str) -> int:
        return sum(os.path.isfile(os.path.join(folder, name)) for name in names[:_ENTRIES_TRIED])

    # Ultralytics' paths start at the list, and Darknet's at the program.
    start = max([here, root, os.path.join(here, os.pardir), os.curdir], key=found_from)
    files = ImageFiles(start if found_from(start) else root)
    claims = files.settled(list(map(files.find, names)))
    left_out += [
        f"{name}: {claim}" for name, claim in zip(names, claims, strict=True) if not isinstance(claim, Found)
    ]
    return [claim.path for claim in claims if isinstance(claim, Found)]


class _LabelFolders:
    """The folders in which the labels of a folder's images may be, and the text files in each."""

    def __init__(self, base: str, given: str | None) -> None:
        self._base, self._given = base, given
        self.of = functools.cache(self._of)
        self.texts: dict[str, set[str]] = {}

    def _of(self, folder: str) -> list[str]:
        if self._given:
            places = [os.path.normpath(os.path.join(self._given, os.path.relpath(folder, self._base)))]
        else:
            places = [*_mirrors(folder), folder]
        places = list(filter(is_folder, places))
        for place in set(places) - self.texts.keys():
            names = (entry.name for entry in folders.entries(place))
            self.texts[place] = {name for name in names if name.lower().endswith(".txt")}
        return places


def _mirrors(folder: str) -> list[str]:
    """`folder` with `labels` in place of its last `images`."""
    parts = folder.split(os.sep)
    for last in reversed(range(len(parts))):
        if parts[last].lower() in _IMAGE_FOLDERS:
            return [os.sep.join([*parts[:last], name, *parts[last + 1 :]]) for name in ("labels", "Labels")]
    return []


def _paired(images: Iterable[str], places: _LabelFolders) -> tuple[dict[str, str | None], list[str]]:
    """Each image's label file, and the label files that no image has."""
    labels: dict[str, str | None] = {}
    for path in images:
        folder, name = os.path.split(path)
        wanted = os.path.splitext(name)[0] + ".txt"
        found = (os.path.join(place, wanted) for place in places.of(folder) if wanted in places.texts[place])
        labels[path] = next(found, None)
    for label in filter(None, labels.values()):
        places.texts[os.path.dirname(label)].discard(os.path.basename(label))

    # Only a file that is no image's by its exact name may be one's by another spelling.
    free = collections.defaultdict(list)
    for place, names in places.texts.items():
        for name in sorted(names):
            free[place, loose(name[: -len(".txt")])].append(os.path.join(place, name))
    respelled = []
    for path in [path for path, label in labels.items() if label is None] if free else []:
        folder, name = os.path.split(path)
        keys = [
            (place, loose(each)) for place in places.of(folder) for each in (name, os.path.splitext(name)[0])
        ]
        if key := next((key for key in keys if len(free.get(key, ())) == 1), None):
            (labels[path],) = free.pop(key)
            respelled.append(labels[path])
    if respelled:
        _LOG.info(
            "Found %s under another spelling, such as %s", counted(len(respelled), "label file"), respelled[0]
        )
    unused = [path for paths in free.values() for path in paths]
    return labels, sorted(path for path in unused if not _NO_LABELS.fullmatch(os.path.basename(path)))


def _warn_of_shared(labels: dict[str, str | None]) -> None:
    owners: dict[str, str] = {}
    for path, label in labels.items():
        if label and owners.setdefault(label, path) != path:
            warn(
                f"{owners[label]} and {path} both get the objects in {label}. If they are different photos, "
                "rename one."
            )
