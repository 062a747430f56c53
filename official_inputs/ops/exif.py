"""Finds in an image file's bytes which way up it is, as Pillow does, with TensorFlow's ops alone."""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.ops.file_bytes import bytes_at, has_mark, length_of, part, unsigned

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_EXIF_MARK = b"Exif\0\0"

# From a file and the start of one of its parts: whether that has the EXIF data, where its content begins,
# and the start of the next part.
_Step = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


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
    return tf.where(has_mark(after, 0, b'="'), text[2], tf.where(has_mark(after, 0, b">"), text[1], 0)) - ord(
        "0"
    )
