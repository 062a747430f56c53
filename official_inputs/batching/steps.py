"""Cuts a host's rows into one batch for each of its replicas at each step."""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.order.hosts import Count, Host, Share, SlicedShare, StridedShare, is_one
from official_inputs.order.shuffles import even_start
from official_inputs.order.steps import Remainder, Schedule
from official_inputs.reading.reader import PADDING, Reader, Rows

CANT_BORROW = "and no step before it has rows to spare"


class Cutter:
    """Deals the steps of `schedule` to the replicas of `host`."""

    def __init__(
        self, reader: Reader, schedule: Schedule, host: Host, last_row: Callable[[], tuple[int, bytes]]
    ) -> None:
        """`last_row` gives the number and the record that padding repeats, as a host may have no row."""
        self._reader, self._schedule, self._host, self._last_row = reader, schedule, host, last_row
        self._borrows = schedule.borrows(host.replicas)
        if self._borrows and (schedule.steps_per_pass == 1 or schedule.batch_size == host.replicas):
            raise ValueError(
                f"The last step has {schedule.short_rows} rows for {host.replicas} replicas, {CANT_BORROW}. "
                "Use remainder='pad'."
            )

    def batches(self, start_step: tf.Tensor) -> tf.data.Dataset:
        """`Rows` for this host's replicas in turn, from `start_step` on."""
        schedule = self._schedule

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            origin = number * schedule.pass_size
            first_step = tf.maximum(start_step - number * schedule.steps_per_pass, 0)
            start, stop = origin + first_step * schedule.batch_size, origin + schedule.rows_per_pass
            if not self._borrows:
                return self._steps(start, stop)
            # The last step gets one row for each replica, and the step before it what is left.
            cut = stop - self._host.replicas
            spans = tf.data.Dataset.from_tensor_slices((tf.stack([start, cut]), tf.stack([cut, stop])))
            return spans.filter(tf.less).flat_map(self._steps)

        if schedule.num_passes == 1:  # Each level of nested functions delays the first batch.
            all_or_none = -tf.cast(start_step < schedule.steps_per_pass, tf.int64)
            return one_pass(tf.constant(0, tf.int64)).take(all_or_none)
        passes = tf.data.Dataset.range(start_step // schedule.steps_per_pass, schedule.num_passes)
        return passes.flat_map(one_pass)

    def _share(self, start: tf.Tensor, stop: tf.Tensor) -> Share:
        schedule = self._schedule
        if schedule.training:
            return StridedShare(self._host, start, stop)
        return SlicedShare(
            self._host, start, stop, schedule.batch_size, padded=schedule.remainder is Remainder.PAD
        )

    def _steps(self, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        """The batches of the steps from position `start` to `stop`. Only the last may be short."""
        schedule, host = self._schedule, self._host
        rows = self._reader.rows(self._share(start, stop))
        replica_size, step_size = schedule.batch_size // host.replicas, schedule.batch_size // host.count
        if not schedule.short_rows:
            return rows.rebatch(replica_size, drop_remainder=True)
        if schedule.remainder is Remainder.PAD:
            number, record = self._last_row()
            filler = Rows(tf.constant(PADDING, tf.int64), tf.constant(number, tf.int64), tf.constant(record))
            rows = rows.concatenate(tf.data.Dataset.from_tensors(filler).repeat(step_size).batch(step_size))
            steps = (stop - start - 1) // schedule.batch_size + 1
            return rows.rebatch(replica_size, drop_remainder=True).take(steps * host.local_replicas)
        if is_one(host.local_replicas):
            return rows.rebatch(step_size)
        return rows.rebatch(step_size).flat_map(lambda step: slices(step, host.local_replicas))


def slices(step: Rows, count: Count, first: Count = 0, stride: Count = 1) -> tf.data.Dataset:
    """Some of the `count` slices of `step`, of which the longer ones come first."""
    parts, size = tf.range(first, count, stride, dtype=tf.int64), tf.size(step.positions, tf.int64)
    bounds = tf.data.Dataset.from_tensor_slices(
        (even_start(parts, size, count), even_start(parts + 1, size, count))
    )
    return bounds.map(lambda start, stop: tf.nest.map_structure(lambda column: column[start:stop], step))
