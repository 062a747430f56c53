"""Private names of tf_keras's `BackupAndRestore`."""

from typing import Any


def steps_in_this_fit(model: Any) -> int:
    """The optimizer's count won't do: it starts again after `compile`, and spans several `fit` calls."""
    return int(model._train_counter.numpy())


def note_last_batch(callback: Any, batch: int) -> None:
    """With `steps_per_execution`, Keras would store the first step of a call as the last one done."""
    callback._training_state._ckpt_saved_batch.assign(batch)


def allow_another_fit(model: Any) -> None:
    """Keras deletes this attribute, and a later `fit` with no backup then fails."""
    model._training_state = None


class CallbackTraits:
    """What tf_keras asks of a callback that stands in for its `BackupAndRestore`."""

    save_freq: Any
    _supports_tf_logs = True  # Otherwise each step would wait for its logs.
    _chief_worker_only = False

    def _implements_train_batch_hooks(self) -> bool:
        return self.save_freq != "epoch"
