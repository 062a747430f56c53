"""The features that hold an image and its labels, under Model Garden's keys."""

from collections.abc import Sequence
from typing import Any

from official_inputs.files.examples import strings, wholes
from official_inputs.files.images.pictures import Stored

IMAGE_KEY, LABEL_KEY, CLASS_NAME_KEY = "image/encoded", "image/class/label", "image/class/text"
# With their types in a schema.
IMAGE_FEATURES = {
    IMAGE_KEY: "string",
    "image/format": "string",
    "image/filename": "string",
    "image/width": "int64",
    "image/height": "int64",
}


def image_features(stored: Stored, name: str | bytes) -> dict[str, Any]:
    return dict(zip(IMAGE_FEATURES, (stored.encoded, stored.format, name, *stored.size), strict=True))


def label_features(labels: Sequence[int], class_names: Sequence[str] | None) -> dict[str, Any]:
    """`class_names` has the name of each of the `labels`, or is None if the classes have none."""
    names = {} if class_names is None else {CLASS_NAME_KEY: strings(class_names)}
    return {LABEL_KEY: wholes(labels), **names}
