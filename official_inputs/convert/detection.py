"""Annotated images as Model Garden's detection records."""

import collections
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from PIL import Image

from official_inputs.convert import orientations
from official_inputs.convert.shards import Output
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.examples import Feature, serialized
from official_inputs.files.images import depths, pictures
from official_inputs.files.images.image_files import Found
from official_inputs.files.images.image_records import Converted, converted
from official_inputs.ops.limits import OVERHANG
from official_inputs.parsers.vision.label_maps import label_map_text

_LOG = logging.getLogger(__name__)

LABEL_MAP_SUFFIX = "_label_map.pbtxt"


@dataclasses.dataclass
class Annotation:
    """One object in an image.

    `box` is left, top, right, bottom, in pixels. `mask` makes an array for a height and a width. `note`
    says how a box that the file doesn't give was worked out.
    """

    TURNED: ClassVar[str] = "with a rotation got the upright box around the turned one"

    name: str
    class_id: int
    box: tuple[float, ...]
    area: float | None = None
    is_crowd: bool = False
    difficult: bool = False
    mask: Callable[[int, int], np.ndarray] | None = None
    note: str = ""


def turn_in(rotation: object) -> float:
    """The degrees of an attribute `rotation`, or 0 if it is a label of the user's own, such as "left"."""
    try:
        return float(str(rotation)) % 180
    except ValueError:
        return 0


def turned_corners(box: tuple[float, ...], degrees: float) -> np.ndarray:
    """The x and y of the box's corners, after a clockwise turn about its centre."""
    corners = np.array(box)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    cos, sin, centre = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), corners.mean(0)
    return np.round((corners - centre) @ [[cos, sin], [-sin, cos]] + centre, 6)


@dataclasses.dataclass
class AnnotatedImage:
    """An image file and its objects. `size` is the width and height that the annotations give, if any."""

    name: str
    file: Found | ValueError
    source_id: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = dataclasses.field(default_factory=list)

    @property
    def path(self) -> str:
        return self.file.path if isinstance(self.file, Found) else ""


@dataclasses.dataclass
class AnnotatedSet:
    """The images to convert, and their classes' names by id.

    `left_out` has one line for each annotation that can't be used, beginning with its file's name.
    """

    images: list[AnnotatedImage]
    class_names: dict[int, str]
    left_out: list[str]
    has_annotations: bool


@dataclasses.dataclass(frozen=True)
class Reading:
    """What `--apply_exif` and `--bits` say."""

    apply_exif: bool | None = None
    bits: int | None = None


@dataclasses.dataclass
class Written:
    images: int = 0
    objects: int = 0
    left_out: list[str] = dataclasses.field(default_factory=list)


def write_detection_records(
    dataset: AnnotatedSet, output: Output, reading: Reading, num_shards: int | None
) -> Written:
    boxes = [each.box for image in dataset.images for each in image.annotations]
    if boxes and all(0 <= edge <= 1 for box in boxes for edge in box[:2]) and np.nanmax(boxes) <= 2:
        raise DataError(
            "All boxes lie from 0 to 1, but they have to be in pixels. Multiply them by each image's size."
        )
    written = Written(left_out=list(dataset.left_out))
    with_masks = any(each.mask for image in dataset.images for each in image.annotations)
    convert = functools.partial(_converted, dataset.class_names, with_masks)
    sizes = ((image.path, image.size) for image in dataset.images if image.size)
    usual_reading = functools.cache(lambda: orientations.usual_reading(sizes))
    guessed, dark = [], {}

    def records() -> Iterator[bytes]:
        results = converted(functools.partial(convert, reading), dataset.images)
        for result, image in zip(results, dataset.images, strict=True):
            if result.may_be_turned:
                guessed.append(image.name)
                if usual_reading():
                    result = convert(dataclasses.replace(reading, apply_exif=True), image, False)
            if result.dark_bits:
                dark[image.name] = result.dark_bits
            written.left_out += result.left_out
            if result.record:
                written.images, written.objects = written.images + 1, written.objects + result.objects
                yield result.record
        first = f" The first: {written.left_out[0]}" if written.left_out else ""
        if not written.images:
            raise DataError(f"No image could be converted. Check --annotations and --images.{first}")
        if dataset.has_annotations and not written.objects:
            raise DataError(f"No annotation could be used, so all images would pass for empty.{first}")

    companions = {LABEL_MAP_SUFFIX: label_map_text(dataset.class_names)}
    output.write(records(), lambda: companions, num_shards=num_shards, count=len(dataset.images))
    _tell_of_guesses(dataset.images)
    orientations.warn_of_guess(guessed, usual_reading() if guessed else None)
    depths.warn_of_dark(dark)
    return written


def _tell_of_guesses(images: list[AnnotatedImage]) -> None:
    notes = collections.Counter(each.note for image in images for each in image.annotations if each.note)
    for note, count in notes.items():
        _LOG.info("%s %s.", counted(count, "annotation"), note)
    owners: dict[str, AnnotatedImage] = {}
    repeats = [image for image in images if image.path and owners.setdefault(image.path, image) is not image]
    if repeats:
        warn(
            f"{counted(len(repeats), 'record')} got an image that another holds too, such as "
            f"{repeats[0].path} under the ids {owners[repeats[0].path].source_id} and "
            f"{repeats[0].source_id}. Each has only its own objects. If it is one image, join them, and if "
            "not, correct a name."
        )


def _converted(
    names: dict[int, str], with_masks: bool, reading: Reading, image: AnnotatedImage, may_keep: bool
) -> Converted:
    result = Converted()
    try:
        encoded, image_format, (width, height) = _load(image, reading, result, may_keep=may_keep)
    except ValueError as error:
        parts = ["the image", *(each.name for each in image.annotations)]
        return Converted(left_out=[f"{image.name}: {part}: {error}" for part in parts])

    kept, boxes, left_out = [], [], result.left_out
    for each in image.annotations:
        given = np.array(each.box) / [width, height, width, height]
        box = np.clip(given, 0, 1)
        if all(box[:2] < box[2:]) and all(abs(given - box) <= OVERHANG):  # False for NaN too.
            kept.append(each)
            boxes.append(box)
        else:
            left_out.append(f"{image.name}: {each.name}: its box is empty, inverted or outside the image")
    left, top, right, bottom = np.reshape(boxes, (-1, 4)).T
    box_areas = (right - left) * (bottom - top) * width * height
    features: dict[str, Feature] = {
        "encoded": ("bytes", [encoded]),
        "format": ("bytes", [image_format.encode()]),
        "filename": ("bytes", [os.fsencode(image.name)]),
        "source_id": ("bytes", [image.source_id.encode()]),
        "height": ("int64", [height]),
        "width": ("int64", [width]),
        "object/bbox/xmin": ("float", left),
        "object/bbox/ymin": ("float", top),
        "object/bbox/xmax": ("float", right),
        "object/bbox/ymax": ("float", bottom),
        "object/class/label": ("int64", [each.class_id for each in kept]),
        "object/class/text": ("bytes", [names[each.class_id].encode() for each in kept]),
        "object/area": ("float", [each.area or area for each, area in zip(kept, box_areas, strict=True)]),
        "object/is_crowd": ("int64", [int(each.is_crowd) for each in kept]),
        "object/difficult": ("int64", [int(each.difficult) for each in kept]),
    }
    if with_masks:
        features["object/mask"] = (
            "bytes",
            [_mask(each, height, width, image.name, left_out) for each in kept],
        )
    record = serialized({f"image/{key}": feature for key, feature in features.items()})
    return dataclasses.replace(result, record=record, objects=len(kept))


def _mask(annotation: Annotation, height: int, width: int, file_name: str, left_out: list[str]) -> bytes:
    """The mask as a PNG, or an empty string if it is unusable.

    The box then stays usable, and only a parser that needs the mask fails.
    """
    try:
        if annotation.mask is None:
            raise ValueError("it has none")
        return pictures.as_png(Image.fromarray(annotation.mask(height, width)))
    except ValueError as error:
        left_out.append(f"{file_name}: the mask of {annotation.name}: {error}")
        return b""


def _load(image: AnnotatedImage, reading: Reading, result: Converted, *, may_keep: bool) -> pictures.Stored:
    """The file's bytes, encoded anew only where TensorFlow would not show what was annotated.

    What it finds out about the image goes into `result`.
    """
    if not isinstance(image.file, Found):
        raise image.file
    original = pictures.read_file(image.path)
    picture = pictures.opened(encoded := depths.stretched(original, reading.bits))
    size, is_turned = picture.size, orientations.was_turned(picture, image.size)
    upright = bool(reading.apply_exif if is_turned is None else is_turned)
    stored = pictures.for_tensorflow(encoded, picture, upright=upright, may_keep=may_keep)
    if image.size not in (None, stored.size):
        raise ValueError(f"the annotations are for a size of {image.size}, but the image has {size}")
    result.is_original = stored.encoded is original
    result.may_be_turned = is_turned is None and reading.apply_exif is None and bool(image.annotations)
    result.dark_bits = 0 if reading.bits else depths.dark_bits(encoded, picture)
    return stored
