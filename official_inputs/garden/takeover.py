"""Serves a task that asks for Model Garden's `InputReader` with ours, so that no task needs a change."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
from official.core import config_definitions, input_reader
from official.core.config_definitions import DataConfig

from official_inputs.compat.garden import readers_diverted
from official_inputs.compat.randomness import StatelessDraws
from official_inputs.compat.swapping import shadowed
from official_inputs.errors import warn
from official_inputs.garden import converted_text, reading
from official_inputs.garden.data_config import add_our_fields, added_and_set, without_namesakes
from official_inputs.garden.image_classes import like_training
from official_inputs.garden.input_reader import InputReader, RefusedArgument
from official_inputs.garden.start_step import TaskInput, starting_at
from official_inputs.garden.tasks import with_params
from official_inputs.order.hashing import example_seeds

Context: TypeAlias = tf.distribute.InputContext | None
Function = Callable[..., Any]

_ARGUMENTS = inspect.signature(input_reader.InputReader)
_ENDLESS = tf.data.INFINITE_CARDINALITY
# An endless input is said to have this many. If tf.data works out the same for what the task makes of it,
# each of our batches becomes one of the task's.
_NOMINAL_BATCHES = 2**40


def build(
    build_inputs: Function,
    data: DataConfig,
    context: Context,
    task_input: TaskInput,
    *,
    start_step: int = 0,
    task: config_definitions.TaskConfig | None = None,
) -> tf.data.Dataset:
    """What a task's `build_inputs` returns from `start_step` on. `task_input` notes how it was made."""
    takes_context = "input_context" in inspect.getfullargspec(build_inputs).args  # Orbit's rule.
    training = (task and task.train_data) or data

    def read(
        own_read: Function, args: Any, kwargs: Any, input_context: Context = None, dataset: Any = None
    ) -> tf.data.Dataset:
        functions = _ARGUMENTS.bind(*args, **kwargs).arguments
        params = functions.pop("params")
        try:
            if dataset is not None:
                raise RefusedArgument("InputReader can't honour dataset: a ready-made one has no index.")
            ours = _Reading(params, training, functions, input_context, task_input.start_step).dataset()
        except RefusedArgument as refusal:
            warn(f"{refusal} So Model Garden's reader stays, and this input is not exact or resumable.")
            return own_read(input_context, dataset)
        task_input.is_taken_over = True
        if not params.is_training:  # For a task that goes by this field when it batches once more.
            scope.enter_context(shadowed(params, drop_remainder=params.get("remainder") == "drop"))
        return ours

    first = 0 if task_input.replays else start_step
    with starting_at(first, task_input), readers_diverted(read), contextlib.ExitStack() as scope:
        built = build_inputs(data, input_context=context) if takes_context else build_inputs(data)
    if task_input.input_fn is None:
        reading.refuse(data, tuple(added_and_set(data)), "the task reads its data by itself. Remove it.")
    if task_input.is_taken_over and _is_counted(data) and isinstance(built, tf.data.Dataset):
        task_input.replays = int(built.cardinality()) not in (_NOMINAL_BATCHES, _ENDLESS)
        if not task_input.replays:
            return built.apply(tf.data.experimental.assert_cardinality(_ENDLESS))
    if not task_input.replays or not start_step:
        return built
    if first:  # Only now is it known to regroup, so it has to be built again from step 0.
        return build(build_inputs, data, context, task_input, start_step=start_step, task=task)
    warn(
        "This task regroups its examples, so a step stands for no fixed records. To go on exactly, "
        f"its input first reads through the {start_step:,} earlier steps."
    )
    return built.skip(start_step * _local_replicas(context))


class _Reading:
    """One `read` of a reader that was made with Model Garden's arguments."""

    def __init__(
        self,
        params: DataConfig,
        training: DataConfig,
        functions: dict[str, Function | None],
        context: Context,
        start_step: int,
    ) -> None:
        self._given, self._config = params, _our_config(params, training)
        self._context, self._start_step = context, start_step
        self._functions = {name: function for name, function in functions.items() if function}

    def dataset(self) -> tf.data.Dataset:
        config, functions = self._config, dict(self._functions)
        if config.parser:  # It takes the place of all that the task does to a record or a batch.
            kept = {name: functions[name] for name in functions.keys() & {"dataset_fn", "combine_fn"}}
            return self._counted(InputReader(config, **kept).read(self._context))
        if "sample_fn" in functions and not config.is_training:
            functions["decoder_fn"] = _sampling_alone(functions.get("decoder_fn"), functions.pop("sample_fn"))
        if "sample_fn" in functions and "filter_fn" not in functions:
            later = functions.pop("parser_fn", None), functions.get("transform_and_batch_fn")
            sampled = functools.partial(self._sampled, functions.pop("sample_fn"), *later)
            functions["transform_and_batch_fn"] = sampled
        for name in functions.keys() & {"decoder_fn", "parser_fn", "filter_fn", "postprocess_fn"}:
            functions[name] = _seeded(functions[name])
        if "transform_and_batch_fn" not in functions:
            return self._counted(InputReader(config, **functions).read(self._context))

        postprocess = functions.pop("postprocess_fn", None)
        batches = self._in_buckets(functions) if config.bucket_lengths else self._rebatched(functions)
        return self._mapped(batches, postprocess).prefetch(2) if postprocess else batches

    def _rebatched(self, functions: dict[str, Any]) -> tf.data.Dataset:
        batch_fn = functions.pop("transform_and_batch_fn")

        def batched(examples: tf.data.Dataset, context: Context) -> tf.data.Dataset:
            with shadowed(self._given, drop_remainder=self._config.drop_remainder):
                return batch_fn(self._counted(examples, self._batch_size), context)

        config = self._config.replace(remainder=None) if self._config.remainder == "drop" else self._config
        return InputReader(config, **functions, transform_and_batch_fn=batched).read(self._context)

    def _in_buckets(self, functions: dict[str, Any]) -> tf.data.Dataset:
        """The task's function gets each of our batches alone, so that none of its buckets holds any back."""
        batch_fn = functions.pop("transform_and_batch_fn")
        # The number keeps `flat_map` from spreading a batch that is a tuple.
        batches = InputReader(self._config, **functions).read(self._context).enumerate()
        rebatched = batches.flat_map(
            lambda _, batch: batch_fn(tf.data.Dataset.from_tensor_slices(batch), self._context)
        )
        return self._counted(rebatched).prefetch(2)

    def _sampled(
        self,
        sample_fn: Function,
        parser_fn: Function | None,
        batch_fn: Function | None,
        examples: tf.data.Dataset,
        context: Context,
    ) -> tf.data.Dataset:
        examples = sample_fn(examples)
        examples = self._mapped(examples, _seeded(parser_fn)) if parser_fn else examples
        return batch_fn(examples, context) if batch_fn else examples.batch(self._batch_size, True)

    def _counted(self, dataset: tf.data.Dataset, per_batch: int = 1) -> tf.data.Dataset:
        nominal = tf.data.experimental.assert_cardinality(_NOMINAL_BATCHES * per_batch)
        return dataset.apply(nominal) if _is_counted(self._config) else dataset

    @property
    def _batch_size(self) -> int:
        size = self._config.global_batch_size
        return self._context.get_per_replica_batch_size(size) if self._context else size

    def _mapped(self, dataset: tf.data.Dataset, seeded: Function) -> tf.data.Dataset:
        """For elements that have no position: their seeds go by their number on this host."""
        host = self._context.input_pipeline_id if self._context else 0
        # Each host has its own range of numbers, far above the positions.
        first = (host + 1) * 2**48 + self._start_step * _local_replicas(self._context)

        def apply(number: tf.Tensor, element: Any) -> Any:
            return seeded(element, seed=example_seeds(self._config.seed or 0, number[None])[0])

        return dataset.enumerate(first).map(apply, num_parallel_calls=tf.data.AUTOTUNE)


def _our_config(given: DataConfig, training: DataConfig) -> DataConfig:
    config, training = without_namesakes(given), without_namesakes(training)
    add_our_fields(config)
    if config.remainder == "pad":
        reading.refuse(config, ("remainder",), "this task would count the padding. Remove it.")
    if not config.is_training:
        config.drop_remainder = config.remainder == "drop"
    params = with_params({}, config, training)
    converted_text.choose_parser(config)
    if config.parser:
        config.params.override(converted_text.options_of(config) | params, is_strict=False)
    # BERT's pretraining on dynamic lengths.
    config.bucket_lengths = config.bucket_lengths or config.get("seq_bucket_lengths", ())
    return like_training(config, training)


def _is_counted(data: DataConfig) -> bool:
    return bool(data.is_training) and tf.executing_eagerly()


def _seeded(function: Function) -> Function:
    """`function` as `Dataset.map` calls it, but with random ops that go by a stateless seed."""

    def seeded(value: Any, seed: tf.Tensor) -> Any:
        value = tf.nest.map_structure(lambda x: x, value)  # Parsers often change the dict that they get.
        with StatelessDraws(lambda: seed):
            return _called(function, value)

    return seeded


def _sampling_alone(decoder_fn: Function | None, sample_fn: Function) -> Function:
    """In validation there is nothing to mix or leave out, so `sample_fn` gets one example at a time."""

    def sampled(value: Any) -> Any:
        value = _called(decoder_fn, value) if decoder_fn else value
        return sample_fn(tf.data.Dataset.from_tensors(value)).get_single_element()

    return sampled


def _called(function: Function, value: Any) -> Any:
    return function(*value) if type(value) is tuple else function(value)


def _local_replicas(context: Context) -> int:
    return context.num_replicas_in_sync // context.num_input_pipelines if context else 1
