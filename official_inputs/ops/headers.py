"""Reads an image's size from its header, to refuse one that is too large before decoding it."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import require
from official_inputs.ops.limits import MAX_PIXELS, OVER_THE_LIMIT

_HEAD_BYTES = 30


class _Header(NamedTuple):
    """Where an image format keeps its size.

    `marks` are the bytes that identify it, by offset. Width and height are little-endian fields of `bits`
    bits that begin at `first_bits`, and hold the side less `bias`.
    """

    marks: dict[int, bytes]
    first_bits: tuple[int, int]
    bits: int
    bias: int = 0


_HEADERS = (
    _Header({0: b"GIF8"}, (6 * 8, 8 * 8), 16),
    _Header({0: b"BM"}, (18 * 8, 22 * 8), 32),
    _Header({0: b"RIFF", 8: b"WEBPVP8 "}, (26 * 8, 28 * 8), 14),
    _Header({0: b"RIFF", 8: b"WEBPVP8L"}, (21 * 8, 21 * 8 + 14), 14, bias=1),
    _Header({0: b"RIFF", 8: b"WEBPVP8X"}, (24 * 8, 27 * 8), 24, bias=1),
)


def within_limit(encoded: tf.Tensor, width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    """`encoded`, or an error if it has too many pixels. `width` is positive."""
    # Each JPEG passes here, and making the message costs less than the `tf.cond` of `require`.
    message = tf.strings.format("The image has {} by {} pixels, " + OVER_THE_LIMIT, [width, height])
    most_lines = tf.truncatediv(tf.constant(MAX_PIXELS, width.dtype), width)  # A product could overflow.
    with tf.control_dependencies([tf.raw_ops.Assert(condition=height <= most_lines, data=[message])]):
        return tf.identity(encoded)


def checked_png(encoded: tf.Tensor) -> tf.Tensor:
    words = tf.io.decode_raw(encoded, tf.int32, little_endian=False, fixed_length=24)
    *_, width, height = tf.unstack(tf.maximum(words, 1), 6)
    return within_limit(encoded, width, height)


def checked_other(encoded: tf.Tensor) -> tf.Tensor:
    """`encoded`, if it is a GIF, BMP or WebP image within the limit."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=_HEAD_BYTES), tf.int64)
    marks, weights = _tables()
    matches = tf.reduce_all((head == marks) | (marks < 0), 1)
    encoded = require(encoded, tf.reduce_any(matches), lambda: _no_image(encoded, head))
    kind = tf.argmax(tf.cast(matches, tf.int32))
    bits = tf.reshape(head[:, None] // 2 ** np.arange(8) % 2, [-1])
    bias = tf.gather(tf.constant([header.bias for header in _HEADERS], tf.int64), kind)
    sides = tf.reduce_sum(tf.gather(weights, kind) * bits, 1) + bias
    # A BMP that is stored from the top has a negative height.
    width, height = tf.unstack(tf.maximum(tf.minimum(sides, 2**32 - sides), 1), 2)
    return within_limit(encoded, width, height)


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
