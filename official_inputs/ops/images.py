"""Cropping, resizing and scaling of one `[height, width, channels]` image."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

RESIZE_METHODS = ("bilinear", "bicubic")
_MOST_SHRINKING_AS_FLOAT = 3  # In area.


def resize(image: tf.Tensor, size: Sequence[int] | tf.Tensor, method: str = "bilinear") -> tf.Tensor:
    """What `tf.image.resize` gives for a uint8 image, as float32."""
    op = tf.raw_ops.ResizeBilinear if method == "bilinear" else tf.raw_ops.ResizeBicubic

    def resized(pixels: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(op(images=tf.expand_dims(pixels, 0), size=size, half_pixel_centers=True), 0)

    if method != "bilinear" or image.shape[2] != 3:
        return resized(image)
    # Three float channels take half the time of uint8, which pays for the cast unless the image shrinks much.
    area = tf.reduce_prod(size) if tf.is_tensor(size) else math.prod(size)
    is_small = tf.size(image) // (3 * _MOST_SHRINKING_AS_FLOAT) < area
    return tf.cond(is_small, lambda: resized(tf.cast(image, tf.float32)), lambda: resized(image))


def shrunk(image: tf.Tensor, short_side: int) -> tf.Tensor:
    """A uint8 image with its short side at most `short_side`. Each pixel is the mean of what it covers."""
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    smaller = tf.cast(tf.round(size * short_side / tf.reduce_min(size)), tf.int32)

    def shrink() -> tf.Tensor:  # `antialias=True` takes nearly three times as long.
        return to_uint8(tf.raw_ops.ResizeArea(images=image[None], size=smaller)[0], clip=False)

    return tf.cond(tf.reduce_min(size) > short_side, shrink, lambda: image)


def flip_if(condition: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    return tf.cond(condition, lambda: tf.reverse(image, [1]), lambda: image)


def to_uint8(image: tf.Tensor, *, clip: bool = True) -> tf.Tensor:
    """Rounds float pixels. Turn `clip` off, which is faster, where they can't leave 0 to 255."""
    return tf.cast((tf.clip_by_value(image, 0.0, 255.0) if clip else image) + 0.5, tf.uint8)


def grey(rgb: tf.Tensor) -> tf.Tensor:
    """The luma of a uint8 image, as one channel."""
    luma = tf.matmul(tf.cast(tf.reshape(rgb, [-1, 3]), tf.float32), [[0.299], [0.587], [0.114]])
    return tf.reshape(to_uint8(luma, clip=False), [*tf.unstack(tf.shape(rgb), 3)[:2], 1])


def shape_of(image: tf.Tensor) -> list[int | tf.Tensor]:
    """Each side as a number where it is known, and otherwise as a tensor."""
    return [tf.shape(image)[axis] if side is None else side for axis, side in enumerate(image.shape)]


def as_lines(image: tf.Tensor) -> tf.Tensor:
    """The image as `[height, width * channels]`."""
    return tf.reshape(image, [image.shape[0] or tf.shape(image)[0], -1])


def normalise(image: tf.Tensor, mean: Sequence[float], stddev: Sequence[float]) -> tf.Tensor:
    """`(image - mean) / stddev` for a float32 image, with one value for each channel."""
    width = [image.shape[1] or tf.shape(image)[1]]
    # Normalise whole lines: broadcasting over three channels is five times slower.
    lines = as_lines(image)
    if any(mean):
        lines -= tf.tile(np.array(mean, np.float32), width)
    lines *= tf.tile(1 / np.array(stddev, np.float32), width)
    return tf.reshape(lines, image.shape if image.shape.is_fully_defined() else tf.shape(image))


def crop(image: tf.Tensor, corner: tf.Tensor, most: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """Crops from `corner` on, up to the size `most`. Slicing lines is faster than slicing pixels."""
    channels = image.shape[2]
    size = tf.minimum(tf.shape(image)[:2] - corner, most)
    lines = tf.slice(as_lines(image), corner * [1, channels], size * [1, channels])
    return tf.reshape(lines, [size[0], size[1], channels])


def padded(image: tf.Tensor, size: Sequence[int], channels: int) -> tf.Tensor:
    """`image` with zeros below it and to its right. Padding lines is faster than padding pixels."""
    lines = as_lines(image)
    missing = [size[0], size[1] * channels] - tf.shape(lines)
    return tf.reshape(tf.pad(lines, [[0, missing[0]], [0, missing[1]]]), [*size, channels])
