"""Gives a folder of validation images the training data's labels, also where it lacks a class."""

import os
from collections.abc import Sequence

from official.core.config_definitions import DataConfig

from official_inputs.errors import DataError, warn
from official_inputs.files.finding import SHARD_NAME, find_files
from official_inputs.files.images.class_lists import CLASSES_SUFFIX, read_class_list
from official_inputs.files.images.recognising import images_at
from official_inputs.files.storage import is_remote
from official_inputs.garden.reading import is_multilabel
from official_inputs.sources.images import Images
from official_inputs.sources.opening import labels_at


def images_of(data: DataConfig) -> str | None:
    return images_at(data.input_path, data.get("split")) if data.input_path else None


def like_training(data: DataConfig, train: DataConfig) -> DataConfig:
    """`data`, or if it names images, a copy that reads their labels as `train` does."""
    if data.is_training or not images_of(data):
        return data
    copy = type(data)(data.as_dict())
    changes = {"classes": data.get("classes") or classes_of(train), "is_multilabel": is_multilabel(train)}
    copy.override(changes, is_strict=False)  # Model Garden's own config has no `classes`.
    if not changes["classes"]:
        warn(
            f"The classes of {images_of(data)} are numbered in sorted order, since the training data names "
            "none. If it has other labels, give validation_data.classes a file with a name on each line."
        )
    return copy


def classes_of(data: DataConfig) -> Sequence[str] | str:
    """Those of the config, of its images, or of the list that `convert images` left beside its records."""
    if data.get("classes"):
        return data.classes
    if path := images_of(data):
        return Images(path, labels=labels_at(path, is_multilabel(data))).class_names
    if not isinstance(data.input_path, str) or not data.input_path or is_remote(data.input_path):
        return ()
    try:
        shard = SHARD_NAME.fullmatch(find_files(data.input_path, data.get("split"))[0])
    except DataError:  # An evaluation needs no training data.
        return ()
    beside = shard and shard["stem"].removesuffix("-") + CLASSES_SUFFIX
    return read_class_list(beside) if beside and os.path.isfile(beside) else ()
