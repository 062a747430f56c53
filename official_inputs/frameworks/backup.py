"""`BackupAndResume`: one callback for both Keras packages. The model decides which does the work."""

import contextlib
import os
import sys
from typing import Any

import keras

from official_inputs.compat.bases import inherit_once_imported
from official_inputs.compat.keras import calling_callback_list
from official_inputs.errors import DataError, as_int
from official_inputs.files.access import status_if_there
from official_inputs.frameworks import resuming
from official_inputs.frameworks.keras import BackupFile, KerasFit
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.frameworks.resumed_fit import ResumedFit
from official_inputs.frameworks.tf_keras import TfKerasFit, read_backup
from official_inputs.input_fn import InputFn, pipeline_of


class _BackupBase(keras.callbacks.Callback):
    """Gives the hooks that do nothing. tf_keras's class also serves Keras 3, but not the other way round."""


inherit_once_imported(_BackupBase, "tf_keras.callbacks.Callback")


class BackupAndResume(_BackupBase):
    """Backs up a model while it trains, and after a restart continues it and `fn` at that very step.

    It takes the place of Keras's `BackupAndRestore`, in tf_keras and in Keras 3 on TensorFlow, JAX and
    PyTorch. It resumes in mid-epoch too, on the same or another number of hosts. The model has to be built.
    The first situation that applies decides where the data starts:

    | Situation | The data starts at |
    | --- | --- |
    | There is a backup | The step that it had reached at the backup |
    | `fn` has a `start_step` above 0, other than in this model's last `fit` | That `start_step` |
    | The model has had a `fit` with this callback, even before a new `compile` | Where that `fit` ended |
    | Otherwise | The optimizer's step count, which is 0 for a new model |

    It restores the weights, the optimizer with its learning rate, the epoch, the step and the metrics of the
    running epoch. Keras's own callbacks, and subclasses of them, go on as in an unbroken run, in whatever
    order they are listed: `ModelCheckpoint`, `OrbaxCheckpoint`, `EarlyStopping`, `ReduceLROnPlateau`,
    `LearningRateScheduler`, `SwapEMAWeights`, `CSVLogger`, `TensorBoard` and `History`. Attributes that your
    own callbacks add are not saved.

    - A new batch size, new weights of a `Mix` and added records are [changes at the backup's
      step](docs/guides/change-a-run.md#let-a-resume-make-the-change), which `fn` has from then on. A backup
      of any other input is refused before anything is loaded, written or deleted.
    - A kill in mid-save leaves the backup before it, whole.
    - Of several processes, the first writes the backup. All of them need the callback.
    - With stages of your own, as in `train().map(...)`, make it before you call `train()`, or it raises.
    - Through a `Service` that doesn't keep the order, the data continues near the step, not exactly at it.

    **With Keras 3:**

    - It needs an endless `InputFn` (leave out its `epochs`) and `steps_per_epoch`. Otherwise it raises.
    - It also restores the state of dropout and other random layers.
    - With `steps_per_execution`, Keras rounds each epoch up to whole executions, and so does the step count.

    Args:
        fn: The training `InputFn`: the same object that `fit` is given, or for Keras 3 that made its dataset.
        backup_dir: A folder for this run alone, which all hosts can read.
        save_freq: "epoch", a number of steps, or False for backups before a preemption only. Unless it is
            False, there is also a backup whenever `ModelCheckpoint` has saved a new best model.
        delete_checkpoint: Whether to delete the backup when `fit` ends.
        save_before_preemption: Whether to back up on SIGTERM, which is held back until the running step is
            done and saved. Processes that JAX, `torch.distributed`, `MultiWorkerMirroredStrategy` or Horovod
            has joined agree on a step about a second after any of them gets it, and then all get the signal.
        allow_changed_input: Goes on from a backup although the input has changed in another way, or can't be
            compared. In the running epoch, some examples may then come twice and others not at all.
    """

    def __init__(
        self,
        fn: InputFn,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        delete_checkpoint: bool = True,
        save_before_preemption: bool = False,
        *,
        allow_changed_input: bool = False,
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
        super().__init__()
        self.backup_dir, self.save_freq = os.fspath(backup_dir), save_freq
        self.delete_checkpoint, self.save_before_preemption = delete_checkpoint, save_before_preemption
        self.allow_changed_input = allow_changed_input
        self._fn = fn
        self._fit: ResumedFit | None = None
        # Keras has its dataset before it restores, so any change to the input has to be made now.
        with contextlib.suppress(DataError, ValueError):  # `fit` names what is wrong.
            if steps := _steps_of_backup(self.backup_dir):
                resuming.resume(fn, self.backup_dir, steps, writes=False)
        late_start_of(fn)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if not (callback_list := calling_callback_list()):
            return
        if sum(isinstance(each, BackupAndResume) for each in callback_list.callbacks) > 1:
            raise ValueError("There is more than one BackupAndResume among the callbacks. Keep one.")
        if isinstance(model, getattr(sys.modules.get("tf_keras"), "Model", ())):
            self._fit = TfKerasFit(self._fn, self, callback_list)
        else:
            self._fit = KerasFit(self._fn, self, callback_list)

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._fit:
            raise ValueError("BackupAndResume works in fit's callbacks=, or in a CallbackList with a model.")
        self._fit.load()


def _steps_of_backup(folder: str) -> int:
    """The steps that the `fit` of either package's backup had taken, or 0 if there is none."""
    if not status_if_there(resuming.path_in(folder)):
        return 0
    found = BackupFile(folder).read() or read_backup(folder)
    return found[0].steps if found else 0
