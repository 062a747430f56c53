"""What `BackupAndResume` does for a Keras 3 model, on any backend.

Keras 3 can only start at an epoch's beginning. So the data starts at the restored step, and the first epoch
is ended once it has taken the steps that it had left.
"""

import signal
import threading
from typing import Any

import keras

from official_inputs import cluster, coexisting
from official_inputs.compat.keras import set_first_epoch
from official_inputs.frameworks import resuming
from official_inputs.frameworks.keras_file import BackupFile, Progress
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.input_fn import InputFn, datasets_of

# As `stop_training`, it ends the loop of steps. Unlike True, we can take it back without undoing another's.
_END_OF_EPOCH = "this epoch has had its steps"


class KerasBackup(keras.callbacks.Callback):
    """Works before each step, since Keras may call `on_train_batch_end` late, from another thread.

    It reads `self.model` seldom: on JAX, each read copies the training state back into the model.
    """

    def __init__(self, fn: InputFn, options: resuming.BackupOptions) -> None:
        super().__init__()
        self._fn, self._options, self._late_start = fn, options, late_start_of(fn)
        self._file = BackupFile(options.backup_dir)
        self._contexts = [context for context in datasets_of(fn).values() if context]
        is_first_host = not any(context.input_pipeline_id for context in self._contexts)
        self._writes = is_first_host and cluster.is_first_of_framework()
        self._unsaved_steps = self._calls = 0
        self._learning_rate: Any = None
        self._is_preempted = False

    def on_train_begin(self, logs: Any = None) -> None:
        model, fn = self.model, self._fn
        self._check(model)
        restored = self._file.restore(model)
        steps_so_far = int(keras.ops.convert_to_numpy(model.optimizer.iterations))
        steps_so_far *= model.optimizer.gradient_accumulation_steps or 1
        self._progress = at = restored or Progress(resuming.first_step_of_fit(model, fn, steps_so_far))
        self._steps_per_call, self._steps_per_epoch = model.steps_per_execution, self.params["steps"]
        if at.steps_in_epoch >= self._steps_per_epoch:  # The epochs have been made shorter.
            at.epoch, at.steps_in_epoch = at.epoch + 1, 0
        if at.steps_in_epoch and isinstance(model.optimizer.learning_rate, keras.Variable):
            self._learning_rate = model.optimizer.learning_rate.numpy()
        set_first_epoch(model, at.epoch)
        resuming.resume(fn, self._file.folder, at.steps, at.first_step, writes=self._writes)
        self._late_start.set_all(at.first_step + at.steps)
        if restored and self.params.get("verbose"):
            print(f"Resuming after step {at.first_step + at.steps}, from the backup in {self._file.folder}.")
        if self._options.save_before_preemption:
            self._earlier_handler = signal.signal(signal.SIGTERM, self._note_preemption)

    def _check(self, model: keras.Model) -> None:
        if self._fn.num_steps is not None:
            raise ValueError(
                "Keras 3 starts a finite dataset again when it ends, which can't be resumed. Leave out the "
                "InputFn's epochs, and give fit epochs= and steps_per_epoch=train.steps_per_epoch."
            )
        if not self.params["steps"]:
            raise ValueError("The training data is endless. Give fit steps_per_epoch=train.steps_per_epoch.")
        if not model.built:
            raise ValueError(
                "BackupAndResume needs a model that is built, to restore into. Begin it with keras.Input, "
                "or call it on a batch before fit."
            )
        is_shared_out = any(context.num_input_pipelines > 1 for context in self._contexts)
        if is_shared_out and coexisting.keras_would_shard():
            raise ValueError(
                "Keras has sharded this process's share of the data again, and would leave out most of it. "
                "Give the distribution auto_shard_dataset=False, or set it before you make the dataset."
            )
        if self._options.save_before_preemption and threading.current_thread() is not threading.main_thread():
            raise ValueError(
                "save_before_preemption needs fit to run in the main thread, which gets signals."
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        set_first_epoch(self.model, None)
        if epoch != self._progress.epoch:
            self._progress.epoch, self._progress.steps_in_epoch = epoch, 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        at = self._progress
        if not self._calls:
            self._file.restore_torch_generators()
            if self._learning_rate is not None:  # A scheduler has just run a second time for this epoch.
                self.model.optimizer.learning_rate = self._learning_rate
        elif self._calls == 1:
            self._check_data()
        if batch:  # At an epoch's first step, `on_epoch_end` has seen to it.
            self._save_if_due()
        self._calls += 1
        at.steps += self._steps_per_call
        at.steps_in_epoch += self._steps_per_call
        self._unsaved_steps += self._steps_per_call
        if at.steps_in_epoch >= self._steps_per_epoch > batch + self._steps_per_call:
            self.model.stop_training = self.model.stop_training or _END_OF_EPOCH

    def _check_data(self) -> None:
        if not self._late_start.was_read:
            raise ValueError(
                "fit's data is not from this BackupAndResume's InputFn, so it can't be continued. Write "
                "model.fit(train(), ..., callbacks=[oi.BackupAndResume(train, folder)]), with one object. "
                "If you add stages, as in train().map(...), make the callback before you call train()."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        at = self._progress
        self._check_data()
        if self.model.stop_training is _END_OF_EPOCH:
            self.model.stop_training = False
        if at.steps_in_epoch >= self._steps_per_epoch:  # Unless a callback has stopped it.
            at.epoch, at.steps_in_epoch = epoch + 1, 0
        self._save_if_due(self._options.save_freq == "epoch")

    def _save_if_due(self, is_due: bool = False) -> None:
        every = self._options.save_freq
        is_preempted = self._is_preempted
        if is_due or is_preempted or (every and isinstance(every, int) and self._unsaved_steps >= every):
            self._file.save(self.model, self._progress, writes=self._writes)
            self._unsaved_steps = 0
        if is_preempted:
            self._hand_back_signal()

    def _note_preemption(self, *_: Any) -> None:
        self._is_preempted = True

    def _hand_back_signal(self) -> None:
        """A SIGTERM that was held back now does what it would have done."""
        signal.signal(signal.SIGTERM, self._earlier_handler or signal.SIG_DFL)
        if self._is_preempted:
            self._is_preempted = False
            signal.raise_signal(signal.SIGTERM)

    def on_train_end(self, logs: Any = None) -> None:
        set_first_epoch(self.model, None)
        resuming.note_end_of_fit(self.model, self._fn, self._progress.first_step + self._progress.steps)
        self._late_start.set_all(self._fn.start_step)
        if self._options.save_before_preemption:
            self._hand_back_signal()
        if self._options.delete_checkpoint and self._writes:
            self._file.delete()
            resuming.forget(self._file.folder)
