"""From a folder or a list to its images and their examples, for `convert images` and `oi.Images`."""

import hashlib
import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from official_inputs.errors import DataError, warn
from official_inputs.files.images.image_features import image_features, label_features
from official_inputs.files.images.image_folders import read_image_folders
from official_inputs.files.images.image_tables import read_image_table
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet, OnDoubt
from official_inputs.files.images.pictures import Stored
from official_inputs.info.class_lists import in_label_order


def refuse_unused(path: str, asked: Asked) -> None:
    """Raises for an option that would be ignored."""
    for name in ("images", "path_column", "label_column"):
        if getattr(asked, name) and os.path.isdir(path):
            raise ValueError(f"--{name} goes with a CSV file, and {path} is a folder")
    if asked.label_column and asked.labels == "none":
        raise ValueError("--label_column would be ignored with --labels=none")


def list_images(path: str, asked: Asked, known: Sequence[str], on_doubt: OnDoubt = warn) -> LabelledSet:
    """The images in the order of their records. `known` has the classes, if the user has named them."""
    if os.path.isdir(path):
        dataset = read_image_folders(path, asked.labels, known, on_doubt)
        dataset.images.sort(key=lambda image: image.name)
    else:
        dataset = read_image_table(path, asked, known, on_doubt)
    placed = (LabelledImage(*image[:-1], place) for place, image in enumerate(dataset.images))
    dataset.images = sorted(placed, key=lambda image: shuffle_key(image.name))
    return dataset


def shuffle_key(name: str) -> bytes:
    """The sort key that shuffles the images: a hash of the name, so the order is the same on any machine."""
    return hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()


def classes_of(
    path: str, dataset: LabelledSet, known: Sequence[str], known_from: str, on_doubt: OnDoubt = warn
) -> list[str]:
    """The class names in the order of their labels."""
    if known:
        used = {name for image in dataset.images for name in image.class_names or ()}
        if unknown := sorted(used - set(known)):
            raise DataError(
                f"{path} has {some_classes(unknown)}, which {known_from} lacks. Correct the name, or add it "
                "at the end of the list."
            )
        return list(known)
    classes = in_label_order(dataset.class_names, on_doubt)
    if len(classes) == 1:
        inner = {os.path.dirname(image.name) for image in dataset.images} if os.path.isdir(path) else ()
        (on_doubt if len(inner) > 1 else warn)(
            f"{classes[0]!r} is the only class. If it holds the classes' folders, give that folder itself."
        )
    return classes


def some_classes(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"the {'classes' if names[1:] else 'class'} {shown}"


def example_of(image: LabelledImage, stored: Stored, labels: Mapping[str, int]) -> dict[str, Any]:
    """The image's example, under Model Garden's keys."""
    example = image_features(stored, os.fsencode(image.name))
    if image.class_names is not None:
        names = sorted(image.class_names, key=labels.__getitem__)
        example |= label_features([labels[name] for name in names], names)
    return example | dict(image.features)
