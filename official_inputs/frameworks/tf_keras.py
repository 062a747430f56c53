"""What `BackupAndResume` does for a tf_keras model."""

from typing import Any

import tf_keras

from official_inputs.compat import tf_keras as private
from official_inputs.frameworks import resuming
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.input_fn import InputFn


class TfKerasBackup(tf_keras.callbacks.BackupAndRestore):
    """tf_keras resumes in mid-epoch by itself. This adds the input."""

    def __init__(self, fn: InputFn, options: resuming.BackupOptions) -> None:
        super().__init__(*options)
        self._fn, self._late_start = fn, late_start_of(fn)
        self._first_step = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._late_start.new:
            raise ValueError(
                "fit was not given the InputFn of this BackupAndResume, so its data can't be continued. "
                "Write model.fit(train, ..., callbacks=[oi.BackupAndResume(train, folder)]), with one object."
            )
        super().on_train_begin(logs)
        done = private.steps_in_this_fit(self.model)  # Keras has just restored that count from any backup.
        first_step = int(self.model.optimizer.iterations.numpy()) - done
        if not done:
            first_step = resuming.first_step_of_fit(self.model, self._fn, first_step)
        start_step = resuming.resume(self._fn, self.backup_dir, done, first_step, writes=self._is_chief())
        self._first_step = start_step - done
        # A snapshot, taken before the iterator exists: a live counter would race with the first step.
        self._late_start.set_new(start_step)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        private.note_last_batch(self, batch)
        super().on_train_batch_end(batch, logs)

    def on_train_end(self, logs: Any = None) -> None:
        reached = self._first_step + private.steps_in_this_fit(self.model)
        resuming.note_end_of_fit(self.model, self._fn, reached)
        super().on_train_end(logs)
        private.allow_another_fit(self.model)
        if self.delete_checkpoint and self._is_chief():
            resuming.forget(self.backup_dir)

    def _is_chief(self) -> bool:
        return self.model.distribute_strategy.extended.should_checkpoint
