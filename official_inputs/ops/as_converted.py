"""Does to an image file, in a graph, what `files.images.pictures.for_tensorflow` does before training."""

import tensorflow as tf

from official_inputs.ops import decoding, exif, headers
from official_inputs.ops.checks import require

_BMP_BITS_AT = 28


def as_converted(encoded: tf.Tensor) -> tf.Tensor:
    """The file upright and on white. One that is so already keeps its bytes."""
    orientation = exif.orientation(encoded)

    def photo() -> tf.Tensor:
        height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(encoded), 3)
        # With Pillow's way to decode and its options to encode, the pixels are those of training.
        pixels = tf.io.decode_jpeg(
            headers.within_limit(encoded, width, height), 3, dct_method="INTEGER_ACCURATE"
        )
        return tf.io.encode_jpeg(exif.upright(pixels, orientation), quality=95, chroma_downsampling=False)

    def drawing() -> tf.Tensor:
        pixels = _with_alpha(encoded)
        is_right = (orientation == 1) & (tf.reduce_min(pixels[..., 3]) == 255)
        return tf.cond(
            is_right,
            lambda: encoded,
            lambda: tf.io.encode_png(exif.upright(_on_white(pixels), orientation), compression=0),
        )

    return tf.cond(
        decoding.is_jpeg(encoded), lambda: tf.cond(orientation > 1, photo, lambda: encoded), drawing
    )


def _with_alpha(encoded: tf.Tensor) -> tf.Tensor:
    def other() -> tf.Tensor:
        head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=_BMP_BITS_AT + 1)
        is_bmp = tf.strings.substr(encoded, 0, 2) == b"BM"
        advice = "The image is a BMP with a palette, whose colours TensorFlow misreads. Save it as PNG."
        pixels = decoding.as_stored(require(encoded, ~is_bmp | (head[_BMP_BITS_AT] > 8), lambda: [advice]))
        opaque = tf.pad(pixels[..., :3], [[0, 0], [0, 0], [0, 1]], constant_values=255)
        return tf.cond(~is_bmp & (tf.shape(pixels)[2] == 4), lambda: pixels, lambda: opaque)

    is_png = decoding.is_png(encoded)
    pixels = tf.cond(is_png, lambda: tf.io.decode_png(headers.checked_png(encoded), channels=4), other)
    return tf.ensure_shape(pixels, [None, None, 4])


def _on_white(pixels: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.split(tf.cast(pixels, tf.int32), [3, 1], 2)
    return tf.cast((colours * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)
