"""The objects or segments in one example's labels, and where they lie on the model's image."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

Labels = Mapping[str, Any]

IGNORED = -1


class Mark(NamedTuple):
    """One object to draw. Boxes are ymin, xmin, ymax, xmax in the pixels of the model's image."""

    label: int
    box: np.ndarray
    mask: np.ndarray | None = None
    mask_box: np.ndarray | None = None  # What the mask covers.


def marks_of(
    labels: Labels,
    size: tuple[int, ...],
    box_format: str = "yxyx",
    normalized: bool = False,
    coder_weights: Any = None,
) -> list[Mark]:
    """The objects in one example's labels.

    It tells their form by the keys, so that it also reads the labels of Model Garden's own parsers.
    """
    if {"boxes", "classes"} <= labels.keys() and labels["boxes"].shape == (*labels["classes"].shape, 4):
        return _listed(labels, size, box_format, normalized)
    if {"gt_boxes", "gt_classes"} <= labels.keys():
        return _marks(
            labels["gt_classes"],
            labels["gt_boxes"],
            labels.get("gt_masks"),
            labels.get("gt_outer_boxes", labels["gt_boxes"]),
        )
    if {"groundtruths", "image_info"} <= labels.keys():
        truth, (_, _, scale, offset) = labels["groundtruths"], np.tile(labels["image_info"], 2)
        boxes = truth["boxes"] * scale - offset
        return _marks(truth["classes"], boxes, truth.get("masks"), boxes)
    if {"cls_targets", "box_targets", "anchor_boxes"} <= labels.keys():
        return _from_anchors(labels, coder_weights or 1)
    return []


def _marks(classes: np.ndarray, boxes: np.ndarray, masks: Any = None, mask_boxes: Any = None) -> list[Mark]:
    is_real = (classes >= 0) & (boxes[:, :2] < boxes[:, 2:]).all(1)
    return [
        Mark(int(classes[n]), boxes[n], *(() if masks is None else (masks[n] >= 0.5, mask_boxes[n])))
        for n in np.flatnonzero(is_real)
    ]


def _listed(labels: Labels, size: tuple[int, ...], box_format: str, normalized: bool) -> list[Mark]:
    boxes = labels["boxes"].reshape(-1, 4)
    if box_format != "yxyx":
        first, second = boxes[:, [1, 0]], boxes[:, [3, 2]]
        start = first - second / 2 if box_format == "cxcywh" else first
        boxes = np.hstack([start, second if box_format == "xyxy" else start + second])
    if normalized:
        boxes = boxes * np.tile(size, 2)
    return _marks(
        labels["classes"].ravel(), boxes, labels.get("masks"), np.tile([0, 0, *size], (len(boxes), 1))
    )


def _from_anchors(labels: Labels, weights: Any) -> list[Mark]:
    """Decodes the targets of the anchors that were matched. Several anchors stand for one object."""

    def joined(key: str, *shape: int) -> np.ndarray:
        return np.concatenate([labels[key][level].reshape(-1, *shape) for level in labels["anchor_boxes"]])

    classes = joined("cls_targets")
    is_matched = classes > 0
    anchors, codes = joined("anchor_boxes", 4)[is_matched], joined("box_targets", 4)[is_matched] / weights
    anchor_sizes = anchors[:, 2:] - anchors[:, :2]
    centres, sizes = anchors[:, :2] + anchor_sizes * (0.5 + codes[:, :2]), anchor_sizes * np.exp(codes[:, 2:])
    marks: list[Mark] = []
    for mark in _marks(classes[is_matched], np.hstack([centres - sizes / 2, centres + sizes / 2])):
        if not any(
            mark.label == known.label and np.abs(mark.box - known.box).max() < 0.05 for known in marks
        ):
            marks.append(mark)
    return marks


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
    if is_resized is None:
        is_resized = segments.shape == size
    if is_resized:
        return segments
    lines, columns = (
        np.minimum((np.arange(side) + 0.5) / scale, stored).astype(int)
        for side, scale, stored in zip(size, labels["image_info"][2], segments.shape, strict=True)
    )
    return np.pad(segments, (0, 1), constant_values=IGNORED)[np.ix_(lines, columns)]
