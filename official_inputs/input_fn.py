"""`InputFn`: the stages of the pipeline, in order."""

import copy
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from official_inputs.batching.parsing import parse
from official_inputs.batching.steps import replica_batches
from official_inputs.errors import DataError, as_int, suggestion
from official_inputs.modes import Mode
from official_inputs.order.geometry import ORDER_VERSION
from official_inputs.order.hosts import Host
from official_inputs.order.steps import Remainder
from official_inputs.parsers.parser import Parser, for_sample
from official_inputs.parsers.registry import as_parser
from official_inputs.reading.choose import reader_for
from official_inputs.settings import Settings
from official_inputs.sources.files import Files
from official_inputs.sources.indexed import IndexedSource, records_of
from official_inputs.sources.record_set import RecordSet
from official_inputs.sources.tfrecords import TFRecords


class InputFn(tf_keras.utils.experimental.DatasetCreator):
    """Gives every example exactly once an epoch, on any number of hosts, from any step.

    Hand it to tf_keras's `fit`, `evaluate` or `predict`, to `distribute_datasets_from_function` or to
    Orbit, or call it for a `tf.data.Dataset`. It never changes: `replace` makes another.

    Args:
        source: A source, or anything that `TFRecords` takes.
        parser: A registered name, a `Parser`, a function of one record, or None for the records themselves.
        mode: A `Mode`, or its value.
        global_batch_size: The rows of one step, over all replicas.
        params: The named parser's options.
        seed: Decides the order and the augmentation.
        start_step: The first step given.
        epochs: By default endless in training, and once otherwise. `math.inf` is endless in any mode.
            Leave it unset for `fit`.
        num_examples: Uses only this many of the first records, counted over all hosts.
        shuffle: By default on in training only.
        remainder: What a short last step becomes: "partial" keeps it short, "pad" fills it with rows of
            weight 0, and "drop" leaves it out.
        threads: The size of a private thread pool.
        input_options: What Keras passes on to the strategy.
    """

    def __init__(
        self,
        source: IndexedSource | Files,
        parser: str | Parser | Callable[..., Any] | None,
        mode: Mode | str,
        global_batch_size: int,
        *,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        start_step: int = 0,
        epochs: float | None = None,
        num_examples: int | None = None,
        shuffle: bool | None = None,
        remainder: str = "partial",
        threads: int | None = None,
        input_options: tf.distribute.InputOptions | None = None,
    ) -> None:
        self._settings = settings = Settings(
            parser=parser,
            mode=mode,  # type: ignore[arg-type]
            global_batch_size=global_batch_size,
            params=copy.copy(params),
            seed=seed,
            start_step=start_step,
            epochs=epochs,
            num_examples=num_examples,
            shuffle=shuffle,
            remainder=remainder,  # type: ignore[arg-type]
            threads=threads,
            input_options=input_options,
        )
        super().__init__(self.__call__, input_options)
        parser = as_parser(parser, params, settings.mode)
        self._source = source if isinstance(source, IndexedSource) else TFRecords(source)
        records = _first_records(self._source, settings.num_examples)
        self._schedule = settings.schedule(len(records))
        self._parser = for_sample(parser, lambda: records_of(self._source).sample)
        self._reader = reader_for(records, settings.order_seed)

    def __call__(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """This pipeline's batches, one for each of its replicas at each step. None means one pipeline."""
        return dataset_from(self, self.start_step, input_context)

    @property
    def source(self) -> IndexedSource:
        return self._source

    @property
    def mode(self) -> Mode:
        return self._settings.mode

    @property
    def global_batch_size(self) -> int:
        return self._settings.global_batch_size

    @property
    def seed(self) -> int:
        return self._settings.seed

    @property
    def start_step(self) -> int:
        return self._settings.start_step

    @property
    def num_examples(self) -> int:
        """The examples of one epoch, over all hosts."""
        return self._schedule.num_examples

    @property
    def steps_per_epoch(self) -> int:
        """`num_examples / global_batch_size`, rounded up, or down with `remainder="drop"`."""
        return self._schedule.steps_per_epoch

    @property
    def num_steps(self) -> int | None:
        """The steps of the whole run, counted from step 0. None if it is endless."""
        return self._schedule.num_steps

    @property
    def fingerprint(self) -> str:
        """A short string that changes when step numbers would stand for other records."""
        return hashlib.sha256(json.dumps(order_facts(self), sort_keys=True).encode()).hexdigest()[:16]

    def replace(self, **changes: Any) -> "InputFn":
        """A copy with some arguments changed. The source is not indexed again."""
        arguments = {"source": self._source, **vars(self._settings)}
        for name in changes.keys() - arguments.keys():
            raise ValueError(f"InputFn has no argument {name!r}. {suggestion(name, arguments)}")
        return type(self)(**arguments | changes)

    def records_at(self, step: int) -> list[tuple[str, int]]:
        """The `(path, record_number)` at each position of `step`, without reading data.

        Record numbers count from 0 in each file. Padding is not listed.
        """
        step = as_int("step", step, minimum=0)
        if self.num_steps is not None and step >= self.num_steps:
            raise ValueError(f"step={step} lies beyond the run, whose last step is {self.num_steps - 1}.")
        return self._reader.records.locate(self._reader.numbers_at(self._schedule.positions(step)))

    def __repr__(self) -> str:
        return (
            f"<InputFn: {self.mode}, {self.num_examples:,} examples, global batch {self.global_batch_size}>"
        )


@tf.autograph.experimental.do_not_convert  # Our functions need no AutoGraph, and it would take seconds.
def dataset_from(
    fn: InputFn, start_step: int, input_context: tf.distribute.InputContext | None
) -> tf.data.Dataset:
    """The pipeline: this host's rows, cut into batches, parsed and prefetched."""
    settings, host = fn._settings, Host.of(input_context, fn.global_batch_size)
    batches = replica_batches(fn._reader, fn._schedule, host, tf.constant(start_step, tf.int64))
    batches = parse(
        batches,
        fn._parser,
        seed=fn.seed,
        replica_size=fn.global_batch_size // host.replicas,
        weighted=settings.remainder is Remainder.PAD and fn.mode is not Mode.PREDICT,
    )
    # A known length lets `len` work, and tells strategies that an endless run has no short batch.
    length = tf.data.INFINITE_CARDINALITY
    if fn.num_steps is not None:
        length = max(fn.num_steps - start_step, 0) * host.local_replicas
    batches = batches.apply(tf.data.experimental.assert_cardinality(length))
    return batches.prefetch(2 * host.local_replicas).with_options(_options(settings.threads))


def order_facts(fn: InputFn) -> dict[str, Any]:
    """All that decides which records a step number stands for."""
    records, seed, schedule = fn._reader.records, fn._settings.order_seed, fn._schedule
    return {
        "order version": ORDER_VERSION,
        "records": records.digest,
        "num_examples": len(records),
        "global_batch_size": fn.global_batch_size,
        "seed": seed,
        "block_bytes": None if seed is None else records.block_bytes,
        "steps in each pass": None if schedule.training else schedule.steps_per_pass,
    }


def _first_records(source: IndexedSource, num_examples: int | None) -> RecordSet:
    records = records_of(source)
    if not records:
        raise DataError(f"{source!r} is empty, so there is nothing to give. Check the files.")
    if num_examples is not None and num_examples > len(records):
        raise ValueError(
            f"num_examples={num_examples} is more than the source's {len(records)} records. "
            "Lower it, or leave it out to use them all."
        )
    return records if num_examples is None else records.head(num_examples)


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
