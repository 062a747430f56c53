"""Parses each replica's batch in a finite dataset of its own, so that a failure belongs to known records."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.batching import skipping
from official_inputs.batching.failures import Examiner, Survey, after, row_of, with_equal_shapes
from official_inputs.batching.stacking import Inputs, Stacker
from official_inputs.order.hashing import example_seeds
from official_inputs.reading.pieces import LOST
from official_inputs.reading.reader import PADDING, Rows

_CORES = os.cpu_count() or 1
_FAILS = ": the parser fails on this record. `official-inputs check` lists all that do."
_NEARLY_ALL = (
    ": the parser fails on this record and on nearly all others, so skipping would not help. "
    "Check the parser and its options."
)


@dataclasses.dataclass(frozen=True)
class Skipping:
    """How to go on after a bad record.

    Attributes:
        spares: Records from all over the source, for a batch that has no good one.
        counts_filler: Whether the record that takes a bad one's slot counts as real, as in training.
        drops_filler: Whether that slot is taken out of the batch.
    """

    spares: Rows
    counts_filler: bool
    drops_filler: bool


def inputs_of(rows: Rows, seed: int) -> Inputs:
    return Inputs(rows.records, example_seeds(seed, rows.positions), rows.numbers)


@dataclasses.dataclass(frozen=True)
class Parsing:
    """`names` gives "FILE, record N" for each of some `Rows`."""

    stacker: Stacker
    seed: int
    names: Callable[[Rows], tf.Tensor]
    skip: Skipping | None
    replica_size: int  # In records, for a whole step.

    def apply(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Parses each batch of `Rows`."""
        if not (self.stacker.each or self.stacker.batch or self.skip):
            return batches.map(lambda rows: self.stacker.finish(rows.records, *self._arguments(rows)))
        # With `each`, the rows of a batch are parsed in parallel, so a second batch only covers the gap
        # between two. More than keeps the cores busy would only take memory.
        in_flight = min(max(2, 2 * _CORES // self.replica_size if self.stacker.each else _CORES), 32)
        parsed = batches.interleave(self._guarded, cycle_length=in_flight, num_parallel_calls=in_flight)
        return skipping.logged(parsed, self.replica_size, self.skip.counts_filler) if self.skip else parsed

    def _arguments(self, rows: Rows) -> tuple[Inputs, tf.Tensor, tf.Tensor | None]:
        length = rows.lengths[0] if tf.is_tensor(rows.lengths) else None
        return inputs_of(rows, self.seed), rows.positions != PADDING, length

    def _guarded(self, rows: Rows) -> tf.data.Dataset:
        first_try = self.stacker.whole(*self._arguments(rows)).ignore_errors()
        if self.skip:
            first_try = first_try.take(tf.cast(tf.reduce_all(_was_read(rows)), tf.int64))
            first_try = tf.data.Dataset.zip(first_try, tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)))
        # Inside `flat_map`, nothing of the second try is even set up until the first has failed.
        second_try = tf.data.Dataset.from_tensors(rows).flat_map(self._skipped if self.skip else self._named)
        return first_try.concatenate(second_try).take(1)

    def _named(self, rows: Rows) -> tf.data.Dataset:
        """Names the first bad record. If there is none, the batch fails again, with its own error."""
        inputs, is_real, length = self._arguments(rows)
        examiner = Examiner(self.stacker, length, self.replica_size)

        def retry(survey: Survey) -> tf.data.Dataset:
            first, names = tf.argmin(tf.cast(survey.is_good, tf.int32)), self.names(rows)
            check = tf.cond(
                survey.is_good[first],
                lambda: tf.constant(0),
                lambda: examiner.raise_for(row_of(inputs, first), [names[first], _FAILS]),
            )
            checked = with_equal_shapes(after(check, inputs), survey, lambda: names)
            return self.stacker.whole(checked, is_real, length)

        return examiner.survey(inputs).flat_map(retry)

    def _skipped(self, rows: Rows) -> tf.data.Dataset:
        """A dataset of one pair: the batch with its bad records replaced, and their names."""
        assert self.skip
        skip, (inputs, is_real, length) = self.skip, self._arguments(rows)
        examiner, size = Examiner(self.stacker, length, self.replica_size), tf.size(is_real)
        spares = inputs_of(skip.spares, self.seed)

        def with_spares(own: Survey) -> tf.data.Dataset:
            is_good = own.is_good & _was_read(rows)
            # Spares cost time, so they are tried only where most of the batch is bad.
            count = tf.where(2 * _count(is_good) > size, 0, tf.size(spares.numbers))
            tried = row_of(spares, tf.range(count))
            own = Survey(is_good, tf.where(is_good, own.shapes, "?"))
            return examiner.survey(tried).flat_map(lambda others: retry(own, tried, others.is_good))

        def retry(own: Survey, tried: Inputs, spare_is_good: tf.Tensor) -> tf.data.Dataset:
            first, names = tf.argmin(tf.cast(own.is_good, tf.int32)), self.names(rows)
            check = tf.cond(
                (tf.size(spare_is_good) == 0) | (10 * _count(spare_is_good) > tf.size(spare_is_good)),
                lambda: tf.constant(0),
                lambda: examiner.raise_for(row_of(inputs, first), [names[first], _NEARLY_ALL]),
            )
            checked = with_equal_shapes(after(check, inputs), own, lambda: names)
            pool = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), checked, tried)
            with tf.control_dependencies(
                [checked.numbers]
            ):  # Without a good record, filling would fail first.
                is_good = tf.identity(tf.concat([own.is_good, spare_is_good], 0))
            mended = tf.nest.map_structure(
                lambda new, old: tf.ensure_shape(new, old.shape), skipping.filled(pool, is_good, size), inputs
            )
            counts = is_real if skip.counts_filler else is_real & own.is_good
            skipped = tf.boolean_mask(names, is_real & ~own.is_good)
            return (
                self.stacker.whole(mended, counts, length)
                .enumerate()
                .map(lambda _, batch: (self._without_filler(batch, own.is_good), skipped))
            )

        return examiner.survey(inputs).flat_map(with_spares)

    def _without_filler(self, batch: Any, is_good: tf.Tensor) -> Any:
        if not (self.skip and self.skip.drops_filler):
            return batch
        is_parsed = self.stacker.each or self.stacker.batch
        return skipping.only_rows(batch, tf.repeat(is_good, self.stacker.rows_per_record if is_parsed else 1))


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32))


def _was_read(rows: Rows) -> tf.Tensor:
    is_serialized = (
        tf.is_tensor(rows.records) and rows.records.dtype == tf.string and rows.records.shape.rank == 1
    )
    return rows.records != LOST if is_serialized else tf.ones_like(rows.positions, tf.bool)
