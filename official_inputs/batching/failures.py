"""Finds the records that made a batch fail, and names them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from official_inputs.batching.stacking import Inputs, Stacker
from official_inputs.ops.checks import require
from official_inputs.ops.datasets import ending_empty


class Survey(NamedTuple):
    """For each record, whether it parses alone, and then the shapes that it gives."""

    is_good: tf.Tensor
    shapes: tf.Tensor


def row_of(inputs: Inputs, slot: tf.Tensor) -> Inputs:
    return tf.nest.map_structure(lambda column: tf.gather(column, slot), inputs)


class Examiner:
    """Tries the records of one failed batch singly."""

    def __init__(self, stacker: Stacker, length: tf.Tensor | None, size: int) -> None:
        self._length = length
        self._try = tf.function(lambda one, length: stacker.try_alone(one, length, size), autograph=False)

    def survey(self, inputs: Inputs) -> tf.data.Dataset:
        """A dataset of the one `Survey`."""
        slots = tf.range(tf.size(inputs.numbers, tf.int64))
        tried = tf.data.Dataset.from_tensor_slices((slots, inputs)).map(
            lambda slot, one: (slot, *self._try(one, self._length)), num_parallel_calls=tf.data.AUTOTUNE
        )

        def summary(good: tf.Tensor, _: tf.Tensor, shapes: tf.Tensor) -> Survey:
            spread = tf.tensor_scatter_nd_update(tf.fill(tf.shape(slots), "?"), good[:, None], shapes)
            return Survey(spread != "?", spread)

        return ending_empty(tried.ignore_errors().batch(tf.size(slots, tf.int64) + 1)).take(1).map(summary)

    def raise_for(self, one: Inputs, message: Sequence[str | tf.Tensor]) -> tf.Tensor:
        """Raises one error that holds both `message` and what the parser says of the record.

        A graph can't catch a message. But `MapDefun`, alone among ops, joins the errors of its calls.
        """

        @tf.function(input_signature=[tf.TensorSpec([], tf.bool)], autograph=False)
        def name_or_cause(is_cause: tf.Tensor) -> tf.Tensor:
            def name() -> tf.Tensor:
                with tf.control_dependencies([tf.raw_ops.Assert(condition=is_cause, data=[text])]):
                    return tf.constant(0)

            return tf.cond(is_cause, lambda: self._try(one, self._length)[0], name)

        text = tf.strings.join(message)
        both = name_or_cause.get_concrete_function()
        (results,) = tf.raw_ops.MapDefun(
            arguments=[[False, True]],
            captured_inputs=both.captured_inputs,
            output_types=[tf.int32],
            output_shapes=[[]],
            f=both,
        )
        return results[0]


def after(check: tf.Tensor, inputs: Inputs) -> Inputs:
    """`inputs`, once `check`, which is 0 if it doesn't raise, has run."""
    return inputs._replace(numbers=inputs.numbers + tf.cast(check, tf.int64))


def with_equal_shapes(inputs: Inputs, survey: Survey, names: Callable[[], tf.Tensor]) -> Inputs:
    """Names the first record whose shapes are not the most common ones. That is never skipped."""
    kinds, _, counts = tf.unique_with_counts(survey.shapes)
    usual = kinds[tf.argmax(tf.where(kinds == "?", 0, counts))]
    is_odd = survey.is_good & (survey.shapes != usual)
    odd = tf.argmax(tf.cast(is_odd, tf.int32))

    def message() -> list[str | tf.Tensor]:
        advice = ". They cannot be stacked: resize or pad in the parser, or use batching=oi.Bucket(...)."
        shapes = [": the parser gives the shapes", survey.shapes[odd], ", and for others of its batch", usual]
        return [names()[odd], *shapes, advice]

    return inputs._replace(numbers=require(inputs.numbers, ~tf.reduce_any(is_odd), message))
