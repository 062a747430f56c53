"""What `BackupAndResume` does for a Keras 3 model, on any backend.

Keras 3 can only start at an epoch's beginning. So the data starts at the restored step, and the first epoch
is ended once it has taken the steps that it had left.
"""

from typing import Any

import keras

from official_inputs.compat.keras import set_first_epoch
from official_inputs.frameworks.callback_state import FitState
from official_inputs.frameworks.keras_file import BackupFile
from official_inputs.frameworks.resumed_fit import Others, Progress, ResumedFit

# As `stop_training`, it ends the loop of steps. Unlike True, we can take it back without undoing another's.
_END_OF_EPOCH = "this epoch has had its steps"


class KerasFit(ResumedFit):
    @property
    def _model(self) -> Any:
        """Read it seldom: on JAX, Keras 3's class of callbacks copies the training state back into it."""
        plain = keras.callbacks.Callback()  # Ours may have tf_keras's class as its base.
        plain.set_model(self._callback.model)
        return plain.model

    def on_train_begin(self, others: Others, logs: Any = None) -> None:
        if self._fn.num_steps is not None:
            raise ValueError(
                "Keras 3 starts a finite dataset again when it ends, which can't be resumed. Leave out the "
                "InputFn's epochs, and give fit epochs= and steps_per_epoch=train.steps_per_epoch."
            )
        if not self._model.built:
            raise ValueError(
                "BackupAndResume needs a model that is built, to restore into. Begin it with keras.Input, "
                "or call it on a batch before fit."
            )
        self._file, self._steps_per_call = BackupFile(self._folder), self._model.steps_per_execution
        super().on_train_begin(others, logs)

    def _read(self) -> tuple[Progress, FitState] | None:
        return self._file.read()

    def _load(self) -> None:
        if self._restored:
            self._file.load(self._model)

    def _save(self) -> None:
        self._file.save(self._model, self._progress, self._state(), writes=self._writes)

    def _delete(self) -> None:
        self._file.delete()

    def _begin_at(self, place: tuple[int, int] | None) -> None:
        set_first_epoch(self._model, place[0] if place else None)

    def _steps_of_call(self, batch: int) -> int:
        return self._steps_per_call

    def on_epoch_begin(self, others: Others, epoch: int, logs: Any = None) -> None:
        super().on_epoch_begin(others, epoch, logs)
        self._skipped = self._progress.steps_in_epoch  # Callbacks get the numbers of an unbroken run.

    def on_train_batch_begin(self, others: Others, batch: int, logs: Any = None) -> None:
        others(self._skipped + batch, logs)
        if self._is_first_call:
            self._file.restore_torch_generators()

    def on_train_batch_end(self, others: Others, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(others, self._skipped + batch, logs)
        if self._skipped and self._progress.steps_in_epoch >= self._steps_per_epoch:
            self._model.stop_training = self._model.stop_training or _END_OF_EPOCH

    def on_epoch_end(self, others: Others, epoch: int, logs: Any = None) -> None:
        if self._model.stop_training is _END_OF_EPOCH:
            self._model.stop_training = False
        super().on_epoch_end(others, epoch, logs)
