"""The sizes of the records' images and boxes."""

import collections
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from official_inputs.inspection.columns import Table
from official_inputs.inspection.spread import Spread
from official_inputs.parsers.vision.classification import IMAGE_KEYS

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")
_EDGE_KEYS = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax")]
_TFDS_BOX_KEY = "objects/bbox"
_ROUNDING = 1e-3  # A box that ends at the image's edge is often stored as a little beyond it.


def image_keys(params: Mapping[str, Any]) -> tuple[str, ...]:
    return (params["image_field_key"],) if params.get("image_field_key") else IMAGE_KEYS


def header_of(encoded: bytes) -> Image.Image | None:
    """The image with its format and size, not yet decoded. None for what is no image."""
    try:
        return Image.open(io.BytesIO(encoded), formats=_FORMATS)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


class ImageStatistics:
    """Statistics of the images' formats and sizes. It reads their headers, and decodes none."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys, self._heights, self._widths = keys, Spread(), Spread()
        self._formats: collections.Counter[str] = collections.Counter()

    def add(self, table: Table) -> None:
        column = next(filter(None, (table.of_kind(key, "bytes") for key in self._keys)), None)
        sizes = []
        for encoded in column.values if column else ():
            image = header_of(encoded)
            self._formats[f"{image.format} {image.mode}" if image else "other"] += 1
            sizes += [image.size] if image else []
        widths, heights = np.array(sizes, np.int64).reshape(-1, 2).T
        self._heights.add(heights)
        self._widths.add(widths)

    def summary(self) -> dict[str, Any] | None:
        if not self._formats:
            return None
        return {
            "formats": dict(self._formats.most_common()),
            "height": self._heights.summary(),
            "width": self._widths.summary(),
        }


class BoxStatistics:
    """Statistics of the boxes. Their sizes are as stored, which should be as fractions of the image's."""

    def __init__(self) -> None:
        self._per_record, self._heights, self._widths = Spread(), Spread(), Spread()
        self._empty = self._outside = 0

    def add(self, table: Table) -> None:
        boxes, counts = _boxes_in(table)
        sides = boxes[:, 2:] - boxes[:, :2]
        self._per_record.add(counts[counts > 0])
        self._heights.add(sides[:, 0])
        self._widths.add(sides[:, 1])
        self._empty += int((~(sides > 0).all(1)).sum())
        self._outside += int((np.abs(boxes - 0.5) > 0.5 + _ROUNDING).any(1).sum())

    def summary(self, records: int) -> dict[str, Any] | None:
        if not self._per_record.count:
            return None
        return {
            "count": int(self._per_record.total),
            "records_without": records - self._per_record.count,
            "per_record": self._per_record.summary(),
            "height": self._heights.summary(),
            "width": self._widths.summary(),
            "empty": self._empty,
            "outside": self._outside,
        }


def _boxes_in(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, and how many each record has. Lists that can't be paired are left to the parser to name."""
    if joined := table.of_kind(_TFDS_BOX_KEY, "float"):
        fits = joined.lengths % 4 == 0
        return joined.values[np.repeat(fits, joined.lengths)].reshape(-1, 4), joined.lengths[fits] // 4
    edges = [column for key in _EDGE_KEYS if (column := table.of_kind(key, "float"))]
    if len(edges) < 4:
        return np.zeros((0, 4)), np.zeros(0, np.int64)
    fits = np.all([edge.lengths == edges[0].lengths for edge in edges], 0)
    return np.stack([edge.values[np.repeat(fits, edge.lengths)] for edge in edges], 1), edges[0].lengths[fits]
