"""Matches boxes to anchors with the result of Model Garden's `AnchorLabeler`, for one image or a batch.

Anchors of one level and shape form a grid, so an anchor's overlap with a box is that of its line times that
of its column. Lines and columns that can't reach a useful IoU are ruled out first, and the exact IoU is
computed only for the few anchors that are left.
"""

import collections
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops import boxes as box_ops
from official_inputs.ops.checks import rarely
from official_inputs.order.hashing import derive

# Candidates are chosen with this much slack, so that rounding never rules out a tie.
_SLACK = 1e-3


class AnchorMatcher:
    """Assigns boxes to anchors. `anchors` has, for each level, an array `[height, width, 4 * shapes]`."""

    def __init__(
        self,
        anchors: Mapping[str, np.ndarray],
        thresholds: tuple[float, float],
        weights: Sequence[float] | None,
    ) -> None:
        """`thresholds` are the IoU below which an anchor is background, and from which it is matched."""
        self._shapes = {level: array.shape[:2] for level, array in anchors.items()}
        self._level_sizes = [array.size // 4 for array in anchors.values()]
        self._unmatched_below, self._matched_from = thresholds
        self._weights = weights
        self._flat = np.concatenate([array.reshape(-1, 4) for array in anchors.values()])
        longest = max(max(shape) for shape in self._shapes.values())
        spans, strides = [], []
        for array, first in zip(anchors.values(), np.cumsum([0, *self._level_sizes]), strict=False):
            grids = array.reshape(*array.shape[:2], -1, 4)
            for shape in range(grids.shape[2]):
                lines = grids[:, 0, shape, 0::2], grids[0, :, shape, 1::2]
                spans.append([np.pad(line, [(0, longest - len(line)), (0, 0)]) for line in lines])
                strides.append([first + shape, grids.shape[1] * grids.shape[2], grids.shape[2]])
        # By start or stop, axis, grid and line. A grid's lines beyond its last are empty.
        self._starts, self._stops = np.transpose(spans, (3, 1, 0, 2))
        self._grid_areas = np.prod((self._stops - self._starts)[:, :, 0], 0)
        self._strides = np.array(strides, np.int64)

    @functools.cached_property
    def _background_codes(self) -> np.ndarray:
        with tf.init_scope():
            return box_ops.encode(tf.zeros_like(self._flat), tf.constant(self._flat), self._weights).numpy()

    def _assigned(self, boxes: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The matched anchors, their boxes and codes, and the anchors that are ignored."""
        box, anchor = self._candidates(boxes)
        anchors, owners, overlaps = self._match(boxes, box, anchor)
        is_matched = overlaps >= self._matched_from
        ignored = tf.boolean_mask(anchors, ~is_matched & (overlaps >= self._unmatched_below))
        anchors, owners = tf.boolean_mask(anchors, is_matched), tf.boolean_mask(owners, is_matched)
        codes = box_ops.encode(tf.gather(boxes, owners), tf.gather(self._flat, anchors), self._weights)
        return anchors, owners, codes, ignored

    def proposal_targets(
        self, boxes: tf.Tensor, seed: tf.Tensor, size: int, fraction: float
    ) -> dict[str, Any]:
        """The targets of Model Garden's `RpnAnchorLabeler`.

        The scores are -1 but for `size` random anchors: 1 for matched ones, which make up to `fraction` of
        those, and 0 for background.
        """
        (anchors, _, codes, ignored), count = self._assigned(boxes), len(self._flat)
        most = int(np.float32(fraction) * np.float32(size))  # Rounded as in Model Garden.
        matched = tf.random.experimental.stateless_shuffle(anchors, seed)[:most]
        background = _sample_of_others(count, tf.concat([anchors, ignored], 0), size, derive(seed, 1))
        sampled = tf.concat([matched, background], 0)[:size]
        scores = tf.cast(tf.range(tf.size(sampled)) < tf.size(matched), tf.int32)
        return {
            "rpn_score_targets": self._by_level(
                tf.tensor_scatter_nd_update(tf.fill([count], -1), sampled[:, None], scores)
            ),
            "rpn_box_targets": self._by_level(tf.scatter_nd(anchors[:, None], codes, [count, 4])),
        }

    def targets(self, boxes: tf.Tensor, classes: tf.Tensor) -> dict[str, Any]:
        """Model Garden's dense targets for boxes that aren't empty."""
        anchors, owners, codes, ignored = self._assigned(boxes)
        count, at, put = len(self._flat), anchors[:, None], tf.tensor_scatter_nd_update
        no_class = np.full(count, -1, classes.dtype.as_numpy_dtype)
        return {
            "cls_targets": self._by_level(put(no_class, at, tf.gather(classes, owners))),
            "box_targets": self._by_level(put(self._background_codes, at, codes)),
            "cls_weights": put(np.ones(count, np.float32), ignored[:, None], tf.zeros(tf.shape(ignored))),
            "box_weights": put(np.zeros(count, np.float32), at, tf.ones(tf.shape(at)[:1])),
        }

    def _by_level(self, flat: tf.Tensor) -> dict[str, tf.Tensor]:
        # A slice of a vector shares its memory, where `tf.split` and a slice of a matrix would copy.
        vector = tf.reshape(flat, [-1])
        edges = np.cumsum([0, *self._level_sizes]) * (vector.shape[0] // len(self._flat))
        return collections.OrderedDict(
            (level, tf.reshape(tf.slice(vector, [start], [stop - start]), [*shape, -1]))
            for (level, shape), (start, stop) in zip(
                self._shapes.items(), itertools.pairwise(edges), strict=True
            )
        )

    def _candidates(self, boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The pairs of a box and an anchor that may reach a threshold, or be the box's best."""
        starts, stops = boxes[:, :2, None, None], boxes[:, 2:, None, None]
        overlaps = tf.maximum(tf.minimum(stops, self._stops) - tf.maximum(starts, self._starts), 0.0)
        most = tf.reduce_max(overlaps, 3, keepdims=True)  # By box, axis and grid.
        both_areas = box_ops.areas(boxes)[:, None] + self._grid_areas
        shared = most[:, 0, :, 0] * most[:, 1, :, 0]
        best = tf.reduce_max(shared / (both_areas - shared), 1, keepdims=True)
        useful = tf.minimum(best, self._unmatched_below) * (1 - _SLACK)
        needed = (useful * both_areas / (1 + useful))[:, None, :, None]
        can_reach = (overlaps * tf.reverse(most, [1]) >= needed) & (self._stops > self._starts)

        lines = tf.where(can_reach[:, 0])
        which, column = tf.unstack(tf.where(tf.gather_nd(can_reach[:, 1], lines[:, :2])), axis=1)
        box, grid, line = tf.unstack(tf.gather(lines, which), axis=1)
        first, line_stride, column_stride = tf.unstack(tf.gather(self._strides, grid), axis=1)
        return box, first + line * line_stride + column * column_stride

    def _match(self, boxes: tf.Tensor, box: tf.Tensor, anchor: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each anchor among the candidates, its box, and their IoU. Ties go to the lower number."""
        a, b = tf.gather(self._flat, anchor), tf.gather(boxes, box)
        sides = tf.maximum(tf.minimum(a[:, 2:], b[:, 2:]) - tf.maximum(a[:, :2], b[:, :2]), 0.0)
        shared = sides[:, 0] * sides[:, 1]
        iou = shared / (box_ops.areas(a) + box_ops.areas(b) - shared)

        anchors, group = tf.unique(anchor, out_idx=tf.int64)
        num_boxes, num_anchors = tf.shape(boxes, tf.int64)[0], tf.size(anchors, tf.int64)
        overlaps, owners = _best_in_groups(iou, box, group, num_anchors)
        # Each box also takes its best anchor, however low their IoU.
        _, favourites = _best_in_groups(iou, anchor, box, num_boxes)
        claims = tf.where(anchor == tf.gather(favourites, box), box, num_boxes)
        claimant = tf.math.unsorted_segment_min(claims, group, num_anchors)
        is_claimed = claimant < num_boxes
        return anchors, tf.where(is_claimed, claimant, owners), tf.where(is_claimed, 1.0, overlaps)


def _best_in_groups(
    scores: tf.Tensor, names: tf.Tensor, groups: tf.Tensor, count: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each of `count` groups, its highest score, and the lowest of `names` that has that score."""
    best = tf.math.unsorted_segment_max(scores, groups, count)
    winners = tf.where(scores == tf.gather(best, groups), names, tf.int64.max)
    return best, tf.math.unsorted_segment_min(winners, groups, count)


def _sample_of_others(count: int, taken: tf.Tensor, size: int, seed: tf.Tensor) -> tf.Tensor:
    """`size` random numbers below `count` that are not `taken`, or all there are, in a random order."""
    is_free = tf.tensor_scatter_nd_update(
        tf.ones([count], tf.bool), taken[:, None], tf.zeros_like(taken, tf.bool)
    )
    # Nearly all anchors are background, so a few draws find enough, with no need to shuffle them all.
    drawn, _ = tf.unique(tf.random.stateless_uniform([2 * size], seed, 0, count, tf.int64))
    drawn = tf.boolean_mask(drawn, tf.gather(is_free, drawn))
    shuffled = rarely(
        lambda: tf.random.experimental.stateless_shuffle(tf.where(is_free)[:, 0], derive(seed, 1))
    )
    return tf.cond(tf.size(drawn) >= size, lambda: drawn, shuffled)[:size]


def batched_targets(
    anchors: Mapping[str, np.ndarray],
    thresholds: tuple[float, float],
    weights: Sequence[float] | None,
    boxes: tf.Tensor,
    classes: tf.Tensor,
) -> dict[str, Any]:
    """Matches a batch's boxes to the anchors, for RetinaNet.

    Args:
        anchors: Their boxes, by level.
        thresholds: The IoU below which an anchor is background, and that from which it is matched.
        weights: The factors of the box targets.
        boxes: Each image's, padded with -1.
        classes: Likewise.

    Returns:
        The targets and their weights, under Model Garden's keys.
    """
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
