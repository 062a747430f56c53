"""Serves a task that asks for Model Garden's `InputReader` with ours, so that no task needs a change."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core import config_definitions, input_reader
from official.core.config_definitions import DataConfig
from official.nlp.data.sentence_prediction_dataloader import SentencePredictionDataConfig

from official_inputs.compat.garden import readers_diverted
from official_inputs.compat.randomness import StatelessDraws
from official_inputs.compat.swapping import shadowed
from official_inputs.garden import reading
from official_inputs.garden.data_config import add_our_fields, added_and_set, without_namesakes
from official_inputs.garden.reading import like_training, source_of
from official_inputs.garden.takeover.input_reader import InputReader, RefusedArgument
from official_inputs.garden.takeover.start_step import Context, TaskInput, build_from, counted, local_replicas
from official_inputs.garden.tasks import with_params
from official_inputs.order.hashing import example_seeds
from official_inputs.parsers.sample import SampleKeys
from official_inputs.tokens.text_records import STAMP_KEY

Function = Callable[..., Any]

_LOG = logging.getLogger(__name__)
_ARGUMENTS = inspect.signature(input_reader.InputReader)

_TEXT_PARSER = "text_classification"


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
            _LOG.info("%s So Model Garden's reader stays.", refusal)
            return own_read(input_context, dataset)
        if not params.is_training:  # For a task that goes by this field when it batches once more.
            scope.enter_context(shadowed(params, drop_remainder=params.get("remainder") == "drop"))
        return ours

    with readers_diverted(read), contextlib.ExitStack() as scope:
        built = build_from(start_step, build_inputs, data, context, task_input)
        if task_input.input_fn:
            return built
        if not data.is_training and data.drop_remainder and data.get("remainder") != "drop":
            scope.enter_context(shadowed(data, drop_remainder=False))
            built = build_from(start_step, build_inputs, data, context, task_input)
            task_input.is_taken_over = True
    ours = [name for name in added_and_set(data) if name != "remainder" or data.remainder != "drop"]
    reading.refuse(data, tuple(ours), "the task reads its data by itself. Remove it.")
    return built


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
        config = self._config
        functions: dict[str, Any] = dict(self._functions)
        if config.parser_name:  # It takes the place of all that the task does to a record or a batch.
            kept = {name: functions[name] for name in functions.keys() & {"dataset_fn", "combine_fn"}}
            return InputReader(config, **kept).read(self._context)
        if "sample_fn" in functions and not config.is_training:
            functions["decoder_fn"] = _sampling_alone(functions.get("decoder_fn"), functions.pop("sample_fn"))
        if "sample_fn" in functions and "filter_fn" not in functions:
            later = functions.pop("parser_fn", None), functions.get("transform_and_batch_fn")
            sampled = functools.partial(self._sampled, functions.pop("sample_fn"), *later)
            functions["transform_and_batch_fn"] = sampled
        for name in functions.keys() & {"decoder_fn", "parser_fn", "filter_fn", "postprocess_fn"}:
            functions[name] = _seeded(functions[name])
        if "transform_and_batch_fn" not in functions:
            return InputReader(config, **functions).read(self._context)

        postprocess = functions.pop("postprocess_fn", None)
        batches = self._in_buckets(functions) if config.bucket_lengths else self._rebatched(functions)
        return self._mapped(batches, postprocess).prefetch(2) if postprocess else batches

    def _rebatched(self, functions: dict[str, Any]) -> tf.data.Dataset:
        batch_fn = functions.pop("transform_and_batch_fn")

        def batched(examples: tf.data.Dataset, context: Context) -> tf.data.Dataset:
            with shadowed(self._given, drop_remainder=self._config.drop_remainder):
                return batch_fn(examples, context)

        return InputReader(self._config, **functions, transform_and_batch_fn=batched).read(self._context)

    def _in_buckets(self, functions: dict[str, Any]) -> tf.data.Dataset:
        """The task's function gets each of our batches alone, so that none of its buckets holds any back."""
        batch_fn = functions.pop("transform_and_batch_fn")
        # The number keeps `flat_map` from spreading a batch that is a tuple.
        batches = InputReader(self._config, **functions).read(self._context).enumerate()
        rebatched = batches.flat_map(
            lambda _, batch: batch_fn(tf.data.Dataset.from_tensor_slices(batch), self._context)
        )
        return counted(rebatched).prefetch(2)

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

    @property
    def _batch_size(self) -> int:
        size = self._config.global_batch_size
        return self._context.get_per_replica_batch_size(size) if self._context else size

    def _mapped(self, dataset: tf.data.Dataset, seeded: Function) -> tf.data.Dataset:
        """For elements that have no position: their seeds go by their number on this host."""
        host = self._context.input_pipeline_id if self._context else 0
        # Each host has its own range of numbers, far above the positions.
        first = (host + 1) * 2**48 + self._start_step * local_replicas(self._context)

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
    _choose_text_parser(config)
    if config.parser_name:
        config.params.override(_text_options(config) | params, is_strict=False)
    # BERT's pretraining on dynamic lengths.
    config.bucket_lengths = config.bucket_lengths or config.get("seq_bucket_lengths", ())
    return like_training(config, training)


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


def _choose_text_parser(config: DataConfig) -> None:
    """Lets BERT's sentence prediction read our converters' records, which are not padded as its own are."""
    is_open = isinstance(config, SentencePredictionDataConfig) and not config.parser_name
    if is_open and STAMP_KEY in SampleKeys(source_of(config)._sample()).kinds:
        config.parser_name = _TEXT_PARSER


def _text_options(config: DataConfig) -> dict[str, int | str]:
    """What the task's own fields say to that parser, unless `params` does."""
    if config.parser_name != _TEXT_PARSER or not isinstance(config, SentencePredictionDataConfig):
        return {}
    return {"max_seq_length": config.seq_length, "label_field": config.label_field}
