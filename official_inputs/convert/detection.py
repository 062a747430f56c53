"""Annotated images as Model Garden's detection records."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from official_inputs.convert import pictures
from official_inputs.convert.examples import Feature, serialized
from official_inputs.convert.shards import Output, in_parallel
from official_inputs.errors import DataError
from official_inputs.parsers.vision.label_maps import label_map_text
from official_inputs.parsers.vision.objects import OVERHANG
from official_inputs.progress import progress_bar

LABEL_MAP_SUFFIX = "_label_map.pbtxt"


@dataclasses.dataclass
class Annotation:
    """One object in an image.

    `box` is left, top, right, bottom, in pixels. `mask` makes an array for a height and a width.
    """

    name: str
    class_id: int
    box: tuple[float, ...]
    area: float | None = None
    is_crowd: bool = False
    difficult: bool = False
    mask: Callable[[int, int], np.ndarray] | None = None


@dataclasses.dataclass
class AnnotatedImage:
    """An image file and its objects. `size` is the width and height that the annotations give, if any."""

    name: str
    path: str
    source_id: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class AnnotatedSet:
    """The images to convert, and their classes' names by id.

    `left_out` has one line for each annotation that can't be used, beginning with its file's name.
    """

    images: list[AnnotatedImage]
    class_names: dict[int, str]
    left_out: list[str]


@dataclasses.dataclass
class Written:
    images: int = 0
    objects: int = 0
    left_out: list[str] = dataclasses.field(default_factory=list)


def write_detection_records(dataset: AnnotatedSet, output: Output, num_shards: int | None) -> Written:
    boxes = [each.box for image in dataset.images for each in image.annotations]
    if boxes and all(0 <= edge <= 1 for box in boxes for edge in box[:2]) and np.nanmax(boxes) <= 2:
        raise DataError(
            "All boxes lie from 0 to 1, but they have to be in pixels. Multiply them by each image's size."
        )
    written = Written(left_out=list(dataset.left_out))
    with_masks = any(each.mask for image in dataset.images for each in image.annotations)

    def records() -> Iterator[bytes]:
        results = in_parallel(lambda image: _record(image, dataset.class_names, with_masks), dataset.images)
        for record, objects, left_out in progress_bar(
            "Converting", iterable=results, total=len(dataset.images), unit="image"
        ):
            written.left_out += left_out
            if record:
                written.images, written.objects = written.images + 1, written.objects + objects
                yield record
        if not written.images:
            first = f" The first: {written.left_out[0]}" if written.left_out else ""
            raise DataError(f"No image could be converted. Check --annotations and --images.{first}")

    companions = {LABEL_MAP_SUFFIX: label_map_text(dataset.class_names)}
    output.write(records(), lambda: companions, num_shards=num_shards, count=len(dataset.images))
    return written


def _record(
    image: AnnotatedImage, names: dict[int, str], with_masks: bool
) -> tuple[bytes | None, int, list[str]]:
    """The record, the number of its objects, and what was left out."""
    try:
        encoded, image_format, (width, height) = _load(image)
    except (OSError, ValueError) as error:
        parts = ["the image", *(each.name for each in image.annotations)]
        return None, 0, [f"{image.name}: {part}: {error}" for part in parts]

    kept, boxes, left_out = [], [], []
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
        "filename": ("bytes", [image.name.encode()]),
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
    return serialized({f"image/{key}": feature for key, feature in features.items()}), len(kept), left_out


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


def _load(image: AnnotatedImage) -> pictures.Stored:
    """The file's bytes, encoded anew only where TensorFlow would not show what was annotated."""
    encoded = pictures.read_file(image.path)
    size = pictures.opened(encoded).size
    # Annotation tools show a photo turned as its EXIF data says, and TensorFlow doesn't turn it.
    stored = pictures.for_tensorflow(encoded, upright=image.size not in (None, size))
    if image.size not in (None, stored.size):
        raise ValueError(f"the annotations are for a size of {image.size}, but the image has {size}")
    return stored
