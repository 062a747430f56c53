"""The numbers and shapes of annotations: turned boxes, polygons and COCO's run lengths."""

import decimal
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from official_inputs.files.pictures import as_png
from official_inputs.ops.limits import MAX_PIXELS
from official_inputs.problems import Unusable

Box = tuple[float, ...]  # Left, top, right and bottom.
TURNED = "with a rotation got the upright box around the turned one"


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]


def whole_number(value: Any) -> int:
    """1, 1.0 or "1" as an integer. It keeps every digit, as a float would not."""
    if isinstance(value, int):
        return int(value)
    try:
        number = decimal.Decimal(value if isinstance(value, str | float) else "")
        if number == number.to_integral_value() and number.adjusted() < 100:
            return int(number)
    except (decimal.InvalidOperation, OverflowError):
        pass
    raise Unusable(f"{shown(value)} is not a whole number")


def numbers(values: Any, key: str) -> list[float]:
    try:
        if isinstance(values, list):
            return list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        pass
    raise Unusable(f"its {key} {shown(values)} is not a list of numbers")


def degrees_in(rotation: object) -> float:
    """Returns the degrees of an attribute `rotation`, or 0 for a label of the user's own, such as "left"."""
    try:
        return float(str(rotation)) % 180
    except ValueError:
        return 0


def turned_corners(box: Box, degrees: float) -> np.ndarray:
    """Returns the x and y of the box's corners, after a clockwise turn about its centre."""
    corners = np.array(box)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    cos, sin, centre = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), corners.mean(0)
    return np.round((corners - centre) @ [[cos, sin], [-sin, cos]] + centre, 6)


class ImageShapes(NamedTuple):
    """Each object of an image has polygons, the JSON of run lengths, or neither."""

    height: int
    width: int
    polygons: Sequence[Any]
    runs: Sequence[str | None]

    def work(self) -> int:
        """Returns about the bytes of a photo that takes as long to decode."""
        return self.height * self.width * (len(self.runs) + 1) // 16


class EncodedMask(NamedTuple):
    encoded: bytes  # As a PNG.
    pixels: int


def encoded_masks(image: ImageShapes, *, in_fractions: bool) -> list[EncodedMask | Unusable | None]:
    """Returns each object's mask, why its shape makes none, or None if it has no shape."""
    height, width, masks = image.height, image.width, list[EncodedMask | Unusable | None]()
    for polygons, runs in zip(image.polygons, image.runs, strict=True):
        if polygons and in_fractions:
            polygons = [(np.reshape(each, (-1, 2)) * [width, height]).ravel().tolist() for each in polygons]
        if not polygons and not runs:
            masks.append(None)
            continue
        try:
            mask = mask_of(json.loads(runs) if runs else polygons, height, width)
            masks.append(EncodedMask(as_png(Image.fromarray(mask)), int(np.count_nonzero(mask))))
        except Unusable as problem:
            masks.append(problem.with_traceback(None))
    return masks


def mask_of(segmentation: Any, height: int, width: int) -> np.ndarray:
    """Returns polygons in pixels, or run lengths, as an array of 0 and 1."""
    from pycocotools import mask as rle

    if isinstance(segmentation, dict):
        mask = _from_runs(segmentation)
        if mask.shape != (height, width):
            raise Unusable(f"its size is {list(mask.shape)}, and the image's is {[height, width]}")
        return mask
    polygons = polygons_of(segmentation)
    values = np.concatenate(polygons)
    if not np.abs(values).max() < 10 * max(height, width):
        raise Unusable("its polygon has a point that is NaN or far outside")  # pycocotools would crash.
    if values.min() >= 0 and values.max() <= 1:
        raise Unusable("its polygon lies from 0 to 1, but it has to be in pixels")
    runs = rle.merge(rle.frPyObjects(polygons, height, width))
    left, top, across, down = map(int, rle.toBbox(runs))
    # pycocotools stores by columns. To copy all of that into rows would take as long as to draw it.
    mask, box = np.zeros((height, width), np.uint8), np.s_[top : top + down, left : left + across]
    mask[box] = rle.decode(runs)[box]
    return mask


def box_around(segmentation: Any) -> Box:
    if not isinstance(segmentation, dict):
        points = np.concatenate(
            [np.reshape(each[: len(each) // 2 * 2], (-1, 2)) for each in polygons_of(segmentation)]
        )
        return tuple(map(float, (*points.min(0), *points.max(0))))
    mask = _from_runs(segmentation)
    columns, rows = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    if not len(rows):
        raise Unusable("its mask is empty")
    return tuple(map(float, (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))


def polygons_of(segmentation: Any) -> list[list[float]]:
    if not isinstance(segmentation, list):
        raise Unusable(f"its segmentation {str(segmentation)[:40]!r} is neither polygons nor run lengths")
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    # pycocotools would take four numbers for a box.
    polygons = [each for each in (numbers(polygon, "polygon") for polygon in nested) if len(each) >= 6]
    if not polygons:
        raise Unusable("it has no polygon of three points")
    return polygons


def _from_runs(segmentation: dict[str, Any]) -> np.ndarray:
    """Not by pycocotools, which leaves the pixels after the last run as they were in memory."""
    size = list(map(whole_number, numbers(segmentation.get("size"), "size")))
    counts = segmentation.get("counts")
    runs = (
        _unpacked(counts) if isinstance(counts, str) else list(map(whole_number, numbers(counts, "counts")))
    )
    if len(size) != 2 or min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise Unusable(f"its size {size} is no height and width of an image")
    if min(runs, default=0) < 0:
        raise Unusable("one of its runs is negative")
    if sum(runs) != size[0] * size[1]:
        raise Unusable(f"its runs cover {sum(runs):,} pixels, and its size {size} has {size[0] * size[1]:,}")
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return np.ascontiguousarray(np.repeat(values, runs).reshape(size, order="F"))


def _unpacked(text: str) -> Sequence[int]:
    """Each letter has five bits, and one for "more follow". From the fourth, a run counts from two before."""
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        code = ord(letter) - ord("0")
        if not 0 <= code < 64:
            raise Unusable(f"its counts hold {letter!r}, which is no part of run lengths")
        if shift > 64:
            raise Unusable("one of its runs is longer than any image")
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            signed = value - ((code >= 16) << shift)
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
