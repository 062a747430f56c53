"""From bytes to uint8 pixels, going by the content and not by what a record claims."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.compat.tensorflow import NOT_INLINED
from official_inputs.ops import headers
from official_inputs.ops.checks import rarely, require
from official_inputs.ops.graphs import traced_once
from official_inputs.ops.headers import replaced
from official_inputs.ops.images import grey, shrunk
from official_inputs.ops.limits import MAX_PIXELS

# From an image's [height, width] to the size that what is kept will be resized to.
Needed = Callable[[tf.Tensor], tf.Tensor]

_REDUCTIONS = (1, 2, 4, 8)  # What libjpeg can divide the sides by.


class Pixels(NamedTuple):
    """A decoded image, which may have been reduced, and the height and width that its file holds."""

    values: Any
    stored_size: tf.Tensor


def decode_image(
    encoded: tf.Tensor,
    channels: int,
    needed: Needed | None = None,
    header: tf.Tensor | None = None,
    box: tf.Tensor | None = None,
) -> tf.Tensor:
    """Decodes JPEG, PNG, BMP, GIF or WebP. An animation gives its first frame, and alpha is dropped.

    An image of more than `MAX_PIXELS` is refused before it is decoded.

    Args:
        encoded: The file's bytes.
        channels: 1 or 3.
        needed: With it, a JPEG is decoded at a half, a quarter or an eighth, if that leaves so many pixels.
        header: The file's row of `headers_of`, if that is at hand.
        box: The top, left, height and width to keep.
    """
    image = tf.cond(
        is_jpeg(encoded),
        lambda: _decode_jpeg(encoded, channels, needed, header, box),
        lambda: _decode_other(encoded, channels, header is None, box),
    )
    image.set_shape([None, None, channels])  # `tf.ensure_shape` would be one more op for each image.
    return image


@functools.partial(traced_once, attributes=NOT_INLINED)
def _decode_other(encoded: tf.Tensor, channels: int, checks_size: bool, box: tf.Tensor | None) -> tf.Tensor:
    def png() -> tf.Tensor:
        checked = headers.checked_png(encoded) if checks_size else encoded
        return tf.io.decode_image(checked, channels=channels, expand_animations=False)

    image = tf.cond(is_png(encoded), png, lambda: with_channels(as_stored(encoded), channels))
    return image if box is None else tf.slice(image, tf.pad(box[:2], [[0, 1]]), tf.concat([box[2:], [-1]], 0))


def pixels_of(
    image: tf.Tensor | Pixels, channels: int, needed: Needed | None = None, short_side: int | None = None
) -> Pixels:
    """`image`, decoded unless it is so already, and shrunk to `short_side`."""
    if isinstance(image, Pixels):
        return image
    if short_side:
        return _shrunk_pixels(image, channels, short_side)
    values = decode_image(image, channels, needed)
    size = tf.shape(values)
    if needed:
        size = tf.cond(is_jpeg(image), lambda: tf.io.extract_jpeg_shape(image), lambda: size)
    return Pixels(values, tf.ensure_shape(size[:2], [2]))


@traced_once
def _shrunk_pixels(encoded: tf.Tensor, channels: int, short_side: int) -> Pixels:
    # Decoding at a half averages as shrinking does, and costs far less.
    values, size = pixels_of(encoded, channels, lambda _: tf.constant([short_side, short_side]))
    return Pixels(tf.ensure_shape(shrunk(values, short_side), [None, None, channels]), size)


def headers_of(encoded: tf.Tensor) -> tf.Tensor:
    """For each file, its height and width, and a JPEG's channels. One over the limit is an error."""
    return tf.ensure_shape(_headers(encoded, encoded.shape[0] == 1), [encoded.shape[0], 3])


@traced_once
def _headers(encoded: tf.Tensor, is_single: bool) -> tf.Tensor:
    def each_by_itself() -> tf.Tensor:
        if is_single:
            return _header(encoded[0])[None]
        function = _header.get_concrete_function()
        return tf.raw_ops.MapDefun(
            arguments=[encoded], captured_inputs=[], output_types=[tf.int32], output_shapes=[[3]], f=function
        )[0]

    found = tf.cond(
        tf.reduce_all(is_png(encoded)),
        lambda: tf.pad(headers.png_size(encoded), [[0, 0], [0, 1]]),
        each_by_itself,
    )
    pixels = tf.reduce_prod(tf.cast(found[:, :2], tf.int64), 1)

    def refuse() -> tf.Tensor:
        height, width, _ = tf.unstack(found[tf.argmax(pixels)], 3)
        return headers.within_limit(found, width, height)

    return tf.cond(tf.reduce_max(pixels) <= MAX_PIXELS, lambda: found, rarely(refuse))


@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def _header(encoded: tf.Tensor) -> tf.Tensor:
    def other() -> tf.Tensor:
        size = tf.case(
            [
                (is_png(encoded), lambda: headers.png_size(encoded)),
                # Its frames may be smaller than its header says.
                (headers.has_mark(encoded, 0, b"GIF8"), lambda: tf.shape(as_stored(encoded))[:2]),
            ],
            default=lambda: tf.cast(tf.minimum(headers.other_size(encoded), tf.int32.max), tf.int32),
        )
        return tf.concat([size, [0]], 0)

    return tf.cond(is_jpeg(encoded), lambda: tf.io.extract_jpeg_shape(encoded), rarely(other))


def decode_raw(pixels: tf.Tensor, shape: tuple[int, int, int], channels: int) -> tf.Tensor:
    """Reads a vector of bytes that are the pixels themselves, as `[count, height, width, channels]`."""
    sizes, expected = tf.strings.length(pixels), math.prod(shape)
    advice = f" bytes, but raw_shape={list(shape)} makes {expected}. For encoded images, leave raw_shape out."
    is_odd = sizes != expected
    pixels = require(
        pixels, ~tf.reduce_any(is_odd), lambda: ["The image has ", sizes[tf.argmax(is_odd)], advice]
    )
    tall = tf.reshape(tf.io.decode_raw(pixels, tf.uint8), [-1, *shape[1:]])
    tall = tall if shape[2] == channels else with_channels(tall, channels)
    return tf.reshape(tall, [pixels.shape[0] or -1, *shape[:2], channels])


def is_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, 3) == b"\xff\xd8\xff"


def is_png(encoded: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, 4) == b"\x89PNG"


def _decode_jpeg(
    encoded: tf.Tensor, channels: int, needed: Needed | None, header: tf.Tensor | None, box: tf.Tensor | None
) -> tf.Tensor:
    if header is None:
        header = tf.io.extract_jpeg_shape(encoded)
        height, width, _ = tf.unstack(header, 3)
        encoded = headers.within_limit(encoded, width, height)

    def reduced(channels: int, ratio: int) -> tf.Tensor:
        if box is None:
            return tf.io.decode_jpeg(encoded, channels=channels, ratio=ratio)
        return tf.io.decode_and_crop_jpeg(encoded, _reduced_box(box, ratio), channels=channels, ratio=ratio)

    def decode(channels: int) -> tf.Tensor:
        if needed is None:
            return reduced(channels, 1)
        room = tf.reduce_min((header[:2] if box is None else box[2:]) // needed(header[:2]))
        choice = tf.reduce_sum(tf.cast(room >= _REDUCTIONS[1:], tf.int32))
        return tf.switch_case(choice, [functools.partial(reduced, channels, ratio) for ratio in _REDUCTIONS])

    if channels == 3:
        return decode(3)
    # libjpeg can't turn CMYK into grey by itself.
    return tf.cond(header[2] == 1, lambda: decode(1), lambda: grey(decode(3)))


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


def with_channels(image: tf.Tensor, channels: int) -> tf.Tensor:
    """Converts grey or colour, with or without alpha."""
    stored = tf.shape(image)[2]

    def convert() -> tf.Tensor:
        rgb = tf.gather(image, tf.range(3) * tf.cast(stored >= 3, tf.int32), axis=2)
        return rgb if channels == 3 else grey(rgb)

    return tf.ensure_shape(tf.cond(stored == channels, lambda: image, convert), [None, None, channels])
