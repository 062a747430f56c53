"""Lists and reads the image files to predict on. Worker processes import this, with no TensorFlow."""

import logging
import os
import re
from collections.abc import Collection, Sequence

from official_inputs.errors import DataError, StorageError
from official_inputs.files.examples import record_of
from official_inputs.files.finding import is_companion
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.files.images import depths, folders, pictures
from official_inputs.files.images.first_look import Look, look_at
from official_inputs.files.images.image_tables import read_image_table
from official_inputs.files.images.label_cells import several_labels
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet
from official_inputs.files.images.unlabelled import read_without_labels
from official_inputs.info.class_lists import class_name, some_classes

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


def in_list(path: str, asked: Asked, classes: Collection[str], trained_on: str | None = None) -> LabelledSet:
    """The files that a CSV file names, in its order. Unlike in training, a row needs no label.

    The labels are in the column that the model was `trained_on`, if the list has that and no other is asked.
    """
    if asked.labels == "none":
        return read_image_table(path, asked._replace(label_column=None), classes)
    dataset = read_without_labels(path, asked, classes)
    cells = {(column, str(value)) for image in dataset.images for column, value in image.features}
    if not asked.label_column and any(column == trained_on for column, _ in cells):
        asked = asked._replace(label_column=trained_on)
    try:
        labelled = read_image_table(path, asked, classes)
    except DataError:
        # Other columns, such as the patient and the age, are no reason to stop unless one may hold labels.
        words = {word for cell in cells for text in cell for word in (text, *re.split(r"[|,; ]", text))}
        if asked.label_column or any(class_name(word) in classes for word in words):
            raise
        _LOG.info("No column of %s has the model's classes, so there are no scores.", path)
        return dataset
    labels = {each.path: each.class_names for each in labelled.images}
    dataset.images = [each._replace(class_names=labels.get(each.path)) for each in dataset.images]
    return dataset


def named_singly(paths: Sequence[str]) -> LabelledSet:
    return LabelledSet([LabelledImage(path, path, None) for path in paths])


def look(bits: int | None, image: LabelledImage, may_keep: bool) -> Look:
    """The file's own bytes, which an exported model would get too, or else a copy that TensorFlow decodes.

    A 16-bit image is stretched from `bits`, as by the converters.
    """
    if not os.path.isfile(image.path):
        return Look(left_out=["it is a broken link, or no ordinary file"])
    try:
        encoded = depths.stretched(original := pictures.read_file(image.path), bits)
        picture = pictures.opened(encoded)
        if encoded is not original or (may_keep and picture.format in _PREPROCESSED):
            return Look(
                record_of({IMAGE_KEY: encoded}),
                is_original=encoded is original,
                dark_bits=depths.dark_bits(encoded, picture),
                num_bytes=len(encoded),
            )
    except StorageError:
        raise
    except ValueError as error:
        return Look(left_out=[str(error)])
    return look_at(image, may_keep)
