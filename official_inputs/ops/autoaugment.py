"""AutoAugment (Cubuk et al. 2019) and 3-Augment (Touvron et al. 2022), stateless."""

import dataclasses
import functools
from collections.abc import Callable

import tensorflow as tf

from official_inputs.errors import as_number, check_choice
from official_inputs.ops import colours
from official_inputs.ops.randaugment import MAX_MAGNITUDE, OPERATIONS, Draw


def _blurred(image: tf.Tensor, draw: Draw) -> tf.Tensor:
    return colours.blur(image, draw.level * (1 + draw.fraction * (draw.translate_const - 1)))


# Model Garden's names. It blurs under the second, and takes `translate_const` for the most deviation.
_OPERATIONS: dict[str, Callable[[tf.Tensor, Draw], tf.Tensor]] = OPERATIONS | {
    "Grayscale": lambda image, draw: colours.greyscale(image),
    "Gaussian_Noise": _blurred,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoAugment:
    """Applies one of a policy's lists of operations. The policies and the options are Model Garden's."""

    augmentation_name: str = "v0"
    cutout_const: float = 100
    translate_const: float = 250

    def __post_init__(self) -> None:
        check_choice("augmentation_name", self.augmentation_name, _policies())
        for name in ("cutout_const", "translate_const"):
            as_number(name, getattr(self, name), 0)

    def __call__(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        policy = _policies()[self.augmentation_name]
        names = sorted({name for steps in policy for name, _, _ in steps})
        table = [[(names.index(name), chance, level) for name, chance, level in steps] for steps in policy]
        chances = tf.random.stateless_uniform([len(table[0]) + 1, 5], seed)
        steps = tf.gather(tf.constant(table, tf.float32), tf.cast(chances[0, 0] * len(table), tf.int32))

        @tf.function(autograph=False)  # Each operation is traced once, however many lists have it.
        def apply(image: tf.Tensor, step: tf.Tensor, chances: tf.Tensor) -> tf.Tensor:
            draw = Draw(
                level=step[2] / MAX_MAGNITUDE,
                sign=tf.where(chances[1] < 0.5, -1.0, 1.0),
                spot=tf.cast(chances[2:4] * list(image.shape[:2]), tf.int32),
                cutout_const=self.cutout_const,
                translate_const=self.translate_const,
                fraction=chances[4],
            )
            choice = tf.where(chances[0] < step[1], tf.cast(step[0], tf.int32), len(names))
            branches = [functools.partial(_OPERATIONS[name], image, draw) for name in names]
            return tf.ensure_shape(tf.switch_case(choice, [*branches, lambda: image]), image.shape)

        for step, own in zip(tf.unstack(steps), tf.unstack(chances[1:]), strict=True):
            image = apply(image, step, own)
        return image


@functools.cache
def _policies() -> dict[str, list[list[tuple[str, float, float]]]]:
    """Those that need no boxes. Each step is an operation, its probability and its magnitude."""
    from official.vision.ops import augment  # It takes seconds, and a lean install lacks it.

    return {
        name: policy
        for name, policy in augment.AutoAugment().available_policies.items()
        if all(operation in _OPERATIONS for steps in policy for operation, _, _ in steps)
    }


def three_augment(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Makes a uint8 image grey, solarises it or blurs it, each as often."""
    choice, fraction = tf.unstack(tf.random.stateless_uniform([2], seed))
    branches = [
        lambda: colours.greyscale(image),
        lambda: colours.solarize(image, tf.constant(128)),
        lambda: colours.blur(image, 0.1 + 1.9 * fraction),
    ]
    return tf.ensure_shape(tf.switch_case(tf.cast(choice * 3, tf.int32), branches), image.shape)
