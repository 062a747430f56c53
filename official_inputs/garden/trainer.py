"""Model Garden's trainer, with an input that continues where the checkpoint left off."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core import base_trainer

from official_inputs.errors import warn
from official_inputs.frameworks import resuming
from official_inputs.garden.start_step import TaskInput, starting_at
from official_inputs.input_fn import InputFn

_LOG = logging.getLogger(__name__)


class Trainer(base_trainer.Trainer):
    """Hands the restored step to the task's input, and evaluates to the last example.

    It takes the arguments of Model Garden's `Trainer`. The task has to build its input with
    `oi.garden.InputReader`, as the built-in tasks do.

    Args:
        model_dir: Where the input's fingerprint is kept. By default the task's `logging_dir`.
    """

    def __init__(self, *args: Any, model_dir: str | None = None, **kwargs: Any) -> None:
        self._task_inputs: dict[int, TaskInput] = {}  # By the id of their data config.
        super().__init__(*args, **kwargs)
        self._model_dir = model_dir or self.task.logging_dir
        self._input_step = 0
        self._fingerprint_is_kept = False

    def distribute_dataset(
        self, dataset_or_fn: Callable[..., Any], *args: Any, start_step: int = 0, **kwargs: Any
    ) -> Any:
        with starting_at(start_step) as task_input:
            dataset = super().distribute_dataset(dataset_or_fn, *args, **kwargs)
        if args:
            self._task_inputs[id(args[0])] = task_input
        return dataset

    def input_fn_of(self, data_config: Any) -> InputFn | None:
        """The input function that the task made for `train_data` or `validation_data`, if it made one."""
        return self._task_inputs.get(id(data_config), TaskInput(0)).input_fn

    def train(self, num_steps: tf.Tensor) -> Any:
        # Model Garden builds the input before it restores, so the step is known only now.
        step, data = int(self.global_step.numpy()), self.config.task.train_data
        if fn := self.input_fn_of(data):
            self._keep_fingerprint(fn, step)
            if step != self._input_step:
                self.train_dataset = self.distribute_dataset(self.task.build_inputs, data, start_step=step)
        elif step != self._input_step:
            _LOG.warning(
                "The model continues at step %d, but its input starts again, because %s doesn't build it "
                "with oi.garden.InputReader.",
                step,
                type(self.task).__name__,
            )
        logs = super().train(num_steps)
        self._input_step = step + int(num_steps)
        return logs

    def _keep_fingerprint(self, fn: InputFn, step: int) -> None:
        if self._model_dir and self.strategy.extended.should_checkpoint and not self._fingerprint_is_kept:
            resuming.resume(fn, self._model_dir, step)
            self._fingerprint_is_kept = True

    def evaluate(self, num_steps: tf.Tensor) -> Any:
        task_input = self._task_inputs.get(id(self.config.task.validation_data), TaskInput(0))
        if (fn := task_input.input_fn) and not task_input.rebatched:
            num_steps = tf.constant(_validation_steps(fn, int(num_steps)))
        return super().evaluate(num_steps)


@functools.lru_cache(maxsize=1)  # So that it logs or warns at the first evaluation only.
def _validation_steps(fn: InputFn, asked: int) -> int:
    if fn.num_steps is None:
        return asked
    if not 0 <= asked < fn.num_steps:
        return fn.num_steps
    left_out = fn.num_examples - asked * fn.global_batch_size
    if left_out < fn.global_batch_size:
        _LOG.info(
            "validation_steps=%d would leave out %d of %d examples, so %d steps are run.",
            *(asked, left_out, fn.num_examples, fn.num_steps),
        )
        return fn.num_steps
    warn(
        f"validation_steps={asked} leaves out the last {left_out:,} of {fn.num_examples:,} examples. "
        "To count them all, set trainer.validation_steps=-1."
    )
    return asked
