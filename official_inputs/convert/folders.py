"""Lists folders of images and annotations, and tells what their names stand for."""

import os
import re
from collections.abc import Iterable, Iterator

# What macOS, Windows and Synology's servers leave in folders of photos.
_HIDDEN = re.compile(r"\..*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)
_SPLITS = {
    **dict.fromkeys(["train", "training", "trainval", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "evaluation", "dev", "valset"], "validation"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}
_IMAGES = {"image", "images", "img", "imgs", "jpegimages"}
_ANNOTATIONS = {
    "mask",
    "masks",
    "label",
    "labels",
    "annotation",
    "annotations",
    "gt",
    "segmentation",
    "trimaps",
}
_FILLERS = {"set", "data", "dataset", "split", "photos", "pictures"}


def entries(folder: str) -> list[os.DirEntry[str]]:
    visible = (entry for entry in os.scandir(folder) if not _HIDDEN.fullmatch(entry.name))
    return sorted(visible, key=lambda entry: entry.name)


def files_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The paths of all files below `folder`. It follows links, except those to a folder `above`."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in entries(folder):
            yield from files_below(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_of(name: str) -> str | None:
    """The split that a word of `name` stands for."""
    return next((_SPLITS[word] for word in words_of(name) if word in _SPLITS), None)


def splits_among(names: Iterable[str]) -> list[str]:
    """Names that differ in their split and in nothing that matters, unlike "bullet train" and "test tube"."""
    groups: dict[frozenset[str], list[str]] = {}
    for name in filter(split_of, names):
        groups.setdefault(frozenset(set(words_of(name)) - {*_SPLITS, *_IMAGES, *_FILLERS}), []).append(name)
    return next((group for group in groups.values() if len(set(map(split_of, group))) > 1), [])


def names_annotations(name: str) -> bool:
    return bool(_ANNOTATIONS & set(words_of(name)))


def images_and_annotations(names: Iterable[str]) -> tuple[str, str] | None:
    """A name that says only "images", and one that says "masks" or the like, if there are both."""
    words = {name: set(words_of(name)) - {*_SPLITS, *_FILLERS} for name in names}
    images = [name for name, own in words.items() if own and own <= _IMAGES]
    return next(((images[0], name) for name in words if images and names_annotations(name)), None)
