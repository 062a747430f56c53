"""Fits a decoded image to a model's size and type, with TensorFlow's ops or in one pass of our kernel."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from official_inputs.ops import images, native

Pair: TypeAlias = Sequence[int] | tf.Tensor  # A height and a width, or a top and a left.


class Placement(NamedTuple):
    """Where an image's pixels go. The steps apply in this order, and None leaves one out."""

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


def fitted(image: tf.Tensor, placement: Placement, form: Form, *, use_kernel: bool) -> tf.Tensor:
    """`image`, placed and in its form. The kernel gives the same bytes, and leaves the rest to TensorFlow."""
    if use_kernel and image.dtype == tf.uint8 and placement.method == "bilinear":
        return _by_kernel(image, placement, form)
    channels, stays_in_range = image.shape[2], image.dtype == tf.uint8 and placement.method == "bilinear"
    image = placed(image, placement)
    if form.dtype == "uint8" and image.dtype != tf.uint8:
        image = images.to_uint8(image, clip=not stays_in_range)
    elif form.dtype != "uint8" and form.mean and form.stddev:
        image = images.normalise(tf.cast(image, tf.float32), form.mean, form.stddev)
    image = tf.cast(image, form.dtype)
    return image if form.padded_size is None else images.padded(image, form.padded_size, channels)


def _by_kernel(image: tf.Tensor, placement: Placement, form: Form) -> tf.Tensor:
    """With a window, it needs a padded size."""
    (box, flips_before, scaled, flips_after, window, _), channels = placement, image.shape[2]
    if scaled is None and box is None:
        scaled = image.shape[:2].as_list() if image.shape.is_fully_defined() else tf.shape(image)[:2]
    box = tf.concat([[0, 0], tf.shape(image)[:2]], 0) if box is None else box
    scaled = box[2:] if scaled is None else scaled
    size = form.padded_size or scaled
    result = native.library().official_inputs_fit(
        image,
        box,
        False if flips_before is None else flips_before,
        scaled,
        False if flips_after is None else flips_after,
        tf.concat(window or [[0, 0], scaled], 0),
        np.array(form.mean or [0] * channels, np.float32),
        1 / np.array(form.stddev or [1] * channels, np.float32),
        size,
        dtype=form.dtype,
    )
    result.set_shape([*([None] * 2 if tf.is_tensor(size) else size), channels])
    return result


@functools.cache
def kernel_problem() -> str | None:
    """Why the kernel can't be used, or None if it loads and gives the bytes of TensorFlow's ops.

    On processors other than x86-64, TensorFlow's may fuse a multiplication and an addition, and round less.
    """
    try:
        with tf.init_scope(), tf.device("CPU"):
            is_same = all(_gives_the_same(*case) for case in _trial_cases())
    except (FileNotFoundError, tf.errors.OpError) as error:
        return getattr(error, "message", str(error))
    return None if is_same else "on this processor its pixels differ from those of TensorFlow's ops"


def _trial_cases() -> list[tuple[tf.Tensor, Placement, Form]]:
    """Each type, and each way in which TensorFlow resizes: one channel, and three that grow or shrink."""
    random, cases = np.random.default_rng(0), []
    shapes = itertools.cycle([(13, 17, 3), (83, 97, 3), (41, 29, 1)])
    for dtype, shape in zip(["float32"] * 3 + ["bfloat16", "float16", "uint8"], shapes, strict=False):
        pixels, channels = tf.constant(random.integers(0, 256, shape, np.uint8)), shape[2]
        form = Form(dtype, [123.675, 116.28, 103.53][:channels], [58.395, 57.12, 57.375][:channels])
        cases.append((pixels, Placement(scaled=(23, 31)), form))
    return cases


def _gives_the_same(image: tf.Tensor, placement: Placement, form: Form) -> bool:
    ours, theirs = (fitted(image, placement, form, use_kernel=each).numpy() for each in (True, False))
    return ours.tobytes() == theirs.tobytes()
