"""Moving and covering parts of a `[height, width, channels]` image."""

import math
from typing import NamedTuple

import tensorflow as tf

from official_inputs.ops.images import as_lines, shape_of

_FILL = 128


class Warp(NamedTuple):
    """An affine transform. Each is `(a, b, c)`: a pixel comes from `a * x + b * y + c`."""

    x_from: tuple[tf.Tensor, ...]
    y_from: tuple[tf.Tensor, ...]


def warped(image: tf.Tensor, warp: Warp) -> tf.Tensor:
    """One gather of whole pixels is several times faster than TensorFlow's projective transform."""
    height, width, channels = shape_of(image)
    columns, lines = tf.cast(tf.range(width), tf.float32), tf.cast(tf.range(height), tf.float32)[:, None]

    def nearest(size: int | tf.Tensor, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
        # Counted in the framed image, whose edge stands for everything outside.
        places = a * columns + (b * lines + (c + 1.5))
        return tf.cast(tf.clip_by_value(places, 0, tf.cast(size + 1, tf.float32)), tf.int32)

    flat = as_lines(image)
    framed = tf.pad(flat, [[1, 1], [channels, channels]], constant_values=_FILL)
    cells = nearest(height, *warp.y_from) * (width + 2) + nearest(width, *warp.x_from)
    return tf.gather(tf.reshape(framed, [-1, channels]), cells)


def rotation(image: tf.Tensor, degrees: tf.Tensor) -> Warp:
    """Turns the image anticlockwise about its centre."""
    cos, sin = tf.cos(degrees * (math.pi / 180)), tf.sin(degrees * (math.pi / 180))
    y, x = (tf.cast(side - 1, tf.float32) / 2 for side in shape_of(image)[:2])
    return Warp((cos, -sin, x - cos * x + sin * y), (sin, cos, y - sin * x - cos * y))


def shear(x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> Warp:
    return Warp((1.0, x, 0.0), (y, 1.0, 0.0))


def shift(x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> Warp:
    """Moves the image `x` pixels to the left and `y` up."""
    return Warp((1.0, 0.0, x), (0.0, 1.0, y))


def span(size: int, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """A mask of length `size` that is true from `start` up to `stop`. Vectors of those give one mask each."""
    index = tf.range(size)
    return (index >= start[..., None]) & (index < stop[..., None])


def cover(image: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Puts `fill`, a scalar or an image, into a rectangle, which may reach outside."""
    height, width, channels = shape_of(image)
    lines = span(height, corner[0], corner[0] + extent[0])
    cells = span(width * channels, corner[1] * channels, (corner[1] + extent[1]) * channels)
    return tf.where(tf.reshape(lines[:, None] & cells, shape_of(image)), fill, image)


def cutout(image: tf.Tensor, centre: tf.Tensor, half_side: tf.Tensor) -> tf.Tensor:
    return cover(image, centre - half_side, tf.fill([2], 2 * half_side), tf.constant(_FILL, image.dtype))
