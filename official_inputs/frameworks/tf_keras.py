"""`BackupAndResume`, the tf_keras callback that restores the input along with the model."""

import os
import weakref
from typing import Any

import tf_keras

from official_inputs.compat import keras
from official_inputs.errors import as_int
from official_inputs.frameworks import resuming
from official_inputs.input_fn import InputFn, pipeline_of

# The step at which each model's last `fit` ended, which a new optimizer would forget, and its `start_step`.
_steps_reached: "weakref.WeakKeyDictionary[tf_keras.Model, tuple[int, int]]" = weakref.WeakKeyDictionary()


class BackupAndResume(tf_keras.callbacks.BackupAndRestore):
    """Keras's `BackupAndRestore`, which also continues `fn` at the restored step.

    A later `fit` of the same model continues the data too. If the input has changed since the backup, a
    warning says how. With a `Service`, the data continues near that step, not exactly at it.

    Args:
        fn: The training `InputFn` that is handed to `fit`.
        backup_dir: A folder for this run alone, which all hosts can read.
        save_freq: "epoch", or a number of steps.
        delete_checkpoint: Whether to delete the backup when `fit` ends.
        save_before_preemption: As in `BackupAndRestore`.
    """

    def __init__(
        self,
        fn: InputFn,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        delete_checkpoint: bool = True,
        save_before_preemption: bool = False,
    ) -> None:
        if not isinstance(fn, InputFn) or fn.mode != "train":
            raise ValueError(
                f"BackupAndResume takes the training InputFn first, and then the folder, not {fn!r}."
            )
        if save_freq not in ("epoch", False):
            save_freq = as_int("save_freq", save_freq, minimum=1)
        pipeline_of(fn).facts()  # Refuses a source that can't resume.
        super().__init__(os.fspath(backup_dir), save_freq, delete_checkpoint, save_before_preemption)
        self._fn, self._late_start = fn, resuming.late_start_of(fn)
        self._first_step = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if not isinstance(self.model, tf_keras.Model):
            raise ValueError(
                "BackupAndResume is for tf_keras. With Keras 3, restore the model yourself, and then use "
                "fn.replace(start_step=model.optimizer.iterations)."
            )
        if not self._late_start.is_awaited:
            raise ValueError(
                "fit was not given the InputFn of this BackupAndResume, so its data can't be continued. "
                "Write model.fit(train, ..., callbacks=[oi.BackupAndResume(train, folder)]), with one object."
            )
        super().on_train_begin(logs)
        done = keras.steps_in_this_fit(self.model)  # Keras has just restored that count from any backup.
        first_step = int(self.model.optimizer.iterations.numpy()) - done
        if not done:
            reached, earlier_start = _steps_reached.get(self.model, (first_step, 0))
            first_step = reached if self._fn.start_step in (0, earlier_start) else self._fn.start_step
        start_step = resuming.resume(self._fn, self.backup_dir, done, first_step, writes=self._is_chief())
        self._first_step = start_step - done
        # A snapshot, taken before the iterator exists: a live counter would race with the first step.
        self._late_start.set(start_step)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        keras.note_last_batch(self, batch)
        super().on_train_batch_end(batch, logs)

    def on_train_end(self, logs: Any = None) -> None:
        _steps_reached[self.model] = (
            self._first_step + keras.steps_in_this_fit(self.model),
            self._fn.start_step,
        )
        super().on_train_end(logs)
        keras.allow_another_fit(self.model)
        if self.delete_checkpoint and self._is_chief():
            resuming.forget(self.backup_dir)

    def _is_chief(self) -> bool:
        return self.model.distribute_strategy.extended.should_checkpoint
