"""From bytes to uint8 pixels, going by the content and not by what a record claims."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from official_inputs.compat.tensorflow import NOT_INLINED
from official_inputs.ops import headers
from official_inputs.ops.checks import rarely, require
from official_inputs.ops.headers import replaced
from official_inputs.ops.images import grey

# From an image's [height, width] to the [top, left, height, width] to keep, all int32.
Cropper = Callable[[tf.Tensor], tf.Tensor]
# From an image's [height, width] to the size that what is kept will be resized to.
Needed = Callable[[tf.Tensor], tf.Tensor]

_REDUCTIONS = (1, 2, 4, 8)  # What libjpeg can divide the sides by.


def decode_image(
    encoded: tf.Tensor, channels: int, cropper: Cropper | None = None, needed: Needed | None = None
) -> tf.Tensor:
    """Decodes JPEG, PNG, BMP, GIF or WebP. An animation gives its first frame, and alpha is dropped.

    An image of more than `headers.MAX_PIXELS` is refused before it is decoded. With `needed`, a JPEG is
    decoded at a half, a quarter or an eighth, where that still leaves so many pixels.
    """

    def png() -> tf.Tensor:
        return tf.io.decode_image(headers.checked_png(encoded), channels=channels, expand_animations=False)

    def other() -> tf.Tensor:
        image = tf.cond(is_png(encoded), png, lambda: as_stored(encoded))
        return _with_channels(_cropped(image, cropper), channels)

    image = tf.cond(is_jpeg(encoded), lambda: _decode_jpeg(encoded, channels, cropper, needed), rarely(other))
    image.set_shape([None, None, channels])  # `tf.ensure_shape` would be one more op for each image.
    return image


def stored_size(encoded: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """The height and width that `encoded` holds. `image` is all of it, decoded but perhaps reduced."""
    return tf.cond(is_jpeg(encoded), lambda: tf.io.extract_jpeg_shape(encoded), lambda: tf.shape(image))[:2]


def decode_raw(
    pixels: tf.Tensor, shape: tuple[int, int, int], channels: int, cropper: Cropper | None
) -> tf.Tensor:
    """Reads bytes that are the pixels themselves, as `[height, width, channels]`."""
    size, expected = tf.strings.length(pixels), math.prod(shape)
    advice = f" bytes, but raw_shape={list(shape)} makes {expected}. For encoded images, leave raw_shape out."
    pixels = require(pixels, size == expected, lambda: ["The image has ", size, advice])
    image = _cropped(tf.reshape(tf.io.decode_raw(pixels, tf.uint8), shape), cropper)
    return image if shape[2] == channels else _with_channels(image, channels)


def is_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, 3) == b"\xff\xd8\xff"


def is_png(encoded: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, 4) == b"\x89PNG"


def _decode_jpeg(
    encoded: tf.Tensor, channels: int, cropper: Cropper | None, needed: Needed | None
) -> tf.Tensor:
    height, width, stored_channels = tf.unstack(tf.io.extract_jpeg_shape(encoded), 3)
    encoded = headers.within_limit(encoded, width, height)
    size = tf.stack([height, width])
    box = cropper and cropper(size)

    def reduced(channels: int, ratio: int) -> tf.Tensor:
        if box is None:
            return tf.io.decode_jpeg(encoded, channels=channels, ratio=ratio)
        return tf.io.decode_and_crop_jpeg(encoded, _reduced_box(box, ratio), channels=channels, ratio=ratio)

    def decode(channels: int) -> tf.Tensor:
        if needed is None:
            return reduced(channels, 1)
        room = tf.reduce_min((size if box is None else box[2:]) // needed(size))
        choice = tf.reduce_sum(tf.cast(room >= _REDUCTIONS[1:], tf.int32))
        return tf.switch_case(choice, [functools.partial(reduced, channels, ratio) for ratio in _REDUCTIONS])

    if channels == 3:
        return decode(3)
    # libjpeg can't turn CMYK into grey by itself.
    return tf.cond(stored_channels == 1, lambda: decode(1), lambda: grey(decode(3)))


def _reduced_box(box: tf.Tensor, ratio: int) -> tf.Tensor:
    """`box` in the reduced image, with each edge at the nearest pixel."""
    if ratio == 1:
        return box
    start, stop = (box[:2] + ratio // 2) // ratio, (box[:2] + box[2:] + ratio // 2) // ratio
    return tf.concat([start, stop - start], 0)


# One node, as with `rarely`, but traced only once in a process.
@tf.function(
    input_signature=[tf.TensorSpec([], tf.string)], autograph=False, experimental_attributes=NOT_INLINED
)
def as_stored(encoded: tf.Tensor) -> tf.Tensor:
    """Decodes BMP, GIF or WebP, each of which refuses some channel counts."""
    encoded = headers.checked_other(encoded)
    return tf.cond(
        headers.is_bmp_with_palette(encoded),
        lambda: headers.decode_bmp_with_palette(encoded),
        lambda: tf.io.decode_image(_safe_webp(encoded), channels=0, expand_animations=False),
    )


def _safe_webp(encoded: tf.Tensor) -> tf.Tensor:
    """Marks an animated WebP as having alpha, or TensorFlow 2.20 overruns its buffer and aborts."""
    animation, alpha, flags_at = 0x02, 0x10, 20
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=flags_at + 1)
    is_extended_webp = tf.reduce_all(head[8:16] == list(b"WEBPVP8X"))
    return tf.cond(
        is_extended_webp & (tf.bitwise.bitwise_and(head[flags_at], animation) > 0),
        lambda: replaced(encoded, flags_at, bytes([animation | alpha])),
        lambda: encoded,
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
