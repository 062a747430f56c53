"""Boxes, as float32 `[count, 4]` in the order ymin, xmin, ymax, xmax unless a format is named."""

from collections.abc import Sequence

import tensorflow as tf

FORMATS = ("yxyx", "xyxy", "xywh", "cxcywh")
_EPSILON = 1e-8  # Model Garden's.


def twice(pair: tf.Tensor | Sequence[float]) -> tf.Tensor:
    """`[y, x]` as `[y, x, y, x]`, to scale or shift both corners of a box."""
    return tf.tile(tf.cast(pair, tf.float32), [2])


def mirrored(normalised: tf.Tensor) -> tf.Tensor:
    return tf.gather(normalised, [0, 3, 2, 1], axis=1) * [1.0, -1.0, 1.0, -1.0] + [0.0, 1.0, 0.0, 1.0]


def upside_down(normalised: tf.Tensor) -> tf.Tensor:
    return tf.gather(normalised, [2, 1, 0, 3], axis=1) * [-1.0, 1.0, -1.0, 1.0] + [1.0, 0.0, 1.0, 0.0]


def are_filled(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(boxes[:, :2] < boxes[:, 2:], 1)


def enlarged(boxes: tf.Tensor, factor: float) -> tf.Tensor:
    """Each box, scaled about its centre."""
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) * factor / 2
    return tf.concat([centres - halves, centres + halves], 1)


def areas(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def in_format(boxes: tf.Tensor, box_format: str) -> tf.Tensor:
    top, left, bottom, right = tf.unstack(boxes, axis=1)
    columns = {
        "yxyx": (top, left, bottom, right),
        "xyxy": (left, top, right, bottom),
        "xywh": (left, top, right - left, bottom - top),
        "cxcywh": ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top),
    }
    return tf.stack(columns[box_format], 1)


def encode(boxes: tf.Tensor, anchors: tf.Tensor, weights: Sequence[float] | None) -> tf.Tensor:
    """Each box relative to its anchor, as in Faster R-CNN: centre offsets, and logs of size ratios."""
    size, anchor_size = boxes[..., 2:] - boxes[..., :2], anchors[:, 2:] - anchors[:, :2]
    shift = (boxes[..., :2] + size / 2) - (anchors[:, :2] + anchor_size / 2)
    anchor_size += _EPSILON
    codes = tf.concat([shift / anchor_size, tf.math.log((size + _EPSILON) / anchor_size)], -1)
    return codes * list(weights) if weights else codes


def fit_rows(rows: tf.Tensor, count: int, fill: int) -> tf.Tensor:
    """`rows` cut or padded with `fill` to exactly `count` along the first axis."""
    rows = rows[:count]
    # For masks, this is faster than `tf.pad`.
    padding = tf.fill([count - tf.shape(rows)[0], *rows.shape[1:]], tf.constant(fill, rows.dtype))
    return tf.ensure_shape(tf.concat([rows, padding], 0), [count, *rows.shape[1:]])
