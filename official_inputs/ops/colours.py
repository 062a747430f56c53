"""Changes of colour. Each takes and returns a uint8 `[height, width, channels]` image.

Where a value differs by channel, they work on whole lines: broadcasting over three channels is five times
slower.
"""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.ops.images import as_lines, grey, shape_of, to_uint8


def _scale_channels(image: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    scale, shift = (
        tf.tile(tf.broadcast_to(x, image.shape[2:]), shape_of(image)[1:2]) for x in (scale, shift)
    )
    return tf.reshape(to_uint8(tf.cast(as_lines(image), tf.float32) * scale + shift), shape_of(image))


def _per_channel(reduce: Callable[..., tf.Tensor], image: tf.Tensor) -> tf.Tensor:
    return tf.cast(reduce(tf.reshape(reduce(as_lines(image), 0), shape_of(image)[1:]), 0), tf.float32)


def _blend(plain: tf.Tensor, image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Interpolates from the float image `plain` at factor 0 to `image` at 1, and extrapolates beyond."""
    return to_uint8(plain + factor * (tf.cast(image, tf.float32) - plain))


def _unless_narrow(image: tf.Tensor, side: int, changed: Callable[[], tf.Tensor]) -> tf.Tensor:
    """`changed()`, or `image` if it is less than `side` pixels high or wide."""
    if image.shape.is_fully_defined():
        return image if min(image.shape[:2]) < side else changed()
    return tf.cond(tf.reduce_min(tf.shape(image)[:2]) < side, lambda: image, changed)


def brightness(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return to_uint8(tf.cast(image, tf.float32) * factor)


def contrast(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Scales each channel about its own mean, as Model Garden does."""
    mean = _per_channel(tf.reduce_mean, tf.cast(image, tf.float32))
    return _scale_channels(image, factor, mean * (1 - factor))


def saturation(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    if image.shape[2] == 1:
        return image
    return _blend(tf.cast(tf.concat([grey(image)] * 3, 2), tf.float32), image, factor)


def greyscale(image: tf.Tensor) -> tf.Tensor:
    return image if image.shape[2] == 1 else tf.reshape(tf.concat([grey(image)] * 3, 2), shape_of(image))


def blur(image: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    """A Gaussian blur over 3 by 3 pixels, as in Model Garden. The edges are mirrored."""
    return _unless_narrow(image, 2, lambda: _blurred(image, sigma))


def _blurred(image: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    side, step = tf.exp(-0.5 / tf.square(sigma)), image.shape[2]
    lines = tf.cast(as_lines(image), tf.float32)
    lines = tf.concat([lines[1:2], lines, lines[-2:-1]], 0)
    lines = lines[1:-1] + side * (lines[:-2] + lines[2:])
    lines = tf.concat([lines[:, step : 2 * step], lines, lines[:, -2 * step : -step]], 1)
    lines = lines[:, step:-step] + side * (lines[:, : -2 * step] + lines[:, 2 * step :])
    return tf.reshape(to_uint8(lines / tf.square(1 + 2 * side), clip=False), shape_of(image))


def sharpness(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Blends with a blurred copy. The outermost pixels stay as they are."""
    return _unless_narrow(image, 3, lambda: _sharpened(image, factor))


def _sharpened(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    lines, step = tf.cast(as_lines(image), tf.float32), image.shape[2]
    # Sums of shifted copies: a depthwise convolution over three channels is far slower.
    tall = lines[:-2] + lines[1:-1] + lines[2:]
    box = tall[:, : -2 * step] + tall[:, step:-step] + tall[:, 2 * step :]
    change = (box - 9 * lines[1:-1, step:-step]) * ((1 - factor) / 13)
    return tf.reshape(to_uint8(lines + tf.pad(change, [[1, 1], [step, step]])), shape_of(image))


def autocontrast(image: tf.Tensor) -> tf.Tensor:
    low, high = _per_channel(tf.reduce_min, image), _per_channel(tf.reduce_max, image)
    scale = tf.where(high > low, 255 / (high - low), 1.0)
    return _scale_channels(image, scale, tf.where(high > low, -low * scale, 0.0))


def equalize(image: tf.Tensor) -> tf.Tensor:
    """Flattens each channel's histogram, with Pillow's rounding."""
    _, width, channels = shape_of(image)
    bins = tf.cast(as_lines(image), tf.int32) + tf.tile(256 * tf.range(channels), [width])
    counts = tf.raw_ops.Bincount(arr=bins, size=256 * channels, weights=tf.zeros([0], tf.int32))
    darker = tf.cumsum(tf.reshape(counts, [channels, 256]), axis=1, exclusive=True)
    # The pixels below the brightest value that occurs are spread over 255 steps.
    step = (
        tf.reduce_max(tf.where(tf.reshape(counts, [channels, 256]) > 0, darker, 0), 1, keepdims=True) // 255
    )
    table = tf.where(step > 0, tf.minimum((darker + step // 2) // tf.maximum(step, 1), 255), tf.range(256))
    return tf.reshape(tf.gather(tf.cast(tf.reshape(table, [-1]), tf.uint8), bins), shape_of(image))


def invert(image: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.invert(image)


def posterize(image: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    mask = tf.bitwise.right_shift(0xFF00, tf.minimum(bits, 8)) % 256
    return tf.bitwise.bitwise_and(image, tf.cast(mask, tf.uint8))


def solarize(image: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    """Inverts the values from `threshold` up."""
    return tf.cond(
        threshold > 255,
        lambda: image,
        lambda: tf.where(image < tf.cast(threshold, tf.uint8), image, invert(image)),
    )


def solarize_add(image: tf.Tensor, addition: tf.Tensor) -> tf.Tensor:
    """Brightens the values below 128."""
    room = tf.minimum(invert(image), tf.cast(tf.minimum(addition, 255), tf.uint8))
    return image + room * tf.cast(image < 128, tf.uint8)


def jitter(image: tf.Tensor, strength: float, seed: tf.Tensor) -> tf.Tensor:
    """Scales brightness, contrast and saturation, each by a random factor within `strength` of 1."""
    factors = tf.random.stateless_uniform([3], seed, max(0.0, 1 - strength), 1 + strength)
    return saturation(contrast(brightness(image, factors[0]), factors[1]), factors[2])
