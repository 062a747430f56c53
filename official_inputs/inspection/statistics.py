"""What the records hold: statistics of their features, classes, images, boxes and masks."""

import collections
import io
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from PIL import Image

from official_inputs.errors import as_mapping, graph_error_cause
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.inspection.columns import ParsedColumn, ParsedTable
from official_inputs.ops.masks import decode_labels
from official_inputs.parsers.vision import segmentation_options
from official_inputs.parsers.vision.segmentation_options import IGNORE_LABEL, MASK_KEYS
from official_inputs.sources.columns import features_of
from official_inputs.sums import Rules, Summed, added_counts, by_key, earliest, summed

# Keys of class numbers, and of the names that go with them. The first that the records have is used.
_USUAL_KEYS = {
    "image/object/class/label": "image/object/class/text",
    "objects/label": "objects/name",
    "image/class/label": "image/class/text",
    "label": "label_text",
    "image/object/class/text": "",
}
_MAX_CLASSES = 100_000  # More are ids or amounts.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")
_EDGE_KEYS = [f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax")]
_TFDS_BOX_KEY = "objects/bbox"
_ROUNDING = 1e-3  # A box that ends at the image's edge is often stored as a little beyond it.


class Spread(Summed):
    """The least, the mean and the greatest of many numbers, in constant memory."""

    sums: ClassVar[Rules] = dict.fromkeys(["count", "total", "not_finite"], operator.add) | {
        "_least": min,
        "_greatest": max,
    }

    def __init__(self) -> None:
        self.count, self.total, self.not_finite = 0, 0.0, 0
        self._least, self._greatest = math.inf, -math.inf

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        self.not_finite += len(values) - len(finite)
        if len(finite):
            self.count += len(finite)
            self.total += float(finite.sum(dtype=np.float64))
            self._least = min(self._least, finite.min().item())
            self._greatest = max(self._greatest, finite.max().item())

    def summary(self) -> dict[str, float] | None:
        if not self.count:
            return None
        return {"min": self._least, "mean": self.total / self.count, "max": self._greatest}


class _FeatureStatistics(Summed):
    sums: ClassVar[Rules] = dict.fromkeys(["lengths", "values", "frames"], summed)

    def __init__(self) -> None:
        self.lengths, self.values, self.frames = Spread(), Spread(), Spread()

    def add(self, column: ParsedColumn, lengths: np.ndarray) -> None:
        self.lengths.add(lengths)
        values = column.values
        self.values.add(np.fromiter(map(len, values), np.int64) if column.kind == "bytes" else values)

    def summary(self) -> dict[str, Any]:
        return {
            "length": self.lengths.summary(),
            "values": self.values.summary(),
            "not_finite": self.values.not_finite,
        }


class SchemaStatistics(Summed):
    """Statistics of each feature and feature list of the records. One is present where it has a value.

    Attributes:
        examples: How many records have any of them.
    """

    sums: ClassVar[Rules] = {
        "examples": operator.add,
        "feature_lists": operator.ior,
        "_features": by_key(summed),
        "_lists": by_key(summed),
    }

    def __init__(self) -> None:
        self.examples = 0
        self.feature_lists: set[str] = set()
        self._features: dict[tuple[str, str], _FeatureStatistics] = collections.defaultdict(
            _FeatureStatistics
        )
        self._lists: dict[tuple[str, str], _FeatureStatistics] = collections.defaultdict(_FeatureStatistics)

    def add(self, table: ParsedTable) -> None:
        self.feature_lists.update(table.feature_lists)
        present = [np.flatnonzero(sum(column.lengths for column in table.columns.values()))]
        for key, column in table.columns.items():
            if len(column.values):
                self._features[key, column.kind].add(column, column.lengths[column.lengths > 0])
        for key, column, counts, numbers in table.frames:
            self._lists[key, column.kind].add(column, column.lengths)
            self._lists[key, column.kind].frames.add(counts[counts > 0])
            present.append(numbers[counts > 0])
        self.examples += len(np.unique(np.concatenate(present)))

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"key": key, "type": kind, "records": each.lengths.count, **each.summary()}
            for (key, kind), each in sorted(self._features.items())
        ]

    def sequences(self) -> list[dict[str, Any]]:
        """As `summary`, for the feature lists. A length is then that of a frame."""
        return [
            {
                "key": key,
                "type": kind,
                "records": each.frames.count,
                "frames": each.frames.summary(),
                **each.summary(),
            }
            for (key, kind), each in sorted(self._lists.items())
        ]


def _still_classes(whole: dict[str, Any], part: Mapping[str, Any]) -> dict[str, Any]:
    both = {key: added_counts(own, part[key]) for key, own in whole.items() if key in part}
    return {key: own for key, own in both.items() if len(own) <= _MAX_CLASSES}


class Classes(Summed):
    """Counts the classes and collects their names. The parser's `params` may name the label's key."""

    sums: ClassVar[Rules] = {"_counts": _still_classes, "_names": by_key(operator.ior)}

    def __init__(self, params: Mapping[str, Any]) -> None:
        given = params.get("label_field_key") or params.get("label")
        self._keys = {given: _USUAL_KEYS.get(given, "")} if isinstance(given, str) else dict(_USUAL_KEYS)
        self._counts: dict[str, collections.Counter[Any]] = {key: collections.Counter() for key in self._keys}
        self._names: dict[str, dict[int, str]] = {key: {} for key in self._keys}

    def add(self, table: ParsedTable) -> None:
        for key in self._counts.keys() & table.columns.keys():
            column, counts = table.columns[key], self._counts[key]
            if column.kind == "float" and not np.isin(column.values, (-1, 0, 1)).all():
                del self._counts[key]  # A target of regression.
                continue
            counts.update(column.values.tolist())
            if len(counts) > _MAX_CLASSES:
                del self._counts[key]
            elif column.kind == "int64" and (names := table.of_kind(self._keys[key], "bytes")):
                self._names[key] |= _paired(column, names)

    def names(self, *, objects: bool | None) -> dict[int, str]:
        """Class names by label: the objects', the images', or with None whichever the records have."""
        found = (names for key, names in self._names.items() if names and objects in (None, "object" in key))
        return next(found, {})

    def summary(self) -> dict[str, Any] | None:
        for key, counts in self._counts.items():
            if counts:
                labels = sorted(counts, key=lambda label: (isinstance(label, bytes), label))
                return {"key": key, "counts": [self._entry(key, label) for label in labels]}
        return None

    def _entry(self, key: str, label: Any) -> dict[str, Any]:
        count = self._counts[key][label]
        if isinstance(label, bytes):
            return {"label": None, "name": _decoded(label), "count": count}
        return {"label": int(label), "name": self._names[key].get(label), "count": count}


def _paired(labels: ParsedColumn, names: ParsedColumn) -> dict[int, str]:
    fits = labels.lengths == names.lengths
    pairs = (column.values[np.repeat(fits, column.lengths)].tolist() for column in (labels, names))
    return {label: _decoded(name) for label, name in dict(zip(*pairs, strict=True)).items()}


def _decoded(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def image_keys(params: Mapping[str, Any]) -> tuple[str, ...]:
    return (params["image_field_key"],) if params.get("image_field_key") else IMAGE_KEYS


def header_of(encoded: bytes) -> Image.Image | None:
    """The image with its format and size, not yet decoded. None for what is no image."""
    try:
        return Image.open(io.BytesIO(encoded), formats=_FORMATS)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


class ImageStatistics(Summed):
    """Statistics of the images' formats and sizes. It reads their headers, and decodes none."""

    sums: ClassVar[Rules] = {"_heights": summed, "_widths": summed, "_formats": added_counts}

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys, self._heights, self._widths = keys, Spread(), Spread()
        self._formats: collections.Counter[str] = collections.Counter()

    def add(self, table: ParsedTable) -> None:
        column = next(filter(None, (table.of_kind(key, "bytes") for key in self._keys)), None)
        sizes = []
        if column:
            for encoded in column.values:
                image = header_of(encoded)
                self._formats[f"{image.format} {image.mode}" if image else "other"] += 1
                if image:
                    sizes.append(image.size)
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


class BoxStatistics(Summed):
    """Statistics of the boxes. Their sizes are as stored, which should be as fractions of the image's."""

    sums: ClassVar[Rules] = dict.fromkeys(["_per_record", "_heights", "_widths"], summed) | dict.fromkeys(
        ["_empty", "_outside"], operator.add
    )

    def __init__(self) -> None:
        self._per_record, self._heights, self._widths = Spread(), Spread(), Spread()
        self._empty = self._outside = 0

    def add(self, table: ParsedTable) -> None:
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


def _boxes_in(table: ParsedTable) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, and how many each record has. Lists that can't be paired are left to the parser to name."""
    if joined := table.of_kind(_TFDS_BOX_KEY, "float"):
        fits = joined.lengths % 4 == 0
        return joined.values[np.repeat(fits, joined.lengths)].reshape(-1, 4), joined.lengths[fits] // 4
    edges = [column for key in _EDGE_KEYS if (column := table.of_kind(key, "float"))]
    if len(edges) < 4:
        return np.zeros((0, 4)), np.zeros(0, np.int64)
    fits = np.all([edge.lengths == edges[0].lengths for edge in edges], 0)
    return np.stack([edge.values[np.repeat(fits, edge.lengths)] for edge in edges], 1), edges[0].lengths[fits]


class MaskStatistics(Summed):
    """Decodes each mask as the parser does.

    Args:
        params: The parser's options, which may name keys and say what the values mean.
        class_names: Gives the names that the converter has found. It is called only if there are masks.
    """

    sums: ClassVar[Rules] = {
        "_key": earliest,
        "_totals": added_counts,
        "_pixels": operator.add,
        "_masks_with": operator.add,
    }

    def __init__(self, params: Mapping[str, Any], class_names: Callable[[], list[str]]) -> None:
        self._class_names = class_names
        feature = as_mapping("image_feature", params.get("image_feature") or {})
        image_key = params.get("image_field_key") or feature.get("feature_name")
        self._image_keys = [image_key] if image_key else segmentation_options.IMAGE_KEYS
        self._keys = [params["mask_field_key"]] if params.get("mask_field_key") else MASK_KEYS
        self._ignored = params.get("ignore_label", IGNORE_LABEL)
        self._has_labels = not params.get("gt_is_matting_map")
        self._key: str | None = None
        self._totals: collections.Counter[str] = collections.Counter()
        self._pixels, self._masks_with = np.zeros(256, np.int64), np.zeros(256, np.int64)
        self._decode = tf.function(decode_labels, [tf.TensorSpec([], tf.string)], autograph=False)

    @property
    def _names(self) -> list[str]:
        return self._class_names()

    def misfits(self, records: Sequence[bytes]) -> Iterator[tuple[int, str]]:
        """Counts the records' masks, and gives the index and the fault of each that doesn't fit."""
        keys = [key.encode() for key in self._keys]
        for index, record in enumerate(records):
            if any(key in record for key in keys) and (fault := self._add(record)):
                yield index, fault

    def _add(self, record: bytes) -> str | None:
        features = features_of(record)
        key, encoded = _first(features, self._keys)
        if key is None:
            return None
        self._key = self._key or key
        self._totals["count"] += 1
        if not self._has_labels:
            header = header_of(encoded)
            return self._wrong_size(header.size, features) if header else "The mask is no image."
        try:
            mask = Image.fromarray(self._decode(encoded).numpy())
        except tf.errors.InvalidArgumentError as error:
            return graph_error_cause(error.message)
        counts = np.array(mask.histogram())
        self._pixels += counts
        self._masks_with += counts > 0
        labels = [label for label in np.flatnonzero(counts).tolist() if label != self._ignored]
        self._totals["all_ignored"] += not labels
        if labels and self._names and labels[-1] >= len(self._names):
            return (
                f"The mask has the label {labels[-1]}, but the class list beside the records ends with "
                f"{len(self._names) - 1}. Add the class, or convert the masks again."
            )
        return self._wrong_size(mask.size, features)

    def _wrong_size(self, size: tuple[int, int], features: Mapping[str, Any]) -> str | None:
        start, image = "The mask is {} wide and {} high".format(*size), _first(features, self._image_keys)[1]
        if (header := header_of(image)) and header.size != size:
            return "{}, but the image {} and {}. Resize one, or turn it.".format(start, *header.size)
        for key, side in zip(("image/width", "image/height"), size, strict=True):
            if key in features and (stored := features[key].int64_list.value) and stored[0] != side:
                return (
                    f"{start}, but {key} is {stored[0]}, by which Model Garden's parser goes. Correct that."
                )
        return None

    def summary(self) -> dict[str, Any] | None:
        if self._key is None:
            return None
        labels = sorted({*np.flatnonzero(self._pixels).tolist(), *range(min(len(self._names), 256))})
        return {
            "key": self._key,
            **{name: self._totals[name] for name in ("count", "all_ignored")},
            "classes": [
                {
                    "label": label,
                    "name": self._names[label] if label < len(self._names) else None,
                    "ignored": label == self._ignored,
                    "pixels": int(self._pixels[label]),
                    "masks": int(self._masks_with[label]),
                }
                for label in (labels if self._has_labels else ())
            ],
        }


def _first(features: Mapping[str, Any], keys: Sequence[str]) -> tuple[str | None, bytes]:
    found = ((key, features[key].bytes_list.value) for key in keys if key in features)
    return next(((key, values[0]) for key, values in found if values), (None, b""))
