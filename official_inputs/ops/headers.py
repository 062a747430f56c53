"""Reads fields of an image file's bytes in a graph: its size, which way up it is, and its palette."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import asserted, require
from official_inputs.ops.limits import MAX_PIXELS, OVER_THE_LIMIT

_HEAD_BYTES = 30

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_EXIF_MARK = b"Exif\0\0"

# From a file and the start of one of its parts: whether that has the EXIF data, where its content begins,
# and the start of the next part.
_Step = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]

PNG_BITS_AT, PNG_COLOUR_TYPE_AT = 24, 25
PNG_GREY, PNG_PALETTE = 0, 3
_BMP_FILE_HEADER, _BMP_BITS_AT = 14, 28
_GIF_FLAGS_AT, _GIF_HEADER, _GIF_FRAME_HEADER = 10, 13, 10
_GIF_EXTENSION, _GIF_CONTROL = b"\x21", b"\x21\xf9"


def part(data: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """A slice that is short or empty beyond the end, since a damaged file can point anywhere."""
    return tf.strings.substr(
        data, tf.minimum(tf.cast(start, tf.int64), length_of(data)), tf.cast(length, tf.int64)
    )


def length_of(data: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(data), tf.int64)


def has_mark(data: tf.Tensor, start: tf.Tensor | int, mark: bytes) -> tf.Tensor:
    return part(data, start, len(mark)) == mark


def bytes_at(data: tf.Tensor, start: tf.Tensor | int, length: int) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(part(data, start, length), tf.uint8, fixed_length=length), tf.int64)


def unsigned(digits: tf.Tensor, is_little_endian: tf.Tensor | bool = False) -> tf.Tensor:
    """The number whose bytes are along the last axis."""
    weights = 256 ** np.arange(digits.shape[-1], dtype=np.int64)
    return tf.reduce_sum(digits * tf.where(is_little_endian, weights, weights[::-1]), -1)


def replaced(data: tf.Tensor, start: tf.Tensor | int, new: bytes) -> tf.Tensor:
    """`data` with `new` in place of as many bytes at `start`."""
    return tf.strings.join([part(data, 0, start), new, part(data, start + len(new), -1)])


class _SizeField(NamedTuple):
    """Where an image format keeps its size.

    `marks` are the bytes that identify it, by offset. Width and height are little-endian fields of `bits`
    bits that begin at `first_bits`, and hold the side less `bias`.
    """

    marks: dict[int, bytes]
    first_bits: tuple[int, int]
    bits: int
    bias: int = 0


_HEADERS = (
    _SizeField({0: b"GIF8"}, (6 * 8, 8 * 8), 16),
    _SizeField({0: b"BM"}, (18 * 8, 22 * 8), 32),
    _SizeField({0: b"RIFF", 8: b"WEBPVP8 "}, (26 * 8, 28 * 8), 14),
    _SizeField({0: b"RIFF", 8: b"WEBPVP8L"}, (21 * 8, 21 * 8 + 14), 14, bias=1),
    _SizeField({0: b"RIFF", 8: b"WEBPVP8X"}, (24 * 8, 27 * 8), 24, bias=1),
)


def within_limit(encoded: tf.Tensor, width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    """`encoded`, or an error if it has too many pixels. `width` is positive."""
    # Each JPEG passes here, and making the message costs less than the `tf.cond` of `require`.
    message = tf.strings.format("The image has {} by {} pixels, " + OVER_THE_LIMIT, [width, height])
    most_lines = tf.truncatediv(tf.constant(MAX_PIXELS, width.dtype), width)  # A product could overflow.
    with tf.control_dependencies([tf.raw_ops.Assert(condition=height <= most_lines, data=[message])]):
        return tf.identity(encoded)


def png_size(encoded: tf.Tensor) -> tf.Tensor:
    """The height and width of a PNG, or of each in a vector."""
    words = tf.io.decode_raw(
        tf.strings.substr(encoded, 0, 24), tf.int32, little_endian=False, fixed_length=24
    )
    return tf.maximum(words[..., :3:-1], 1)


def checked_png(encoded: tf.Tensor) -> tf.Tensor:
    height, width = tf.unstack(png_size(encoded), 2)
    return within_limit(encoded, width, height)


def checked_other(encoded: tf.Tensor) -> tf.Tensor:
    """`encoded`, if it is a GIF, BMP or WebP image within the limit."""
    height, width = tf.unstack(other_size(encoded), 2)
    return within_limit(encoded, width, height)


def other_size(encoded: tf.Tensor) -> tf.Tensor:
    """The int64 height and width of a GIF, BMP or WebP image. Anything else is an error."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=_HEAD_BYTES), tf.int64)
    marks, weights = _tables()
    matches = tf.reduce_all((head == marks) | (marks < 0), 1)
    kind = require(
        tf.argmax(tf.cast(matches, tf.int32)), tf.reduce_any(matches), lambda: _no_image(encoded, head)
    )
    bits = tf.reshape(head[:, None] // 2 ** np.arange(8) % 2, [-1])
    bias = tf.gather(tf.constant([header.bias for header in _HEADERS], tf.int64), kind)
    sides = tf.reduce_sum(tf.gather(weights, kind) * bits, 1) + bias
    # A BMP that is stored from the top has a negative height.
    return tf.maximum(tf.minimum(sides, 2**32 - sides), 1)[::-1]


def _tables() -> tuple[np.ndarray, np.ndarray]:
    """For each header, the bytes that mark it (-1 for any), and what each bit adds to each side."""
    marks = np.full([len(_HEADERS), _HEAD_BYTES], -1, np.int64)
    weights = np.zeros([len(_HEADERS), 2, 8 * _HEAD_BYTES], np.int64)
    for kind, header in enumerate(_HEADERS):
        for start, mark in header.marks.items():
            marks[kind, start : start + len(mark)] = list(mark)
        for side, start in enumerate(header.first_bits):
            weights[kind, side, start : start + header.bits] = 2 ** np.arange(header.bits)
    return marks, weights


def _no_image(encoded: tf.Tensor, head: tf.Tensor) -> list[Any]:
    size = tf.strings.length(encoded)
    digits = tf.gather([f"{byte:02x}" for byte in range(256)], head[: tf.minimum(size, 8)])
    unknown = [
        "The image is no JPEG, PNG, GIF, BMP or WebP: its ",
        tf.as_string(size),
        " bytes begin with ",
        tf.strings.reduce_join(digits, separator=" "),
        ". For TIFF and the like, write the records with official-inputs convert images. "
        "For bytes that are the pixels themselves, set raw_shape.",
    ]
    empty = (
        "The image is empty: it has 0 bytes. Its file was probably empty or unread. Write the record anew."
    )
    return [tf.where(size == 0, empty, tf.strings.join(unknown))]


def orientation(encoded: tf.Tensor) -> tf.Tensor:
    """1 is upright, 2 to 4 are mirrored or upside down, and 5 to 8 lie on their side."""
    formats = [
        (0, b"\xff\xd8", 2, _jpeg_segment),
        (0, b"\x89PNG", 8, _png_chunk),
        (8, b"WEBP", 12, _webp_chunk),
    ]
    tiff = tf.case(
        [
            (has_mark(encoded, at, mark), lambda first=first, step=step: _exif_data(encoded, first, step))
            for at, mark, first, step in formats
        ],
        default=lambda: tf.constant(""),
    )
    found = _tag_in(tiff)
    found = tf.cond(found >= 0, lambda: found, lambda: _in_xmp(encoded))
    return tf.cast(tf.where((found >= 1) & (found <= 8), found, 1), tf.int32)


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    image = tf.cond(orientation >= 5, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flips = tf.constant([[False, False], [False, True], [True, True], [True, False]])
    return tf.reverse(image, tf.where(flips[(orientation - 1) % 4])[:, 0])


def _jpeg_segment(encoded: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    head = bytes_at(encoded, start, 4)
    is_filler, begins_pixels = (head[0] != 0xFF) | (head[1] == 0xFF), (head[0] == 0xFF) & (head[1] == 0xDA)
    following = tf.where(is_filler, start + 1, start + 2 + unsigned(head[2:]))
    is_exif = has_mark(encoded, start, b"\xff\xe1") & has_mark(encoded, start + 4, _EXIF_MARK)
    return is_exif, start + 4, tf.where(begins_pixels, length_of(encoded), following)


def _png_chunk(encoded: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    return (
        has_mark(encoded, start + 4, b"eXIf"),
        start + 8,
        start + 12 + unsigned(bytes_at(encoded, start, 4)),
    )


def _webp_chunk(encoded: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    size = unsigned(bytes_at(encoded, start + 4, 4), is_little_endian=True)
    return has_mark(encoded, start, b"EXIF"), start + 8, start + 8 + size + size % 2


def _exif_data(encoded: tf.Tensor, first: int, step: _Step) -> tf.Tensor:
    """The file from its EXIF data on, which is laid out as a TIFF file. Empty if it has none."""
    start = tf.constant(first, tf.int64)
    is_found, content, _ = tf.while_loop(
        lambda is_found, _, start: ~is_found & (start < length_of(encoded)),
        lambda _, __, start: step(encoded, start),
        (False, start, start),
    )
    content += tf.cast(has_mark(encoded, content, _EXIF_MARK), tf.int64) * len(_EXIF_MARK)
    return tf.cond(is_found, lambda: part(encoded, content, -1), lambda: tf.constant(""))


def _tag_in(tiff: tf.Tensor) -> tf.Tensor:
    """The orientation in the first directory, or -1."""
    is_little = has_mark(tiff, 0, b"II")
    directory = unsigned(bytes_at(tiff, 4, 4), is_little)
    count = unsigned(bytes_at(tiff, directory, 2), is_little)
    stored = tf.io.decode_raw(part(tiff, directory + 2, count * _ENTRY_BYTES), tf.uint8)
    whole = tf.size(stored) // _ENTRY_BYTES * _ENTRY_BYTES
    entries = tf.cast(tf.reshape(stored[:whole], [-1, _ENTRY_BYTES]), tf.int64)
    tags, types, shorts, longs = (
        unsigned(entries[:, start:stop], is_little) for start, stop in ((0, 2), (2, 4), (8, 10), (8, 12))
    )
    values = tf.where(types == 4, longs, shorts)  # The standard asks for a short, and some write a long.
    return tf.concat([tf.boolean_mask(values, tags == _ORIENTATION_TAG), [-1]], 0)[0]


def _in_xmp(encoded: tf.Tensor) -> tf.Tensor:
    after = tf.concat([tf.strings.split(encoded, "tiff:Orientation", maxsplit=1), [""]], 0)[1]
    text = bytes_at(after, 0, 3)
    in_element = tf.where(has_mark(after, 0, b">"), text[1], 0)
    return tf.where(has_mark(after, 0, b'="'), text[2], in_element) - ord("0")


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
