"""Where Keras 3's `fit` gets its batches, on JAX and PyTorch. It tells no callback."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any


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
