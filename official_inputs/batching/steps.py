"""`Steps`, the usual policy: each step holds the next positions, and `remainder` says how the last ends."""

import functools

import tensorflow as tf

from official_inputs.batching import Batches, Batching, Measure, slice_of, with_size
from official_inputs.ops.checks import require
from official_inputs.ops.datasets import ending_empty, no_rows, nonempty
from official_inputs.order.steps import ENDLESS, Count, Host, Remainder, Schedule, is_one
from official_inputs.reading.reader import PADDING, PASS_POSITIONS, Reader, ReadRows, Rows

_CANT_BORROW = "and no step before it has rows to spare"


class Steps(Batching):
    def _open(self, reader: Reader, host: Host, measure: Measure) -> Batches:
        if reader.schedule is None:
            return _uncounted(reader, host)
        check_last_step(reader.schedule, host)
        return functools.partial(_scheduled, reader, reader.open(host), reader.schedule, host)

    def _locate(self, reader: Reader, step: int, measure: Measure) -> list[tuple[str, int]]:
        return reader.locate(reader.counted("records_at").positions(step))


def check_last_step(schedule: Schedule, host: Host) -> None:
    if schedule.borrows(host.replicas) and (
        schedule.steps_per_pass == 1 or schedule.batch_size == host.replicas
    ):
        raise ValueError(
            f"The last step has {schedule.short_rows} rows for {host.replicas} replicas, {_CANT_BORROW}. "
            "Use remainder='pad'."
        )


def _scheduled(
    reader: Reader, read: ReadRows, schedule: Schedule, host: Host, start_step: tf.Tensor
) -> tf.data.Dataset:
    """The batches where the schedule says ahead which step is short, so that a host reads only its rows."""
    replica_size, host_size = schedule.batch_size // host.replicas, schedule.batch_size // host.count

    def between(start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        rows = read(start, stop)
        if not schedule.short_rows:
            return rows.rebatch(replica_size, drop_remainder=True)
        if schedule.pads:
            filler = tf.data.Dataset.from_tensors(reader.filler)
            steps = (stop - start - 1) // schedule.batch_size + 1
            batches = rows.concatenate(filler).rebatch(replica_size).concatenate(filler.repeat())
            return batches.take(steps * host.local_replicas)
        if is_one(host.local_replicas):
            return rows.rebatch(host_size)
        return rows.rebatch(host_size).flat_map(lambda step: _slices(step, Host(0, 1, host.local_replicas)))

    def one_pass(number: tf.Tensor) -> tf.data.Dataset:
        origin = number * schedule.pass_size
        first_step = tf.maximum(start_step - number * schedule.steps_per_pass, 0)
        start, stop = origin + first_step * schedule.batch_size, origin + schedule.rows_per_pass
        if not schedule.borrows(host.replicas):
            return between(start, stop)
        # The last step gets one row for each replica, and the step before it what is left.
        cut = stop - host.replicas
        spans = tf.data.Dataset.from_tensor_slices((tf.stack([start, cut]), tf.stack([cut, stop])))
        return spans.filter(tf.less).flat_map(between)

    if schedule.num_passes == 1:  # Each level of nested functions delays the first batch.
        all_or_none = -tf.cast(start_step < schedule.steps_per_pass, tf.int64)
        return one_pass(tf.constant(0, tf.int64)).take(all_or_none)
    passes = tf.data.Dataset.range(start_step // schedule.steps_per_pass, schedule.num_passes)
    return passes.flat_map(one_pass)


def _uncounted(reader: Reader, host: Host) -> Batches:
    """The batches where the last step shows only when the rows end. They begin at step 0."""
    run, read = reader.run, reader.open(host)
    size = run.batch_size // host.replicas
    if not run.training:
        starts = tf.data.Dataset.range(0, (run.epochs or 0) * PASS_POSITIONS or ENDLESS, PASS_POSITIONS)
        batches = starts.flat_map(
            lambda start: _dealt(read(start, start + PASS_POSITIONS), host, size, run.remainder)
        )
    elif run.epochs:
        batches = _dealt(read(0, ENDLESS), Host(0, 1, host.local_replicas), size, run.remainder)
    else:
        batches = read(0, ENDLESS).rebatch(size, drop_remainder=True)
    return lambda start_step: batches


def _dealt(rows: tf.data.Dataset, host: Host, size: int, remainder: Remainder) -> tf.data.Dataset:
    """`host`'s batches of `size` rows, from the rows of all hosts."""
    batch_size = size * host.replicas
    steps = rows.rebatch(batch_size, drop_remainder=remainder is Remainder.DROP)
    if remainder is Remainder.DROP:
        steps = nonempty(steps, "remainder=drop leaves no step of ", batch_size, " rows. Use partial or pad.")
    elif remainder is Remainder.PAD:
        steps = steps.map(lambda step: _with_filler(step, batch_size))
    elif not is_one(host.replicas):
        steps = _borrowing(steps, host.replicas)
    if not is_one(host.replicas):
        steps = steps.flat_map(
            lambda step: _slices(step, host, batch_size if remainder is Remainder.PAD else None)
        )
    return steps.map(lambda batch: with_size(batch, size)) if remainder is Remainder.DROP else steps


def _slices(step: Rows, host: Host, padded_size: Count | None = None) -> tf.data.Dataset:
    """The batches of `host`'s replicas in `step`. If it is short, the longer ones come first."""
    size = step.size() if padded_size is None else padded_size
    numbers = tf.data.Dataset.range(host.index, host.replicas, host.count)
    return numbers.map(lambda number: slice_of(step, number, host.replicas, size))


def _with_filler(step: Rows, size: Count) -> Rows:
    """`step`, and if it is short, its last row again as padding."""
    slots = tf.range(tf.minimum(step.size() + 1, size))
    rows = step.at(tf.minimum(slots, step.size() - 1))
    return rows._replace(positions=tf.where(slots < step.size(), rows.positions, PADDING))


def _borrowing(steps: tf.data.Dataset, replicas: Count) -> tf.data.Dataset:
    """Holds each step back until the next is known, and moves rows to a last one that is too short."""

    def hold(held: Rows, step: Rows) -> tuple[Rows, Rows]:
        count = step.size()
        kept = held.size() - (replicas - count)

        def lend() -> tuple[Rows, Rows]:
            advice = f" replicas, {_CANT_BORROW}. Use remainder=pad."
            cut = require(
                kept, kept >= replicas, lambda: ["The last step has ", count, " rows for ", replicas, advice]
            )
            longer = tf.nest.map_structure(
                lambda before, last: tf.concat([before[cut:], last], 0), held, step
            )
            return longer, tf.nest.map_structure(lambda column: column[:cut], held)

        return tf.cond((count > 0) & (count < replicas), lend, lambda: (step, held))

    return ending_empty(steps).scan(no_rows(steps), hold).skip(1)
