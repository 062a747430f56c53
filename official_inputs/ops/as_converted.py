"""Does to an image file, in a graph, what `files.pictures.for_tensorflow` does before training."""

import tensorflow as tf

from official_inputs.ops import decoding, headers
from official_inputs.ops.checks import asserted
from official_inputs.ops.headers import bytes_at, has_mark

_DARK_BELOW = 2**14  # As for `files.pictures.dark_bits`.
ONLY_LOWER_BITS = (
    "has 16 bits and uses only the lower ones, so the model may have learned from brighter images. Give "
    "predict or export the --bits that those were converted with, such as 12, or --bits=16 if there was none."
)


def as_converted(encoded: tf.Tensor) -> tf.Tensor:
    """The file upright and on white. One that is so already keeps its bytes, unless it is a BMP."""
    orientation = headers.orientation(encoded)

    def photo() -> tf.Tensor:
        height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(encoded), 3)
        # With Pillow's way to decode and its options to encode, the pixels are those of training.
        pixels = tf.io.decode_jpeg(
            headers.within_limit(encoded, width, height), 3, dct_method="INTEGER_ACCURATE"
        )
        return tf.io.encode_jpeg(headers.upright(pixels, orientation), quality=95, chroma_downsampling=False)

    def drawing() -> tf.Tensor:
        pixels = _with_alpha(encoded)
        is_right = (orientation == 1) & (tf.reduce_min(pixels[..., 3]) == 255) & ~has_mark(encoded, 0, b"BM")
        return tf.cond(
            is_right,
            lambda: encoded,
            lambda: tf.io.encode_png(headers.upright(_on_white(pixels), orientation), compression=0),
        )

    return tf.cond(
        decoding.is_jpeg(encoded), lambda: tf.cond(orientation > 1, photo, lambda: encoded), drawing
    )


def stretched(encoded: tf.Tensor, bits: int | None) -> tf.Tensor:
    """A 16-bit PNG with its `bits` lower bits as the upper. With no `bits`, one that looks dark fails."""

    def deep() -> tf.Tensor:
        pixels = tf.io.decode_png(headers.checked_png(encoded), channels=4, dtype=tf.uint16)
        light, alpha = tf.split(tf.cast(pixels, tf.int32), [3, 1], 2)
        highest = tf.reduce_max(light)
        if not bits:
            return asserted(
                encoded, (highest == 0) | (highest >= _DARK_BELOW), ["The image ", ONLY_LOWER_BITS]
            )
        light = asserted(light, highest < 2**bits, [f"The image uses more bits than --bits={bits}."])
        pixels = tf.cast(tf.concat([light * 2 ** (16 - bits), alpha], 2) // 256, tf.uint8)
        return tf.io.encode_png(headers.upright(pixels, headers.orientation(encoded)), compression=0)

    return tf.cond(
        decoding.is_png(encoded) & has_mark(encoded, headers.PNG_BITS_AT, b"\x10"), deep, lambda: encoded
    )


def _with_alpha(encoded: tf.Tensor) -> tf.Tensor:
    kinds = [
        (decoding.is_png(encoded), lambda: _png_with_alpha(headers.checked_png(encoded))),
        (has_mark(encoded, 0, b"GIF"), lambda: _gif_with_alpha(encoded)),
        (has_mark(encoded, 0, b"BM"), lambda: _padded(decoding.as_stored(encoded)[..., :3])),
    ]
    return tf.ensure_shape(tf.case(kinds, lambda: _padded(decoding.as_stored(encoded))), [None, None, 4])


def _png_with_alpha(encoded: tf.Tensor) -> tf.Tensor:
    """Asked to add alpha to a PNG of under 8 bits, TensorFlow gives 1, 3 or 15 for opaque."""
    colour_type = bytes_at(encoded, headers.PNG_COLOUR_TYPE_AT, 1)[0]

    def grey() -> tf.Tensor:  # Such a pixel is either opaque or not there.
        colours, alpha = tf.split(tf.io.decode_png(encoded, channels=4), [3, 1], 2)
        return _with_mask(colours, alpha > 0)

    kinds = [
        (colour_type == headers.PNG_GREY, grey),
        (colour_type == headers.PNG_PALETTE, lambda: _padded(tf.io.decode_png(encoded))),
    ]
    return tf.case(kinds, lambda: tf.io.decode_png(encoded, channels=4))


def _gif_with_alpha(encoded: tf.Tensor) -> tf.Tensor:
    on_black, on_white = decoding.as_stored(encoded), decoding.as_stored(headers.gif_on_white(encoded))
    return _with_mask(on_white, tf.reduce_all(on_black == on_white, 2, keepdims=True))


def _with_mask(colours: tf.Tensor, is_opaque: tf.Tensor) -> tf.Tensor:
    return tf.concat([colours, tf.cast(is_opaque, tf.uint8) * 255], 2)


def _padded(pixels: tf.Tensor) -> tf.Tensor:
    """Colour with its own alpha, or else opaque."""
    return tf.pad(pixels, [[0, 0], [0, 0], [0, 4 - tf.shape(pixels)[2]]], constant_values=255)


def _on_white(pixels: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.split(tf.cast(pixels, tf.int32), [3, 1], 2)
    return tf.cast((colours * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)
