"""An experiment's input, without its model."""

import functools
import os

import tensorflow as tf
from official.core import base_task, config_definitions, task_factory

from official_inputs.garden.configuration import names_remote_place
from official_inputs.garden.handover import Handover, starting_at
from official_inputs.input_fn import InputFn
from official_inputs.modes import Mode


class ExperimentPipeline:
    """The `Pipeline` of an experiment's training data, or in `Mode.EVAL`, of its validation data."""

    def __init__(self, config: config_definitions.ExperimentConfig, mode: Mode, model_dir: str) -> None:
        self._config, self._model_dir, self.mode = config, model_dir, mode
        if not names_remote_place(config, model_dir):
            os.environ.setdefault("NO_GCE_CHECK", "true")  # It would ask Google's metadata server.

    @property
    def _data(self) -> config_definitions.DataConfig:
        return self._config.task.train_data if self.mode is Mode.TRAIN else self._config.task.validation_data

    @functools.cached_property
    def _task(self) -> base_task.Task:
        if hasattr(self._config, "prepare"):
            self._config.prepare(self._model_dir)
        return task_factory.get_task(self._config.task, logging_dir=self._model_dir)

    def _build(self, start_step: int) -> tuple[InputFn, Handover, tf.data.Dataset]:
        task = self._task
        with starting_at(start_step) as handover:
            dataset = task.build_inputs(self._data, None)
        if handover.input_fn is None:
            raise ValueError(
                f"{type(task).__name__} builds its input without this package. In its build_inputs, use "
                "oi.garden.InputReader in place of Model Garden's."
            )
        return handover.input_fn, handover, dataset

    @functools.cached_property
    def _from_start(self) -> tuple[InputFn, Handover, tf.data.Dataset]:
        return self._build(0)

    @property
    def input_fn(self) -> InputFn:
        return self._from_start[0]

    @property
    def rebatched(self) -> bool:
        return self._from_start[1].rebatched

    def dataset(self, start_step: int) -> tf.data.Dataset:
        return (self._build(start_step) if start_step else self._from_start)[2]
