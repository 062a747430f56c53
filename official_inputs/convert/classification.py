"""Images as Model Garden's classification records."""

import dataclasses
import functools
import os
from collections.abc import Iterator

from official_inputs.convert.outcome import Outcome
from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.errors import DataError, StorageError
from official_inputs.files.examples import record_of
from official_inputs.files.finding import is_companion
from official_inputs.files.images import depths, pictures
from official_inputs.files.images.image_records import Converted, converted
from official_inputs.files.images.labelled import LabelledImage, LabelledSet
from official_inputs.files.images.listing import example_of
from official_inputs.info import class_lists


def write_classification_records(
    source: str,
    dataset: LabelledSet,
    classes: list[str],
    output: Output,
    shrinking: Shrinking,
    bits: int | None,
    num_shards: int | None,
) -> tuple[Outcome, set[str]]:
    """Returns what became of the images, and the classes that have a record."""
    outcome, written_classes, images = Outcome(), set[str](), dataset.images
    convert = functools.partial(_converted, class_lists.labels_of(classes), shrinking, bits)

    def records() -> Iterator[bytes]:
        for result, image in zip(converted(convert, images), images, strict=True):
            outcome.add(image.name, result)
            if result.record:
                written_classes.update(image.class_names or ())
                yield result.record
        outcome.left_out = [each.message for each in dataset.left_out] + sorted(outcome.left_out)
        if not outcome.images:
            raise DataError(f"No image could be converted. Check --input.{outcome.first_left_out}")
        files = [image.path for image in images] + [each.path for each in dataset.left_out]
        sidecars = sum(is_companion(os.path.basename(path)) for path in files if path != source)
        outcome.refuse_great_loss(output, len(outcome.left_out) - sidecars)

    output.write(records(), class_lists.class_list_file(classes), num_shards=num_shards, count=len(images))
    depths.warn_of_dark(outcome.dark_bits)
    return outcome, written_classes


def _converted(
    labels: dict[str, int], shrinking: Shrinking, bits: int | None, image: LabelledImage, may_keep: bool
) -> Converted:
    try:
        stored, found = shrinking.stored(pictures.read_file(image.path), bits, may_keep=may_keep)
    except StorageError:
        raise
    except ValueError as error:
        return Converted(left_out=[f"{image.name}: {error}"])
    return dataclasses.replace(found, record=record_of(example_of(image, stored, labels)))
