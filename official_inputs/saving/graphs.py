"""The pipeline as a graph that stands alone."""

import functools
from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import require
from official_inputs.order.hosts import Host
from official_inputs.pipeline import Pipeline
from official_inputs.saving import data_files


def last_start(pipeline: Pipeline) -> int:
    """The highest start step. A `Stream` has no schedule, and starts at 0."""
    schedule = pipeline.feed.schedule
    return schedule.num_passes * schedule.steps_per_pass if schedule else 0


def check_start(start_step: int, last: int) -> None:
    if start_step > last:
        raise ValueError(f"start_step={start_step} must lie from 0 to {last} for this pipeline.")


@tf.autograph.experimental.do_not_convert
def dataset_of(pipeline: Pipeline, host: Host, start_step: tf.Tensor) -> tf.data.Dataset:
    """The batches of `host`, after a look at the data files."""
    from_step, feed = pipeline.rows(host), pipeline.feed
    if indexes := feed.indexes():
        rows = data_files.unchanged(indexes).flat_map(lambda _: from_step(start_step))
    else:
        rows = from_step(start_step)
    batches = _finished(pipeline, pipeline.parsed(rows, host), host)
    if feed.num_steps is None:
        return batches
    length = (feed.num_steps - start_step) * host.local_replicas
    return batches.apply(tf.data.experimental.assert_cardinality(length))


def _finished(pipeline: Pipeline, batches: tf.data.Dataset, host: Host) -> tf.data.Dataset:
    """`prefetch` takes no tensor for its size, so this one stage is made for each number of hosts."""
    if not tf.is_tensor(host.count):
        return pipeline.finished(batches, host, None)
    counts = [count for count in range(1, host.replicas + 1) if host.replicas % count == 0]
    branches = [
        functools.partial(pipeline.finished, batches, Host(0, c, host.replicas), None) for c in counts
    ]
    return tf.switch_case(tf.searchsorted(tf.constant(counts, tf.int64), [host.count])[0], branches)


def for_any_host(pipeline: Pipeline, replicas: int) -> Any:
    """A `tf.function` from the host and the start step to the dataset. One trace serves all."""
    last = last_start(pipeline)

    def dataset(host: tf.Tensor, num_hosts: tf.Tensor, start_step: tf.Tensor) -> tf.data.Dataset:
        count = require(
            num_hosts,
            (num_hosts > 0) & (replicas % tf.maximum(num_hosts, 1) == 0),
            lambda: ["num_hosts=", num_hosts, f" must divide the saved num_replicas={replicas}."],
        )
        index = require(
            host,
            (host >= 0) & (host < count),
            lambda: ["host=", host, " is not one of num_hosts=", count, ". Count them from 0."],
        )
        start = require(
            start_step,
            (start_step >= 0) & (start_step <= last),
            lambda: ["start_step=", start_step, f" must lie from 0 to {last} for this pipeline."],
        )
        # A Stream has no use for the step, but must not pass over a wrong one.
        with tf.control_dependencies([start]):
            own = Host(tf.identity(index), count, replicas)
        return dataset_of(pipeline, own, start)

    return tf.function(dataset, input_signature=[tf.TensorSpec([], tf.int64)] * 3, autograph=False)
