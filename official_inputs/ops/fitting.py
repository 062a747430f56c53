"""Fits a decoded image to a model's size and type, with TensorFlow's ops. `kernel` gives the same bytes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from official_inputs.ops import images

Pair: TypeAlias = Sequence[int] | tf.Tensor  # A height and a width, or a top and a left.


class Placement(NamedTuple):
    """Where an image's pixels go. The steps apply in this order, and None leaves one out.

    For a batch, each tensor has a row for each image.
    """

    box: tf.Tensor | None = None  # The top, left, height and width to keep.
    flips_before: tf.Tensor | None = None
    scaled: Pair | None = None
    flips_after: tf.Tensor | None = None
    window: tuple[tf.Tensor, Sequence[int]] | None = None  # The corner of what stays visible, and the most.
    method: str = "bilinear"


class Form(NamedTuple):
    """What becomes of pixels from 0 to 255. uint8 ones are rounded, and never normalised."""

    dtype: str = "float32"
    mean: Sequence[float] | None = None
    stddev: Sequence[float] | None = None
    padded_size: Sequence[int] | None = None
    channels_first: bool = False


def placed(image: tf.Tensor, placement: Placement) -> tf.Tensor:
    """`image` with `placement` applied by TensorFlow's ops. If it is resized, that makes it float32."""
    box, flips_before, scaled, flips_after, window, method = placement
    if box is not None:
        image = images.crop(image, box[:2], box[2:])
    if flips_before is not None:
        image = images.flip_if(flips_before, image)
    if scaled is not None:
        image = images.resize(image, scaled, method)
    if flips_after is not None:
        image = images.flip_if(flips_after, image)
    return image if window is None else images.crop(image, *window)


def fitted(image: tf.Tensor, placement: Placement, form: Form) -> tf.Tensor:
    """`image`, placed and in its form."""
    channels, stays_in_range = image.shape[2], image.dtype == tf.uint8 and placement.method == "bilinear"
    image = placed(image, placement)
    if form.dtype == "uint8" and image.dtype != tf.uint8:
        image = images.to_uint8(image, clip=not stays_in_range)
    elif form.dtype != "uint8" and form.mean and form.stddev:
        image = images.normalise(tf.cast(image, tf.float32), form.mean, form.stddev)
    image = tf.cast(image, form.dtype)
    image = image if form.padded_size is None else images.padded(image, form.padded_size, channels)
    return tf.transpose(image, [2, 0, 1]) if form.channels_first else image


@dataclasses.dataclass(frozen=True, eq=False)
class Pending:
    """An image that is still to be fitted, which the kernel can do for a whole batch."""

    pixels: tf.Tensor
    placement: Placement
    form: Form

    def fitted(self) -> tf.Tensor:
        return fitted(self.pixels, self.placement, self.form)
