"""Runs an experiment on Model Garden's own controller, and shows its progress."""

import contextlib
import functools
import io
import logging
import posixpath
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import orbit
import tensorflow as tf
import tf_keras
import tqdm
from official.core import base_task, config_definitions, train_lib, train_utils
from official.modeling import performance
from official.vision.utils import summary_manager

from official_inputs.errors import as_seed
from official_inputs.files.access import status_if_there
from official_inputs.garden import hardware
from official_inputs.garden.configuration import (
    PARAMS_FILE,
    keep_choices,
    stay_offline,
    task_of,
    write_params,
)
from official_inputs.garden.data_config import without_namesakes
from official_inputs.garden.reading import SIDES, given_rule, is_other_side, rule_of
from official_inputs.garden.trainer import INPUT_WAIT, Trainer, saved_step
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)


class RunDisplay:
    """Shows a run's progress as a few lines and a bar. `trained` and `evaluated` are Orbit actions.

    Attributes:
        results: The metrics of the last validation.
    """

    def __init__(self, trainer: Trainer, step: int, model_dir: str, *, training: bool) -> None:
        self.results: dict[str, float] = {}
        self._trainer, task = trainer, trainer.config.task
        for title, data in (("Training", task.train_data), ("Validation", task.validation_data)):
            if fn := trainer.input_fn_of(data):
                _LOG.info(
                    "%s data: %s examples, in batches of %d.",
                    title,
                    f"{fn.num_examples:,}",
                    fn.global_batch_size,
                )
        if not (trainer.input_fn_of(task.train_data) or trainer.input_fn_of(task.validation_data)):
            _LOG.info(
                "%s reads its data by itself, in its own order. A restart reads through the earlier steps.",
                type(trainer.task).__name__,
            )
        if step:
            _LOG.info(
                "%s the checkpoint of step %d in %s.",
                "Continuing from" if training else "Using",
                step,
                model_dir,
            )
        else:
            _LOG.info("Checkpoints and TensorBoard summaries go to %s.", model_dir)
        total = trainer.config.trainer.train_steps
        self._bar = progress_bar(
            "Training", initial=step, total=total, unit="step", delay=0, disable=not training
        )
        self._validation_bar: tqdm.tqdm | None = None

    def _step(self) -> int:
        return int(self._trainer.global_step.numpy())

    def _is_finished(self) -> bool:
        return self._step() >= self._trainer.config.trainer.train_steps

    def trained(self, logs: Mapping[str, Any]) -> None:
        figures = [f"input wait {logs[INPUT_WAIT]:.0%}"] if INPUT_WAIT in logs else []
        figures.append(f"loss {float(logs['training_loss']):.3f}")
        self._bar.set_postfix_str(", ".join(figures), refresh=False)
        self._bar.update(self._step() - self._bar.n)
        if self._is_finished():
            self._bar.close()

    def validating(self, total: int | None) -> None:
        """Counts one step of a validation that has `total`, if that is known."""
        if self._validation_bar is None:
            self._validation_bar = progress_bar("Validating", total=total, unit="step", leave=False)
        self._validation_bar.update()

    def _end_validation(self) -> None:
        if self._validation_bar is not None:
            self._validation_bar.close()
        self._validation_bar = None

    def evaluated(self, logs: Mapping[str, Any]) -> None:
        self._end_validation()
        self.results = {
            name.removeprefix("validation_"): float(x)
            for name, x in logs.items()
            if not isinstance(x, Mapping) and np.ndim(x) == 0
        }
        if not self._is_finished():
            numbers = ", ".join(f"{name} {value:.4f}" for name, value in self.results.items())
            self._bar.write(f"Validation at step {self._step()}: {numbers}", file=sys.stderr)

    def close(self) -> None:
        self._end_validation()
        self._bar.close()


def run(
    config: config_definitions.ExperimentConfig,
    mode: str,
    model_dir: str,
    *,
    verbose: bool,
    on_start: Callable[[base_task.Task], None] = lambda task: None,
    check_task: Callable[[base_task.Task], None] = lambda task: None,
    allow_changed_input: bool = False,
    num_cpus: int | None = None,
) -> dict[str, float]:
    """Runs the experiment, and returns the last validation's metrics.

    If the config has a method `prepare(model_dir)`, that is called before the task is built. `check_task` is
    called before anything is written, and `on_start` on the chief when training is about to begin. With
    `num_cpus`, `hardware.split_cpu` must have made that many devices.
    """
    runtime = config.runtime
    stay_offline(config, model_dir)
    found = hardware.Hardware.here()
    devices = hardware.choose_devices(runtime, found, num_cpus)
    # A strategy of several machines has to be made before any other op runs.
    strategy = None if devices.is_local else hardware.strategy_on(devices, runtime)
    if mode == "eval" and not tf.train.latest_checkpoint(model_dir) and not config.task.init_checkpoint:
        raise ValueError(
            f"--mode=eval finds no checkpoint in {model_dir}. Train first, or check --model_dir."
        )
    step = saved_step(model_dir)
    _prepare(config, mode, model_dir, is_resumed=step > 0)
    if not strategy:  # Only now are the batch sizes known.
        devices = hardware.choose_devices(runtime, found, num_cpus, _batch_sizes(config.task, mode))
        strategy = hardware.strategy_on(devices, runtime)
    _LOG.info(devices.describe(found))
    config.validate()
    config.lock()
    if runtime.mixed_precision_dtype:
        performance.set_mixed_precision_policy(runtime.mixed_precision_dtype)
    tf_keras.utils.set_random_seed(as_seed(config.task.train_data.seed or 0) % 2**32)

    with strategy.scope():
        task = task_of(config, model_dir)
        trainer = _trainer(config, task, mode, model_dir, allow_changed_input)
    check_task(task)

    if mode == "train_and_eval" and step >= config.trainer.train_steps:
        mode = "eval"  # Orbit would do nothing at all.
    report = RunDisplay(trainer, step, model_dir, training="train" in mode)
    trainer.on_validation_step = report.validating
    # Orbit prints each loop's numbers, which the progress bar shows too.
    with contextlib.redirect_stdout(sys.stderr if verbose else io.StringIO()), contextlib.closing(report):
        runner = train_lib.OrbitExperimentRunner(
            strategy,
            task,
            mode,
            config,
            model_dir,
            trainer=trainer,
            train_actions=[report.trained],
            eval_actions=[report.evaluated],
            eval_summary_manager=summary_manager.maybe_build_eval_summary_manager(config, model_dir),
        )
        # Only now, so that a folder whose checkpoint doesn't fit, or is finished, keeps its description.
        if "train" in mode and strategy.extended.should_checkpoint:
            on_start(task)
            write_params(config, model_dir)
        with strategy.scope():
            _drive(runner.controller, mode, config.trainer)
    return report.results


def _prepare(
    config: config_definitions.ExperimentConfig, mode: str, model_dir: str, *, is_resumed: bool
) -> None:
    """Fills in what the config leaves open, so that `params.yaml` tells how the run was split."""
    if is_resumed and status_if_there(posixpath.join(model_dir, PARAMS_FILE)):
        keep_choices(config, model_dir)
    if hasattr(config, "prepare"):
        config.prepare(model_dir)
    _shrink_alike(*map(config.task.get, SIDES))
    used = [data for data in _data_configs(config.task, mode) if "exact" in data]
    if not used or not (rule := rule_of(without_namesakes(used[0]))):
        return
    if rule["group"] and used[0].group is None:
        _LOG.info("Records with the same %r stay on one side of the holdout.", rule["group"])
    asked = given_rule(used[0])
    for data in _data_configs(config.task, "train_and_eval"):
        if is_other_side(data, used[0]) and given_rule(data) == asked:
            data.override(rule)


def _shrink_alike(train: Any, validation: Any) -> None:
    """A model is scored on images that are shrunk as those that it has learned from."""
    side = train and train.get("cache_short_side")
    if side and validation and "cache_short_side" in validation and validation.cache_short_side is None:
        folder = validation.cache_folder or train.cache_folder
        validation.override({"cache": "decoded", "cache_short_side": side, "cache_folder": folder})


def _data_configs(task: config_definitions.TaskConfig, mode: str) -> list[config_definitions.DataConfig]:
    """Those that `mode` reads."""
    used = (task.get(name) for name, word in zip(SIDES, ("train", "eval"), strict=True) if word in mode)
    return [data for data in used if isinstance(data, config_definitions.DataConfig)]


def _batch_sizes(task: config_definitions.TaskConfig, mode: str) -> list[int]:
    """In records, which can't be parted between replicas."""
    return [
        data.global_batch_size // (data.get("rows_per_record") or 1) for data in _data_configs(task, mode)
    ]


def _drive(controller: orbit.Controller, mode: str, steps: config_definitions.TrainerConfig) -> None:
    """Trains or evaluates as `mode` says.

    Model Garden's runner would also count FLOPs afterwards, which takes seconds and prints from C++.
    """
    if mode == "train_and_eval":
        controller.train_and_evaluate(steps.train_steps, steps.validation_steps, steps.validation_interval)
    elif mode == "continuous_eval":
        controller.evaluate_continuously(
            steps.validation_steps,
            steps.continuous_eval_timeout,
            lambda: controller.global_step.numpy() >= steps.train_steps,
        )
    else:
        if "train" in mode:
            controller.train(steps.train_steps)
        if "eval" in mode:
            controller.evaluate(steps.validation_steps)


def _trainer(
    config: config_definitions.ExperimentConfig,
    task: base_task.Task,
    mode: str,
    model_dir: str,
    allow_change: bool,
) -> Trainer:
    return train_utils.create_trainer(
        config,
        task,
        train="train" in mode,
        evaluate="eval" in mode,
        checkpoint_exporter=train_utils.maybe_create_best_ckpt_exporter(config, model_dir),
        trainer_cls=functools.partial(Trainer, model_dir=model_dir, allow_changed_input=allow_change),
    )
