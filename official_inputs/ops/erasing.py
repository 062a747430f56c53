"""Random erasing (Zhong et al. 2020), stateless."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from official_inputs.errors import as_int, as_number
from official_inputs.ops import images, regions
from official_inputs.ops.checks import rarely
from official_inputs.order.hashing import derive


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomErasing:
    """Covers random rectangles of an image with noise. The options and their defaults are Model Garden's.

    Attributes:
        probability: The share of images that get any.
        min_area, max_area: The range of a rectangle's share of the image.
        min_aspect: The least of a rectangle's height over its width.
        max_aspect: The most of that. By default `1 / min_aspect`.
        min_count, max_count: The range of the number of rectangles.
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
                result = regions.cover(result, corner, tf.where(number < count, extent, 0), noise)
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
