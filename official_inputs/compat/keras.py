"""Private names of Keras 3, and those that tf_keras shares with it. Neither is imported here."""

import functools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

_SAVING = ("best", "epochs_since_last_save", "_batches_seen_since_last_saving", "_total_batches_seen")
# The attributes in which Keras's callbacks keep what has happened. Not every version has each.
CALLBACK_STATE = {
    "EarlyStopping": ("best", "best_epoch", "best_weights", "wait", "stopped_epoch"),
    "History": ("epoch", "history"),
    "ModelCheckpoint": (*_SAVING, "_last_batch_seen"),
    "OrbaxCheckpoint": (*_SAVING, "_last_batch_seen"),
    "ReduceLROnPlateau": ("best", "wait", "cooldown_counter"),
    "SwapEMAWeights": ("_ema_weights_in_model",),
    "TensorBoard": ("_global_train_batch",),
}


def keras_classes_of(value: Any) -> list[str]:
    """The names of the classes of either Keras that `value` is an instance of."""
    return [
        base.__name__ for base in type(value).__mro__ if base.__module__.startswith(("keras.", "tf_keras."))
    ]


def callers() -> Iterator[FrameType]:
    """The running functions, from the innermost outwards."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def set_first_epoch(model: Any, epoch: int | None) -> None:
    """Keras 3's `fit` reads this after `on_train_begin`, in place of `initial_epoch`. It never clears it."""
    model._initial_epoch = epoch


def calling_callback_list() -> Any:
    """The `CallbackList` that is calling `set_model`, or None. Keras tells no callback of the others."""
    for frame in callers():
        if frame.f_code.co_name == "set_model":
            owner = frame.f_locals.get("self")
            if "CallbackList" in keras_classes_of(owner):
                return owner
    return None


def surround(callback_list: Any, hooks: Iterable[str], around: Callable[..., None]) -> None:
    """Makes each of one list's `hooks` call `around(name, original, *arguments)`, in the thread of `fit`."""
    owner = weakref.proxy(callback_list)  # With no cycle, the list is freed as soon as its `fit` is.
    for name in hooks:
        original = functools.partial(getattr(type(callback_list), name), owner)
        setattr(callback_list, name, functools.partial(around, name, original))


def wrap_batches_of_calling_fit(wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> None:
    """Makes the `fit` that is calling read `wrap(iterator)` in place of each iterator that it makes."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_locals:
            epochs = frame.f_locals["epoch_iterator"]
            break
    else:
        raise ValueError("On JAX and PyTorch, InputTimer works only as a callback of Keras's own fit.")
    original = epochs._get_iterator
    epochs._get_iterator = lambda: wrap(iter(original()))
