"""Lists and reads the image files to predict on. Worker processes import this, with no TensorFlow."""

import contextlib
import logging
import os
from collections.abc import Collection, Sequence

from official_inputs.errors import DataError, warn
from official_inputs.files.examples import record_of
from official_inputs.files.finding import is_companion
from official_inputs.files.images import folders, pictures
from official_inputs.files.images.first_look import Look, look_at
from official_inputs.files.images.image_features import IMAGE_KEY
from official_inputs.files.images.image_tables import read_image_table
from official_inputs.files.images.label_cells import several_labels
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet
from official_inputs.files.images.listing import some_classes
from official_inputs.info.class_lists import class_name

_LOG = logging.getLogger(__name__)

_PREPROCESSED = ("JPEG", "MPO", "PNG")


def in_folder(root: str, classes: Collection[str], *, several: bool) -> LabelledSet:
    """All files below `root`, by name. Its folders are labels if any is named like one of the `classes`."""
    names = [entry.name for entry in folders.entries(root) if entry.is_dir()]
    labels = {name: (class_name(name),) for name in names} | (
        several_labels(names, classes) if several else {}
    )
    if not any(label in classes for each in labels.values() for label in each):
        if names and classes:
            _LOG.info(
                "The folders in %s are not taken for labels: they would be %s, and the model has %s. "
                "--class_names gives its classes other names.",
                *(root, some_classes(names), some_classes(list(classes))),
            )
        labels = {}
    start = len(os.path.join(root, ""))
    paths = (path for path in folders.files_below(root) if not is_companion(os.path.basename(path)))
    return LabelledSet(
        [LabelledImage(path[start:], path, labels.get(path[start:].partition(os.sep)[0])) for path in paths]
    )


def in_list(path: str, asked: Asked, classes: Collection[str]) -> LabelledSet:
    """The files that a CSV file names, in its order. Unlike in training, a row needs no label."""
    bare = asked._replace(labels="none", label_column=None)
    if asked.labels == "none":
        return read_image_table(path, bare, classes)
    try:
        labelled = read_image_table(path, asked, classes)
    except DataError as error:
        if asked.label_column:
            raise
        dataset = read_image_table(path, bare, classes)
        warn(f"The images are taken without labels. With them: {error}")
        return dataset
    if not labelled.left_out:
        return labelled
    dataset, labels = (
        read_image_table(path, bare, classes),
        {each.path: each.class_names for each in labelled.images},
    )
    dataset.images = [each._replace(class_names=labels.get(each.path)) for each in dataset.images]
    return dataset


def named_singly(paths: Sequence[str]) -> LabelledSet:
    return LabelledSet([LabelledImage(path, path, None) for path in paths])


def look(image: LabelledImage, may_keep: bool) -> Look:
    """The file's own bytes, which an exported model would get too, or else a copy that TensorFlow decodes."""
    if not os.path.isfile(image.path):
        return Look(left_out=["it is a broken link, or no ordinary file"])
    with contextlib.suppress(ValueError):  # `look_at` meets it again, and tells its kinds apart.
        if may_keep and pictures.opened(encoded := pictures.read_file(image.path)).format in _PREPROCESSED:
            return Look(record_of({IMAGE_KEY: encoded}), is_original=True, num_bytes=len(encoded))
    return look_at(image, may_keep)
