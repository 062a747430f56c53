"""Lists folders of images and annotations, and tells what their names stand for."""

import os
import re
from collections.abc import Collection, Iterable, Iterator

from official_inputs.files.retrying import patiently

# What macOS, Windows and Synology's servers leave in folders of photos.
_HIDDEN = re.compile(r"\..*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)
_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "dev", "valset"], "validation"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}
_IMAGES = {"image", "images", "img", "imgs", "jpegimages", "frames", "rgb"}
_ANNOTATIONS = {
    *("mask", "masks", "label", "labels", "ann", "anns", "annotation", "annotations"),
    *("gt", "truth", "groundtruth", "segmentation", "segmentations", "trimaps"),
}
_FILLERS = {"set", "data", "dataset", "split", "photos", "pictures", "ground", "class", "object", "tr", "ts"}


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


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_of(name: str) -> str | None:
    """The split that a word of `name` stands for."""
    return next((_SPLITS[word] for word in words_of(name) if word in _SPLITS), None)


def _telling(name: str) -> frozenset[str]:
    """The words of `name` that say more than "the training images, version b"."""
    return frozenset(word for word in words_of(name) if word[1:]) - {*_SPLITS, *_IMAGES, *_FILLERS}


def is_split(name: str) -> bool:
    return bool(split_of(name)) and not _telling(name)


def splits_among(names: Iterable[str]) -> list[str]:
    """Names that differ in their split and in nothing that matters, unlike "bullet train" and "test tube"."""
    groups: dict[frozenset[str], list[str]] = {}
    for name in filter(split_of, names):
        groups.setdefault(_telling(name), []).append(name)
    return next((group for group in groups.values() if len(set(map(split_of, group))) > 1), [])


def holds_annotations(name: str) -> bool:
    """Whether `name` says "masks" or the like and no more, unlike the class "with mask"."""
    return frozenset() < _telling(name) <= _ANNOTATIONS


def images_and_annotations(names: Collection[str]) -> tuple[str, str] | None:
    """A name that says only "images" or a split, and one for its annotations, if there are both."""
    for annotations in filter(holds_annotations, names):
        for name in names:
            is_its_split = split_of(name) and split_of(name) == split_of(annotations)
            if not _telling(name) and (is_its_split or _IMAGES & set(words_of(name))):
                return name, annotations
    return None
