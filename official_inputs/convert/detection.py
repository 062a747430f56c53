"""Annotated images as Model Garden's detection records."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from official_inputs.convert.annotated_images import Conversion, Reading, load
from official_inputs.convert.outcome import Outcome
from official_inputs.convert.shards import Output
from official_inputs.errors import DataError, StorageError, counted, warn
from official_inputs.files.examples import floats, record_of, strings, wholes
from official_inputs.files.images import pictures
from official_inputs.files.images.image_features import image_features
from official_inputs.files.images.image_files import Found
from official_inputs.files.images.image_records import Converted
from official_inputs.info.label_maps import label_map_text
from official_inputs.ops.limits import OVERHANG

_LOG = logging.getLogger(__name__)

LABEL_MAP_SUFFIX = "_label_map.pbtxt"


@dataclasses.dataclass
class Annotation:
    """One object in an image.

    `box` is left, top, right, bottom. `mask` makes an array for a height and a width. `note` says what was
    made of the file's entry, where that is not plain.
    """

    TURNED: ClassVar[str] = "with a rotation got the upright box around the turned one"
    ONLY_A_BOX: ClassVar[str] = "with no polygon got no mask, which matters only with include_mask=True"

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
    """An image file and its objects. `size` is the width and height that the annotations give, if any.

    The boxes are in pixels, unless they are `in_fractions` of the image's sides.
    """

    name: str
    file: Found | ValueError
    source_id: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = dataclasses.field(default_factory=list)
    in_fractions: bool = False

    @property
    def path(self) -> str:
        return self.file.path if isinstance(self.file, Found) else ""


@dataclasses.dataclass
class AnnotatedSet:
    """The images to convert, and their classes' names by id.

    `images` is read once. `left_out` has one line for each annotation that can't be used,
    beginning with its file's name, and may grow while `images` is read.
    """

    images: Iterable[AnnotatedImage]
    count: int
    class_names: dict[int, str]
    left_out: list[str]
    has_annotations: bool
    has_masks: bool
    sizes: Iterable[tuple[str, tuple[int, int]]] = ()
    turned_like: str = ""  # As in `Reading`.
    id_offset: int = 0  # What was added to the annotations' own class ids.

    @classmethod
    def in_pixels(
        cls,
        images: list[AnnotatedImage],
        names: dict[int, str],
        left_out: list[str],
        *,
        has_annotations: bool,
    ) -> "AnnotatedSet":
        """The set of a format whose annotations name their images, and give boxes in pixels."""
        boxes = [each.box for image in images for each in image.annotations]
        if boxes and all(0 <= edge <= 1 for box in boxes for edge in box[:2]) and np.nanmax(boxes) <= 2:
            raise DataError(
                "All boxes lie from 0 to 1, but they have to be in pixels. Multiply them by each image's "
                "size."
            )
        _warn_of_repeats(images)
        has_masks = any(each.mask for image in images for each in image.annotations)
        sizes = ((image.path, image.size) for image in images if image.size)
        return cls(images, len(images), names, left_out, has_annotations, has_masks, sizes)


def write_detection_records(
    dataset: AnnotatedSet, output: Output, reading: Reading, num_shards: int | None
) -> Outcome:
    convert = functools.partial(_converted, dataset.class_names, dataset.has_masks)
    reading = dataclasses.replace(reading, turned_like=dataset.turned_like)
    conversion, notes = Conversion(convert, reading, dataset.sizes), collections.Counter[str]()
    outcome = conversion.outcome

    def images() -> Iterator[AnnotatedImage]:
        for image in dataset.images:
            notes.update(each.note for each in image.annotations if each.note)
            yield image

    def records() -> Iterator[bytes]:
        yield from conversion.records(images(), dataset.count)
        outcome.left_out[:0] = dataset.left_out
        if not outcome.images:
            raise DataError(f"No image could be converted. Check the paths.{outcome.first_left_out}")
        if dataset.has_annotations and not outcome.objects:
            raise DataError(
                f"No annotation could be used, so all images would pass for empty.{outcome.first_left_out}"
            )
        outcome.refuse_great_loss(output, len(outcome.left_out))

    companions = {LABEL_MAP_SUFFIX: label_map_text(dataset.class_names, dataset.id_offset)}
    output.write(records(), companions, num_shards=num_shards, count=dataset.count)
    for note, count in notes.items():
        _LOG.info("%s %s.", counted(count, "annotation"), note)
    conversion.warn_of_guesses("boxes")
    return outcome


def _warn_of_repeats(images: list[AnnotatedImage]) -> None:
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
    try:
        if not isinstance(image.file, Found):
            raise image.file
        stored, result = load(image.path, image.size, reading, may_keep=may_keep)
    except StorageError:
        raise
    except ValueError as error:
        parts = ["the image", *(each.name for each in image.annotations)]
        return Converted(left_out=[f"{image.name}: {part}: {error}" for part in parts])

    width, height = stored.size
    kept, boxes, left_out = [], [], result.left_out
    for each in image.annotations:
        given = np.array(each.box) / (1 if image.in_fractions else [width, height, width, height])
        box = np.clip(given, 0, 1)
        if all(box[:2] < box[2:]) and all(abs(given - box) <= OVERHANG):  # False for NaN too.
            kept.append(each)
            boxes.append(box)
        else:
            left_out.append(f"{image.name}: {each.name}: its box is empty, inverted or outside the image")
    left, top, right, bottom = np.reshape(boxes, (-1, 4)).T
    areas = (right - left) * (bottom - top) * width * height
    masks = [_mask(each, height, width, image.name, left_out) for each in kept] if with_masks else []
    if image.in_fractions and masks:  # Such formats give no area, and COCO's metrics go by the mask's.
        areas = [mask.pixels or area for mask, area in zip(masks, areas, strict=True)]
    features = {
        "source_id": image.source_id,
        "object/bbox/xmin": floats(left),
        "object/bbox/ymin": floats(top),
        "object/bbox/xmax": floats(right),
        "object/bbox/ymax": floats(bottom),
        "object/class/label": wholes([each.class_id for each in kept]),
        "object/class/text": strings([names[each.class_id] for each in kept]),
        "object/area": floats([each.area or area for each, area in zip(kept, areas, strict=True)]),
        "object/is_crowd": wholes([int(each.is_crowd) for each in kept]),
        "object/difficult": wholes([int(each.difficult) for each in kept]),
    }
    if with_masks:
        features["object/mask"] = strings([mask.encoded for mask in masks])
    result.record = record_of(image_features(stored, image.name) | {"image": features})
    result.objects = len(kept)
    result.may_be_turned &= bool(image.annotations)
    return result


class _Mask(NamedTuple):
    encoded: bytes = b""
    pixels: int = 0


def _mask(annotation: Annotation, height: int, width: int, file_name: str, left_out: list[str]) -> _Mask:
    """The mask as a PNG, or an empty string if it is unusable.

    The box then stays usable, and only a parser that needs the mask fails.
    """
    if annotation.note == Annotation.ONLY_A_BOX:
        return _Mask()
    try:
        if annotation.mask is None:
            raise ValueError("it has none")
        mask = annotation.mask(height, width)
        return _Mask(pictures.as_png(Image.fromarray(mask)), int(np.count_nonzero(mask)))
    except ValueError as error:
        left_out.append(f"{file_name}: the mask of {annotation.name}: {error}")
        return _Mask()
