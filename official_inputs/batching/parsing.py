"""Parses each replica's batch in a finite dataset of its own, so that a failure belongs to known records."""

import dataclasses
import os
from collections.abc import Callable

import tensorflow as tf

from official_inputs.batching.failures import FailedBatch
from official_inputs.batching.skip_log import logged
from official_inputs.batching.skipping import Skipping, was_read
from official_inputs.batching.stacking import Stacker, Work
from official_inputs.reading.reader import Rows

_CORES = os.cpu_count() or 1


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
        if not (self.stacker.parses or self.skip):
            return batches.map(lambda rows: self.stacker.finish(rows.records, Work.of(rows, self.seed)))
        # With `each`, the rows of a batch are parsed in parallel, so a second batch only covers the gap
        # between two. More than keeps the cores busy would only take memory.
        in_flight = min(max(2, 2 * _CORES // self.replica_size if self.stacker.each else _CORES), 32)
        parsed = batches.interleave(self._guarded, cycle_length=in_flight, num_parallel_calls=in_flight)
        return logged(parsed, self.replica_size, self.skip.training) if self.skip else parsed

    def _guarded(self, rows: Rows) -> tf.data.Dataset:
        first_try = self.stacker.whole(Work.of(rows, self.seed)).ignore_errors()
        if self.skip:
            first_try = first_try.take(tf.cast(tf.reduce_all(was_read(rows)), tf.int64))
            first_try = tf.data.Dataset.zip(first_try, tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)))
        # Inside `flat_map`, nothing of the second try is even set up until the first has failed.
        return first_try.concatenate(tf.data.Dataset.from_tensors(rows).flat_map(self._second_try)).take(1)

    def _second_try(self, rows: Rows) -> tf.data.Dataset:
        failed = FailedBatch(self.stacker, Work.of(rows, self.seed), self.names(rows), self.replica_size)
        return self.skip.mended(failed, was_read(rows), self.seed) if self.skip else failed.named()
