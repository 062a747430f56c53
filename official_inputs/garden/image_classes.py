"""Gives a folder of validation images the training data's labels, also where it lacks a class."""

from collections.abc import Sequence
from typing import cast

from official.core.config_definitions import DataConfig

from official_inputs.files.images.recognising import images_at
from official_inputs.garden.companions import companion_of
from official_inputs.garden.reading import image_arguments, is_multilabel
from official_inputs.info.class_lists import CLASSES_SUFFIX, read_class_list
from official_inputs.sources.images import Images
from official_inputs.sources.opening import for_other_split, source_at


def images_of(data: DataConfig) -> str | None:
    return images_at(data.input_path, data.get("split")) if data.input_path else None


def like_training(data: DataConfig, train: DataConfig) -> DataConfig:
    """`data`, or if it names images, a copy that reads their labels as `train` does."""
    if data.is_training or not (path := images_of(data)):
        return data
    inherited = (
        image_arguments(train) if path == images_of(train) else for_other_split(path, image_arguments(train))
    )
    changes = {name: data.get(name) or value for name, value in inherited.items() if value}
    copy = type(data)(data.as_dict())
    # Not strictly, since Model Garden's config lacks our fields.
    copy.override(changes | {"is_multilabel": is_multilabel(train)}, is_strict=False)
    if copy.get("classes") or path == images_of(train):
        return copy
    if not (classes := _classes_of(train)):
        raise ValueError(
            f"The training data doesn't name its classes, so nothing tells which label each class of {path} "
            "has. Set task.validation_data.classes to a file with a name on each line, from label 0 on."
        )
    copy.override({"classes": classes}, is_strict=False)
    return copy


def _classes_of(data: DataConfig) -> Sequence[str]:
    """Those of its images, or of the list that `convert images` left beside its records."""
    if path := images_of(data):
        source = source_at(path, of_images=image_arguments(data), is_multilabel=is_multilabel(data))
        return cast(Images, source).class_names
    beside = companion_of(data, CLASSES_SUFFIX)
    return read_class_list(beside) if beside else ()
