"""Images as Model Garden's classification records."""

import collections
import dataclasses
import functools
from collections.abc import Iterator

from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.errors import DataError
from official_inputs.files.examples import record_of
from official_inputs.files.images import class_lists, depths, pictures
from official_inputs.files.images.image_records import Converted, converted
from official_inputs.files.images.labelled import LabelledImage, LabelledSet
from official_inputs.files.images.listing import example_of, labels_of


@dataclasses.dataclass
class Written:
    per_class: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    images: int = 0
    encoded_anew: int = 0
    left_out: list[str] = dataclasses.field(default_factory=list)


def write_classification_records(
    dataset: LabelledSet,
    classes: list[str],
    output: Output,
    shrinking: Shrinking,
    bits: int | None,
    num_shards: int | None,
) -> Written:
    written, labels, images = Written(), labels_of(classes), dataset.images
    convert, dark = functools.partial(_converted, labels, shrinking, bits), {}

    def records() -> Iterator[bytes]:
        for result, image in zip(converted(convert, images), images, strict=True):
            written.left_out += result.left_out
            if result.dark_bits:
                dark[image.name] = result.dark_bits
            if result.record:
                written.images += 1
                written.per_class.update(image.class_names or ())
                written.encoded_anew += not result.is_original
                yield result.record
        written.left_out = [each.message for each in dataset.left_out] + sorted(written.left_out)
        if not written.images:
            first = f" The first: {written.left_out[0]}" if written.left_out else ""
            raise DataError(f"No image could be converted. Check --input.{first}")

    companions = {class_lists.CLASSES_SUFFIX: class_lists.class_list_text(classes)} if classes else {}
    output.write(records(), lambda: companions, num_shards=num_shards, count=len(images))
    depths.warn_of_dark(dark)
    return written


def _converted(
    labels: dict[str, int], shrinking: Shrinking, bits: int | None, image: LabelledImage, may_keep: bool
) -> Converted:
    try:
        stored, found = shrinking.stored(pictures.read_file(image.path), bits, may_keep=may_keep)
    except ValueError as error:
        return Converted(left_out=[f"{image.name}: {error}"])
    return dataclasses.replace(found, record=record_of(example_of(image, stored, labels)))
