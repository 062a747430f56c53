"""Private names of tf_keras's `BackupAndRestore`."""

import types
from typing import Any

import tensorflow as tf

# The subfolder with the checkpoints, and the names in them.
FOLDER = "chief"
_COUNTERS = ("train_counter", "ckpt_saved_epoch", "ckpt_saved_batch")


def counters_in(checkpoint: Any) -> list[int]:
    """From a checkpoint's reader: the steps of its `fit`, the epoch, and the last step done in that."""
    return [int(checkpoint.get_tensor(f"{name}/.ATTRIBUTES/VARIABLE_VALUE")) for name in _COUNTERS]


def set_counters(callback: Any, epoch: int, batch: int) -> None:
    callback._training_state._ckpt_saved_epoch.assign(epoch)
    callback._training_state._ckpt_saved_batch.assign(batch)


def checkpoint_of(callback: Any) -> tf.train.Checkpoint:
    return callback._training_state.write_checkpoint_manager.checkpoint


def back_up(callback: Any) -> None:
    callback._training_state.back_up(epoch=None)


def watches_google_cloud(callback: Any) -> bool:
    """Whether TensorFlow polls that cloud's own notices of preemption, which are no signals."""
    return bool(callback._training_state._enable_save_before_preemption)


def back_up_if_google_cloud_preempts(callback: Any) -> None:
    callback._training_state.backup_if_preempted()


def delete_backup(callback: Any) -> None:
    callback._training_state.delete_backup()


def set_first_step(model: Any, place: tuple[int, int] | None) -> None:
    """`fit` asks this after `on_train_begin` for its first epoch, and the first step in that."""
    answer = types.SimpleNamespace(maybe_load_initial_counters_from_ckpt=lambda *_, **__: place)
    model._training_state = answer if place else None
