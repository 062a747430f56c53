"""Tells whether TensorFlow has started, and whether this process was forked since, without importing it."""

import os
import sys

_lacks_threads = False


def have_devices_started() -> bool:
    module = sys.modules.get("tensorflow.python.eager.context")
    return bool(getattr(getattr(module, "_context", None), "_initialized", False))


def _note_fork() -> None:
    global _lacks_threads
    _lacks_threads = have_devices_started()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    """Raises in such a process."""
    if _lacks_threads:
        raise RuntimeError(
            "This process was forked from one in which TensorFlow had started, so the input would hang. An "
            "InputFn or Loader needs no workers, since it reads and parses on all cores by itself: loop over "
            "it directly, with no DataLoader around it. To train on several processes, start them with "
            "torchrun, Lightning's strategy='ddp' or the start method 'spawn'."
        )
