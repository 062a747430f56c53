"""`InputFn`: the arguments, and what can be asked of a run. `pipeline` has the stages."""

import copy
import dataclasses
import functools
import hashlib
import json
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from official_inputs import cluster
from official_inputs.batching import Batches
from official_inputs.batching.buckets import Bucket
from official_inputs.batching.pack import Pack
from official_inputs.changes.declaring import changed
from official_inputs.changes.pipeline import ChangingPipeline
from official_inputs.changes.timeline import Timeline
from official_inputs.compat import keras_data
from official_inputs.compat.bases import Placeholder, inherit_once_imported
from official_inputs.compat.devices import refuse_after_fork
from official_inputs.compat.tensorflow import is_called_by_strategy, safe_for_strategies
from official_inputs.errors import as_int, as_mapping, as_member, suggestion
from official_inputs.files.finding import Files
from official_inputs.info.data_info import reads_alike
from official_inputs.modes import Mode
from official_inputs.ops.unoptimized import unoptimized
from official_inputs.parsing.decoder import Decoded
from official_inputs.parsing.parser import Parser, as_parser, for_mode
from official_inputs.parsing.preprocessing import preprocessor
from official_inputs.pipeline import Pipeline
from official_inputs.reading.reader import Reader
from official_inputs.service import Service, jobs
from official_inputs.settings import Settings
from official_inputs.sources import Source, agreeing
from official_inputs.sources.opening import as_source

# Keras 3 refuses a function with "Unrecognized data type" and its `repr`, so that names the way out.
HINT = "Keras 3 and tf.keras take its dataset: model.fit(fn(), ...)"

# What was chosen for one mode would quietly leave examples out, or reorder them, in another.
_RESET_BY_A_NEW_MODE = ("start_step", "epochs", "num_examples", "remainder", "shuffle")

# The datasets that users hold, each with what it was made from.
_given: "weakref.WeakKeyDictionary[tf.data.Dataset, tuple[InputFn, Any]]" = weakref.WeakKeyDictionary()


class KerasInput(Placeholder):
    """What tf_keras takes for an input function: its `DatasetCreator`."""

    def __init__(
        self, dataset_fn: Callable[..., Any], input_options: tf.distribute.InputOptions | None
    ) -> None:
        self.dataset_fn, self.input_options = dataset_fn, input_options


inherit_once_imported(KerasInput, "tf_keras.utils.experimental.DatasetCreator")


class InputFn(KerasInput):
    """Gives every example exactly once an epoch, on any number of hosts, from any step.

    Call it for a `tf.data.Dataset`, or hand it to tf_keras's `fit`, `evaluate` or `predict`, to
    `distribute_datasets_from_function`, to Orbit or to an `oi.Loader`. Its arguments are fixed: `replace`
    makes another. What it guarantees, and which arguments give some of that up, is in docs/promises.md.

    Args:
        source: A source, or anything that `TFRecords` takes.
        parser: A registered name, a `Parser`, a function of one record, or None for the records themselves.
        mode: A `Mode`, or its value, such as "train".
        global_batch_size: The rows of one step, over all replicas. The number of replicas has to divide it.
        params: The options of a parser that is given by name.
        seed: Decides the order and the augmentation.
        start_step: The first step given: a number, or any framework's integer scalar.
        epochs: By default endless in training, and once otherwise. `math.inf` is endless in any mode. In
            training, the epochs run on into each other, with one remainder at the very end. Otherwise each
            has its own. Leave it unset for `fit`.
        num_examples: Uses only this many of the first records, counted over all hosts.
        shuffle: By default on in training only. Outside training, True gives up only the file order.
        remainder: What a short last step becomes. "partial" keeps it short, "pad" fills it with rows of
            weight 0 for TPUs and XLA, and "drop" leaves it out (docs/promises.md#the-last-step).
        on_error: "raise" stops at a bad record, and names it. "skip" logs it and gives up its row, and no
            other: training fills that with a good record, and evaluation leaves it out, or with "pad" gives
            it weight 0. `DataError` lists what still stops a run.
        cache: True keeps the serialized records in each host's memory, and never changes the batches. Later
            epochs, and later datasets of this `InputFn`, then read no file. A host loads all of an indexed
            source before its first batch, and keeps each file of a `Stream` as it reads it.
            A `Decoded` keeps decoded images or parsed rows on disk, and augments them afresh each epoch.
            "decoded" stands for `Decoded()`.
        native: Lets the dataset call our compiled kernel and the decoded cache's file, so that it runs only
            in this process. False gives a plain graph with the same batches, which `tf.data`'s own service
            functions and a SavedModel need. `save`, a `Service` and remote workers get that by themselves.
        batching: A `Bucket`, which groups sequences by length, or a `Pack`, which fills rows with documents.
        service: A `Service`, whose workers then read and parse.
        threads: The size of a private thread pool. A parser with only a `batch` function runs on this many
            batches at once. By default that goes by the cores of the machine that runs the graph, also for a
            saved pipeline or a service's worker.
        input_options: The `tf.distribute.InputOptions` that Keras passes on to the strategy.

    Raises:
        ValueError: An argument is wrong, or doesn't go with the source. The message names it.
        DataError: A file is missing or damaged.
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
        cache: bool | str | Decoded = False,
        native: bool = True,
        batching: Bucket | Pack | None = None,
        service: Service | None = None,
        threads: int | None = None,
        input_options: tf.distribute.InputOptions | None = None,
    ) -> None:
        refuse_after_fork()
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
            native=native,
            batching=batching,
            service=service,
            threads=threads,
            input_options=input_options,
        )
        super().__init__(self.__call__, input_options)
        jobs.check(settings)
        # Set by a callback that learns the start step only after the dataset is made.
        self._late_start: Callable[[Batches, int, int], tf.data.Dataset] | None = None
        given = as_parser(parser, params, settings.mode)
        source = as_source(source)
        self._pipeline = Pipeline(source, given, settings)
        self._first = self._pipeline
        self._changes: tuple[tuple[int, dict[str, Any]], ...] = ()
        self._resumed: Callable[[Timeline], Timeline] | None = None
        self._timeline: Timeline | None = None
        if service and settings.training:
            self._reader.counted("Training through a Service")
        keras_data.declare(self, self._step_facts())

    @property
    def _reader(self) -> Reader:
        return self._pipeline.reader

    @functools.cached_property
    def _declared(self) -> Timeline:
        """The run as its code describes it."""
        self._reader.counted("A change")
        return Timeline(self._first)

    def __call__(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """This host's dataset, with one batch for each of its replicas at each step.

        Its `tf.data` options also govern stages that you add: docs/promises.md#adding-stages-after-fn.

        Args:
            input_context: Which of how many hosts this is. None means the only one, with one replica. It
                never shards by itself: in a launcher's job, pass `oi.cluster.input_context()`.

        Raises:
            ValueError: The replicas can't split `global_batch_size`. It names the nearest sizes that do.
                Or a launcher has started several processes, and each would train on the same batches. If that
                is what you want, pass `tf.distribute.InputContext()` yourself.
            DataError: A local file was changed or removed since the source was made.
        """
        is_chosen = input_context is not None and not is_called_by_strategy()
        # Either shares the examples out. With both, Keras would drop most of what the job gives a process.
        is_shared = jobs.is_shared_by_name(self._settings) != keras_data.keras_would_shard()
        if self._settings.training and not is_chosen and not is_shared:
            cluster.refuse_unsharded(input_context)
        dataset = dataset_from(self, self.start_step, input_context)
        if tf.executing_eagerly():
            _given[dataset] = self, input_context
            keras_data.declare(dataset, self._step_facts(input_context))
        return dataset

    def _step_facts(self, input_context: tf.distribute.InputContext | None = None) -> keras_data.StepFacts:
        run, schedule, short_rows = self._reader.run, self._reader.schedule, self._pipeline.short_rows
        is_uneven = not schedule or self._settings.bucket is not None or run.skips
        return keras_data.StepFacts(
            self.global_batch_size,
            hosts=getattr(input_context, "num_input_pipelines", 1),
            short_rows=0 if run.pads else short_rows * self._pipeline.rows_per_record,
            may_pad=run.pads and bool(short_rows or (is_uneven and not run.training)),
        )

    @property
    def source(self) -> Source:
        """The source. If files were given, it is the `TFRecords` that was made of them."""
        return self._pipeline.source._unpacked or self._pipeline.source

    @property
    def mode(self) -> Mode:
        """The argument, as a `Mode`."""
        return self._settings.mode

    @property
    def global_batch_size(self) -> int:
        """The rows of one step, over all replicas."""
        return self._pipeline.settings.global_batch_size

    @property
    def seed(self) -> int:
        """The seed of the order and the augmentation."""
        return self._settings.seed

    @property
    def start_step(self) -> int:
        """The first step given."""
        return self._settings.start_step

    @property
    def num_examples(self) -> int:
        """The examples of one epoch, over all hosts."""
        return self._reader.counted("num_examples").num_examples * self._pipeline.rows_per_record

    @property
    def steps_per_epoch(self) -> int:
        """`num_examples / global_batch_size`, rounded up, or down with `remainder="drop"`."""
        return self._reader.steps_per_epoch()

    @property
    def num_steps(self) -> int | None:
        """The steps of the whole run, counted from step 0. None if it is endless, or a `Stream`'s."""
        return self._pipeline.num_steps

    @property
    def fingerprint(self) -> str:
        """A short string that changes when step numbers would stand for other records.

        It covers the records, the seed, the batch size and the block size, and a `Bucket`'s lengths and
        window, also those that "auto" chose. It leaves out the parser, whose lengths matter with a `Bucket`.
        """
        return fingerprint_of(self._pipeline)

    def replace(self, **changes: Any) -> "InputFn":
        """A copy with some arguments changed. The source is not indexed again.

        With a new `mode`, a parser from `make_parser` is made anew for it, with all that `then` has added.
        `start_step`, `epochs`, `num_examples`, `remainder` and `shuffle` go back to their defaults, unless
        you give them again.

        A new `source` has to agree with this one's `info`. `Images` and `Converted` are mapped to its
        classes by name, unless you gave them their own. Any other source that differs is an error.

        Args:
            **changes: Any of `InputFn`'s arguments.

        Raises:
            ValueError: It leaves training with a function of your own that takes a `seed`, which may augment.
                Give `parser` again.
        """
        stays = as_member("mode", changes.get("mode", self.mode), Mode) is self.mode
        if is_changing(self) and stays:
            return self._replaced_with_changes(changes)
        arguments = {"source": self.source, **vars(self._pipeline.settings)}
        if unknown := sorted(changes.keys() - arguments.keys()):
            raise ValueError(f"InputFn has no argument {unknown[0]!r}. {suggestion(unknown[0], arguments)}")
        if (mode := as_member("mode", changes.get("mode", self.mode), Mode)) is not self.mode:
            arguments = {name: value for name, value in arguments.items() if name not in _RESET_BY_A_NEW_MODE}
            if "parser" not in changes:
                arguments["parser"] = for_mode(arguments["parser"], self.mode, mode)
        if (source := changes.get("source", self.source)) is not self.source:
            params = [as_mapping("params", each["params"] or {}) for each in (arguments, arguments | changes)]
            changes["source"] = agreeing(
                as_source(source), self.source, compares_classes=reads_alike(*params)
            )
        return type(self)(**arguments | changes)

    def _replaced_with_changes(self, changes: dict[str, Any]) -> "InputFn":
        first = copy.copy(self)
        first._pipeline, first._timeline = self._first, None
        start_step = changes.get("start_step", self.start_step)
        fn = first.replace(**changes | {"start_step": 0})
        for step, change in self._changes:
            fn = fn.changed_at(step, **change)
        fn._settings = dataclasses.replace(fn._settings, start_step=start_step)
        is_same_run = fn._first.facts() == self._first.facts()
        follow(fn, self._resumed if is_same_run else None)
        if not is_changing(fn):
            return first.replace(**changes)
        fn._pipeline.check_start(fn.start_step)
        return fn

    def changed_at(
        self,
        step: int,
        *,
        global_batch_size: int | None = None,
        source: Source | Files | None = None,
        without: Iterable[tuple[str, int]] = (),
        params: Mapping[str, Any] | None = None,
        batching: Pack | None = None,
    ) -> "InputFn":
        """The same run up to `step`, and changed from there on. Each source goes on from where it was.

        Calls chain, in the order of their steps. A step's number is still the whole state, so `start_step`
        and any number of hosts work as before. docs/guides/change-a-run.md has examples and the exact rules.

        The result's `source`, `global_batch_size`, `num_examples` and `steps_per_epoch` are those after its
        last change. Its `replace` changes the arguments of the run's start, and then makes the same changes.
        With a new `mode` it takes the last arguments, and has no changes.

        Args:
            step: The first step that is changed. With a `Bucket`, the running window ends first, except
                for `without`.
            global_batch_size: The positions run on, with no gap.
            source: The same records and more, or a `Mix` with other weights. A weight may be 0, and a source
                may be new. A source that has grown ends its running epoch on the old records.
            without: Records as `records_at` names them. Another record of their source fills each of their
                rows, and no other example moves.
            params: Options that take the place of the parser's, such as a larger `output_size`.
            batching: A `Pack` of a greater length. As many of the running epoch's rows as fit make one row.

        Raises:
            ValueError: It is not for training, or reads a `Stream`. Or `source` lacks some of the earlier
                records, or `without` names one that it doesn't have.
        """
        change: dict[str, Any] = {
            "global_batch_size": global_batch_size,
            "source": source,
            "without": list(without),
        }
        change |= {"params": copy.deepcopy(params), "batching": batching}
        if not self._settings.training:
            raise ValueError(f"changed_at is for training, and the mode is {self.mode.value!r}. Use replace.")
        fn = copy_of(self)
        fn._declared = changed(self._declared, step, **change)
        fn._changes = (*self._changes, (step, change))
        follow(fn, self._resumed)
        return fn

    def records_at(self, step: int) -> list[tuple[str, int]]:
        """The records of a step: what was in the step that made the loss NaN.

        It reads no record, except that with a `Bucket` it reads the step's window.

        Args:
            step: Counted from 0, whatever `start_step` is.

        Returns:
            A `(path, ordinal)` pair for each record. Ordinals count from 0 in each file. Padding is left out.

        Raises:
            ValueError: A step has no fixed records that can be known ahead. That is so with a `Stream`, and
                in training through a `Service` that doesn't keep the order.
        """
        step = as_int("step", step, minimum=0)
        if not jobs.keeps_order(self._settings):
            raise ValueError(
                "With a Service, batches come as the workers finish them, so a step has no fixed records. "
                "Leave its job_name and ordered=False out, or let the parser take and return their record_id."
            )
        if self.num_steps is not None and step >= self.num_steps:
            raise ValueError(f"step={step} lies beyond the run, whose last step is {self.num_steps - 1}.")
        return self._pipeline.records_at(step)

    def preprocess(self, encoded: Any) -> Any:
        """From image files' bytes to the batch that the model gets in prediction.

        A photo is turned as its EXIF data says, and what is transparent becomes white, as `Images` does. Then
        the parser runs with no augmentation, so a detection parser gives its dict of `PREDICT`. Records that
        were shrunk when they were converted have been resized twice, so their pixels differ slightly. A
        16-bit PNG is stretched from the source's `info.bits`. With a `Decoded` cache it shrinks as that does.

        It is a plain graph, so a `tf.function` that calls it can go into a SavedModel.

        Args:
            encoded: A vector with the bytes of each file: JPEG, PNG, GIF, WebP or BMP. Any other
                file fails the whole call, with the cause.

        Raises:
            ValueError: The parser doesn't begin with a built-in one for images. Or it is a `Parser` object,
                as after `then`, and this `InputFn` is not for `PREDICT`.
        """
        encoded = tf.convert_to_tensor(encoded, dtype_hint=tf.string)
        if encoded.dtype != tf.string or encoded.shape.rank not in (1, None):
            raise ValueError(
                f"preprocess takes a vector of files' bytes, not {encoded.dtype.name} of shape "
                f"{encoded.shape}. For one file, pass [path.read_bytes()]."
            )
        return self._preprocessor(encoded)

    @functools.cached_property
    def _preprocessor(self) -> Callable[[tf.Tensor], Any]:
        settings = self._pipeline.settings
        short_side = settings.decoded.short_side if settings.decoded else None
        return preprocessor(settings.parser, settings.params, self.mode, self.source.info.bits, short_side)

    def __repr__(self) -> str:
        return f"<InputFn: {self.mode}, global batch {self.global_batch_size}, from {self.source!r}. {HINT}>"


@tf.autograph.experimental.do_not_convert  # Our functions need no AutoGraph, and it would take seconds.
def dataset_from(
    fn: InputFn, start_step: int, input_context: tf.distribute.InputContext | None
) -> tf.data.Dataset:
    """The dataset of the host that `input_context` describes, from `start_step` on."""
    refuse_after_fork()
    late_start = fn._late_start
    pipeline = fn._pipeline.from_step(_earliest_start(fn) if late_start else start_step)
    if is_copied := cluster.under_parameter_server():
        _check_for_parameter_server(fn)
    host, known_start = pipeline.host(input_context), None if late_start else start_step
    batches: Batches
    if pipeline.settings.service:
        job = jobs.Job(pipeline, host, known_start, is_copied=is_copied)
        batches, known_start = job.batches, job.known_start
    else:
        batches = pipeline.local_batches(host)
    if late_start:
        dataset = late_start(batches, start_step, _earliest_start(fn))
    elif pipeline.settings.service:  # It registers its dataset now.
        dataset = batches(tf.constant(start_step, tf.int64))
    else:
        dataset = unoptimized(lambda: batches(tf.constant(start_step, tf.int64)))
    return safe_for_strategies(pipeline.finished(dataset, host, known_start))


def _check_for_parameter_server(fn: InputFn) -> None:
    settings = fn._settings
    if not settings.training:
        raise ValueError(
            "ParameterServerStrategy gives each step to whichever worker is free, so an evaluation can't "
            "count each example once. Evaluate the checkpoints in a process of their own."
        )
    jobs.check_for_parameter_server(settings)
    if fn._late_start:
        raise ValueError(
            "BackupAndResume can't set the step on ParameterServerStrategy's workers. Use Keras's "
            "BackupAndRestore and a job_name: the dispatcher keeps the job's place."
        )


def datasets_of(fn: InputFn) -> dict[tf.data.Dataset, tf.distribute.InputContext | None]:
    """What calls of `fn` have returned and is still in use, with their argument."""
    return {dataset: context for dataset, (maker, context) in list(_given.items()) if maker is fn}


def _earliest_start(fn: InputFn) -> int:
    """The first step that a dataset can give if it learns its start only after it is made."""
    return (timeline_of(fn).resumed_at or fn.start_step) if is_changing(fn) else 0


def follow(fn: InputFn, resumed: Callable[[Timeline], Timeline] | None) -> None:
    """Makes `fn` give the run that `resumed` makes of the one that its code declares, or else that one."""
    fn._resumed, fn._timeline = resumed, resumed(fn._declared) if resumed else fn._declared
    fn._pipeline = ChangingPipeline(fn._timeline, fn._settings) if fn._timeline.has_changes else fn._first
    keras_data.declare(fn, fn._step_facts())


def copy_of(fn: InputFn) -> InputFn:
    """Another object for the same run, which shares what `fn` has opened."""
    other = copy.copy(fn)
    KerasInput.__init__(other, other.__call__, fn.input_options)
    vars(other).pop("_preprocessor", None)
    other._late_start = None
    return other


def is_changing(fn: InputFn) -> bool:
    return fn._pipeline is not fn._first


def first_pipeline_of(fn: InputFn) -> Pipeline:
    """That of `fn`'s arguments, with no change."""
    return fn._first


def fingerprint_of(pipeline: Pipeline) -> str:
    return hashlib.sha256(json.dumps(pipeline.facts(), sort_keys=True).encode()).hexdigest()[:16]


def timeline_of(fn: InputFn) -> Timeline:
    return fn._timeline or fn._declared


def unchanging(fn: InputFn, step: int | None = None) -> InputFn:
    """An `InputFn` with the arguments that `fn` has at `step`, or in the end, and no changes."""
    if not is_changing(fn):
        return fn
    timeline = timeline_of(fn)
    setup = timeline.setups[-1] if step is None else timeline.setup_at(step)
    settings: dict[str, Any] = vars(setup.pipeline.settings) | {
        "global_batch_size": setup.global_batch_size,
        "start_step": 0,
    }
    return InputFn(setup.source._unpacked or setup.source, **settings)


def pipeline_of(fn: InputFn) -> Pipeline:
    return fn._pipeline
