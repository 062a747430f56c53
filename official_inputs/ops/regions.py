"""Moving and covering parts of a `[height, width, channels]` image of static shape."""

import math

import tensorflow as tf

from official_inputs.ops.images import as_lines

_FILL = 128


def _warp(image: tf.Tensor, x_from: tuple[tf.Tensor, ...], y_from: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """An affine transform. `x_from` and `y_from` are `(a, b, c)`: a pixel comes from `a * x + b * y + c`.

    One gather of whole pixels is several times faster than TensorFlow's projective transform.
    """
    height, width, channels = image.shape
    columns, lines = tf.range(width, dtype=tf.float32), tf.range(height, dtype=tf.float32)[:, None]

    def nearest(size: int, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
        # Counted in the framed image, whose edge stands for everything outside.
        return tf.cast(tf.clip_by_value(a * columns + (b * lines + (c + 1.5)), 0, size + 1), tf.int32)

    flat = as_lines(image)
    framed = tf.pad(flat, [[1, 1], [channels, channels]], constant_values=_FILL)
    cells = nearest(height, *y_from) * (width + 2) + nearest(width, *x_from)
    return tf.gather(tf.reshape(framed, [-1, channels]), cells)


def rotate(image: tf.Tensor, degrees: tf.Tensor) -> tf.Tensor:
    """Rotates the image anticlockwise about its centre."""
    cos, sin = tf.cos(degrees * (math.pi / 180)), tf.sin(degrees * (math.pi / 180))
    y, x = (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
    return _warp(image, (cos, -sin, x - cos * x + sin * y), (sin, cos, y - sin * x - cos * y))


def shear(image: tf.Tensor, x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> tf.Tensor:
    return _warp(image, (1.0, x, 0.0), (y, 1.0, 0.0))


def translate(image: tf.Tensor, x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> tf.Tensor:
    """Moves the image `x` pixels to the left and `y` up."""
    return _warp(image, (1.0, 0.0, x), (0.0, 1.0, y))


def span(size: int, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """A mask of length `size` that is true from `start` up to `stop`. Vectors of those give one mask each."""
    index = tf.range(size)
    return (index >= start[..., None]) & (index < stop[..., None])


def cover(image: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Puts `fill`, a scalar or an image, into a rectangle, which may reach outside."""
    height, width, channels = image.shape
    lines = span(height, corner[0], corner[0] + extent[0])
    cells = span(width * channels, corner[1] * channels, (corner[1] + extent[1]) * channels)
    return tf.where(tf.reshape(lines[:, None] & cells, image.shape), fill, image)


def cutout(image: tf.Tensor, centre: tf.Tensor, half_side: tf.Tensor) -> tf.Tensor:
    return cover(image, centre - half_side, tf.fill([2], 2 * half_side), tf.constant(_FILL, image.dtype))
