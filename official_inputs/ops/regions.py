"""Moving and erasing parts of a `[height, width, channels]` image, also at random (Zhong et al. 2020)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from official_inputs.errors import as_int, as_number
from official_inputs.ops import images
from official_inputs.ops.checks import rarely
from official_inputs.ops.images import as_lines, shape_of
from official_inputs.order.hashing import derive

_FILL = 128


class Warp(NamedTuple):
    """An affine transform. Each is `(a, b, c)`: a pixel comes from `a * x + b * y + c`."""

    x_from: tuple[tf.Tensor, ...]
    y_from: tuple[tf.Tensor, ...]


def warped(image: tf.Tensor, warp: Warp) -> tf.Tensor:
    """One gather of whole pixels is several times faster than TensorFlow's projective transform."""
    height, width, channels = shape_of(image)
    columns, lines = tf.cast(tf.range(width), tf.float32), tf.cast(tf.range(height), tf.float32)[:, None]

    def nearest(size: int | tf.Tensor, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
        # Counted in the framed image, whose edge stands for everything outside.
        places = a * columns + (b * lines + (c + 1.5))
        return tf.cast(tf.clip_by_value(places, 0, tf.cast(size + 1, tf.float32)), tf.int32)

    flat = as_lines(image)
    framed = tf.pad(flat, [[1, 1], [channels, channels]], constant_values=_FILL)
    cells = nearest(height, *warp.y_from) * (width + 2) + nearest(width, *warp.x_from)
    return tf.gather(tf.reshape(framed, [-1, channels]), cells)


def rotation(image: tf.Tensor, degrees: tf.Tensor) -> Warp:
    """Turns the image anticlockwise about its centre."""
    cos, sin = tf.cos(degrees * (math.pi / 180)), tf.sin(degrees * (math.pi / 180))
    y, x = (tf.cast(side - 1, tf.float32) / 2 for side in shape_of(image)[:2])
    return Warp((cos, -sin, x - cos * x + sin * y), (sin, cos, y - sin * x - cos * y))


def shear(x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> Warp:
    return Warp((1.0, x, 0.0), (y, 1.0, 0.0))


def shift(x: tf.Tensor = 0.0, y: tf.Tensor = 0.0) -> Warp:
    """Moves the image `x` pixels to the left and `y` up."""
    return Warp((1.0, 0.0, x), (0.0, 1.0, y))


def span(size: int, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """A mask of length `size` that is true from `start` up to `stop`. Vectors of those give one mask each."""
    index = tf.range(size)
    return (index >= start[..., None]) & (index < stop[..., None])


def cover(image: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Puts `fill`, a scalar or an image, into a rectangle, which may reach outside."""
    height, width, channels = shape_of(image)
    lines = span(height, corner[0], corner[0] + extent[0])
    cells = span(width * channels, corner[1] * channels, (corner[1] + extent[1]) * channels)
    return tf.where(tf.reshape(lines[:, None] & cells, shape_of(image)), fill, image)


def cutout(image: tf.Tensor, centre: tf.Tensor, half_side: tf.Tensor) -> tf.Tensor:
    return cover(image, centre - half_side, tf.fill([2], 2 * half_side), tf.constant(_FILL, image.dtype))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomErasing:
    """Covers random rectangles of an image with noise. The options and their defaults are Model Garden's.

    Args:
        probability: The share of images that get any.
        min_area: A rectangle's least share of the image.
        max_area: Its largest share.
        min_aspect: The least of a rectangle's height over its width.
        max_aspect: The most of that. By default `1 / min_aspect`.
        min_count: The fewest rectangles.
        max_count: The most.
        trials: How many rectangles are drawn to find one that fits into the image.
    """

    probability: float = 0.25
    min_area: float = 0.02
    max_area: float = 1 / 3
    min_aspect: float = 0.3
    max_aspect: float | None = None
    min_count: int = 1
    max_count: int = 1
    trials: int = 10

    def __post_init__(self) -> None:
        as_number("probability", self.probability, 0, 1)
        as_number("max_area", self.max_area, as_number("min_area", self.min_area, 0, 1, above=True), 1)
        as_number("min_aspect", self.min_aspect, 0, above=True)
        as_number("max_aspect", self.max_aspect or 1 / self.min_aspect, self.min_aspect)
        as_int("max_count", self.max_count, minimum=as_int("min_count", self.min_count, minimum=1))
        as_int("trials", self.trials, minimum=1)

    def __call__(
        self, image: tf.Tensor, seed: tf.Tensor, mean: Sequence[float], stddev: Sequence[float]
    ) -> tf.Tensor:
        """Fills rectangles of a float32 image with normal noise of the given mean and deviation."""
        chances = tf.random.stateless_uniform([2], seed)

        def erased() -> tf.Tensor:
            unit_noise = tf.random.stateless_normal(image.shape, derive(seed, -1))
            noise = images.normalise(
                unit_noise, [-m / s for m, s in zip(mean, stddev, strict=True)], [1 / s for s in stddev]
            )
            count = self.min_count + tf.cast(chances[1] * (self.max_count - self.min_count + 1), tf.int32)
            result = image
            for number in range(self.max_count):
                corner, extent = self._rectangle(image.shape[:2], derive(seed, number))
                result = cover(result, corner, tf.where(number < count, extent, 0), noise)
            return result

        return tf.ensure_shape(
            tf.cond(chances[0] < self.probability, rarely(erased), lambda: image), image.shape
        )

    def _rectangle(self, size: Sequence[int], seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The corner and extent of the first trial that fits, or an empty rectangle."""
        chances = tf.random.stateless_uniform([self.trials, 4], seed)
        area = size[0] * size[1] * (self.min_area + chances[:, 0] * (self.max_area - self.min_area))
        low, high = math.log(self.min_aspect), math.log(self.max_aspect or 1 / self.min_aspect)
        aspect = tf.exp(low + chances[:, 1] * (high - low))
        extents = tf.round(tf.sqrt(tf.stack([area * aspect, area / aspect], 1)))
        fits = tf.reduce_all(extents < list(size), 1)
        first = tf.argmax(fits)
        corner = chances[first, 2:] * (list(size) - extents[first] + 1)
        return tf.cast(corner, tf.int32), tf.where(fits[first], tf.cast(extents[first], tf.int32), 0)
