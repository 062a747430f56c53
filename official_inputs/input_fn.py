"""`InputFn`: the arguments, and what can be asked of a run. `pipeline` has the stages."""

import copy
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from official_inputs import slips
from official_inputs.batching.buckets import Bucket
from official_inputs.errors import as_int, suggestion
from official_inputs.feeds.feed import Batches
from official_inputs.late_start import LateStart
from official_inputs.modes import Mode
from official_inputs.order.geometry import ORDER_VERSION
from official_inputs.parsers.parser import Parser
from official_inputs.parsers.registry import as_parser
from official_inputs.pipeline import Pipeline, Source
from official_inputs.service.jobs import Job
from official_inputs.service.options import Service
from official_inputs.settings import Settings
from official_inputs.sources.files import Files
from official_inputs.sources.tfrecords import TFRecords


class InputFn(tf_keras.utils.experimental.DatasetCreator):
    """Gives every example exactly once an epoch, on any number of hosts, from any step.

    Hand it to tf_keras's `fit`, `evaluate` or `predict`, to `distribute_datasets_from_function` or to
    Orbit, or call it for a `tf.data.Dataset`. Its arguments are fixed: `replace` makes another.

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
        on_error: "raise" names a bad record. "skip" logs it and gives up its slot, and no other: training
            fills that with a good record, and evaluation leaves it out, or with "pad" gives it weight 0.
        cache: Keeps the serialized records in each host's memory. It never changes the batches.
        batching: A `Bucket`, for sequences.
        service: A `Service`, whose workers then read and parse.
        threads: The size of a private thread pool.
        input_options: What Keras passes on to the strategy.
    """

    def __init__(
        self,
        source: Source | Files,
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
        on_error: str = "raise",
        cache: bool = False,
        batching: Bucket | None = None,
        service: Service | None = None,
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
            on_error=on_error,
            cache=cache,
            batching=batching,
            service=service,
            threads=threads,
            input_options=input_options,
        )
        super().__init__(self.__call__, input_options)
        self._late_start: LateStart | None = None
        given = as_parser(parser, params, settings.mode)
        self._source = source if isinstance(source, Source) else TFRecords(source)
        self._pipeline = Pipeline(self._source, given, settings)
        self._feed = self._pipeline.feed

    def __call__(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """This pipeline's batches, one for each of its replicas at each step. None means one pipeline."""
        if not shares_a_stream(self):
            slips.warn_if_every_process_gets_everything(input_context)
        return dataset_from(self, self.start_step, input_context)

    @property
    def source(self) -> Source:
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
        return self._feed.num_examples() * self._pipeline.rows_per_record

    @property
    def steps_per_epoch(self) -> int:
        """`num_examples / global_batch_size`, rounded up, or down with `remainder="drop"`."""
        return self._feed.steps_per_epoch()

    @property
    def num_steps(self) -> int | None:
        """The steps of the whole run, counted from step 0. None if it is endless, or a `Stream`'s."""
        return self._feed.num_steps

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
        if self._settings.batching:
            raise ValueError(
                "With Bucket, a step's records depend on their lengths, so they can't be listed without "
                "reading. fn.replace(batching=None).records_at gives those of the steps of its window."
            )
        if self._settings.service and self._settings.training:
            raise ValueError(
                "With a Service, batches come as the workers finish them, so a step has no fixed records. "
                "To know a batch's records, let the parser take and return their record_id."
            )
        if self.num_steps is not None and step >= self.num_steps:
            raise ValueError(f"step={step} lies beyond the run, whose last step is {self.num_steps - 1}.")
        return self._feed.records_at(step)

    def __repr__(self) -> str:
        slips.refuse_keras_3()
        return f"<InputFn: {self.mode}, global batch {self.global_batch_size}, from {self.source!r}>"


@tf.autograph.experimental.do_not_convert  # Our functions need no AutoGraph, and it would take seconds.
def dataset_from(
    fn: InputFn, start_step: int, input_context: tf.distribute.InputContext | None
) -> tf.data.Dataset:
    """The pipeline of the host that `input_context` describes."""
    pipeline, late_start = fn._pipeline, fn._late_start
    if is_copied := slips.under_parameter_server():
        slips.check_for_parameter_server(pipeline.settings, starts_late=bool(late_start))
    host, known_start = pipeline.host(input_context), None if late_start else start_step

    def started(from_step: Batches) -> tf.data.Dataset:
        if late_start:
            return late_start.dataset(from_step, start_step)
        return from_step(tf.constant(start_step, tf.int64))

    if not pipeline.settings.service:
        return pipeline.finished(started(pipeline.batches(host)), host, known_start)
    job = Job(pipeline, host, is_copied=is_copied)
    known_start = None if job.is_shared else known_start
    batches = started(lambda step: job.batches(step, pipeline.length(host, known_start)))
    return pipeline.finished(batches, host, known_start)


def shares_a_stream(fn: InputFn) -> bool:
    """Whether processes that each call `fn` as the only pipeline get different examples all the same."""
    service = fn._settings.service
    return bool(service and service.job_name and not service.coordinated and fn._settings.training)


def pipeline_of(fn: InputFn) -> Pipeline:
    return fn._pipeline


def late_start_of(fn: InputFn) -> LateStart:
    """From now on, `fn`'s datasets read their start step when their iterator starts."""
    fn._late_start = fn._late_start or LateStart()
    return fn._late_start


def parser_of(fn: InputFn) -> Parser:
    return fn._pipeline.parser


def order_facts(fn: InputFn) -> dict[str, Any]:
    """All that decides which records a step number stands for."""
    general = {
        "order version": ORDER_VERSION,
        "seed": fn._settings.order_seed,
        "global_batch_size": fn.global_batch_size,
    }
    return general | fn._pipeline.facts()
