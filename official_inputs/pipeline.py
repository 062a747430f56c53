"""The one place that joins the stages: a source is read, its rows are batched, and the batches are parsed."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.batching import Batches
from official_inputs.batching.steps import Steps
from official_inputs.compat.tensorflow import has_remote_workers
from official_inputs.errors import warn
from official_inputs.files.index import refuse_changed
from official_inputs.modes import Mode
from official_inputs.ops.fitting import kernel_problem
from official_inputs.ops.imaging import PLAIN, Imaging, new_cache, new_sendable_cache
from official_inputs.order.shuffles import ORDER_VERSION
from official_inputs.order.steps import Count, Host
from official_inputs.parsing import Parsing, decoded_cache
from official_inputs.parsing.parser import Parser, for_sample, wants_record_id
from official_inputs.parsing.stacking import Stacker
from official_inputs.reading.extra_rows import with_extra_rows
from official_inputs.reading.reader import Reader
from official_inputs.settings import Settings
from official_inputs.sources import Source

# A trace that all hosts share takes one more function around it, which delays each host's first batch.
_MOST_HOSTS_TRACED_SINGLY = 8

# Takes a function that chooses among a host's batches of `Rows` and numbers them. Gives those pairs, parsed.
Numbered = Callable[[Callable[[Batches], tf.data.Dataset]], tf.data.Dataset]


class Pipeline:
    """Builds datasets for local runs, the service and export alike. Call it with AutoGraph off."""

    def __init__(self, source: Source, parser: Parser, settings: Settings) -> None:
        self.source, self.settings, self.rows_per_record = source, settings, source._rows_per_record()
        opened = source._open(settings.run(self.rows_per_record))
        if source._decoder and not isinstance(settings.parser, str | Parser):
            parser = Parser(each=source._decoder).then(each=parser.each)
        self.parser = for_sample(parser, source._sample, self.rows_per_record)
        self.reader = reader = self._for_parser(opened)
        self.batching = settings.batching or Steps()
        self.batching._check(reader, self.rows_per_record)
        self.num_steps = reader.schedule.num_steps if reader.schedule else None
        if settings.start_step:
            self.check_start(settings.start_step)

        if wants_record_id(self.parser) and not reader.knows_numbers:
            raise ValueError(
                "The parser takes a record_id, which a Stream doesn't know in training. Use oi.TFRecords."
            )
        if settings.caches_decoded:
            decoded_cache.check_usable(self.parser, reader)
            if not settings.service and not has_remote_workers():
                limit = reader.run.limit
                decoded_cache.check_fits(
                    self.parser, [each.head(limit) if limit else each for each in source._record_sets]
                )
        self.parsing = self._parsing_with(PLAIN)
        on_lengths = self.parser._lengths.options if self.parser._lengths else {}
        self.batching = self.batching._fitted(source, reader, self.parsing.measure, on_lengths)
        self._traced: dict[tuple[Count, int], Callable[..., tf.data.Dataset]] = {}

    def _for_parser(self, reader: Reader) -> Reader:
        return with_extra_rows(reader, self.parser._repeats, self.parser._partners)

    def check_start(self, step: int) -> None:
        last = self.reader.counted(f"start_step={step}", "After a restart, give it another seed. ").last_start
        if step > last:
            raise ValueError(
                f"start_step={step} lies beyond the run's {last} steps. Lower it, or raise epochs."
            )

    def host(self, input_context: tf.distribute.InputContext | None) -> Host:
        return Host.of(input_context, self.settings.global_batch_size, self.rows_per_record)

    def _parsing_with(self, imaging: Imaging) -> Parsing:
        settings = self.settings
        weighted = self.reader.run.pads and settings.mode is not Mode.PREDICT
        stacker = Stacker(self.parser, self.rows_per_record, weighted=weighted, imaging=imaging)
        return Parsing(stacker, self.reader, settings.seed, settings.threads)

    def _parsing_for(self, *, is_native: bool, is_shared: bool) -> Parsing:
        """A shared one lasts as long as the reader's caches, so later datasets find its decoded images."""
        decodes_once = self.settings.caches_decoded
        if not is_native and not decodes_once:
            return self.parsing

        def anew() -> Parsing:
            return self._parsing_with(Imaging(is_native, new_cache() if decodes_once else None))

        return self.reader.cached(("parsing", is_native), anew) if is_shared else anew()

    def batches(self, host: Host, around: Callable[[Batches], Batches] | None = None) -> Batches:
        """`host`'s parsed batches.

        A graph that is to be saved has an `around`, which wraps the reading and batching to check the files.
        Such a graph is always plain.
        """
        runs_here = self.settings.native and around is None and not has_remote_workers()
        is_native = runs_here and _has_kernel()
        parsing = self._parsing_for(is_native=is_native, is_shared=around is None)
        rows = self.batching._open(self.reader, host, parsing.measure)
        rows, size = around(rows) if around else rows, self.reader.run.batch_size // host.replicas
        cores = os.cpu_count() if runs_here else None  # A plain graph may run on another machine.
        return lambda start_step: parsing.apply(rows(start_step), size, cores)

    def numbered_batches(self, host: Host, *, as_uint8: bool) -> tuple[Numbered, Numbered]:
        """Plain graphs for a service: that of its workers, and that of a trainer which stands in for one."""
        decodes_once, size = self.settings.caches_decoded, self.reader.run.batch_size // host.replicas

        def parsing_with(make_cache: Callable[[], tf.Tensor]) -> Parsing:
            if not decodes_once and not as_uint8:
                return self.parsing
            return self._parsing_with(
                Imaging(cache=make_cache() if decodes_once else None, as_uint8=as_uint8)
            )

        def numbered(reader: Reader, parsing: Parsing) -> Numbered:
            rows = self.batching._open(reader, host, parsing.measure)
            return lambda choose: parsing.apply_numbered(choose(rows), size)

        run, sent = self.reader.run, parsing_with(new_sendable_cache)
        own_reader = self._for_parser(self.source._open_briefly(run)) if run.caches else self.reader
        own_parsing = parsing_with(new_cache) if decodes_once else sent
        return numbered(self.reader, sent), numbered(own_reader, own_parsing)

    def normalised(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Finishes batches that were parsed `as_uint8`."""
        arrival = self.parser._arrival
        assert arrival
        imaging = Imaging(self.settings.native and not has_remote_workers() and _has_kernel())
        # The pair keeps `map` from spreading a tuple over the parameters.
        return batches.enumerate().map(lambda _, batch: arrival(batch, imaging), num_parallel_calls=2)

    def local_batches(self, host: Host) -> Batches:
        """`batches`, traced once for many hosts. On a TPU pod, one process builds them all."""
        # A cache belongs to one host, and with no index the hosts may have different files.
        is_alike = self.reader.schedule and not self.settings.cache
        if host.count <= _MOST_HOSTS_TRACED_SINGLY or not is_alike or not tf.executing_eagerly():
            return self.batches(host)
        refuse_changed(self.reader.indexes())
        traced, index = self._for_any_of(host.count, host.replicas), tf.constant(host.index, tf.int64)
        return lambda start_step: tf.data.Dataset.from_tensors((index, start_step)).flat_map(traced)

    def _for_any_of(self, count: Count, replicas: int) -> Callable[..., tf.data.Dataset]:
        """A traced function from a host's index and a start step to its batches."""
        if (key := (count, replicas)) not in self._traced:
            batches = tf.function(lambda index, step: self.batches(Host(index, *key))(step), autograph=False)
            self._traced[key] = batches.get_concrete_function(*[tf.TensorSpec([], tf.int64)] * 2)
        return lambda index, start_step: self._traced[key](index, start_step)

    def length(self, host: Host, start_step: Count | None) -> Count | None:
        """How many batches `host` gets, if the run is finite and its steps and start are known."""
        if self.num_steps is None or start_step is None:
            return None
        left = self.num_steps - start_step
        return (left if tf.is_tensor(left) else max(left, 0)) * host.local_replicas

    def finished(self, batches: tf.data.Dataset, host: Host, start_step: Count | None) -> tf.data.Dataset:
        """Adds the length, where it is known, a buffer and the options."""
        # A known length lets `len` work, and tells strategies that an endless run has no short batch.
        is_endless = self.reader.run.epochs is None
        length = tf.data.INFINITE_CARDINALITY if is_endless else self.length(host, start_step)
        if length is not None:
            batches = batches.apply(tf.data.experimental.assert_cardinality(length))

        def buffered(count: int) -> tf.data.Dataset:
            return batches.prefetch(2 * host.replicas // count).with_options(self.options())

        if not tf.is_tensor(host.count):
            return buffered(host.count)
        # `prefetch` takes no tensor for its size, so there is a branch for each number of hosts.
        counts = [count for count in range(1, host.replicas + 1) if host.replicas % count == 0]
        branch = tf.searchsorted(tf.constant(counts, tf.int64), [host.count])[0]
        return tf.switch_case(branch, [functools.partial(buffered, count) for count in counts])

    def options(self) -> tf.data.Options:
        """The dataset's options. They also govern stages that a user adds (docs/promises.md)."""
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
        if self.settings.threads is not None:
            options.threading.private_threadpool_size = self.settings.threads
        return options

    def facts(self) -> dict[str, Any]:
        """What decides which records a step number stands for. The fingerprint is a hash of it."""
        general = {
            "order version": ORDER_VERSION,
            "seed": self.reader.run.seed,
            "global_batch_size": self.settings.global_batch_size,
        }
        rows = {"rows_per_record": self.rows_per_record} if self.rows_per_record > 1 else {}
        return general | self.reader.facts() | rows | self.batching._facts()

    @tf.autograph.experimental.do_not_convert
    def parser_facts(self) -> dict[str, Any]:
        """What of the parser decides the steps, where batching goes by its lengths. It reads records."""
        if not (digest := self.batching._parser_digest(self.reader, self.parsing.measure)):
            return {}
        return {**(self.parser._lengths.options if self.parser._lengths else {}), "buckets": digest}


@functools.cache  # So that it warns once.
def _has_kernel() -> bool:
    if problem := kernel_problem():
        warn(
            "native=True falls back on TensorFlow's slower ops, which give the same batches. "
            f"The kernel is off: {problem}."
        )
    return not problem
