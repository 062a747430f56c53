"""AutoAugment (Cubuk et al. 2019) and 3-Augment (Touvron et al. 2022), stateless."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from official_inputs.errors import as_number, check_choice
from official_inputs.ops import colours, randaugment
from official_inputs.ops.randaugment import MAX_MAGNITUDE, Draw, Operation, one_of, spot_in
from official_inputs.packages import needed_by


def _blurred(image: tf.Tensor, draw: Draw) -> tf.Tensor:
    return colours.blur(image, draw.level * (1 + draw.fraction * (draw.translate_const - 1)))


# Model Garden's names. It blurs under the second, and takes `translate_const` for the most deviation.
OPERATIONS: dict[str, Operation] = randaugment.OPERATIONS | {
    "Grayscale": lambda image, draw: colours.greyscale(image),
    "Gaussian_Noise": _blurred,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoAugment:
    """Applies one of a policy's lists of operations, at random. The options and defaults are Model Garden's.

    The policies are read from Model Garden, so a [lean install](docs/guides/install.md) lacks them.

    Args:
        augmentation_name: The policy: `v0`, `simple`, `reduced_imagenet`, `reduced_cifar10`, `svhn`, `vit`,
            `panoptic_deeplab_policy` or `deit3_three_augment`. The detection parsers also take
            `detection_v0`.
        cutout_const: Half the side of `Cutout`'s square at the full strength, in pixels.
        translate_const: How far an image is moved at the full strength, in pixels. As in Model Garden, it
            also sets the strongest blur of `deit3_three_augment`.
    """

    known: ClassVar[Mapping[str, Operation]] = OPERATIONS

    augmentation_name: str = "v0"
    cutout_const: float = 100
    translate_const: float = 250

    def __post_init__(self) -> None:
        usable = [
            name
            for name, policy in _policies().items()
            if all(operation in self.known for steps in policy for operation, _, _ in steps)
        ]
        check_choice("augmentation_name", self.augmentation_name, usable)
        for name in ("cutout_const", "translate_const"):
            as_number(name, getattr(self, name), 0)

    def __call__(self, image: Any, seed: tf.Tensor, operations: Mapping[str, Operation] = OPERATIONS) -> Any:
        policy = _policies()[self.augmentation_name]
        names = sorted({name for steps in policy for name, _, _ in steps})
        table = [[(names.index(name), chance, level) for name, chance, level in steps] for steps in policy]
        chances = tf.random.stateless_uniform([len(table[0]) + 1, 5], seed)
        steps = tf.gather(tf.constant(table, tf.float32), tf.cast(chances[0, 0] * len(table), tf.int32))

        @tf.function(autograph=False)  # Each operation is traced once, however many lists have it.
        def apply(image: Any, step: tf.Tensor, chances: tf.Tensor) -> Any:
            draw = Draw(
                level=step[2] / MAX_MAGNITUDE,
                sign=tf.where(chances[1] < 0.5, -1.0, 1.0),
                spot=spot_in(image, chances[2:4]),
                cutout_const=self.cutout_const,
                translate_const=self.translate_const,
                fraction=chances[4],
                probability=step[1],
            )
            choice = tf.where(chances[0] < step[1], tf.cast(step[0], tf.int32), len(names))
            return one_of((operations[name] for name in names), choice, image, draw)

        for step, own in zip(tf.unstack(steps), tf.unstack(chances[1:]), strict=True):
            image = apply(image, step, own)
        return image


@functools.cache
def _policies() -> dict[str, list[list[tuple[str, float, float]]]]:
    """Each step is an operation, its probability and its magnitude."""
    with needed_by("AutoAugment"):
        from official.vision.ops import augment  # It takes seconds, and a lean install lacks it.

    return augment.AutoAugment().available_policies


def three_augment(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Makes a uint8 image grey, solarises it or blurs it, each as often."""
    choice, fraction = tf.unstack(tf.random.stateless_uniform([2], seed))
    branches = [
        lambda: colours.greyscale(image),
        lambda: colours.solarize(image, tf.constant(128)),
        lambda: colours.blur(image, 0.1 + 1.9 * fraction),
    ]
    return tf.ensure_shape(tf.switch_case(tf.cast(choice * 3, tf.int32), branches), image.shape)
