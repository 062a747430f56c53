"""Notices a process that was forked after TensorFlow had started, and so lacks its threads."""

import os

from tensorflow.python.eager import context

_lacks_threads = False


def _note_fork() -> None:
    global _lacks_threads
    _lacks_threads = bool(getattr(context.context_safe(), "_initialized", False))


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
