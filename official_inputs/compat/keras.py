"""Private names of Keras 3."""

from typing import Any


def set_first_epoch(model: Any, epoch: int | None) -> None:
    """`fit` reads this after `on_train_begin`, in place of its `initial_epoch`. Keras never clears it."""
    model._initial_epoch = epoch
