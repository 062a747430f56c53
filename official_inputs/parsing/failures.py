"""Finds the records that made a batch fail, and names them. A row's partner doesn't make it fail."""

from typing import NamedTuple

import tensorflow as tf

from official_inputs.ops.checks import asserted
from official_inputs.ops.datasets import ending_empty
from official_inputs.parsing.built_in import Inputs
from official_inputs.parsing.stacking import Stacker, Work
from official_inputs.reading.reader import Rows

_FAILS = ": the parser fails on this record. `official-inputs check` lists all that do."


class Survey(NamedTuple):
    """For each record, whether it parses alone, and then the shapes that it gives."""

    is_good: tf.Tensor
    shapes: tf.Tensor


class FailedBatch:
    """Tries the records of `work` singly. `names` has one for each, and `size` is that of a whole batch."""

    def __init__(self, stacker: Stacker, work: Work, names: tf.Tensor, size: int) -> None:
        self.stacker, self.work, self.names = stacker, work, names
        self._try = tf.function(lambda one, length: stacker.try_alone(one, length, size), autograph=False)

    def named(self) -> tf.data.Dataset:
        """Names the first bad record. If there is none, the batch fails again, with its own error."""

        def retry(survey: Survey) -> tf.data.Dataset:
            inputs = self.checked(survey, tf.reduce_all(survey.is_good), _FAILS)
            return self.stacker.whole(self.work._replace(inputs=inputs))

        return self.survey(self.work.inputs).flat_map(retry)

    def survey(self, inputs: Inputs) -> tf.data.Dataset:
        """Parses each of `inputs` alone, and gives a dataset of the one `Survey`."""
        count = tf.size(inputs.numbers, tf.int64)
        tried = tf.data.Dataset.from_tensor_slices((tf.range(count), inputs)).map(
            lambda slot, one: (slot, *self._try(one, self.work.length)), num_parallel_calls=tf.data.AUTOTUNE
        )

        def summary(good: tf.Tensor, _: tf.Tensor, shapes: tf.Tensor) -> Survey:
            def spread(values: tf.Tensor) -> tf.Tensor:
                return tf.scatter_nd(good[:, None], values, [count])

            return Survey(spread(good + 1) > 0, spread(shapes))

        return ending_empty(tried.ignore_errors().batch(count + 1)).take(1).map(summary)

    def checked(self, survey: Survey, goes_on: tf.Tensor, verdict: str) -> Inputs:
        """The batch's inputs. Raises for odd shapes, and unless `goes_on`, for the first bad record."""
        inputs, first = self.work.inputs, tf.argmin(tf.cast(survey.is_good, tf.int32))
        zero = tf.cond(goes_on, lambda: tf.constant(0), lambda: self._raise_for(first, verdict))
        numbers = _unless_shapes_differ(inputs.numbers + tf.cast(zero, tf.int64), *survey, self.names)
        return inputs._replace(numbers=tf.ensure_shape(numbers, inputs.numbers.shape))

    def _raise_for(self, slot: tf.Tensor, verdict: str) -> tf.Tensor:
        """Raises one error that holds both the record's name and what the parser says of it.

        A graph can't catch a message. But `MapDefun`, alone among ops, joins the errors of its calls.
        """
        one, text = self.work.inputs.at(slot), tf.gather(self.names, slot) + verdict

        @tf.function(input_signature=[tf.TensorSpec([], tf.bool)], autograph=False)
        def name_or_cause(is_cause: tf.Tensor) -> tf.Tensor:
            with tf.control_dependencies([tf.raw_ops.Assert(condition=is_cause, data=[text])]):
                return self._try(tf.nest.map_structure(tf.identity, one), self.work.length)[0]

        both = name_or_cause.get_concrete_function()
        (results,) = tf.raw_ops.MapDefun(
            arguments=[[False, True]],
            captured_inputs=both.captured_inputs,
            output_types=[tf.int32],
            output_shapes=[[]],
            f=both,
        )
        return tf.gather(results, 0)


# With a signature it is traced once, and not for each pipeline.
@tf.function(
    input_signature=[tf.TensorSpec([None], kind) for kind in (tf.int64, tf.bool, tf.string, tf.string)],
    autograph=False,
)
def _unless_shapes_differ(
    value: tf.Tensor, is_good: tf.Tensor, shapes: tf.Tensor, names: tf.Tensor
) -> tf.Tensor:
    """Names the first good record whose shapes are not the most common ones. That is never skipped."""
    kinds, kind_of = tf.unique(shapes)
    usual = kinds[
        tf.argmax(tf.math.unsorted_segment_sum(tf.cast(is_good, tf.int32), kind_of, tf.size(kinds)))
    ]
    is_odd = is_good & (shapes != usual)
    odd = tf.argmax(tf.cast(is_odd, tf.int32))
    found = [": the parser gives the shapes", shapes[odd], ", and for others of its batch", usual]
    advice = ". They cannot be stacked: resize or pad in the parser, or use batching=oi.Bucket(...)."
    return asserted(value, ~tf.reduce_any(is_odd), [names[odd], *found, advice])


def without_bad_partners(stacker: Stacker, seed: int, size: int, rows: Rows) -> tf.data.Dataset:
    """A dataset of the one batch, in which each row that fails has its own record for all its partners.

    If it then still fails, that record is the bad one. A bad partner is named or skipped in its own turn.
    """
    work = Work.of(rows, seed)

    def replaced(survey: Survey) -> Rows:
        def or_own(partner: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(tf.where(survey.is_good, partner, own), own.shape)

        own = rows.records, rows.numbers
        return rows._replace(partners=tuple(tuple(map(or_own, pair, own)) for pair in rows.partners))

    return FailedBatch(stacker, work, rows.numbers, size).survey(work.inputs).map(replaced)
