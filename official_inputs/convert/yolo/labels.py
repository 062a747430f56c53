"""Reads a YOLO label file: a line for each object, with its class and a box or a polygon in fractions."""

import collections
import pathlib
import re
from typing import NamedTuple

import numpy as np

from official_inputs.convert import coco_shapes
from official_inputs.files.retrying import patiently
from official_inputs.files.text import not_text

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_MOST_FRACTION = 2  # A larger number is in pixels or in per cent.


class Shape(NamedTuple):
    """One object. `box` is left, top, right, bottom."""

    number: int  # Its class as YOLO counts, from 0.
    box: tuple[float, ...]
    polygon: tuple[float, ...] = ()

    def mask(self, height: int, width: int) -> np.ndarray:
        in_pixels = np.reshape(self.polygon, (-1, 2)) * [width, height]
        return coco_shapes.mask_of([in_pixels.ravel().tolist()], height, width)


def read_labels(path: str, keypoint_values: int) -> dict[Shape | ValueError, list[int]]:
    """A label file's objects, or why a line is none, each with the lines that give it."""
    try:
        text = patiently(path, lambda: pathlib.Path(path).read_text("utf-8-sig"), was_there=False)
    except UnicodeError:
        raise not_text(path, None) from None
    if "\0" in text:
        raise not_text(path, None)
    found = collections.defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if words := _words(line):
            found[_shape(words, keypoint_values)].append(number)
    return found


def _words(line: str) -> list[str]:
    words = line.replace(";", " ").split()
    if "," not in line:
        return words
    # Some tools write numbers as their country does, and others put commas between them.
    joined = " ".join(words)
    return (_DECIMAL_COMMA.sub(".", joined) if len(words) >= 5 else joined).replace(",", " ").split()


def _shape(words: list[str], keypoint_values: int) -> Shape | ValueError:
    try:
        number, *values = map(float, words)
    except ValueError:
        return ValueError(f"{' '.join(words)[:60]!r} is not all numbers")
    if not number.is_integer():
        return ValueError(f"it begins with {words[0]}, which is no class's number")
    if keypoint_values and len(values) not in (4, 4 + keypoint_values):
        return ValueError(f"it has {len(words)} numbers, and kpt_shape asks for {5 + keypoint_values}")
    values = values[:4] if keypoint_values else values
    if len(values) < 4 or len(values) % 2:
        advice = ". If one is a score or a track's id, remove it" * (len(values) == 5)
        advice += ". For keypoints, give kpt_shape in data.yaml" * (len(values) % 3 == 1 and len(values) > 4)
        return ValueError(f"it has {len(words)} numbers, but a box has 5 and a polygon 7, 9 or so on{advice}")
    if not all(abs(value) <= _MOST_FRACTION for value in values):
        return ValueError("its numbers have to be fractions from 0 to 1. Divide pixels by the image's size")
    if len(values) == 4:
        x, y, width, height = values
        return Shape(int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    xs, ys = values[::2], values[1::2]
    return Shape(int(number), (min(xs), min(ys), max(xs), max(ys)), tuple(values))
