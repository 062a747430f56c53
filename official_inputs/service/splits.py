"""What the workers run: splits, which are ranges of steps that the dispatcher hands out once each."""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.order.geometry import MAX_STREAMED_LANES, ceil_div
from official_inputs.order.hosts import Host
from official_inputs.pipeline import Pipeline
from official_inputs.sources.indexed import records_of
from official_inputs.sources.mix import Mix
from official_inputs.sources.record_set import RecordSet
from official_inputs.sources.stream import Stream

# A split fetches about two read-aheads that it doesn't use, so this many read 1.5 times the data.
_READ_AHEADS = 4
# Small data is cut finer all the same: workers that each ran an epoch of their own would blur the epochs.
_MIN_SPLITS_AN_EPOCH = 8
_MIN_STEPS = 8
# A split also measures the lengths of the window after its last.
_MIN_WINDOWS = 4
_SINGLE_RECORDS_READ_AHEAD = 256


def _read_ahead(records: RecordSet) -> int:
    """About how many records a reader fetches at a time, or passes over to begin at some position."""
    extent = records.extent
    if records.compressed_paths:
        return len(records)
    if extent.has_long_blocks:
        return max(MAX_STREAMED_LANES * extent.block_records, extent.pool_records)
    lanes = extent.block_lanes()
    return max(lanes.count * lanes.window, _SINGLE_RECORDS_READ_AHEAD)


def steps_in_a_split(pipeline: Pipeline) -> int:
    """Short splits read the same blocks again and again. Long ones lose more when a worker dies."""
    source, schedule, bucket = pipeline.source, pipeline.feed.schedule, pipeline.settings.batching
    assert schedule
    assert not isinstance(source, Stream)
    sources = source.sources if isinstance(source, Mix) else [source]
    read_ahead = sum(_read_ahead(records_of(each)) for each in sources)
    records = min(_READ_AHEADS * read_ahead, schedule.num_examples // _MIN_SPLITS_AN_EPOCH)
    unit, fewest = (bucket.window, _MIN_WINDOWS) if bucket else (1, _MIN_STEPS)
    return unit * max(ceil_div(records, schedule.batch_size * unit), fewest)


def shared_work(pipeline: Pipeline, host: Host) -> Callable[[tf.Tensor], tf.data.Dataset]:
    """From a start step to `host`'s batches. Only a dataset's outermost source is dealt to the workers."""
    rows_from, schedule = pipeline.rows(host), pipeline.feed.schedule

    def in_splits(start_step: tf.Tensor) -> tf.data.Dataset:
        assert schedule
        length = steps_in_a_split(pipeline)

        def split(aligned: tf.Tensor) -> tf.data.Dataset:
            first = tf.maximum(aligned, start_step)
            return rows_from(first).take((aligned + length - first) * host.local_replicas)

        starts = tf.data.Dataset.range(start_step // length * length, schedule.steps_per_pass, length)
        return starts.flat_map(split)

    def in_order(start_step: tf.Tensor) -> tf.data.Dataset:
        """One split, since the batches of several workers would overtake each other."""
        return tf.data.Dataset.range(1).flat_map(lambda _: rows_from(start_step))

    def batches(start_step: tf.Tensor) -> tf.data.Dataset:
        rows = in_splits(start_step) if pipeline.settings.training else in_order(start_step)
        return pipeline.finished(pipeline.parsed(rows, host), host, None)

    return batches
