"""From bytes to uint8 pixels, going by the content and not by what a record claims."""

import math
from collections.abc import Callable

import tensorflow as tf

from official_inputs.ops.checks import rarely, require
from official_inputs.ops.images import grey

# From an image's [height, width] to the [top, left, height, width] to keep, all int32.
Cropper = Callable[[tf.Tensor], tf.Tensor]


def decode_image(encoded: tf.Tensor, channels: int, cropper: Cropper | None = None) -> tf.Tensor:
    """Decodes JPEG, PNG, BMP, GIF or WebP. An animation gives its first frame, and alpha is dropped."""

    def other() -> tf.Tensor:
        # BMP, GIF and WebP each refuse some channel counts, so the image comes as it is stored.
        is_png = tf.strings.substr(encoded, 0, 4) == b"\x89PNG"
        image = tf.cond(
            is_png,
            lambda: tf.io.decode_image(encoded, channels=channels, expand_animations=False),
            lambda: tf.io.decode_image(_safe_webp(encoded), channels=0, expand_animations=False),
        )
        return _with_channels(_cropped(image, cropper), channels)

    is_jpeg = tf.strings.substr(encoded, 0, 3) == b"\xff\xd8\xff"
    image = tf.cond(is_jpeg, lambda: _decode_jpeg(encoded, channels, cropper), rarely(other))
    return tf.ensure_shape(image, [None, None, channels])


def decode_raw(
    pixels: tf.Tensor, shape: tuple[int, int, int], channels: int, cropper: Cropper | None
) -> tf.Tensor:
    """Reads bytes that are the pixels themselves, as `[height, width, channels]`."""
    size, expected = tf.strings.length(pixels), math.prod(shape)
    advice = f" bytes, but raw_shape={list(shape)} makes {expected}. For encoded images, leave raw_shape out."
    pixels = require(pixels, size == expected, lambda: ["The image has ", size, advice])
    image = _cropped(tf.reshape(tf.io.decode_raw(pixels, tf.uint8), shape), cropper)
    return image if shape[2] == channels else _with_channels(image, channels)


def _decode_jpeg(encoded: tf.Tensor, channels: int, cropper: Cropper | None) -> tf.Tensor:
    shape = tf.io.extract_jpeg_shape(encoded)

    def decode(channels: int) -> tf.Tensor:
        if cropper is None:
            return tf.io.decode_jpeg(encoded, channels=channels)
        return tf.io.decode_and_crop_jpeg(encoded, cropper(shape[:2]), channels=channels)

    if channels == 3:
        return decode(3)
    # libjpeg can't turn CMYK into grey by itself.
    return tf.cond(shape[2] == 1, lambda: decode(1), lambda: grey(decode(3)))


def _safe_webp(encoded: tf.Tensor) -> tf.Tensor:
    """Marks an animated WebP as having alpha, or TensorFlow 2.20 overruns its buffer and aborts."""
    animation, alpha, flags_at = 0x02, 0x10, 20
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=flags_at + 1)
    is_extended_webp = tf.reduce_all(head[8:16] == list(b"WEBPVP8X"))

    def marked() -> tf.Tensor:
        before, after = tf.strings.substr(encoded, 0, flags_at), tf.strings.substr(encoded, flags_at + 1, -1)
        return tf.strings.join([before, bytes([animation | alpha]), after])

    return tf.cond(
        is_extended_webp & (tf.bitwise.bitwise_and(head[flags_at], animation) > 0), marked, lambda: encoded
    )


def _cropped(image: tf.Tensor, cropper: Cropper | None) -> tf.Tensor:
    if cropper is None:
        return image
    top, left, height, width = tf.unstack(cropper(tf.shape(image)[:2]), 4)
    return tf.slice(image, [top, left, 0], [height, width, -1])


def _with_channels(image: tf.Tensor, channels: int) -> tf.Tensor:
    """Converts grey or colour, with or without alpha."""
    stored = tf.shape(image)[2]

    def convert() -> tf.Tensor:
        rgb = tf.gather(image, tf.range(3) * tf.cast(stored >= 3, tf.int32), axis=2)
        return rgb if channels == 3 else grey(rgb)

    return tf.ensure_shape(tf.cond(stored == channels, lambda: image, convert), [None, None, channels])
