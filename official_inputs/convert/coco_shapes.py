"""COCO's polygons and run lengths, as masks and as boxes. Each `ValueError` ends a sentence about one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

from official_inputs.convert.json_values import numbers, whole_number
from official_inputs.ops.limits import MAX_PIXELS


def mask_of(segmentation: Any, height: int, width: int) -> np.ndarray:
    if isinstance(segmentation, dict):
        mask = _from_runs(segmentation)
        if mask.shape != (height, width):
            raise ValueError(f"its size is {list(mask.shape)}, and the image's is {[height, width]}")
        return mask
    polygons = polygons_of(segmentation)
    if not all(abs(value) < 10 * max(height, width) for polygon in polygons for value in polygon):
        raise ValueError("its polygon has a point that is NaN or far outside")  # pycocotools would crash.
    if all(0 <= value <= 1 for polygon in polygons for value in polygon):
        raise ValueError("its polygon lies from 0 to 1, but it has to be in pixels")
    return np.ascontiguousarray(rle.decode(rle.merge(rle.frPyObjects(polygons, height, width))))


def box_around(segmentation: Any) -> tuple[float, ...]:
    """Left, top, right and bottom."""
    if not isinstance(segmentation, dict):
        points = np.concatenate(
            [np.reshape(each[: len(each) // 2 * 2], (-1, 2)) for each in polygons_of(segmentation)]
        )
        return tuple(map(float, (*points.min(0), *points.max(0))))
    mask = _from_runs(segmentation)
    columns, rows = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    if not len(rows):
        raise ValueError("its mask is empty")
    return tuple(map(float, (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))


def polygons_of(segmentation: Any) -> list[list[float]]:
    if not isinstance(segmentation, list):
        raise ValueError(f"its segmentation {str(segmentation)[:40]!r} is neither polygons nor run lengths")
    nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
    # pycocotools would take four numbers for a box.
    polygons = [each for each in (numbers(polygon, "polygon") for polygon in nested) if len(each) >= 6]
    if not polygons:
        raise ValueError("it has no polygon of three points")
    return polygons


def _from_runs(segmentation: dict[str, Any]) -> np.ndarray:
    """Not by pycocotools, which leaves the pixels after the last run as they were in memory."""
    size, counts = (
        list(map(whole_number, numbers(segmentation.get("size"), "size"))),
        segmentation.get("counts"),
    )
    runs = (
        _unpacked(counts) if isinstance(counts, str) else list(map(whole_number, numbers(counts, "counts")))
    )
    if len(size) != 2 or min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"its size {size} is no height and width of an image")
    if min(runs, default=0) < 0:
        raise ValueError("one of its runs is negative")
    if sum(runs) != size[0] * size[1]:
        raise ValueError(
            f"its runs cover {sum(runs):,} pixels, and its size {size} has {size[0] * size[1]:,}"
        )
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return np.ascontiguousarray(np.repeat(values, runs).reshape(size, order="F"))


def _unpacked(text: str) -> Sequence[int]:
    """Each letter has five bits, and one for "more follow". From the fourth, a run counts from two before."""
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        code = ord(letter) - ord("0")
        if not 0 <= code < 64:
            raise ValueError(f"its counts hold {letter!r}, which is no part of run lengths")
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            signed = value - ((code >= 16) << shift)
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
