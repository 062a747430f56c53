"""A classifier's labels: how the records store them, and their checks."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops.checks import rarely, require
from official_inputs.ops.graphs import traced_once
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.classification_options import ClassificationOptions

# Model Garden's, then TensorFlow Datasets'.
LABEL_KEYS = ("image/class/label", "label")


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


def stored_form(options: ClassificationOptions, key: str, keys: SampleKeys) -> tuple[bool, int | None]:
    """Whether the labels are stored as vectors of 0 and 1, and their length if the sample shows it."""
    labels = keys.values(key)
    length = one_hot_length(labels)
    if options.stored_one_hot is not None:
        return options.stored_one_hot, length
    if options.is_multilabel and length and all(each == [0, 1] for each in labels):
        raise ValueError(
            f"The first records all have [0, 1] in {key}. If that is a 0 or a 1 for each of two classes, set "
            "stored_one_hot=True. If it means both class 0 and class 1, set stored_one_hot=False."
        )
    return bool(length), length


class _LabelRule(NamedTuple):
    key: str
    label_offset: int
    num_classes: int | None
    is_multilabel: bool
    is_one_hot: bool
    one_hot_length: int | None


def labels_of(
    stored: tf.RaggedTensor, key: str, options: ClassificationOptions, is_one_hot: bool, length: int | None
) -> tf.Tensor:
    """A batch's class numbers, or with `is_multilabel` its vectors."""
    rule = _LabelRule(
        key, options.label_offset, options.num_classes, options.is_multilabel, is_one_hot, length
    )

    def each_by_itself() -> tf.Tensor:
        return _checked_labels(stored.values, stored.row_splits, rule)

    if is_one_hot or options.is_multilabel:
        return each_by_itself()
    labels = stored.values + options.label_offset
    are_sound = tf.reduce_all(stored.row_lengths() == 1) & tf.reduce_all(_is_class(labels, rule))
    return tf.cond(are_sound, lambda: tf.cast(labels, tf.int32), rarely(each_by_itself))


@traced_once
def _checked_labels(values: tf.Tensor, splits: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    def label(row: tf.Tensor) -> tf.Tensor:
        own = values[splits[row] : splits[row + 1]]
        return _label(class_numbers(own, rule.key, rule.one_hot_length) if rule.is_one_hot else own, rule)

    spec = tf.TensorSpec([rule.num_classes]) if rule.is_multilabel else tf.TensorSpec([], tf.int32)
    return tf.map_fn(label, tf.range(tf.size(splits) - 1), fn_output_signature=spec)


def _is_class(labels: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    return tf.cast(labels, tf.uint64) < (rule.num_classes or 2**31)  # Negative numbers become huge.


def _label(stored: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    labels, classes = stored + rule.label_offset, rule.num_classes
    is_class = _is_class(labels, rule)
    is_sound = tf.reduce_all(is_class)
    if not rule.is_multilabel:
        is_sound &= tf.size(stored) == 1

    def message() -> list[Any]:
        allowed = f"outside 0 to {classes - 1} (num_classes={classes})" if classes else "no class number"
        out_of_range = [
            "The label ",
            tf.strings.reduce_join(tf.as_string(tf.boolean_mask(stored, ~is_class)[:1])),
            f" with label_offset={rule.label_offset} is {allowed}. If the records count classes from 1, "
            "as ImageNet records do, set label_offset=-1 or add one to num_classes.",
        ]
        is_vector = (tf.size(stored) > 1) & tf.reduce_all((stored == 0) | (stored == 1))
        ways_out = "stored_one_hot=True for a 0 or a 1 for each class.", "is_multilabel=True for any number."
        miscounted = [
            "The record has ",
            tf.as_string(tf.size(stored)),
            f" labels in {rule.key}. Each record needs one, or set ",
            tf.where(is_vector, *ways_out),
        ]
        return [tf.where(tf.reduce_all(is_class), *map(tf.strings.join, (miscounted, out_of_range)))]

    labels = tf.cast(require(labels, is_sound, message), tf.int32)
    if rule.is_multilabel:
        return tf.minimum(tf.reduce_sum(tf.one_hot(labels, classes), 0), 1.0)
    return tf.reshape(labels, [])
