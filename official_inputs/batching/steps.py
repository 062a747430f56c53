"""Cuts a host's rows into one batch for each of its replicas at each step."""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.order.hosts import Host, Share, SlicedShare, StridedShare
from official_inputs.order.shuffles import even_start
from official_inputs.order.steps import Remainder, Schedule
from official_inputs.reading.reader import Reader, Rows

# The position of a row that only fills a batch.
PADDING = -1


def replica_batches(reader: Reader, schedule: Schedule, host: Host, start_step: tf.Tensor) -> tf.data.Dataset:
    """`Rows` for this host's replicas in turn, from `start_step` on."""
    batch_size, size = schedule.batch_size, schedule.pass_size
    cut = _cutter(reader, schedule, host)
    borrows = _last_step_borrows(schedule, host)

    def one_pass(number: tf.Tensor) -> tf.data.Dataset:
        first_step = tf.maximum(start_step - number * schedule.steps_per_pass, 0)
        start, stop = number * size + first_step * batch_size, number * size + schedule.rows_per_pass
        if not borrows:
            return cut(_share(schedule, host, start, stop))
        # The last step gets one row for each replica, and the step before it what is left.
        shares = [(start, stop - host.replicas), (stop - host.replicas, stop)]
        spans = tf.data.Dataset.from_tensor_slices(tf.convert_to_tensor(shares))
        spans = spans.filter(lambda span: span[0] < span[1])
        return spans.flat_map(lambda span: cut(_share(schedule, host, span[0], span[1])))

    return tf.data.Dataset.range(start_step // schedule.steps_per_pass, schedule.num_passes).flat_map(
        one_pass
    )


def _share(schedule: Schedule, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
    if schedule.training:
        return StridedShare(host, start, stop)
    return SlicedShare(host, start, stop, schedule.batch_size, padded=schedule.remainder is Remainder.PAD)


def _last_step_borrows(schedule: Schedule, host: Host) -> bool:
    """Whether the last step is too short to give each replica a row. Empty batches break real models."""
    if schedule.remainder is not Remainder.PARTIAL or not 0 < schedule.short_rows < host.replicas:
        return False
    if schedule.steps_per_pass == 1 or schedule.batch_size == host.replicas:
        raise ValueError(
            f"The last step has {schedule.short_rows} of global_batch_size={schedule.batch_size} rows for "
            f"{host.replicas} replicas, and no step before it has rows to spare. Use remainder='pad'."
        )
    return True


def _cutter(reader: Reader, schedule: Schedule, host: Host) -> Callable[[Share], tf.data.Dataset]:
    """The function from a share that starts with a step to its replicas' batches."""
    replica_size, step_size = schedule.batch_size // host.replicas, schedule.batch_size // host.count
    if not schedule.short_rows:
        return lambda share: reader.rows(share).rebatch(replica_size, drop_remainder=True)
    if schedule.remainder is Remainder.PAD:
        padding = _padding(reader, schedule, step_size)

        def pad(share: Share) -> tf.data.Dataset:
            steps = (share.stop - share.start - 1) // schedule.batch_size + 1
            rows = reader.rows(share).concatenate(padding)
            return rows.rebatch(replica_size, drop_remainder=True).take(steps * host.local_replicas)

        return pad
    if host.local_replicas == 1:
        return lambda share: reader.rows(share).rebatch(step_size)
    return lambda share: reader.rows(share).rebatch(step_size).flat_map(lambda step: _slices(step, host))


def _padding(reader: Reader, schedule: Schedule, count: int) -> tf.data.Dataset:
    """`count` copies of a pass's last row. It is read here, since a host may have no real row of its own."""
    (number,) = reader.numbers_at(range(schedule.rows_per_pass - 1, schedule.rows_per_pass))
    row = Rows(
        tf.constant(PADDING, tf.int64), tf.constant(number), tf.constant(reader.records.record(number))
    )
    return tf.data.Dataset.from_tensors(row).repeat(count).batch(count)


def _slices(step: Rows, host: Host) -> tf.data.Dataset:
    """A step's rows in one slice for each replica of the host, the longer ones first."""
    parts = host.local_replicas
    edges = even_start(tf.range(parts + 1, dtype=tf.int64), tf.size(step.positions, tf.int64), parts)
    bounds = tf.data.Dataset.from_tensor_slices((edges[:-1], edges[1:]))
    return bounds.map(lambda start, stop: Rows(*(column[start:stop] for column in step)))
