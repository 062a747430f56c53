"""An experiment's input, without its model."""

import functools
from typing import NamedTuple

import tensorflow as tf
from official.core import base_task, config_definitions
from official.modeling import hyperparams

from official_inputs.errors import as_mapping
from official_inputs.frameworks import resuming
from official_inputs.garden.configuration import stay_offline, task_of
from official_inputs.garden.data_config import without_namesakes
from official_inputs.garden.reading import input_of, like_training, source_of
from official_inputs.garden.takeover import serving
from official_inputs.garden.takeover.start_step import TaskInput
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.inspection.pipelines import Recipe
from official_inputs.modes import Mode
from official_inputs.parsing.parser import Parser
from official_inputs.sources.opening import Input


class _Built(NamedTuple):
    dataset: tf.data.Dataset
    fn: InputFn
    parser: Parser
    rebatched: bool


class ExperimentPipeline:
    """The `PipelineSpec` of an experiment's training data, or in `Mode.EVAL`, of its validation data."""

    def __init__(
        self, config: config_definitions.ExperimentConfig, mode: Mode, model_dir: str, *, is_run: bool = False
    ) -> None:
        """With `is_run`, training takes the changes of the run in `model_dir`."""
        self._follows_run = is_run and mode is Mode.TRAIN
        self._config, self._model_dir, self.mode = config, model_dir, mode
        stay_offline(config, model_dir)

    @property
    def _data(self) -> config_definitions.DataConfig:
        return self._config.task.train_data if self.mode is Mode.TRAIN else self._config.task.validation_data

    @functools.cached_property
    def _task(self) -> base_task.Task:
        if hasattr(self._config, "prepare"):
            self._config.prepare(self._model_dir)
        return task_of(self._config, self._model_dir)

    def _build(self, start_step: int) -> _Built:
        task, task_input = self._task, TaskInput(start_step)
        if self._follows_run:
            task_input.follow = functools.partial(resuming.replay, folder=self._model_dir)
        dataset = serving.build(
            task.build_inputs, self._data, None, task_input, start_step=start_step, task=self._config.task
        )
        if task_input.input_fn is None:
            raise ValueError(
                f"{type(task).__name__} builds its input without this package. In its build_inputs, read "
                "TFRecord files with oi.garden.InputReader, or with Model Garden's."
            )
        parser = (
            Parser(each=task_input.each) if task_input.rebatched else pipeline_of(task_input.input_fn).parser
        )
        return _Built(dataset, task_input.input_fn, parser, task_input.rebatched)

    @functools.cached_property
    def _from_start(self) -> _Built:
        return self._build(0)

    @property
    def input_fn(self) -> InputFn:
        return self._from_start.fn

    @property
    def rebatched(self) -> bool:
        return self._from_start.rebatched

    @property
    def recipe(self) -> Recipe:
        pipeline, data = pipeline_of(self.input_fn), without_namesakes(self._data)
        settings = pipeline.settings
        name, params = settings.parser, settings.params
        if not isinstance(name, str):  # InputReader has extended the parser that the config names.
            name, params = data.get("parser_name"), data.get("params")
        return Recipe(
            parser=self._from_start.parser,
            name=name or None,
            params=as_mapping("params", params or {}),
            global_batch_size=settings.global_batch_size,
            seed=settings.seed,
            rows_per_record=pipeline.rows_per_record,
            bucket=settings.bucket,
            rebatched=self.rebatched,
        )

    def inputs(self) -> list[Input]:
        """The config's paths and split. Those that `prepare` fills in are there once the input is built."""
        data = without_namesakes(self._data)
        named = data.input_path
        if not named or data.get("local_copy"):
            sets = source_of(data)._record_sets
            return [Input(sorted({path for each in sets for path in each.record_files}))]
        entries = named.as_dict().values() if isinstance(named, hyperparams.Config) else [named]
        names = [name for each in entries for name in (each if isinstance(each, list | tuple) else [each])]
        data = like_training(data, without_namesakes(self._config.task.train_data))
        return [input_of(data, name) for name in names]

    def dataset(self, start_step: int) -> tf.data.Dataset:
        return (self._build(start_step) if start_step else self._from_start).dataset
