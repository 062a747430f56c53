"""Labels that are stored as a 0 or a 1 for each class, and not as the classes' numbers."""

import statistics
from collections.abc import Sequence

import tensorflow as tf

from official_inputs.ops.checks import require


def one_hot_length(labels: Sequence[Sequence[int]]) -> int | None:
    """The number of classes if a sample's `labels` are such vectors, and otherwise None.

    Lists of class numbers vary in length, or hold more than 0 and 1. Only `[0, 1]` could be either, where
    a record may have several labels.
    """
    vectors = [tuple(each) for each in labels if len(each) > 1 and set(each) <= {0, 1}]
    length = statistics.mode(list(map(len, vectors)) or [0])
    alike = [each for each in vectors if len(each) == length]
    is_usual = len(alike) > 0.9 * len(labels)  # An odd record is named when it is parsed.
    return length if is_usual else None


def class_numbers(stored: tf.Tensor, key: str, length: int | None) -> tf.Tensor:
    """The places of the 1s in the vector `stored`."""
    is_sound = tf.reduce_all((stored == 0) | (stored == 1))
    if length:
        is_sound &= tf.size(stored) == length
    advice = (
        f"], which is not a 0 or a 1 for each of {length or 'the'} classes. If the records hold the classes' "
        "numbers, set stored_one_hot=False."
    )

    def message() -> list[tf.Tensor | str]:
        return [f"{key} is [", tf.strings.reduce_join(tf.as_string(stored[:20]), separator=", "), advice]

    return tf.where(require(stored, is_sound, message) == 1)[:, 0]
