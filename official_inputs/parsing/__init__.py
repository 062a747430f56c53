"""How is a parser run? On each replica's batch by itself, so that a failure belongs to known records."""

import functools
from collections.abc import Callable

import tensorflow as tf

from official_inputs.ops.datasets import ending_empty
from official_inputs.parsing import skipping
from official_inputs.parsing.built_in import Inputs
from official_inputs.parsing.failures import FailedBatch, without_bad_partners
from official_inputs.parsing.stacking import Stacker, Work
from official_inputs.reading.reader import Reader, Rows

# With `each`, a batch's rows are parsed in parallel. Enough batches run at once to hold two rows for each
# thread, and where the threads are not known, so many.
_ROWS_IN_FLIGHT = 32


class Parsing:
    """Turns batches of `reader`'s `Rows` into what the model gets."""

    def __init__(self, stacker: Stacker, reader: Reader, seed: int, threads: int | None) -> None:
        self.stacker, self._reader, self._run = stacker, reader, reader.run
        self._seed, self._threads = seed, threads

    def apply(self, batches: tf.data.Dataset, size: int, cores: int | None = None) -> tf.data.Dataset:
        """Parses each batch, and names or skips its bad records.

        Args:
            batches: A dataset of `Rows`, one element for each batch.
            size: The records of a whole batch.
            cores: Those of the machine that will run it, if that is known.

        Returns:
            A dataset of what the model gets, in the same order.
        """
        if not (self.stacker.can_fail or self._run.skips):
            # Gathering large rows is worth a second thread.
            threads = 4 if self.stacker.parses else None
            return batches.map(lambda rows: self.stacker.at_once(self.work(rows, size)), threads)
        parsed = self._side_by_side(batches, self._guard(size), size, cores)
        return skipping.logged(parsed, size, self._run.training) if self._run.skips else parsed

    def apply_numbered(self, pairs: tf.data.Dataset, size: int) -> tf.data.Dataset:
        """`apply` for pairs of a number and a batch. Each keeps its number."""
        if not (self.stacker.can_fail or self._run.skips):
            return pairs.map(lambda number, rows: (number, self.stacker.at_once(self.work(rows, size))))
        guarded = self._guard(size)

        def with_number(number: tf.Tensor, rows: Rows) -> tf.data.Dataset:
            return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(number), guarded(rows))

        parsed = self._side_by_side(pairs, with_number, size, None)
        if not self._run.skips:
            return parsed
        named = parsed.map(lambda number, pair: ((number, pair[0]), pair[1]))
        return skipping.logged(named, size, self._run.training)

    def _guard(self, size: int) -> Callable[[Rows], tf.data.Dataset]:
        return functools.partial(self._guarded, size=size, spares=self._spares if self._run.skips else None)

    def _side_by_side(
        self, batches: tf.data.Dataset, parse: Callable[..., tf.data.Dataset], size: int, cores: int | None
    ) -> tf.data.Dataset:
        if self.stacker.each:
            rows = 2 * self._threads if self._threads else max(2 * (cores or 0), _ROWS_IN_FLIGHT)
            in_flight = max(3 if self.stacker.waits else 2, rows // size)
        else:  # With autotuning off, AUTOTUNE is a number that goes by the cores of the machine that runs it.
            in_flight = self._threads or tf.data.AUTOTUNE
        return batches.interleave(parse, cycle_length=in_flight, num_parallel_calls=in_flight)

    def work(self, rows: Rows, size: int) -> Work:
        is_padded = self._run.pads and rows.positions.shape[0] is None
        return Work.of(rows, self._seed, size if is_padded else None)

    @functools.cached_property
    def _spares(self) -> Inputs:
        with tf.init_scope():
            return Inputs.of(self._reader.spares(), self._seed)

    def _guarded(self, rows: Rows, size: int, spares: Inputs | None) -> tf.data.Dataset:
        """A dataset of the one parsed batch. With `spares` it skips, and gives the skipped names too."""

        def second_try(rows: Rows) -> tf.data.Dataset:
            if cache := self.stacker.cache:
                rows = rows._replace(numbers=cache.checked(rows.numbers))
            work = self.work(rows, size)
            if spares is None:
                return FailedBatch(self.stacker, work, self._reader.names(rows), size).named()
            rows = rows if work.slots is None else rows.at(work.slots)
            failed = FailedBatch(self.stacker, Work.of(rows, self._seed), self._reader.names(rows), size)
            return skipping.mended(failed, skipping.was_read(rows), spares, self._run)

        first_try = self.stacker.whole(self.work(rows, size)).ignore_errors()
        if spares is not None:
            first_try = first_try.take(tf.cast(tf.reduce_all(skipping.was_read(rows)), tf.int64))
            first_try = tf.data.Dataset.zip(first_try, tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)))
        # Inside `flat_map`, nothing of the second try is even set up until the first has failed.
        again = tf.data.Dataset.from_tensors(rows)
        if rows.partners:
            again = again.flat_map(functools.partial(without_bad_partners, self.stacker, self._seed, size))
        return first_try.concatenate(again.flat_map(second_try)).take(1)

    def measure(self, rows: Rows) -> tf.data.Dataset:
        """A dataset of one vector: each row's length once parsed, or `tf.int32.max` if parsing fails."""
        size = rows.size()

        def spread(good: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
            return tf.tensor_scatter_nd_update(tf.fill([size], tf.int32.max), good[:, None], found)

        def singly(rows: Rows) -> tf.data.Dataset:
            found = tf.data.Dataset.from_tensor_slices((tf.range(size), Inputs.of(rows, self._seed))).map(
                lambda slot, one: (slot, self.stacker.length_of(one)), num_parallel_calls=tf.data.AUTOTUNE
            )
            return ending_empty(found.ignore_errors().batch(size)).map(spread)

        once = tf.data.Dataset.from_tensors(rows)
        found = once.flat_map(singly)
        if lengths_of := self.stacker.lengths_of():  # Far cheaper, and it fails only if a record is bad.
            at_once = once.map(lambda rows: lengths_of(Inputs.of(rows, self._seed)))
            found = at_once.ignore_errors().concatenate(found)
        return found.take(1)
