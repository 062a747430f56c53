"""What `BackupAndResume` does for a Keras 3 model on any backend, and its file (docs/formats.md).

Keras 3 can only start at an epoch's beginning. So the data starts at the restored step, and the first epoch
is ended once it has taken the steps that it had left.
"""

import contextlib
import dataclasses
import os
import posixpath
import tempfile
import zipfile
from collections.abc import Iterator
from typing import Any

import h5py
import keras
import numpy as np

from official_inputs.compat.keras import set_first_epoch
from official_inputs.errors import DataError
from official_inputs.files.access import atomic_path, entries_of, is_scratch_of, status_if_there
from official_inputs.files.storage import gfile, is_remote
from official_inputs.frameworks.callback_state import FitState
from official_inputs.frameworks.resumed_fit import Others, Progress, ResumedFit

BACKUP_VERSION = 1
_NAME = "backup.weights.h5"
_GROUP = "official_inputs"

# As `stop_training`, it ends the loop of steps. Unlike True, we can take it back without undoing another's.
_END_OF_EPOCH = "this epoch has had its steps"


# A Keras 3 backup: one weights file that also holds how far `fit` had come (docs/formats.md). Being one file,
# it is replaced in one move, so a kill in mid-save leaves the last backup whole.


class BackupFile:
    def __init__(self, folder: str) -> None:
        self.folder, self.path = folder, posixpath.join(folder, _NAME)
        self._torch_states: dict[str, np.ndarray] = {}

    def save(self, model: keras.Model, progress: Progress, state: FitState, *, writes: bool) -> None:
        """Every process calls this, since gathering sharded weights takes them all. One `writes`."""
        with self._staged(writes) as path:
            model.save_weights(path)
            with h5py.File(path, "r+") as file:
                own = file.create_group(_GROUP)
                own.attrs.update(version=BACKUP_VERSION, **vars(progress))
                own["state"] = np.frombuffer(state.to_bytes(), np.uint8)
                for number, seed in enumerate(_seeds_of(model)):
                    own[f"seeds/{number}"] = keras.ops.convert_to_numpy(seed)
                for name, generator in _torch_generators().items():
                    own[f"torch/{name}"] = generator.get_state().numpy()

    @contextlib.contextmanager
    def _staged(self, writes: bool) -> Iterator[str]:
        """A local path with the ending that Keras insists on. The file then becomes the backup."""
        if not writes or is_remote(self.path):
            with tempfile.TemporaryDirectory() as folder:
                yield (local := os.path.join(folder, _NAME))
                if writes:
                    with atomic_path(self.path) as hidden:
                        gfile().copy(local, hidden)
            return
        os.makedirs(self.folder, exist_ok=True)
        yield (hidden := os.path.join(self.folder, f".{_NAME}"))
        with open(hidden, "r+b") as file:
            os.fsync(file.fileno())  # A preemption may take the machine, and its caches with it.
        os.replace(hidden, self.path)

    def read(self) -> tuple[Progress, FitState] | None:
        """What the backup says besides its weights, if there is one."""
        if not status_if_there(self.path):
            return None
        self._local = self.path
        if is_remote(self.path):
            self._download = tempfile.TemporaryDirectory()
            self._local = os.path.join(self._download.name, _NAME)
            gfile().copy(self.path, self._local)
        try:
            with h5py.File(self._local) as file:
                own = file[_GROUP]
                if own.attrs["version"] > BACKUP_VERSION:
                    raise DataError(f"{self.path} is from a newer release. Upgrade official_inputs.")
                self._torch_states = {name: state[()] for name, state in own.get("torch", {}).items()}
                self._seeds = [own[f"seeds/{number}"][()] for number in range(len(own.get("seeds", ())))]
                return (
                    Progress(*(int(own.attrs[field.name]) for field in dataclasses.fields(Progress))),
                    FitState.from_bytes(own["state"][()].tobytes()) if "state" in own else FitState(),
                )
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise DataError(
                f"{self.path} can't be read as a backup: {error}. Delete it to start anew."
            ) from None

    def load(self, model: keras.Model) -> None:
        """Loads the backup that was `read` into `model`."""
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        try:
            model.load_weights(self._local)
            for variable, seed in zip(_seeds_of(model), self._seeds, strict=True):
                variable.assign(seed.astype(variable.dtype))
        except ValueError as error:
            raise ValueError(
                f"{self.path} is the backup of another model. Give each run a folder of its own, or "
                f"delete the file to start anew. Loading it gave: {error}"
            ) from None
        if self._local != self.path:
            self._download.cleanup()

    def restore_torch_generators(self) -> None:
        """Call it just before the first step: starting the data's iterator draws from them."""
        for name, generator in _torch_generators().items():
            if name in self._torch_states:
                import torch

                generator.set_state(torch.from_numpy(self._torch_states[name]))

    def delete(self) -> None:
        """Also removes what a kill in mid-save has left, and nothing else."""
        if status_if_there(self.folder):
            for name in entries_of(self.folder):
                if name in (_NAME, f".{_NAME}") or is_scratch_of(_NAME, name):
                    gfile().remove(posixpath.join(self.folder, name))


def _seeds_of(model: keras.Model) -> list[keras.Variable]:
    """The state of dropout and other random layers, which Keras leaves out of its files."""
    return [each for each in model.variables if each.name == "seed_generator_state"]


def _torch_generators() -> dict[str, Any]:
    """PyTorch's own, which dropout with no seed uses there.

    They are named by their seed, so that a process that was seeded differently keeps its own.
    """
    if keras.backend.backend() != "torch":
        return {}
    import torch

    found = {"cpu": torch.default_generator}
    if torch.cuda.is_initialized():
        found["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
    return {f"{device}_{generator.initial_seed()}": generator for device, generator in found.items()}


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
