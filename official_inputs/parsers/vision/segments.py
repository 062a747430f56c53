"""Where a segmentation's labels lie on the model's image, for previews and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

IGNORED = -1


def covered_size(image_info: tf.Tensor) -> tf.Tensor:
    """The height and width of what is not padding in the model's image, for one example or a batch."""
    size, wanted, scale, offset = tf.unstack(image_info, axis=-2)
    return tf.cast(tf.minimum(tf.round(size * scale) - offset, wanted), tf.int32)


def label_names(stored_names: Sequence[str], params: Mapping[str, Any]) -> dict[int, str]:
    """The names of the labels that the parser gives with `params`, from those of the stored values."""
    values = enumerate(params.get("mask_values") or range(len(stored_names)))
    return {label: stored_names[value] for label, value in values if value < len(stored_names)}


def segments_of(
    labels: Mapping[str, Any], size: tuple[int, ...], is_resized: bool | None = None
) -> np.ndarray | None:
    """The label of each pixel of an image of `size`, or `IGNORED`. None if `labels` are of another kind.

    It also reads the labels of Model Garden's own parser, and then tells `is_resized` by their shape.
    """
    if not {"masks", "valid_masks", "image_info"} <= labels.keys() or labels["masks"].shape[2:] != (1,):
        return None
    segments = np.where(labels["valid_masks"], np.rint(labels["masks"]), IGNORED)[..., 0].astype(np.int32)
    if segments.shape == size if is_resized is None else is_resized:
        return segments
    lines, columns = (
        np.minimum((np.arange(side) + 0.5) / scale, stored).astype(int)
        for side, scale, stored in zip(size, labels["image_info"][2], segments.shape, strict=True)
    )
    return np.pad(segments, (0, 1), constant_values=IGNORED)[np.ix_(lines, columns)]
