"""What `BackupAndResume` does in one `fit`, as far as it is the same for both Keras packages.

It goes around the whole list of callbacks. So it refuses a backup before any of them has written, and saves
after all of them have acted, in whatever order they are listed.
"""

import abc
import contextlib
import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs import cluster
from official_inputs.compat.keras import surround
from official_inputs.files.access import status_if_there
from official_inputs.frameworks import resuming
from official_inputs.frameworks.callback_state import Callbacks, FitState
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.frameworks.preemption import Preemption, hosts_of
from official_inputs.input_fn import InputFn, datasets_of, is_changing, timeline_of, unchanging

# A hook of the list, which calls that of each callback.
Others = Callable[..., None]

_HOOKS = ("train_begin", "epoch_begin", "train_batch_begin", "train_batch_end", "epoch_end", "train_end")
_WAY_OUT = "To start anew, delete the backup or use another folder. To go on, pass allow_changed_input=True."


@dataclasses.dataclass
class Progress:
    """How far a `fit` has come. Its data began at `first_step`."""

    first_step: int
    steps: int = 0
    epoch: int = 0
    steps_in_epoch: int = 0


class ResumedFit(abc.ABC):
    """A subclass stores the backup of one Keras package, and makes its `fit` begin in mid-epoch."""

    def __init__(self, fn: InputFn, callback: Any, callback_list: Any) -> None:
        self._fn, self._late_start = fn, late_start_of(fn)
        self._callback, self._folder = callback, callback.backup_dir
        self._list = weakref.ref(callback_list)
        self._preemption: Preemption | None = None
        self._restored: Progress | None = None
        surround(callback_list, (f"on_{name}" for name in _HOOKS), self._call_hook)

    @abc.abstractmethod
    def _read(self) -> tuple[Progress, FitState] | None:
        """What the backup says, if there is one. It changes nothing."""

    @abc.abstractmethod
    def _load(self) -> None:
        """Loads any backup into the model."""

    @abc.abstractmethod
    def _save(self) -> None:
        """Every host calls this, since gathering the weights may take them all."""

    @abc.abstractmethod
    def _delete(self) -> None: ...

    @abc.abstractmethod
    def _begin_at(self, place: tuple[int, int] | None) -> None:
        """Sets the epoch at which `fit` begins and the steps that it has had. None takes that back."""

    @abc.abstractmethod
    def _steps_of_call(self, batch: int) -> int:
        """The steps that were just taken, given the number that `on_train_batch_end` got."""

    @property
    def _model(self) -> Any:
        return self._callback.model

    def _call_hook(self, name: str, others: Others, *arguments: Any, **keywords: Any) -> None:
        try:
            getattr(self, name)(others, *arguments, **keywords)
        except BaseException:
            self._put_handler_back()
            raise

    def on_train_begin(self, others: Others, logs: Any = None) -> None:
        params, callback_list = self._callback.params, self._list()
        assert callback_list
        if not params["steps"]:
            raise ValueError("The training data is endless. Give fit steps_per_epoch=train.steps_per_epoch.")
        self._steps_per_epoch = params["steps"]
        # One process may make the datasets of all hosts, as for a TPU.
        hosts = [context.input_pipeline_id for context in datasets_of(self._fn).values() if context]
        is_first = not hosts or 0 in hosts
        self._writes = is_first and cluster.is_first_of_framework()
        self._callbacks = Callbacks(callback_list.callbacks)
        self._unsaved_steps, self._is_first_call = 0, True
        self._restored, state = self._read() or (None, FitState())
        self._earlier_metrics = state.metrics
        if self._restored:
            self._refuse_other_input(self._restored)
        if self._callback.save_before_preemption:
            self._preemption = Preemption(hosts_of(tf.distribute.get_strategy()))
            weakref.finalize(callback_list, self._preemption.close).atexit = False  # After a failed step.
        restoring = self._callbacks.restored(state.callbacks, writes=self._writes)
        with restoring if self._restored else contextlib.nullcontext():
            others(logs)  # Among them is `load`.
        self._saved_scores = self._callbacks.best_scores()
        at = self._progress
        if self._restored:
            has_ended = self._callbacks.have_stopped()
            self._begin_at((params["epochs"], 0) if has_ended else (at.epoch, at.steps_in_epoch))
            if params.get("verbose"):
                print(f"Resuming after step {at.first_step + at.steps}, from the backup in {self._folder}.")

    def _refuse_other_input(self, at: Progress) -> None:
        if self._callback.allow_changed_input:
            return
        if not status_if_there(resuming.path_in(self._folder)):
            raise ValueError(
                f"The backup in {self._folder} has no input_fingerprint.json beside it, so it may be that of "
                f"a run on other data. {_WAY_OUT}"
            )
        resuming.resume(self._fn, self._folder, at.steps, writes=False, way_out=_WAY_OUT)

    def load(self) -> None:
        """Moves the model and the data to the backup's step, at the callback's own place in the list."""
        self._load()
        model, fn = self._model, self._fn
        at = self._progress = self._restored or Progress(0)
        if not self._restored:
            per_update = getattr(model.optimizer, "gradient_accumulation_steps", None) or 1
            counted = int(model.optimizer.iterations.numpy()) * per_update
            at.first_step = resuming.first_step_of_fit(model, fn, counted)
        step = resuming.resume(
            fn, self._folder, at.steps, at.first_step, writes=self._writes, allow_change=True
        )
        at.first_step, self._is_in_epoch = step - at.steps, at.steps_in_epoch > 0
        if left := self._restored and self._steps_left_in_epoch(step):
            at.steps_in_epoch = max(self._steps_per_epoch - left, 0)
        elif at.steps_in_epoch >= self._steps_per_epoch:  # The epochs have been made shorter.
            at.epoch, at.steps_in_epoch, self._is_in_epoch = at.epoch + 1, 0, False
        self._late_start.check(fn, step)
        # A snapshot, taken before the iterator exists: a live counter would race with the first step.
        self._late_start.set(step)

    def _steps_left_in_epoch(self, step: int) -> int | None:
        """Where a change gives an epoch other steps, and `fit`'s epochs are the data's."""
        fn, steps_done = self._fn, self._progress.steps_in_epoch
        left = is_changing(fn) and timeline_of(fn).steps_left_in_epoch(step, steps_done)
        if left and abs(unchanging(fn, step).steps_per_epoch - self._steps_per_epoch) <= 1:
            return left
        return None

    def on_epoch_begin(self, others: Others, epoch: int, logs: Any = None) -> None:
        at = self._progress
        self._begin_at(None)
        if epoch != at.epoch:
            at.epoch, at.steps_in_epoch, self._is_in_epoch = epoch, 0, False
        # In mid-epoch, a scheduler has had its turn already.
        rates = [(rate, rate.numpy()) for rate in _learning_rates(self._model)] if self._is_in_epoch else []
        if not self._is_in_epoch:
            self._earlier_metrics = []
        self._is_in_epoch = False
        others(epoch, logs)
        for rate, value in rates:
            rate.assign(value)

    def on_train_batch_begin(self, others: Others, batch: int, logs: Any = None) -> None:
        others(batch, logs)

    def on_train_batch_end(self, others: Others, batch: int, logs: Any = None) -> None:
        at, steps = self._progress, self._steps_of_call(batch)
        at.steps += steps
        at.steps_in_epoch += steps
        self._unsaved_steps += steps
        if self._is_first_call:
            self._is_first_call = False
            self._check_data()
            self._add_earlier_metrics()
        others(batch, logs)
        if at.steps_in_epoch < self._steps_per_epoch:  # A backup at an epoch's last step waits for its end.
            self._save_if_due(is_end_of_epoch=False)

    def _check_data(self) -> None:
        if not self._late_start.was_read:
            raise ValueError(
                "fit was not given the InputFn of this BackupAndResume, so its data can't be continued. "
                "Write model.fit(train(), ..., callbacks=[oi.BackupAndResume(train, folder)]), with one "
                "object. If you add stages, as in train().map(...), make the callback before you call "
                "train()."
            )

    def _add_earlier_metrics(self) -> None:
        """Metrics are sums, and Keras may make their variables only in the first step."""
        variables = _metric_variables(self._model) if self._earlier_metrics else []
        if [tuple(each.shape) for each in variables] == [each.shape for each in self._earlier_metrics]:
            for variable, earlier in zip(variables, self._earlier_metrics, strict=True):
                variable.assign(variable.numpy() + earlier)

    def on_epoch_end(self, others: Others, epoch: int, logs: Any = None) -> None:
        others(epoch, logs)
        at = self._progress
        if at.steps_in_epoch >= self._steps_per_epoch:  # Unless a callback has stopped it.
            at.epoch, at.steps_in_epoch = epoch + 1, 0
        self._save_if_due(is_end_of_epoch=True)

    def _save_if_due(self, *, is_end_of_epoch: bool) -> None:
        every, preemption = self._callback.save_freq, self._preemption
        is_due = is_end_of_epoch if every == "epoch" else self._unsaved_steps >= every
        # From an older backup, the run would replace the best model with one that it had already beaten.
        scores = self._callbacks.best_scores()
        is_preempted = preemption and preemption.is_due(is_end_of_epoch=is_end_of_epoch)
        if is_preempted or (every and (is_due or scores != self._saved_scores)):
            self._save()
            self._saved_scores = scores
        if is_due:  # Not after a best model, which perhaps only one host saves.
            self._unsaved_steps = 0
        if preemption and is_preempted:
            preemption.pass_on()

    def _state(self) -> FitState:
        variables = _metric_variables(self._model) if self._progress.steps_in_epoch else []
        return FitState(self._callbacks.state(), [np.asarray(each.numpy()) for each in variables])

    def on_train_end(self, others: Others, logs: Any = None) -> None:
        self._begin_at(None)
        others(logs)
        self._callbacks.end()
        resuming.note_end_of_fit(self._model, self._fn, self._progress.first_step + self._progress.steps)
        self._late_start.set(self._fn.start_step)
        self._put_handler_back()
        if self._callback.delete_checkpoint and self._writes:
            self._delete()
            resuming.forget(self._folder)

    def _put_handler_back(self) -> None:
        if self._preemption:
            self._preemption.close()


def _learning_rates(model: Any) -> list[Any]:
    rates = (each.learning_rate for each in getattr(model.optimizer, "optimizers", [model.optimizer]))
    return [rate for rate in rates if hasattr(rate, "assign")]


def _metric_variables(model: Any) -> list[Any]:
    return [variable for metric in model.metrics for variable in metric.variables]
