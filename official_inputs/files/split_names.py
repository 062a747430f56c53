"""What the names of files and folders stand for: a split, images, or their annotations."""

import re
from collections.abc import Collection, Iterable

ALL = "all"  # As a split, it takes several as one.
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


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_of(name: str) -> str | None:
    """The split that a word of `name` stands for."""
    return next((_SPLITS[word] for word in words_of(name) if word in _SPLITS), None)


def telling_words(name: str) -> frozenset[str]:
    """The words of `name` that say more than "the training images, version b"."""
    return frozenset(word for word in words_of(name) if word[1:]) - {*_SPLITS, *_IMAGES, *_FILLERS}


def is_split(name: str) -> bool:
    return bool(split_of(name)) and not telling_words(name)


def splits_among(names: Iterable[str]) -> list[str]:
    """Names that differ in their split and in nothing that matters, unlike "bullet train" and "test tube"."""
    groups: dict[frozenset[str], list[str]] = {}
    for name in filter(split_of, names):
        groups.setdefault(telling_words(name), []).append(name)
    return next((group for group in groups.values() if len(set(map(split_of, group))) > 1), [])


def holds_annotations(name: str) -> bool:
    """Whether `name` says "masks" or the like and no more, unlike the class "with mask"."""
    return frozenset() < telling_words(name) <= _ANNOTATIONS


def images_and_annotations(names: Collection[str]) -> tuple[str, str] | None:
    """A name that says only "images" or a split, and one for its annotations, if there are both."""
    for annotations in filter(holds_annotations, names):
        for name in names:
            is_its_split = split_of(name) and split_of(name) == split_of(annotations)
            if not telling_words(name) and (is_its_split or _IMAGES & set(words_of(name))):
                return name, annotations
    return None
