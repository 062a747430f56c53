"""How the workers split a job up, how far one may get ahead of another, and what each sends."""

from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.batching import Batches
from official_inputs.files.record_set import Records
from official_inputs.ops.datasets import ticks
from official_inputs.order.shuffles import MAX_OPEN_LANES, ceil_div
from official_inputs.order.steps import ENDLESS, Host
from official_inputs.pipeline import Pipeline

# Trainers share a job only if they agree on this.
MESSAGE_VERSION = 1
NO_BATCH = -1
NO_WORKER = 0
_NOTICE_SECONDS = 0.1

# A split fetches about two read-aheads that it doesn't use, so this many read 1.5 times the data.
_READ_AHEADS = 4
# Small data is cut finer all the same: workers that each ran an epoch of their own would blur the epochs.
_MIN_SPLITS_AN_EPOCH = 8
_MIN_STEPS = 8
# A split also measures the lengths of the window after its last.
_MIN_WINDOWS = 4
_SINGLE_RECORDS_READ_AHEAD = 256

# In order, the trainer holds about a split for each worker.
_ORDERED_SPLIT_BYTES = 128 * 2**20
# A worker takes the next splits while it still parses so many batches of the last.
_BATCHES_UNDER_WAY = 8
# Small batches come so fast that a worker which only starts a moment later would be overdue.
_LEAST_LEAD = 256


class MessageHeader(NamedTuple):
    """A message's int64 scalars. One with `NO_BATCH` is a *notice*, and one with `NO_WORKER` a *tick*.

    Attributes:
        job: Tells this job's messages from any other's.
        worker: Names the worker, anew after a restart.
        serial: Counts that worker's earlier messages in this job.
        sent: Counts its batches in this job, with this one.
        number: The batch's place among the host's batches, counted from step 0.
    """

    job: Any = 0
    worker: Any = NO_WORKER
    serial: Any = 0
    sent: Any = 0
    number: Any = NO_BATCH


class BatchCodec:
    """Turns batches of `spec` into plain tensors, which travel with the fewest copies, and back."""

    def __init__(self, spec: Any) -> None:
        self._spec, self.part_specs = spec, tf.nest.flatten(spec, expand_composites=True)

    def parts(self, batch: Any) -> tuple[tf.Tensor, ...]:
        return tuple(part for part in tf.nest.flatten(batch, expand_composites=True) if part is not None)

    def unboxed(self, box: tf.Tensor) -> Any:
        types, shapes = [each.dtype for each in self.part_specs], [each.shape for each in self.part_specs]
        parts = tf.raw_ops.OptionalGetValue(optional=box, output_types=types, output_shapes=shapes)
        shaped = list(map(tf.ensure_shape, parts, shapes))
        return tf.nest.pack_sequence_as(self._spec, shaped, expand_composites=True)


def boxed(parts: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """One scalar that shares the memory of `parts`."""
    return tf.raw_ops.OptionalFromValue(components=list(parts))


def messages(numbered: tf.data.Dataset, packing: BatchCodec, job: int) -> tf.data.Dataset:
    """Endless pairs of a stacked `MessageHeader` and a batch's parts, from pairs of a number and a batch.

    A dispatcher would end the job only when every worker that it ever had is done, even a dead one. So the
    trainers end it, and since each of them needs the notice, it is repeated.
    """

    def notices(split: tf.Tensor) -> tf.data.Dataset:
        nothing = tuple(tf.constant([], each.dtype) for each in packing.part_specs)
        return ticks(_NOTICE_SECONDS).map(lambda _: (NO_BATCH - split, nothing))

    def stamped(state: tuple[tf.Tensor, ...], pair: tuple[tf.Tensor, Any]) -> tuple[Any, Any]:
        (worker, serial, sent), (number, parts) = state, pair
        is_batch = tf.cast(number >= 0, tf.int64)
        # No other worker gets the split that this one began with, so its first number will do for a name.
        worker, sent = tf.where(serial == 0, number + is_batch, worker), sent + is_batch
        header = MessageHeader(tf.constant(job, tf.int64), worker, serial, sent, tf.maximum(number, NO_BATCH))
        return (worker, serial + 1, sent), (tf.stack(header), parts)

    batches = numbered.map(lambda number, batch: (number, packing.parts(batch)))
    # The dispatcher hands out the elements of every outermost dataset, so each worker takes one of these.
    endless = batches.concatenate(tf.data.Dataset.range(ENDLESS).flat_map(notices))
    return endless.scan((tf.constant(0, tf.int64),) * 3, stamped)


class Splits(NamedTuple):
    """The splits of one host's job. Lengths count batches.

    Attributes:
        replicas: The batches of one step.
        stop: The number after the last batch, or `ENDLESS` for a `Stream`, which is a single split.
        lead, least_lead: See `ledger.Rules`.
    """

    replicas: int
    length: int
    stop: int
    lead: int
    least_lead: int

    @classmethod
    def of(cls, pipeline: Pipeline, host: Host, ordered_spec: Any = None) -> "Splits":
        """With the spec of batches that must come in order, they are kept short enough to hold."""
        replicas, schedule = host.local_replicas, pipeline.reader.schedule
        if schedule is None:
            return cls(replicas, ENDLESS, ENDLESS, 2 * _BATCHES_UNDER_WAY, _LEAST_LEAD)
        steps, least_lead = steps_in_a_split(pipeline), _LEAST_LEAD
        if ordered_spec is not None:
            fitting = _ORDERED_SPLIT_BYTES // _batch_bytes(pipeline, host, ordered_spec)
            unit = pipeline.batching._steps_together() or 1
            steps = min(steps, unit * max(fitting // replicas // unit, 1))
            least_lead = min(least_lead, 2 * fitting)
        length = steps * replicas
        lead = 2 * max(length, _BATCHES_UNDER_WAY)
        return cls(replicas, length, pipeline.last_start * replicas, lead, least_lead)

    def handed_out(self, rows: Batches, start_step: tf.Tensor) -> tf.data.Dataset:
        """The numbered batches. Each split is an outermost element, which the dispatcher hands out once."""
        first = start_step * self.replicas

        def split(aligned: tf.Tensor) -> tf.data.Dataset:
            start, stop = tf.maximum(aligned, first), tf.minimum(aligned + self.length, self.stop)
            return between(rows, start, stop, self.replicas)

        starts = tf.data.Dataset.range(first // self.length * self.length, self.stop, self.length)
        return starts.flat_map(split)


def between(rows: Batches, start: tf.Tensor, stop: tf.Tensor, replicas: int | None) -> tf.data.Dataset:
    """Pairs of a number from `start` to `stop` and that batch. With no `replicas`, `rows` begin at step 0."""
    step, skipped = (start // replicas, start % replicas) if replicas else (tf.zeros_like(start), start)
    return tf.data.Dataset.zip(
        tf.data.Dataset.range(start, stop), rows(step).skip(skipped).take(stop - start)
    )


def steps_in_a_split(pipeline: Pipeline) -> int:
    """The length of a split. Short ones read the same blocks again, and long ones cost more to make again."""
    schedule, window = pipeline.reader.counted("A split"), pipeline.batching._steps_together()
    read_ahead = sum(map(_read_ahead, pipeline.source._record_sets))
    records = min(_READ_AHEADS * read_ahead, schedule.num_examples // _MIN_SPLITS_AN_EPOCH)
    unit, fewest = (window, _MIN_WINDOWS) if window else (1, _MIN_STEPS)
    return unit * max(ceil_div(records, schedule.batch_size * unit), fewest)


def _read_ahead(records: Records) -> int:
    """About how many records a reader fetches at a time, or passes over to begin at some position."""
    extent = records.extent
    if records.compressed_paths:
        return len(records)
    if extent.has_long_blocks:
        return max(MAX_OPEN_LANES * extent.block_records, extent.pool_records)
    lanes = extent.short_block_lanes()
    return max(lanes.count * lanes.window, _SINGLE_RECORDS_READ_AHEAD)


def _batch_bytes(pipeline: Pipeline, host: Host, spec: Any) -> int:
    """Exact for tensors of fixed shapes. Any others are taken to be as large as the records, together."""
    parts = tf.nest.flatten(spec, expand_composites=True)
    fixed = [each for each in parts if each.shape[1:].is_fully_defined() and each.dtype != tf.string]
    rows = pipeline.settings.global_batch_size // host.replicas
    size = rows * sum(each.shape[1:].num_elements() * each.dtype.size for each in fixed)
    if len(fixed) < len(parts):
        extents = [each.extent for each in pipeline.source._record_sets]
        record = max((each.total_bytes // each.records for each in extents), default=0)
        size += record * rows // pipeline.rows_per_record
    return max(size, 1)
