"""`BackupAndResume`: one callback for both Keras packages. The model decides which does the work."""

import os
import sys
from typing import Any

import keras

from official_inputs.compat.bases import inherit_once_imported
from official_inputs.compat.tf_keras import CallbackTraits
from official_inputs.errors import as_int
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.frameworks.resuming import BackupOptions
from official_inputs.input_fn import InputFn, pipeline_of


class _KerasCallback(keras.callbacks.BackupAndRestore):
    """Gives the hooks that do nothing. tf_keras's class also serves Keras 3, but not the other way round."""


inherit_once_imported(_KerasCallback, "tf_keras.callbacks.BackupAndRestore")


class BackupAndResume(CallbackTraits, _KerasCallback):
    """Backs up a model while it trains, and after a restart continues it and `fn` at that very step.

    It is Keras's `BackupAndRestore` with the data added, for tf_keras and for Keras 3 on TensorFlow, JAX and
    PyTorch. It resumes in mid-epoch too, on the same or another number of hosts. The model has to be built.
    The first situation that applies decides where the data starts:

    | Situation | The data starts at |
    | --- | --- |
    | There is a backup | The step that it had reached at the backup |
    | `fn` has a `start_step` above 0, other than in this model's last `fit` | That `start_step` |
    | The model has had a `fit` with this callback, even before a new `compile` | Where that `fit` ended |
    | Otherwise | The optimizer's step count, which is 0 for a new model |

    If the input has changed since the backup, a warning says how, and the run goes on. In training through a
    `Service` that doesn't keep the order, the data continues near the step, not exactly at it.

    **With Keras 3:**

    - It needs an endless `InputFn` (leave out its `epochs`) and `steps_per_epoch`. Otherwise it raises.
    - It restores the weights, the optimizer with its learning rate, the state of dropout and other random
      layers, the epoch and the step. It doesn't restore other callbacks' state, such as `EarlyStopping`'s
      patience. A resumed epoch's training metrics cover only the steps that were left.
    - A kill in mid-save leaves the backup before it, whole.
    - Put it after other callbacks, so that a backup has what they did at the epoch's end.
    - With stages of your own, as in `train().map(...)`, make it before you call `train()`, or it raises.
    - With `steps_per_execution`, Keras rounds each epoch up to whole executions, and so does the step count.
    - Of several processes, the first writes the backup.

    Args:
        fn: The training `InputFn`: the same object that `fit` is given, or for Keras 3 that made its dataset.
        backup_dir: A folder for this run alone, which all hosts can read.
        save_freq: "epoch", a number of steps, or False for backups before a preemption only.
        delete_checkpoint: Whether to delete the backup when `fit` ends.
        save_before_preemption: Whether to back up on a notice of preemption. For Keras 3 that is SIGTERM,
            which is held back until the running step is done and saved.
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
        if not save_freq and not save_before_preemption:
            raise ValueError("With save_freq=False and no save_before_preemption, nothing would be saved.")
        pipeline_of(fn).facts()  # Refuses a source that can't resume.
        super().__init__(os.fspath(backup_dir))
        self.save_freq, self.delete_checkpoint = save_freq, delete_checkpoint
        self.save_before_preemption = save_before_preemption
        self._fn = fn
        late_start_of(fn)

    @property
    def async_safe(self) -> bool:
        """Lets Keras 3 go on without waiting for a step's logs. Its backup has no work at a step's end."""
        return type(self).on_train_batch_end is BackupAndResume.on_train_batch_end

    def on_train_begin(self, logs: Any = None) -> None:
        options = BackupOptions(
            os.fspath(self.backup_dir), self.save_freq, self.delete_checkpoint, self.save_before_preemption
        )
        if isinstance(self.model, getattr(sys.modules.get("tf_keras"), "Model", ())):
            from official_inputs.frameworks.tf_keras import TfKerasBackup

            self._backup: Any = TfKerasBackup(self._fn, options)
        else:
            from official_inputs.frameworks.keras import KerasBackup

            self._backup = KerasBackup(self._fn, options)
        self._backup.set_model(self.model)
        self._backup.set_params(self.params)
        self._backup.on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._backup.on_epoch_begin(epoch, logs)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._backup.on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._backup.on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._backup.on_epoch_end(epoch, logs)

    def on_train_end(self, logs: Any = None) -> None:
        self._backup.on_train_end(logs)
