"""The objects in one example's labels, in any of the forms that the detection parsers give them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Labels = Mapping[str, Any]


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
