"""The records' segmentation masks: their pixels by class, and those that don't fit their image or classes."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image

from official_inputs.errors import DataError, as_mapping, graph_error_cause
from official_inputs.info.class_lists import class_names_beside
from official_inputs.inspection.image_statistics import header_of
from official_inputs.inspection.whole_files import Damage, Report
from official_inputs.ops.masks import decode_labels
from official_inputs.parsers.vision.segmentation_options import IGNORE_LABEL, IMAGE_KEYS, MASK_KEYS


class MaskStatistics:
    """Decodes each mask as the parser does.

    Args:
        params: The parser's options, which may name keys and say what the values mean.
        paths: The records' files, beside which a converter may have written the classes' names.
        report: Takes the fault of that list, if it has one.
    """

    def __init__(self, params: Mapping[str, Any], paths: Sequence[str], report: Report) -> None:
        self._report = report
        feature = as_mapping("image_feature", params.get("image_feature") or {})
        image_key = params.get("image_field_key") or feature.get("feature_name")
        self._image_keys = [image_key] if image_key else IMAGE_KEYS
        self._keys = [params["mask_field_key"]] if params.get("mask_field_key") else MASK_KEYS
        self._ignored, self._paths = params.get("ignore_label", IGNORE_LABEL), paths
        self._has_labels = not params.get("gt_is_matting_map")
        self._key: str | None = None
        self._totals: collections.Counter[str] = collections.Counter()
        self._pixels, self._masks_with = np.zeros(256, np.int64), np.zeros(256, np.int64)
        self._decode = tf.function(decode_labels, [tf.TensorSpec([], tf.string)], autograph=False)

    @functools.cached_property
    def _names(self) -> list[str]:
        try:
            return class_names_beside(self._paths)
        except DataError as error:
            self._report(
                Damage("file", self._paths[0], None, f"The masks' class list can't be used: {error}")
            )
            return []

    def misfits(self, records: Sequence[bytes]) -> Iterator[tuple[int, str]]:
        """Counts the records' masks, and gives the index and the fault of each that doesn't fit."""
        keys = [key.encode() for key in self._keys]
        for index, record in enumerate(records):
            if any(key in record for key in keys) and (fault := self._add(record)):
                yield index, fault

    def _add(self, record: bytes) -> str | None:
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            return None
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
