"""What `BackupAndResume` does for a tf_keras model. The backup is that of its `BackupAndRestore`."""

import posixpath
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.compat import tf_keras as private
from official_inputs.errors import DataError
from official_inputs.files.access import status_if_there
from official_inputs.frameworks.callback_state import FitState
from official_inputs.frameworks.resumed_fit import Progress, ResumedFit

_STATE_KEY = "official_inputs/.ATTRIBUTES/py_state"


def read_backup(backup_dir: str) -> tuple[Progress, FitState] | None:
    folder = posixpath.join(backup_dir, private.FOLDER)
    if not status_if_there(posixpath.join(folder, "checkpoint")):
        return None
    try:
        checkpoint = tf.train.load_checkpoint(folder)
        steps, epoch, batch = private.counters_in(checkpoint)
        content = checkpoint.has_tensor(_STATE_KEY) and checkpoint.get_tensor(_STATE_KEY)
    except (ValueError, IndexError, RuntimeError, tf.errors.DataLossError) as error:
        raise DataError(f"{folder} can't be read as a backup: {error}. Delete it to start anew.") from None
    progress = Progress(0, steps, epoch, batch + 1) if batch >= 0 else Progress(0, steps, epoch + 1)
    return progress, FitState.from_bytes(content) if content else FitState()


class TfKerasFit(ResumedFit):
    def _read(self) -> tuple[Progress, FitState] | None:
        return read_backup(self._folder)

    def _load(self) -> None:
        import tf_keras

        model = self._model
        self._is_multi_worker = isinstance(
            model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy
        )
        # Only there does TensorFlow watch for Google Cloud's notices. Finding out can take it seconds.
        watches = self._is_multi_worker and self._callback.save_before_preemption
        self._backup = tf_keras.callbacks.BackupAndRestore(self._folder, 1, save_before_preemption=watches)
        self._backup.set_model(model)
        self._backup.on_train_begin()
        self._begin_at(None)
        private.checkpoint_of(self._backup).official_inputs = _Bytes(lambda: self._state().to_bytes())
        if self._restored:  # The fingerprint file overrules this.
            self._restored.first_step = max(0, int(model.optimizer.iterations.numpy()) - self._restored.steps)

    def _note_progress(self) -> None:
        at = self._progress
        epoch = at.epoch if at.steps_in_epoch else at.epoch - 1
        private.set_counters(self._backup, epoch, at.steps_in_epoch - 1)

    def _save(self) -> None:
        if self._writes or self._is_multi_worker:
            self._note_progress()
            private.back_up(self._backup)

    def _save_if_due(self, *, is_end_of_epoch: bool) -> None:
        if private.watches_google_cloud(self._backup):
            self._note_progress()
            private.back_up_if_google_cloud_preempts(self._backup)
        super()._save_if_due(is_end_of_epoch=is_end_of_epoch)

    def _delete(self) -> None:
        private.delete_backup(self._backup)

    def _begin_at(self, place: tuple[int, int] | None) -> None:
        private.set_first_step(self._model, place)

    def _steps_of_call(self, batch: int) -> int:
        return batch + 1 - self._progress.steps_in_epoch


class _Bytes(tf.train.experimental.PythonState):
    """Puts bytes into a checkpoint. They are read from there before it is restored."""

    def __init__(self, content: Callable[[], bytes]) -> None:
        self._content = content

    def serialize(self) -> bytes:
        return self._content()

    def deserialize(self, string_value: Any) -> None:
        pass
