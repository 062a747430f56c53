"""`AnchorMatcher`'s targets for a whole batch, with fixed shapes that XLA can compile into a step."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops import boxes as box_ops


def batched_targets(
    anchors: Mapping[str, np.ndarray],
    thresholds: tuple[float, float],
    weights: Sequence[float] | None,
    boxes: tf.Tensor,
    classes: tf.Tensor,
) -> dict[str, Any]:
    """Takes `AnchorMatcher`'s arguments, and each image's boxes and classes, padded with -1."""
    flat = np.concatenate([x.reshape(-1, 4) for x in anchors.values()])
    unmatched_below, matched_from = thresholds
    overlaps, owners = _match(flat, boxes, classes >= 0)
    is_matched = (overlaps >= matched_from) & (owners >= 0)
    is_ignored = ~is_matched & (overlaps >= unmatched_below) & (owners >= 0)
    owners = tf.maximum(owners, 0)
    matched_boxes = tf.where(is_matched[..., None], tf.gather(boxes, owners, batch_dims=1), 0.0)

    def by_level(values: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = tf.split(values, [x.size // 4 for x in anchors.values()], 1)
        return collections.OrderedDict(
            (level, tf.reshape(part, [-1, *x.shape[:2], x.shape[2] // 4 * part.shape[2]]))
            for (level, x), part in zip(anchors.items(), parts, strict=True)
        )

    return {
        "cls_targets": by_level(
            tf.where(is_matched, tf.gather(classes, owners, batch_dims=1), -1)[..., None]
        ),
        "box_targets": by_level(box_ops.encode(matched_boxes, tf.constant(flat), weights)),
        "cls_weights": tf.cast(~is_ignored, tf.float32),
        "box_weights": tf.cast(is_matched, tf.float32),
    }


def _match(anchors: np.ndarray, boxes: tf.Tensor, is_real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each image and anchor, its IoU and its box, or -1 if there is none. Ties go to the lower number.

    It takes one box of each image at a time. So the work goes by the fullest image, not by the padding, and
    no matrix of all boxes and anchors is held.
    """
    top, left, bottom, right = np.ascontiguousarray(anchors.T)
    areas, numbers = (bottom - top) * (right - left), tf.range(len(anchors))

    def add_box(box: tf.Tensor, overlaps: tf.Tensor, owners: tf.Tensor) -> tuple[tf.Tensor, ...]:
        y0, x0, y1, x1 = tf.split(tf.gather(boxes, box, axis=1), 4, 1)
        height = tf.maximum(tf.minimum(bottom, y1) - tf.maximum(top, y0), 0.0)
        shared = height * tf.maximum(tf.minimum(right, x1) - tf.maximum(left, x0), 0.0)
        iou = shared / (areas + (y1 - y0) * (x1 - x0) - shared)
        # Each box also takes its best anchor, however low their IoU. `argmax` may break a tie either way.
        is_best = iou == tf.reduce_max(iou, 1, keepdims=True)
        favourite = tf.reduce_min(tf.where(is_best, numbers, len(anchors)), 1, keepdims=True)
        iou = tf.where(numbers == favourite, 2.0, iou)
        is_better = (iou > overlaps) & tf.gather(is_real, box, axis=1)[:, None]
        return box + 1, tf.where(is_better, iou, overlaps), tf.where(is_better, box, owners)

    count = tf.reduce_max(tf.reduce_sum(tf.cast(is_real, tf.int32), 1))
    none = tf.fill([boxes.shape[0] or tf.shape(boxes)[0], len(anchors)], -1)
    return tf.while_loop(lambda box, *_: box < count, add_box, (0, tf.cast(none, tf.float32), none))[1:]
