"""Pairs an image's detections with its true objects, to count the mistakes."""

from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from pycocotools import mask as rle

from official_inputs.predicting.examples import Example, Examples

_EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
_UNSCORED = ("image/object/is_crowd", "image/object/difficult")
_NAMES_KEY = "image/object/class/text"
_LEAST_OVERLAP = 0.5


class Truth(NamedTuple):
    boxes: np.ndarray  # x, y, width and height, in pixels.
    labels: list[int]
    is_ignored: list[bool]  # A crowd, or a difficult object.


def has_objects(examples: Examples) -> bool:
    return any(examples.keys.values(_EDGES[0]))


def truth_of(example: Example, size: np.ndarray, label_of: Callable[[str, int], int]) -> Truth:
    """A record's objects. `label_of` takes each one's stored name and label, which may be "" and -1."""
    stored = zip_longest(example.texts(_NAMES_KEY), example.values("image/object/class/label"))
    labels = [label_of(name or "", -1 if label is None else label) for name, label in stored]
    rows = list(zip(labels, *map(example.values, _EDGES), strict=False))
    corners = np.reshape([row[1:] for row in rows], (-1, 4)) * np.tile(size[::-1], 2)
    unscored = {at for key in _UNSCORED for at, mark in enumerate(example.values(key)) if mark}
    is_ignored = [at in unscored or not row[0] for at, row in enumerate(rows)]
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return Truth(boxes, labels[: len(rows)], is_ignored)


def paired(truth: Truth, boxes: np.ndarray, labels: list[int]) -> list[tuple[int | None, int | None]]:
    """The true and the predicted class of each match, miss and false alarm. `boxes` come surest first.

    Objects go to detections of their own class first, as in COCO's scoring, and only then to others.
    """
    # pycocotools reads an array's memory as rows, whatever its layout.
    sides = (np.ascontiguousarray(each, float) for each in (boxes, truth.boxes))
    overlaps = np.reshape(rle.iou(*sides, truth.is_ignored), (len(boxes), len(truth.boxes)))
    is_ignored, true = np.array(truth.is_ignored, bool), np.array(truth.labels)
    is_free, waiting = ~is_ignored, dict(enumerate(labels))
    pairs: list[tuple[int | None, int | None]] = []
    for takes_any_class in (False, True):
        for row, label in list(waiting.items()):
            fits = overlaps[row] * (is_free & ((true == label) | takes_any_class))
            if fits.max(initial=0) >= _LEAST_OVERLAP:
                is_free[fits.argmax()] = False
                pairs.append((truth.labels[fits.argmax()], waiting.pop(row)))
    false = [
        label for row, label in waiting.items() if overlaps[row, is_ignored].max(initial=0) < _LEAST_OVERLAP
    ]
    return pairs + [(None, label) for label in false] + [(label, None) for label in true[is_free].tolist()]
