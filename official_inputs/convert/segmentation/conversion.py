"""Images and their masks as Model Garden's segmentation records."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from PIL import Image

from official_inputs.convert.annotated_images import Conversion, Reading, load
from official_inputs.convert.outcome import Outcome
from official_inputs.convert.segmentation.classes import TABLE_SUFFIX, MaskClasses
from official_inputs.convert.segmentation.codes import read_mask, runs_of
from official_inputs.convert.segmentation.pairs import Pair
from official_inputs.convert.shards import Output
from official_inputs.errors import DataError, StorageError
from official_inputs.files.examples import record_of
from official_inputs.files.images import pictures
from official_inputs.files.images.image_features import image_features
from official_inputs.files.images.image_records import Converted
from official_inputs.info import class_lists

SUFFIXES = (class_lists.CLASSES_SUFFIX, TABLE_SUFFIX)


def write_segmentation_records(
    pairs: list[Pair],
    unpaired: list[str],
    classes: MaskClasses,
    threshold: int | None,
    output: Output,
    reading: Reading,
    num_shards: int | None,
) -> Outcome:
    conversion = Conversion(functools.partial(_converted, classes, threshold), reading, _sizes(pairs))
    outcome = conversion.outcome

    def records() -> Iterator[bytes]:
        yield from conversion.records(pairs, len(pairs))
        if not outcome.images:
            raise DataError(
                f"No image could be converted. Check --images and --masks.{outcome.first_left_out}"
            )
        outcome.left_out[:0] = unpaired
        outcome.refuse_great_loss(output, len(outcome.left_out))

    companions = class_lists.class_list_file(classes.names) | {TABLE_SUFFIX: classes.table_text()}
    output.write(records(), companions, num_shards=num_shards, count=len(pairs))
    conversion.warn_of_guesses("masks")
    return outcome


def _sizes(pairs: list[Pair]) -> Iterator[tuple[str, tuple[int, int]]]:
    for pair in pairs:
        if mask := pictures.header_at(pair.mask):
            yield pair.path, mask.size


def _converted(
    classes: MaskClasses, threshold: int | None, reading: Reading, pair: Pair, may_keep: bool
) -> Converted:
    try:
        mask = read_mask(pair.mask, threshold)
        labels = _labels(mask.by_colour() if classes.by_colour else mask.codes, classes)
    except StorageError:
        raise
    except ValueError as error:
        return Converted(left_out=[f"{pair.name}: its mask {pair.mask}: {error}"])
    height, width = labels.shape
    if mask.was_turned:  # It has the photo's EXIF data, so both are turned.
        reading = dataclasses.replace(reading, apply_exif=True)
    try:
        stored, result = load(pair.path, (width, height), reading, may_keep=may_keep)
    except StorageError:
        raise
    except ValueError as error:
        return Converted(left_out=[f"{pair.name}: {error}"])
    # Grey, since TensorFlow would decode a palette's indexes to the brightness of their colours.
    features = {"encoded": pictures.as_png(Image.fromarray(labels)), "format": "png"}
    result.record = record_of(image_features(stored, pair.name) | {"image/segmentation/class": features})
    return result


def _labels(codes: np.ndarray, classes: MaskClasses) -> np.ndarray:
    distinct, places, lengths = runs_of(codes)
    for code in distinct.tolist():
        if code not in classes.labels:
            raise ValueError(f"it has {classes.spelled(code)}, which is not among the classes")
    labels = np.array([classes.labels[code] for code in distinct.tolist()], np.uint8)
    return np.repeat(labels[places], lengths).reshape(codes.shape)
