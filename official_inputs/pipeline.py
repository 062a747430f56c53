"""The stages of the pipeline, in order: a host's rows, parsed, and prefetched."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.batching.buckets import Regrouping
from official_inputs.batching.parsing import Parsing
from official_inputs.batching.skipping import Skipping
from official_inputs.batching.stacking import Stacker
from official_inputs.feeds.feed import Batches, Feed
from official_inputs.feeds.indexed import IndexedFeed
from official_inputs.feeds.mixed import MixedFeed
from official_inputs.feeds.streamed import StreamFeed
from official_inputs.modes import Mode
from official_inputs.order.hosts import Count, Host
from official_inputs.order.steps import Remainder
from official_inputs.parsers.parser import Parser, for_sample, wants_record_id
from official_inputs.settings import Settings
from official_inputs.sources.index import refuse_changed
from official_inputs.sources.indexed import IndexedSource, records_of
from official_inputs.sources.mix import Mix
from official_inputs.sources.stream import Stream

Source = IndexedSource | Mix | Stream
# A trace that all hosts share takes one more function around it, which delays each host's first batch.
_MOST_HOSTS_TRACED_SINGLY = 8


class Pipeline:
    """Call its stages with AutoGraph off. The feed counts records, where the settings count rows."""

    def __init__(self, source: Source, parser: Parser, settings: Settings) -> None:
        if settings.service and settings.training and isinstance(source, Stream):
            raise ValueError(
                "Training through a Service needs an index to share out the work, and a Stream has none. "
                "For TFRecord files, use oi.TFRecords."
            )
        self.source, self.settings, self.rows_per_record = source, settings, _rows_per_record(source)
        self.feed = feed = _feed_for(source, settings.in_records(self.rows_per_record))
        if feed.decoder and not isinstance(settings.parser, str | Parser):
            parser = Parser(each=feed.decoder).then(each=parser.each)
        self.parser = for_sample(parser, feed.sample, self.rows_per_record)
        if wants_record_id(self.parser) and not feed.knows_numbers:
            raise ValueError(
                "The parser takes a record_id, which a Stream doesn't know in training. Use oi.TFRecords."
            )
        self._pads = settings.remainder is Remainder.PAD
        weighted = self._pads and settings.mode is not Mode.PREDICT
        self._stacker = Stacker(self.parser, self.rows_per_record, weighted=weighted)
        self._traced: dict[tuple[Count, int], Callable[..., tf.data.Dataset]] = {}

    def host(self, input_context: tf.distribute.InputContext | None) -> Host:
        return Host.of(input_context, self.settings.global_batch_size, self.rows_per_record)

    def batches(self, host: Host) -> Batches:
        """From a start step to the parsed batches of each of `host`'s replicas in turn."""
        # A cache belongs to one host, and a Stream's hosts may have different files.
        is_alike = not self.settings.cache and not isinstance(self.source, Stream)
        if host.count <= _MOST_HOSTS_TRACED_SINGLY or not is_alike or not tf.executing_eagerly():
            rows = self.rows(host)
            return lambda start_step: self.parsed(rows(start_step), host)
        refuse_changed(self.feed.indexes())
        traced, index = self._for_any_of(host.count, host.replicas), tf.constant(host.index, tf.int64)
        return lambda start_step: tf.data.Dataset.from_tensors((index, start_step)).flat_map(traced)

    def _for_any_of(self, count: Count, replicas: int) -> Callable[..., tf.data.Dataset]:
        """One trace for all hosts. On a TPU pod one process builds them all, and a trace takes a second."""

        def batches(index: tf.Tensor, start_step: tf.Tensor) -> tf.data.Dataset:
            host = Host(index, count, replicas)
            return self.parsed(self.rows(host)(start_step), host)

        if (count, replicas) not in self._traced:
            scalars = [tf.TensorSpec([], tf.int64)] * 2
            traced = tf.function(batches, scalars, autograph=False).get_concrete_function()
            self._traced[count, replicas] = lambda index, start_step: traced(index, start_step)
        return self._traced[count, replicas]

    def rows(self, host: Host) -> Batches:
        """From a start step to the serialized records of each of `host`'s replicas in turn."""
        settings, feed = self.settings, self.feed
        own = feed.open(host)  # It also checks that the steps can be dealt to the replicas.
        if not (settings.batching and feed.schedule):
            return own
        whole, shuffles = feed.open(Host(0, 1, 1)), settings.order_seed is not None
        return Regrouping(
            settings.batching, whole, feed.schedule, host, self._stacker, settings.seed, shuffles
        ).batches

    def parsed(self, rows: tf.data.Dataset, host: Host) -> tf.data.Dataset:
        settings = self.settings
        skip = Skipping(self.feed.spares(), settings.training, self._pads) if settings.skips else None
        replica_size = settings.global_batch_size // self.rows_per_record // host.replicas
        return Parsing(self._stacker, settings.seed, self.feed.names, skip, replica_size).apply(rows)

    def length(self, host: Host, start_step: int | None) -> int | None:
        """How many batches `host` gets, if the run is finite and its steps and start are known."""
        if self.feed.num_steps is None or start_step is None:
            return None
        return max(self.feed.num_steps - start_step, 0) * host.local_replicas

    def finished(self, batches: tf.data.Dataset, host: Host, start_step: int | None) -> tf.data.Dataset:
        """Adds the length, where it is known, a buffer and the options."""
        # A known length lets `len` work, and tells strategies that an endless run has no short batch.
        if self.feed.is_endless:
            batches = batches.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
        elif (length := self.length(host, start_step)) is not None:
            batches = batches.apply(tf.data.experimental.assert_cardinality(length))
        return batches.prefetch(2 * host.local_replicas).with_options(_options(self.settings.threads))

    def facts(self) -> dict[str, Any]:
        """What decides, beside the seed and the batch size, which records a step stands for."""
        facts, bucket = self.feed.facts(), self.settings.batching
        if self.rows_per_record > 1:
            facts["rows_per_record"] = self.rows_per_record
        if bucket:
            facts |= {"the Bucket's lengths": list(bucket.lengths), "the Bucket's window": bucket.window}
        return facts


def _rows_per_record(source: Source) -> int:
    if isinstance(source, Stream):
        return 1
    counts = {
        records_of(each).rows_per_record for each in (source.sources if isinstance(source, Mix) else [source])
    }
    if len(counts) > 1:
        raise ValueError(f"The sources of a Mix must have the same rows_per_record, not {sorted(counts)}.")
    return counts.pop()


def _feed_for(source: Source, settings: Settings) -> Feed:
    if isinstance(source, Mix):
        return MixedFeed(source, settings)
    return StreamFeed(source, settings) if isinstance(source, Stream) else IndexedFeed(source, settings)


def _options(threads: int | None) -> tf.data.Options:
    options = tf.data.Options()
    options.deterministic = True
    # The dataset is this host's share already, and a strategy would shard it again.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # Every buffer has a fixed size, which keeps memory flat and spares the tuner's bookkeeping.
    options.autotune.enabled = False
    # The stages are arranged by hand. Rewriting them gains nothing, and delays the first batch.
    options.experimental_optimization.apply_default_optimizations = False
    # Rows are parsed in parallel, so threads within an op only add overhead.
    options.threading.max_intra_op_parallelism = 1
    if threads is not None:
        options.threading.private_threadpool_size = threads
    return options
