"""What the user sees while an experiment runs."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import tqdm

from official_inputs.garden.trainer import INPUT_WAIT, Trainer
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)


class Report:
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
        self._bar = progress_bar("Training", initial=step, total=total, unit="step", disable=not training)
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
            self._validation_bar = progress_bar("Validating", total=total, unit="step", delay=1, leave=False)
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
