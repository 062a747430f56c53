"""Masks in which a pixel's value is its label, so that no two values may ever be blended."""

from collections.abc import Sequence

import tensorflow as tf

from official_inputs.ops import headers
from official_inputs.ops.checks import asserted
from official_inputs.ops.fitting import Placement

_CONVERT = "Write the records with official-inputs convert segmentation, which reads such masks."


def decode_labels(encoded: tf.Tensor) -> tf.Tensor:
    """A PNG mask as uint8 `[height, width]`. One whose values decoding would change is an error."""
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=headers.PNG_COLOUR_TYPE_AT + 1)
    bits, kind = tf.unstack(head[headers.PNG_BITS_AT :], 2)
    is_png = tf.reduce_all(head[1:4] == list(b"PNG"))
    # The messages are constants, since a `tf.cond` around each would delay the first batch.
    encoded = asserted(encoded, is_png, ["The mask is no PNG file. ", _CONVERT])
    has_8_bits = (bits == 8) | (kind == headers.PNG_PALETTE)
    encoded = asserted(encoded, has_8_bits, ["The mask has more or fewer than 8 bits a value. ", _CONVERT])
    encoded = headers.checked_png(encoded)

    def from_colours() -> tf.Tensor:
        colours = tf.io.decode_png(encoded, 3)
        grey = colours[:, :, :1]
        return asserted(
            grey, tf.reduce_all(colours == grey), ["The mask has colours, not labels. ", _CONVERT]
        )

    return tf.squeeze(
        tf.cond(kind == headers.PNG_GREY, lambda: tf.io.decode_png(encoded, 1), from_colours), 2
    )


def highest_label(mask: tf.Tensor, ignored: int) -> tf.Tensor:
    """The highest value but `ignored`, or 0."""
    counted = mask * tf.cast(mask != ignored, tf.uint8) if 0 <= ignored <= 255 else mask
    return tf.cast(tf.reduce_max(counted), tf.int32)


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
