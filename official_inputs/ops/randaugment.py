"""RandAugment (Cubuk et al. 2020), stateless, with Model Garden's operations and scale of magnitudes."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_choice
from official_inputs.ops import colours, regions
from official_inputs.ops.images import shape_of

MAX_MAGNITUDE = 10.0


@dataclasses.dataclass(frozen=True)
class Draw:
    """What an operation gets beside the image.

    Attributes:
        level: The magnitude, where 1 stands for `MAX_MAGNITUDE`.
        sign: 1 or -1.
        spot: A random pixel, as [y, x].
        fraction: A random number from 0 to 1.
        probability: That with which a policy applies the operation.
    """

    level: tf.Tensor
    sign: tf.Tensor
    spot: tf.Tensor
    cutout_const: float
    translate_const: float
    fraction: tf.Tensor | float = 0.0
    probability: tf.Tensor | float = 1.0

    def whole(self, at_full_level: float) -> tf.Tensor:
        return tf.cast(self.level * at_full_level + 1e-4, tf.int32)  # In float32, 0.9 * 110 is below 99.

    def signed(self, at_full_level: float) -> tf.Tensor:
        return self.sign * self.level * at_full_level

    def factor(self) -> tf.Tensor:
        return self.level * 1.8 + 0.1


# It changes an image, or a structure that begins with one.
Operation = Callable[[Any, Draw], Any]

WARPS: dict[str, Callable[[tf.Tensor, Draw], regions.Warp]] = {
    "Rotate": lambda image, draw: regions.rotation(image, draw.signed(30)),
    "ShearX": lambda image, draw: regions.shear(x=draw.signed(0.3)),
    "ShearY": lambda image, draw: regions.shear(y=draw.signed(0.3)),
    "TranslateX": lambda image, draw: regions.shift(x=draw.signed(draw.translate_const)),
    "TranslateY": lambda image, draw: regions.shift(y=draw.signed(draw.translate_const)),
}


def _warping(name: str) -> Operation:
    return lambda image, draw: regions.warped(image, WARPS[name](image, draw))


OPERATIONS: dict[str, Operation] = {
    "AutoContrast": lambda image, draw: colours.autocontrast(image),
    "Equalize": lambda image, draw: colours.equalize(image),
    "Invert": lambda image, draw: colours.invert(image),
    "Rotate": _warping("Rotate"),
    "Posterize": lambda image, draw: colours.posterize(image, draw.whole(4)),
    "Solarize": lambda image, draw: colours.solarize(image, draw.whole(256)),
    "Color": lambda image, draw: colours.saturation(image, draw.factor()),
    "Contrast": lambda image, draw: colours.contrast(image, draw.factor()),
    "Brightness": lambda image, draw: colours.brightness(image, draw.factor()),
    "Sharpness": lambda image, draw: colours.sharpness(image, draw.factor()),
    **{name: _warping(name) for name in ("ShearX", "ShearY", "TranslateX", "TranslateY")},
    "Cutout": lambda image, draw: regions.cutout(image, draw.spot, draw.whole(draw.cutout_const)),
    "SolarizeAdd": lambda image, draw: colours.solarize_add(image, draw.whole(110)),
}


def spot_in(value: Any, fractions: tf.Tensor) -> tf.Tensor:
    """A pixel of the image that `value` is, or begins with."""
    return tf.cast(fractions * tf.cast(shape_of(tf.nest.flatten(value)[0])[:2], tf.float32), tf.int32)


def one_of(operations: Iterable[Operation], choice: tf.Tensor, value: Any, draw: Draw) -> Any:
    """Applies the operation with the number `choice`. The number after the last does nothing."""
    branches = [functools.partial(operation, value, draw) for operation in operations]
    changed = tf.switch_case(choice, [*branches, lambda: value])
    return tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), changed, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandAugment:
    """Applies random operations to an image. The options and their defaults are Model Garden's.

    The operations are `AutoContrast`, `Equalize`, `Invert`, `Rotate`, `Posterize`, `Solarize`, `Color`,
    `Contrast`, `Brightness`, `Sharpness`, `ShearX`, `ShearY`, `TranslateX`, `TranslateY`, `Cutout` and
    `SolarizeAdd`. Doing nothing is one more choice.

    Args:
        num_layers: How many operations each image gets.
        magnitude: Their strength, of which 10 is the full one.
        magnitude_std: The deviation of normal noise on each operation's magnitude.
        cutout_const: Half the side of `Cutout`'s square at the full strength, in pixels.
        translate_const: How far `TranslateX` and `TranslateY` move at the full strength, in pixels.
        prob_to_apply: The chance that an operation is applied once it is chosen. None applies each.
        exclude_ops: The names of operations that are never chosen.
    """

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

    def __call__(self, image: Any, seed: tf.Tensor, operations: Mapping[str, Operation] = OPERATIONS) -> Any:
        """Applies `num_layers` random operations to a uint8 image. Doing nothing is one of the choices."""
        # Its branches are traced once for all layers.
        layer = tf.function(lambda *given: self._layer(operations, *given), autograph=False)
        for chances in tf.unstack(tf.random.stateless_uniform([self.num_layers, 6], seed)):
            image = layer(image, chances)
        return image

    def _layer(self, operations: Mapping[str, Operation], image: Any, chances: tf.Tensor) -> Any:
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
            spot=spot_in(image, chances[4:]),
            cutout_const=self.cutout_const,
            translate_const=self.translate_const,
        )
        return one_of((operations[name] for name in names), choice, image, draw)
