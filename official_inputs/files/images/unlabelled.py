"""Reads a list only to learn which images it names."""

import logging
from collections.abc import Collection

from official_inputs.files.images.image_tables import read_image_table
from official_inputs.files.images.labelled import Asked, LabelledSet


def read_without_labels(path: str, asked: Asked, classes: Collection[str] = ()) -> LabelledSet:
    """It logs nothing of the columns, or the user would be told that the list's labels are not used."""
    log = logging.getLogger(__package__)
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        return read_image_table(path, asked._replace(labels="none", label_column=None), classes)
    finally:
        log.setLevel(level)
