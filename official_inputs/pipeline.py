"""The one place that joins the stages: a source is read, its rows are batched, and the batches are parsed."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.batching import Batches, Measure
from official_inputs.batching.steps import Steps
from official_inputs.compat.tensorflow import has_remote_workers
from official_inputs.errors import counted
from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import refuse_changed
from official_inputs.files.record_set import Location, Records
from official_inputs.files.workers import CORES
from official_inputs.modes import Mode
from official_inputs.ops.padding import ZEROS
from official_inputs.ops.rows import map_rows
from official_inputs.order.shuffles import ORDER_VERSION
from official_inputs.order.steps import Count, Host
from official_inputs.parsing import Parsing
from official_inputs.parsing.built_in import PLAIN, Context
from official_inputs.parsing.chains import Chain
from official_inputs.parsing.decoded_cache import CacheInMemory, DecodedCache, check_fits_in_memory
from official_inputs.parsing.decoder import Decoder
from official_inputs.parsing.disk_cache import CacheOnDisk
from official_inputs.parsing.parser import (
    Parser,
    built_in_of,
    for_sample,
    image_function_of,
    make_parser,
    stages_of,
    wants_record_id,
)
from official_inputs.parsing.python import Fitting, fetches_by_number, with_python
from official_inputs.parsing.stacking import Stacker
from official_inputs.reading.around import AnnotatingReader, ReaderUntilFull
from official_inputs.reading.extra_rows import with_extra_rows
from official_inputs.reading.reader import Reader
from official_inputs.settings import Settings
from official_inputs.sources import Source
from official_inputs.sources.held import has_data_set, has_held, held_examples

# A trace that all hosts share takes one more function around it, which delays each host's first batch.
_MOST_HOSTS_TRACED_SINGLY = 8
_WAITING_THREADS = 4

# Takes a function that chooses among a host's batches of `Rows` and numbers them. Gives those pairs, parsed.
Numbered = Callable[[Callable[[Batches], tf.data.Dataset]], tf.data.Dataset]
# Puts the readers that the parser needs around that of a source. The function gives one more to go among
# them.
Stack = Callable[[Reader, Callable[[Reader], Reader]], Reader]
# Gives a host's batches of `Rows`. The bool says that only a few are needed, so that no cache is to be
# filled.
OpenRows = Callable[[Stack, Host, Measure, bool], Batches]


class Pipeline:
    """Builds datasets for local runs, the service and export alike. Call it with AutoGraph off."""

    def __init__(self, source: Source, parser: Parser, settings: Settings) -> None:
        source = source_for(source, parser, settings)
        self.source, self.settings, self.rows_per_record = source, settings, source._rows_per_record()
        self._given_parser = parser
        if source._unpacked:
            parser = _for_packed_rows(parser, settings)
        elif source._decoder and not isinstance(settings.parser, str | Parser):
            parser = Parser(each=source._decoder).then(each=parser.each)
        if has_held(source) and (settings.decoded or (settings.cache and has_data_set(source))):
            raise ValueError(
                f"cache={settings.cache!r} is for records in files. Arrays are in memory already, and an "
                "Indexable's items may differ in each epoch. Leave it out."
            )
        held = held_examples(source)
        parser = for_sample(parser, source._sample, self.rows_per_record) if held else parser
        run = settings.run(self.rows_per_record)
        run = dataclasses.replace(
            run, takes_numbers=fetches_by_number(parser, held), caches=run.caches and not held
        )
        self.opened = opened = source._open_uncached(run) if settings.decoded else source._open(run)
        parser = parser if held else for_sample(parser, source._sample, self.rows_per_record)
        fitting = Fitting(
            source._sample, held if run.takes_numbers else None, bool(settings.bucket), settings.threads
        )
        self.parser = with_python(parser, fitting)
        self.images = image_function_of(self.parser)
        self.reader = reader = self.stack(opened)
        self._open_rows: OpenRows | None = None
        self._batch_size = run.batch_size
        self.batching = settings.batching or Steps()
        self.batching._check(reader, self.rows_per_record)
        if self.batching._padding() != ZEROS and not self.parser.each:
            raise ValueError(
                "pad_value and with_mask are for a parser that gives one example at a time. The built-in "
                "parsers have options of their own for that, and a `batch` function pads by itself."
            )
        self.num_steps = reader.schedule.num_steps if reader.schedule else None
        if settings.start_step:
            self.check_start(settings.start_step)

        if wants_record_id(self.parser) and not reader.knows_numbers:
            raise ValueError(
                "The parser takes a record_id, which a Stream doesn't know in training. Use oi.TFRecords."
            )
        decoded = settings.decoded
        self._decoder = Decoder(self.parser, decoded, opened, self.rows_per_record) if decoded else None
        self.parsing = self._parsing_with(PLAIN)
        self._lengths = first.lengths if (first := built_in_of(self.parser)) else None
        self._on_lengths = self._lengths.options if self._lengths else {}
        self.batching = self.batching._fitted(source, reader, self.parsing.measure, self._on_lengths)
        self._traced: dict[tuple[Count, int], Callable[..., tf.data.Dataset]] = {}

    def stack(self, reader: Reader, then: Callable[[Reader], Reader] = lambda reader: reader) -> Reader:
        images = self.images
        return then(with_extra_rows(reader, images.repeats, images.partners) if images else reader)

    def with_source(self, source: Source) -> "Pipeline":
        batching = self.settings.batching and self.batching
        return Pipeline(source, self._given_parser, dataclasses.replace(self.settings, batching=batching))

    def with_rows(self, open_rows: OpenRows, batch_size: int) -> "Pipeline":
        """A copy that parses other batches of its records, which have about `batch_size` each step."""
        other = copy.copy(self)
        other._open_rows, other._batch_size = open_rows, batch_size
        return other

    def from_step(self, step: int) -> "Pipeline":
        """The pipeline for datasets that start at `step` or later."""
        return self

    def check_sources(self) -> None:
        """Raises if some of the records that its first step needs can't be found."""

    def _rows(self, stack: Stack, host: Host, measure: Measure, briefly: bool = False) -> Batches:
        if self._open_rows:
            return self._open_rows(stack, host, measure, briefly)
        run = self.reader.run
        opened = self.source._open_briefly(run) if briefly and run.caches else self.opened
        return self.batching._open(stack(opened, lambda reader: reader), host, measure)

    def indexes(self) -> list[FileIndex]:
        return self.reader.indexes()

    @property
    def last_start(self) -> int:
        """The highest start step. Without a schedule, only step 0 is known."""
        return self.reader.schedule.last_start if self.reader.schedule else 0

    @property
    def short_rows(self) -> int:
        """The records of a last step that is known to be short, or 0."""
        run, schedule = self.reader.run, self.reader.schedule
        return schedule.short_rows if schedule and not (run.training and run.epochs is None) else 0

    def records_at(self, step: int) -> list[Location]:
        run = self.reader.run
        reads = self.batching._steps_together() and run.caches
        reader = self.stack(self.source._open_briefly(run)) if reads else self.reader
        return self.batching._locate(reader, step, self.parsing.measure)

    def check_start(self, step: int) -> None:
        self.reader.counted(f"start_step={step}", "After a restart, give it another seed. ")
        last = self.last_start
        if step > last:
            raise ValueError(
                f"start_step={step} lies beyond the run's {last} steps. Lower it, or raise epochs."
            )

    def host(self, input_context: tf.distribute.InputContext | None) -> Host:
        return Host.of(input_context, self.settings.global_batch_size, self.rows_per_record)

    def _parsing_with(self, context: Context, cache: DecodedCache | None = None) -> Parsing:
        settings = self.settings
        weighted = self.reader.run.pads and settings.mode is not Mode.PREDICT
        stacker = Stacker(
            self.parser,
            self.rows_per_record,
            weighted=weighted,
            context=context,
            cache=cache,
            padding=self.batching._padding(),
        )
        return Parsing(stacker, self.reader, settings.seed, settings.threads)

    def _plain_parsing(self, *, as_uint8: bool = False, is_sent: bool = False) -> Parsing:
        # A `batch` function is quicker than a table of its rows.
        decoder = self._decoder if self.parser.each else None
        if not decoder and not as_uint8:
            return self.parsing
        return self._parsing_with(
            Context(as_uint8=as_uint8), CacheInMemory(decoder, is_sent=is_sent) if decoder else None
        )

    def _local_parsing(self, *, native: bool) -> Parsing:
        """The parsing for a dataset that isn't saved or sent to a service."""
        decoder, record_sets = self._decoder, self.opened.record_sets()
        if decoder and native and record_sets:
            cache = CacheOnDisk(decoder, record_sets, _described(record_sets))
            return self._parsing_with(Context(native=True), cache)
        if decoder and record_sets and self.parser.each and not has_remote_workers():
            check_fits_in_memory(decoder, sum(map(len, record_sets)))
        if native and (self.images or self.reader.run.takes_numbers):
            return self._parsing_with(Context(native=True), CacheInMemory(decoder) if decoder else None)
        return self._plain_parsing()

    def batches(self, host: Host, around: Callable[[Batches], Batches] | None = None) -> Batches:
        """Joins reading, batching and parsing for one host.

        Args:
            host: Which of how many hosts this is, and its replicas.
            around: For a graph that is to be saved, wraps the reading and batching to check the files. Such a
                graph is always plain.

        Returns:
            A function from a start step to the dataset of parsed batches.
        """
        native = self.settings.native and around is None and not has_remote_workers()
        if around:
            parsing = self._plain_parsing()
        else:  # Later datasets then find the traces, and what has been decoded.
            parsing = self.reader.cached(("parsing", native), lambda: self._local_parsing(native=native))
        cache, annotated = parsing.stacker.cache, self._lengths and self._lengths.annotated

        def stack(reader: Reader, then: Callable[[Reader], Reader]) -> Reader:
            if isinstance(cache, CacheOnDisk):
                reader = ReaderUntilFull(reader, cache.is_full)
            reader = self.stack(reader, then)
            return AnnotatingReader(reader, annotated) if self.settings.bucket and annotated else reader

        rows = self._rows(stack, dataclasses.replace(host, is_native=native), parsing.measure)
        rows, size = around(rows) if around else rows, self._batch_size // host.replicas
        cores = os.cpu_count() if native else None  # A plain graph may run on another machine.
        return lambda start_step: parsing.apply(rows(start_step), size, cores)

    def numbered_batches(self, host: Host, *, as_uint8: bool) -> tuple[Numbered, Numbered]:
        """Plain graphs for a service: that of its workers, and that of a trainer which stands in for one."""
        size = self._batch_size // host.replicas

        def numbered(parsing: Parsing, briefly: bool) -> Numbered:
            rows = self._rows(self.stack, host, parsing.measure, briefly)
            return lambda choose: parsing.apply_numbered(choose(rows), size)

        sent = self._plain_parsing(as_uint8=as_uint8, is_sent=True)
        own = self._plain_parsing(as_uint8=as_uint8) if self._decoder else sent
        return numbered(sent, False), numbered(own, True)

    def normalised(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Finishes batches that were parsed `as_uint8`."""
        arrival = self.images.arrival if self.images else None
        assert arrival
        context = Context(self.settings.native and not has_remote_workers())
        # The pair keeps `map` from spreading a tuple over the parameters.
        return batches.enumerate().map(lambda _, batch: arrival(batch, context), num_parallel_calls=2)

    def local_batches(self, host: Host) -> Batches:
        """`batches`, traced once for many hosts. On a TPU pod, one process builds them all."""
        # A cache belongs to one host, and with no index the hosts may have different files.
        is_alike = self.reader.schedule and not self.settings.cache
        if host.count <= _MOST_HOSTS_TRACED_SINGLY or not is_alike or not tf.executing_eagerly():
            return self.batches(host)
        refuse_changed(self.indexes())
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
        if self.parsing.stacker.waits:  # A thread that waits for the workers must not be one of the model's.
            options.threading.private_threadpool_size = (self.settings.threads or CORES) + _WAITING_THREADS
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
        return {**self._on_lengths, "buckets": digest}


def source_for(source: Source, parser: Parser, settings: Settings) -> Source:
    """The source whose rows are batched: with a `Pack`, one of packed rows."""
    options = parser._origins[-1].options if parser._origins else {}
    return settings.batching._source_for(source, options) if settings.batching else source


def _for_packed_rows(parser: Parser, settings: Settings) -> Parser:
    if settings.decoded:
        raise ValueError(
            "Packed rows differ in each epoch, so no decoded cache can keep them. Use cache=True."
        )
    if "language_model" in [origin.name for origin in parser._origins]:
        return parser
    if stages_of(parser) and (built_in_of(parser) or isinstance(settings.parser, str | Parser)):
        raise ValueError(
            "Pack goes with the parser language_model. To go on from its batches, use "
            "oi.make_parser('language_model', params, mode).then(batch=...)."
        )
    rows, own = make_parser("language_model", None, settings.mode), Chain.of(parser.each)
    if not own:
        return rows
    if own.takes:
        raise ValueError("With Pack, a function that takes a seed or a record_id has to follow Parser.then.")
    return rows.then(batch=tf.autograph.experimental.do_not_convert(lambda batch: map_rows(own, batch)))


def _described(record_sets: Sequence[Records]) -> str:
    """What `official-inputs cache` calls them."""
    ((first, _),) = record_sets[0].locate(np.zeros(1, np.int64))
    return f"{counted(sum(map(len, record_sets)), 'record')}, such as those of {os.path.dirname(first)}"
