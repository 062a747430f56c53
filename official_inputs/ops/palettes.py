"""What TensorFlow's decoders leave out: a BMP's palette, and a GIF's transparent colour."""

import tensorflow as tf

from official_inputs.ops.checks import asserted
from official_inputs.ops.file_bytes import bytes_at, has_mark, length_of, part, replaced

_BMP_FILE_HEADER, _BMP_BITS_AT = 14, 28
_GIF_FLAGS_AT, _GIF_HEADER, _GIF_FRAME_HEADER = 10, 13, 10
_GIF_EXTENSION, _GIF_CONTROL = b"\x21", b"\x21\xf9"


def is_bmp_with_palette(encoded: tf.Tensor) -> tf.Tensor:
    return has_mark(encoded, 0, b"BM") & (bytes_at(encoded, _BMP_BITS_AT, 1)[0] <= 8)


def decode_bmp_with_palette(encoded: tf.Tensor) -> tf.Tensor:
    """Its colours. TensorFlow would take the indexes of 8 bits for grey, and refuses fewer bits."""
    fields = tf.cast(tf.io.decode_raw(part(encoded, 10, 24), tf.int32, fixed_length=24), tf.int64)
    start, header_size, width, height, planes_and_bits, compression = tf.unstack(fields, 6)
    bits, lines = planes_and_bits // 2**16, tf.abs(height)
    line_bytes = (width * bits + 31) // 32 * 4
    is_plain = (compression == 0) & (header_size >= 40) & tf.reduce_any(bits == [1, 4, 8])
    is_whole = (tf.minimum(width, lines) > 0) & (start + lines * line_bytes <= length_of(encoded))
    advice = "The image is a BMP that is compressed, damaged or of a rare kind. Save it as PNG."
    encoded = asserted(encoded, is_plain & is_whole & (start > 0), [advice])

    stored = tf.io.decode_raw(part(encoded, start, lines * line_bytes), tf.uint8)
    with tf.control_dependencies([encoded]):
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
        indexes = tf.bitwise.right_shift(stored[:, None], shifts)
        indexes = tf.reshape(tf.cast(indexes, tf.int32) % tf.cast(2**bits, tf.int32), [lines, -1])[:, :width]
    table_at = _BMP_FILE_HEADER + header_size
    blue_first = tf.reshape(bytes_at(part(encoded, 0, start), table_at, 4 * 256), [256, 4])
    pixels = tf.gather(tf.cast(blue_first[:, 2::-1], tf.uint8), indexes)
    return tf.cond(height > 0, lambda: pixels[::-1], lambda: pixels)  # Most are stored from the bottom.


def gif_on_white(encoded: tf.Tensor) -> tf.Tensor:
    """The GIF with opaque white for its first frame's transparent colour, which TensorFlow makes black."""

    def after_extension(start: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        (end,) = tf.while_loop(
            lambda at: bytes_at(encoded, at, 1)[0] > 0,
            lambda at: [at + 1 + bytes_at(encoded, at, 1)[0]],
            [start + 2],
        )
        return end + 1, tf.where(has_mark(encoded, start, _GIF_CONTROL), start, control)

    shared_bytes = _table_bytes(encoded, _GIF_FLAGS_AT)
    frame, control = tf.while_loop(
        lambda start, _: has_mark(encoded, start, _GIF_EXTENSION),
        after_extension,
        (_GIF_HEADER + shared_bytes, length_of(encoded)),
    )
    own_bytes = _table_bytes(encoded, frame + _GIF_FRAME_HEADER - 1)
    table = tf.where(own_bytes > 0, frame + _GIF_FRAME_HEADER, _GIF_HEADER)
    flags, _, _, index = tf.unstack(bytes_at(encoded, control + 3, 4), 4)
    return tf.cond(
        (flags % 2 == 1) & (3 * index < tf.where(own_bytes > 0, own_bytes, shared_bytes)),
        lambda: replaced(replaced(encoded, control + 3, b"\0"), table + 3 * index, b"\xff\xff\xff"),
        lambda: encoded,
    )


def _table_bytes(encoded: tf.Tensor, flags_at: tf.Tensor | int) -> tf.Tensor:
    """The size of the GIF's colour table that these flags announce."""
    flags = bytes_at(encoded, flags_at, 1)[0]
    return flags // 128 * 3 * 2 ** (flags % 8 + 1)
