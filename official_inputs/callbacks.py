"""A Keras callback that brings the input back along with the model."""

import contextlib
import os
import weakref
from typing import Any

import tensorflow as tf
import tf_keras

from official_inputs import fingerprints
from official_inputs.errors import as_int
from official_inputs.input_fn import InputFn, late_start_of, order_facts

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
        order_facts(fn)  # Refuses a source that can't resume.
        super().__init__(os.fspath(backup_dir), save_freq, delete_checkpoint, save_before_preemption)
        self._fn, self._late_start = fn, late_start_of(fn)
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
        # Keras counts the steps since `fit` began, and has just restored that count from any backup.
        done = self._steps_in_this_fit()
        if done:
            stored = fingerprints.compare(self._fn, self.backup_dir)
            self._first_step = self._optimizer_steps() - done if stored is None else stored
        else:
            reached, earlier_start = _steps_reached.get(self.model, (self._optimizer_steps(), 0))
            self._first_step = reached if self._fn.start_step in (0, earlier_start) else self._fn.start_step
        if self._is_chief():
            fingerprints.store(self._fn, self.backup_dir, self._first_step)
        # A snapshot, taken before the iterator exists: a live counter would race with the first step.
        self._late_start.set(self._first_step + done)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # With `steps_per_execution`, Keras would store the first step of the run as the last one done.
        self._training_state._ckpt_saved_batch.assign(batch)
        super().on_train_batch_end(batch, logs)

    def on_train_end(self, logs: Any = None) -> None:
        _steps_reached[self.model] = self._first_step + self._steps_in_this_fit(), self._fn.start_step
        super().on_train_end(logs)
        self.model._training_state = None  # Keras deletes it, and a later `fit` with no backup then fails.
        if self.delete_checkpoint and self._is_chief():
            with contextlib.suppress(tf.errors.NotFoundError):
                tf.io.gfile.remove(fingerprints.path_in(self.backup_dir))

    def _steps_in_this_fit(self) -> int:
        return int(self.model._train_counter.numpy())

    def _optimizer_steps(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _is_chief(self) -> bool:
        return self.model.distribute_strategy.extended.should_checkpoint
