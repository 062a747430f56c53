"""RandAugment (Cubuk et al. 2020), stateless, with Model Garden's operations and scale of magnitudes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_choice
from official_inputs.ops import colours, regions

MAX_MAGNITUDE = 10.0


@dataclasses.dataclass(frozen=True)
class Draw:
    """What an operation gets beside the image.

    Attributes:
        level: The magnitude, where 1 stands for `MAX_MAGNITUDE`.
        sign: 1 or -1.
        spot: A random pixel, as [y, x].
        fraction: A random number from 0 to 1.
    """

    level: tf.Tensor
    sign: tf.Tensor
    spot: tf.Tensor
    cutout_const: float
    translate_const: float
    fraction: tf.Tensor | float = 0.0

    def whole(self, at_full_level: float) -> tf.Tensor:
        return tf.cast(self.level * at_full_level + 1e-4, tf.int32)  # In float32, 0.9 * 110 is below 99.

    def signed(self, at_full_level: float) -> tf.Tensor:
        return self.sign * self.level * at_full_level

    def factor(self) -> tf.Tensor:
        return self.level * 1.8 + 0.1


OPERATIONS: dict[str, Callable[[tf.Tensor, Draw], tf.Tensor]] = {
    "AutoContrast": lambda image, draw: colours.autocontrast(image),
    "Equalize": lambda image, draw: colours.equalize(image),
    "Invert": lambda image, draw: colours.invert(image),
    "Rotate": lambda image, draw: regions.rotate(image, draw.signed(30)),
    "Posterize": lambda image, draw: colours.posterize(image, draw.whole(4)),
    "Solarize": lambda image, draw: colours.solarize(image, draw.whole(256)),
    "Color": lambda image, draw: colours.saturation(image, draw.factor()),
    "Contrast": lambda image, draw: colours.contrast(image, draw.factor()),
    "Brightness": lambda image, draw: colours.brightness(image, draw.factor()),
    "Sharpness": lambda image, draw: colours.sharpness(image, draw.factor()),
    "ShearX": lambda image, draw: regions.shear(image, x=draw.signed(0.3)),
    "ShearY": lambda image, draw: regions.shear(image, y=draw.signed(0.3)),
    "TranslateX": lambda image, draw: regions.translate(image, x=draw.signed(draw.translate_const)),
    "TranslateY": lambda image, draw: regions.translate(image, y=draw.signed(draw.translate_const)),
    "Cutout": lambda image, draw: regions.cutout(image, draw.spot, draw.whole(draw.cutout_const)),
    "SolarizeAdd": lambda image, draw: colours.solarize_add(image, draw.whole(110)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandAugment:
    """Applies random operations to an image. The options and their defaults are Model Garden's."""

    num_layers: int = 2
    magnitude: float = 10
    magnitude_std: float = 0.0
    cutout_const: float = 40
    translate_const: float = 10
    prob_to_apply: float | None = None
    exclude_ops: Sequence[str] = ()

    def __post_init__(self) -> None:
        as_int("num_layers", self.num_layers, minimum=1)
        for name in ("magnitude", "magnitude_std", "cutout_const", "translate_const"):
            as_number(name, getattr(self, name), 0)
        if self.prob_to_apply is not None:
            as_number("prob_to_apply", self.prob_to_apply, 0, 1)
        if not isinstance(self.exclude_ops, list | tuple):
            raise ValueError(f"exclude_ops={self.exclude_ops!r} must be a list of names.")
        for name in self.exclude_ops:
            check_choice("exclude_ops", name, OPERATIONS)

    def __call__(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Applies `num_layers` random operations to a uint8 image. Doing nothing is one of the choices."""
        layer = tf.function(self._layer, autograph=False)  # Its branches are traced once for all layers.
        for chances in tf.unstack(tf.random.stateless_uniform([self.num_layers, 6], seed)):
            image = layer(image, chances)
        return image

    def _layer(self, image: tf.Tensor, chances: tf.Tensor) -> tf.Tensor:
        names = [name for name in OPERATIONS if name not in self.exclude_ops]
        choice = tf.cast(chances[0] * (len(names) + 1), tf.int32)
        if self.prob_to_apply is not None:
            choice = tf.where(chances[1] < self.prob_to_apply, choice, len(names))
        magnitude = tf.constant(self.magnitude, tf.float32)
        if self.magnitude_std:
            noise = tf.math.ndtri(chances[2]) * self.magnitude_std
            magnitude = tf.clip_by_value(magnitude + noise, 0, max(MAX_MAGNITUDE, self.magnitude))
        draw = Draw(
            level=magnitude / MAX_MAGNITUDE,
            sign=tf.where(chances[3] < 0.5, -1.0, 1.0),
            spot=tf.cast(chances[4:] * list(image.shape[:2]), tf.int32),
            cutout_const=self.cutout_const,
            translate_const=self.translate_const,
        )
        branches = [functools.partial(OPERATIONS[name], image, draw) for name in names]
        return tf.ensure_shape(tf.switch_case(choice, [*branches, lambda: image]), image.shape)
