"""Mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019), stateless."""

import dataclasses

import tensorflow as tf

from official_inputs.errors import as_number
from official_inputs.ops import images as image_ops
from official_inputs.ops.regions import span
from official_inputs.order.hashing import derive


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixupAndCutmix:
    """Mixes the first row of a batch with the last, the second with the last but one, and so on.

    Since it mixes within a replica's batch, its results differ on another topology. The options and their
    defaults are Model Garden's.

    Args:
        mixup_alpha: The parameter of the beta distribution that gives the shares of two blended images. 0
            turns mixup off.
        cutmix_alpha: The same for CutMix, which pastes a box of one image into the other.
        prob: The share of batches that are mixed.
        switch_prob: The share of those that get CutMix, if both are on.
        label_smoothing: The share of each label that is spread evenly over the classes.
    """

    mixup_alpha: float = 0.8
    cutmix_alpha: float = 1.0
    prob: float = 1.0
    switch_prob: float = 0.5
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        for name in ("prob", "switch_prob", "label_smoothing"):
            as_number(name, getattr(self, name), 0, 1)
        if not sum(as_number(name, getattr(self, name), 0) for name in ("mixup_alpha", "cutmix_alpha")):
            raise ValueError(
                "mixup_alpha and cutmix_alpha are both 0. Raise one, or leave mixup_and_cutmix out."
            )

    def __call__(
        self, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor, *, channels_first: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Mixes a batch whose labels are one-hot or multi-hot."""
        labels = labels * (1 - self.label_smoothing) + self.label_smoothing / labels.shape[1]
        chances = tf.random.stateless_uniform([2], seed)
        cut_chance = (
            self.switch_prob if self.mixup_alpha and self.cutmix_alpha else float(self.cutmix_alpha > 0)
        )
        branches = [
            lambda: _mixup(images, _beta(self.mixup_alpha, images, seed)),
            lambda: _cutmix(images, _beta(self.cutmix_alpha, images, seed), derive(seed, 1), channels_first),
            lambda: (images, tf.ones(tf.shape(images)[:1])),
        ]
        choice = tf.where(chances[0] < self.prob, tf.cast(chances[1] < cut_chance, tf.int32), 2)
        mixed, kept = tf.switch_case(choice, branches)
        mixed_labels = kept[:, None] * labels + (1 - kept[:, None]) * tf.reverse(labels, [0])
        return tf.ensure_shape(mixed, images.shape), tf.ensure_shape(mixed_labels, labels.shape)


def _beta(alpha: float, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    # In float32, both draws are often 0 for a small alpha.
    draws = tf.random.stateless_gamma([2, tf.shape(images)[0]], derive(seed, 0), alpha, dtype=tf.float64)
    return tf.cast(draws[0] / (draws[0] + draws[1]), tf.float32)


def _mixup(images: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    rows = tf.cast(tf.reshape(images, [tf.shape(images)[0], -1]), tf.float32)
    others = tf.reverse(rows, [0])
    mixed = tf.reshape(others + kept[:, None] * (rows - others), tf.shape(images))
    if images.dtype == tf.uint8:
        return image_ops.to_uint8(mixed, clip=False), kept
    return tf.cast(mixed, images.dtype), kept


def _cutmix(
    images: tf.Tensor, kept: tf.Tensor, seed: tf.Tensor, channels_first: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pastes a random box of its partner into each image. Returns the images, and the share that each kept.

    That share counts the pixels really kept, after clipping the box to the image.
    """
    height, width = images.shape[2:] if channels_first else images.shape[1:3]
    centres = tf.random.stateless_uniform([2, tf.shape(images)[0]], seed)
    half = tf.sqrt(1 - kept) / 2
    lines, columns = (
        span(size, *(tf.cast(tf.round(edge * size), tf.int32) for edge in (centre - half, centre + half)))
        for size, centre in ((height, centres[0]), (width, centres[1]))
    )
    if channels_first:
        mixed = tf.where(lines[:, None, :, None] & columns[:, None, None, :], tf.reverse(images, [0]), images)
    else:  # A mask of the full shape: broadcasting over three channels is slow.
        mask = lines[:, :, None] & tf.repeat(columns, images.shape[3], axis=1)[:, None, :]
        mixed = tf.where(tf.reshape(mask, tf.shape(images)), tf.reverse(images, [0]), images)
    line_share, column_share = (tf.reduce_mean(tf.cast(mask, tf.float32), 1) for mask in (lines, columns))
    return mixed, 1 - line_share * column_share
