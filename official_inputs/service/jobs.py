"""The job that a trainer reads from the service: who shares it, and how the workers split it up."""

import collections
import functools
import hashlib
import json
import uuid

import tensorflow as tf

from official_inputs.batching import Batches
from official_inputs.compat.tensorflow import graphs_in, read_job
from official_inputs.files.record_set import Records
from official_inputs.ops.graphs import calls_python, computation_digest
from official_inputs.order.shuffles import MAX_OPEN_LANES, ceil_div
from official_inputs.order.steps import Host
from official_inputs.pipeline import Pipeline
from official_inputs.reading.reader import Rows
from official_inputs.service import Service
from official_inputs.service.health import wait_for_a_worker, watched
from official_inputs.settings import Settings

# A split fetches about two read-aheads that it doesn't use, so this many read 1.5 times the data.
_READ_AHEADS = 4
# Small data is cut finer all the same: workers that each ran an epoch of their own would blur the epochs.
_MIN_SPLITS_AN_EPOCH = 8
_MIN_STEPS = 8
# A split also measures the lengths of the window after its last.
_MIN_WINDOWS = 4
_SINGLE_RECORDS_READ_AHEAD = 256

# A coordinated job can't be joined twice. Hosts that run in step count their datasets alike.
_times_joined: collections.Counter[tuple[str, Host]] = collections.Counter()


def check(settings: Settings) -> None:
    if not isinstance(settings.service, Service | None):
        raise ValueError(f"service={settings.service!r} must be an oi.Service(address), or None.")
    if settings.service and settings.service.coordinated and (settings.epoch_count or not settings.training):
        raise ValueError(
            "coordinated=True needs endless training: use Mode.TRAIN, and leave epochs unset. For "
            "anything else, use a Service without it."
        )


def is_shared_by_name(settings: Settings) -> bool:
    """Whether processes that each call an input function as the only host get different examples."""
    service = settings.service
    return bool(service and service.job_name and not service.coordinated and settings.training)


class Job:
    """What `host` reads from the service.

    With `is_copied`, one dataset stands for many trainers, as under `ParameterServerStrategy`.

    Attributes:
        known_start: The start step, if the number of this host's batches follows from it.
    """

    def __init__(self, pipeline: Pipeline, host: Host, known_start: int | None, *, is_copied: bool) -> None:
        self._pipeline, self._host, self._service = pipeline, host, pipeline.settings.service
        self._name = self._service.job_name if pipeline.settings.training else None
        if host.count > 1 and pipeline.settings.epoch_count:
            self._name = None  # Hosts that run in step need as many batches, so each gets its own share.
        if (is_copied and not self._name) or (self._service.coordinated and host.count == 1):
            self._name = uuid.uuid4().hex  # All who read are here, so no earlier run can be in the way.
        self.known_start = None if self._name else known_start
        wait_for_a_worker(self._service.address, self._service.timeout)
        self._served = Host(0, 1, host.replicas) if self._name else host
        self._work = pipeline.batches(self._served, lambda rows: functools.partial(self._in_splits, rows))

    def _in_splits(self, rows: Batches, start_step: tf.Tensor) -> tf.data.Dataset:
        """`rows` in splits: a dataset's outermost elements, which the dispatcher hands out once each."""
        if not self._pipeline.settings.training:  # One split, or several workers' batches would overtake.
            return tf.data.Dataset.range(1).flat_map(lambda _: rows(start_step))
        length, end = (
            steps_in_a_split(self._pipeline),
            self._pipeline.reader.counted("A split").steps_per_pass,
        )

        def split(aligned: tf.Tensor) -> tf.data.Dataset:
            first = tf.maximum(aligned, start_step)
            return rows(first).take((aligned + length - first) * self._served.local_replicas)

        return tf.data.Dataset.range(start_step // length * length, end, length).flat_map(split)

    def batches(self, start_step: tf.Tensor) -> tf.data.Dataset:
        """Hands the pipeline to the dispatcher. The job starts with the first iterator."""
        service, host = self._service, self._host
        work = self._pipeline.finished(self._work(start_step), self._served, None)
        if any(map(calls_python, graphs_in(work))):
            raise ValueError(
                "The input calls Python (tf.py_function, tf.numpy_function or a generator), which the "
                "workers of a service can't run. Write it in TensorFlow's ops, or leave service out."
            )
        address, length = f"grpc://{service.address}", self._pipeline.length(host, self.known_start)
        dataset_id = tf.data.experimental.service.register_dataset(address, work)
        read = functools.partial(
            read_job, address, dataset_id, work.element_spec, job_name=self._full_name(start_step)
        )
        if not service.coordinated:
            return watched(read(), service, length)
        count = host.local_replicas
        consumers = [
            read(consumer_index=host.index * count + replica, num_consumers=host.replicas)
            for replica in range(count)
        ]
        # A worker answers only once all consumers have asked, so they have to ask at the same time.
        in_turn = tf.data.Dataset.from_tensor_slices(consumers).interleave(
            lambda each: each, cycle_length=count, num_parallel_calls=count, deterministic=True
        )
        return watched(in_turn, service, length)

    def _full_name(self, start_step: tf.Tensor) -> tf.Tensor | None:
        """The user's name and the input's digest. The dispatcher would join any two jobs of one name."""
        if self._name is None:
            return None
        name = f"{self._name}/{input_digest(self._pipeline, self._host.replicas)}"
        if self._service.coordinated:
            _times_joined[name, self._host] += 1
            name += f"/coordinated-{_times_joined[name, self._host]}"
        return tf.strings.join([name, "/step-", tf.as_string(start_step)])


def input_digest(pipeline: Pipeline, replicas: int) -> str:
    """A hash of all that decides the batches. It is the same in every process that makes the same input."""
    run, parsing = pipeline.reader.run, pipeline.parsing
    with tf.init_scope():
        size = run.batch_size // replicas
        zeros = tf.zeros([size], tf.int64)
        work = parsing.work(Rows(zeros, zeros, tf.zeros([size], tf.string)), size)
        # Not through a `tf.function`, whose graph would depend on this process's optimizer.
        parser = computation_digest(parsing.stacker.dataset_of(work))
    facts = [pipeline.facts(), parser, pipeline.settings.seed, replicas, run.epochs, run.remainder, run.skips]
    facts += ["decoded"] * pipeline.settings.caches_decoded  # Its pixels may differ.
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _read_ahead(records: Records) -> int:
    """About how many records a reader fetches at a time, or passes over to begin at some position."""
    extent = records.extent
    if records.compressed_paths:
        return len(records)
    if extent.has_long_blocks:
        return max(MAX_OPEN_LANES * extent.block_records, extent.pool_records)
    lanes = extent.short_block_lanes()
    return max(lanes.count * lanes.window, _SINGLE_RECORDS_READ_AHEAD)


def steps_in_a_split(pipeline: Pipeline) -> int:
    """The length of a split. Short ones read the same blocks again, and long ones lose more with a worker."""
    schedule, window = pipeline.reader.counted("A split"), pipeline.batching._steps_together()
    read_ahead = sum(map(_read_ahead, pipeline.source._record_sets))
    records = min(_READ_AHEADS * read_ahead, schedule.num_examples // _MIN_SPLITS_AN_EPOCH)
    unit, fewest = (window, _MIN_WINDOWS) if window else (1, _MIN_STEPS)
    return unit * max(ceil_div(records, schedule.batch_size * unit), fewest)
