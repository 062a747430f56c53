"""Masks in which a pixel's value is its label, so that no two values may ever be blended."""

from collections.abc import Sequence

import tensorflow as tf

from official_inputs.ops import decoding, headers
from official_inputs.ops.checks import asserted, rarely
from official_inputs.ops.fitting import Placement

_CONVERT = "Write the records with official-inputs convert segmentation, which reads such masks."
# A PNG's bits a value and its colour type stand at this byte.
_FORM_AT = 24
_GREY_OF_8_BITS, _PALETTE = b"\x08\x00", 3


def decode_labels(encoded: tf.Tensor) -> tf.Tensor:
    """A mask as uint8 `[height, width]`. One whose values decoding would change is an error."""
    # Unlike `substr`, this takes a string that is too short.
    is_usual = tf.reduce_all(
        tf.gather(_head(encoded), [1, 2, 3, _FORM_AT, _FORM_AT + 1]) == list(b"PNG" + _GREY_OF_8_BITS)
    )
    mask = tf.cond(
        is_usual, lambda: tf.io.decode_png(headers.checked_png(encoded), 1), rarely(lambda: _unusual(encoded))
    )
    mask.set_shape([None, None, 1])
    return tf.squeeze(mask, 2)


def _head(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_raw(encoded, tf.uint8, fixed_length=_FORM_AT + 2)


def _unusual(encoded: tf.Tensor) -> tf.Tensor:
    head = tf.cast(_head(encoded), tf.int32)
    is_png, bits = tf.reduce_all(head[1:4] == list(b"PNG")), head[_FORM_AT]
    has_8_bits = ~is_png | (bits == 8) | (head[_FORM_AT + 1] == _PALETTE)
    for is_sound, message in (
        (encoded != b"", ["The mask is empty: it has 0 bytes. Write the record anew."]),
        (head[0] != 0xFF, ["The mask is a JPEG, which blurs the labels. ", _CONVERT]),
        (has_8_bits, ["The mask is a ", bits, "-bit PNG, and labels need 8 bits. ", _CONVERT]),
    ):
        encoded = asserted(encoded, is_sound, message)
    colours = decoding.decode_image(encoded, 3)
    grey = colours[:, :, :1]
    return asserted(grey, tf.reduce_all(colours == grey), ["The mask has colours, not labels. ", _CONVERT])


def placed_mask(mask: tf.Tensor, placement: Placement) -> tf.Tensor:
    """A `[height, width]` mask, placed by the nearest pixels, as in `tf.image.resize`. It is flipped last."""
    box, _, scaled, flips_after, window, _ = placement
    assert scaled is not None
    corner, size = ([0, 0], tf.shape(mask)) if box is None else (box[:2], box[2:])
    start, most = window or ([0, 0], scaled)
    for axis in (0, 1):
        places = tf.range(start[axis], tf.minimum(start[axis] + most[axis], scaled[axis]))
        if axis == 1 and flips_after is not None:
            places = tf.where(flips_after, scaled[axis] - 1 - places, places)
        step = tf.cast(size[axis], tf.float32) / tf.cast(scaled[axis], tf.float32)
        nearest = tf.minimum(tf.cast((tf.cast(places, tf.float32) + 0.5) * step, tf.int32), size[axis] - 1)
        # Copying whole lines and transposing is five times faster than gathering columns, or resizing.
        mask = tf.transpose(tf.gather(mask, corner[axis] + nearest))
    return mask


def padded_mask(mask: tf.Tensor, size: Sequence[int], value: float, *, centred: bool) -> tf.Tensor:
    """`mask` as `[*size, 1]`, at the top left or in the middle, with `value` around it."""
    missing = size - tf.shape(mask)
    before = missing // 2 if centred else tf.zeros_like(missing)
    return tf.reshape(
        tf.pad(mask, tf.stack([before, missing - before], 1), constant_values=value), [*size, 1]
    )
