"""Where to crop the images of a batch, all at once. A box is a top, a left, a height and a width."""

from collections.abc import Sequence

import tensorflow as tf

from official_inputs.ops.graphs import traced_once

_TRIES = 10
# How many numbers from 0 to 1 `random_boxes` takes for an image.
CHANCES = 2 * _TRIES + 2


def centre_boxes(sizes: tf.Tensor, fraction: float) -> tf.Tensor:
    """The squares in the middle that cover `fraction` of the short side, rounded as Model Garden does."""
    sizes = tf.cast(sizes, tf.float32)
    sides = fraction * tf.reduce_min(sizes, 1, keepdims=True)
    corners, sides = tf.cast((sizes - sides) / 2, tf.int32), tf.maximum(tf.cast(sides, tf.int32), 1)
    return tf.concat([corners, sides, sides], 1)


@traced_once
def random_boxes(
    sizes: tf.Tensor, chances: tf.Tensor, area: Sequence[float], aspect: Sequence[float], fallback: tf.Tensor
) -> tf.Tensor:
    """Crops of random area and shape, with the distribution of `tf.image.sample_distorted_bounding_box`.

    Where ten tries find none that is smaller than the image, it takes the `fallback`.
    """
    whole = tf.cast(sizes, tf.float32)
    height, width = tf.split(whole, 2, 1)
    for_shapes, for_heights, for_corner = tf.split(chances, [_TRIES, _TRIES, 2], 1)
    least, most = area[0] * height * width, area[1] * height * width
    ratios = aspect[0] + for_shapes * (aspect[1] - aspect[0])
    tallest = tf.minimum(
        tf.round(tf.sqrt(most / ratios)), tf.minimum(height, tf.floor((width + 0.5) / ratios))
    )
    shortest = tf.minimum(tf.round(tf.sqrt(least / ratios)), tallest)
    heights = shortest + tf.floor(for_heights * (tallest - shortest + 1))
    # Rounding the width may have taken the area just outside its range.
    areas = heights * tf.round(heights * ratios)
    heights += tf.cast(areas < least, tf.float32) - tf.cast(areas > most, tf.float32)
    widths = tf.round(heights * ratios)
    areas = heights * widths
    fits = (areas >= least) & (areas <= most) & (heights <= height) & (widths <= width)

    # A weight that falls from try to try picks the first that fits. With none, the extent is 0.
    weights = tf.cast(fits, tf.float32) * tf.range(_TRIES, 0, -1, tf.float32)
    is_heaviest = weights >= tf.reduce_max(weights, 1, keepdims=True) - 0.5
    is_first = tf.cast(is_heaviest, tf.float32) * tf.sign(weights)
    extents = tf.stack([tf.reduce_sum(sides * is_first, 1) for sides in (heights, widths)], 1)
    boxes = tf.cast(tf.concat([for_corner * (whole - extents), extents], 1), tf.int32)
    is_smaller = tf.reduce_any(extents < whole, 1, keepdims=True)
    is_found = (tf.reduce_min(extents, 1, keepdims=True) > 0) & is_smaller
    return tf.ensure_shape(tf.where(is_found, boxes, fallback), [None, 4])
