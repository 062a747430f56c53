"""Runs an experiment on Model Garden's own controller."""

import contextlib
import functools
import io
import sys
from collections.abc import Callable

import orbit
import tensorflow as tf
import tf_keras
from official.common import distribute_utils
from official.core import base_task, config_definitions, train_lib, train_utils
from official.modeling import performance
from official.vision.utils import summary_manager

from official_inputs.errors import as_seed
from official_inputs.garden.configuration import stay_offline, task_of
from official_inputs.garden.data_config import without_namesakes
from official_inputs.garden.params_file import write_params
from official_inputs.garden.reading import check_same_split
from official_inputs.garden.report import Report
from official_inputs.garden.trainer import Trainer


def run(
    config: config_definitions.ExperimentConfig,
    mode: str,
    model_dir: str,
    *,
    verbose: bool,
    on_start: Callable[[base_task.Task], None] = lambda task: None,
) -> dict[str, float]:
    """Runs the experiment, and returns the last validation's metrics.

    If the config has a method `prepare(model_dir)`, that is called before the task is built.
    `on_start` is called on the chief when training is about to begin.
    """
    runtime = config.runtime
    stay_offline(config, model_dir)
    # A multi-worker strategy has to be made before any other op runs.
    strategy = (
        distribute_utils.get_distribution_strategy(
            distribution_strategy=runtime.distribution_strategy,
            all_reduce_alg=runtime.all_reduce_alg,
            num_gpus=runtime.num_gpus,
            tpu_address=runtime.tpu,
            **runtime.model_parallelism(),
        )
        or tf.distribute.get_strategy()
    )
    if mode == "eval" and not tf.train.latest_checkpoint(model_dir) and not config.task.init_checkpoint:
        raise ValueError(
            f"--mode=eval finds no checkpoint in {model_dir}. Train first, or check --model_dir."
        )
    if hasattr(config, "prepare"):
        config.prepare(model_dir)
    train, validation = config.task.train_data, config.task.validation_data
    check_same_split(without_namesakes(train), validation and without_namesakes(validation))
    config.validate()
    config.lock()
    if runtime.mixed_precision_dtype:
        performance.set_mixed_precision_policy(runtime.mixed_precision_dtype)
    tf_keras.utils.set_random_seed(as_seed(config.task.train_data.seed or 0) % 2**32)

    with strategy.scope():
        task = task_of(config, model_dir)
        trainer = _trainer(config, task, mode, model_dir)

    step = _restored_step(model_dir)
    if mode == "train_and_eval" and step >= config.trainer.train_steps:
        mode = "eval"  # Orbit would do nothing at all.
    report = Report(trainer, step, model_dir, training="train" in mode)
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
            write_params(config, model_dir)
            on_start(task)
        with strategy.scope():
            _drive(runner.controller, mode, config.trainer)
    return report.results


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


def _restored_step(model_dir: str) -> int:
    checkpoint = tf.train.latest_checkpoint(model_dir)
    return (
        int(tf.train.load_variable(checkpoint, "global_step/.ATTRIBUTES/VARIABLE_VALUE")) if checkpoint else 0
    )


def _trainer(
    config: config_definitions.ExperimentConfig, task: base_task.Task, mode: str, model_dir: str
) -> Trainer:
    return train_utils.create_trainer(
        config,
        task,
        train="train" in mode,
        evaluate="eval" in mode,
        checkpoint_exporter=train_utils.maybe_create_best_ckpt_exporter(config, model_dir),
        trainer_cls=functools.partial(Trainer, model_dir=model_dir),
    )
