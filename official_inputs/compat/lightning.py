"""What Lightning doesn't tell an iterable that is no `DataLoader`, read from its frames on the stack."""

import traceback
from collections.abc import Iterator
from typing import Any

_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


def _callers() -> Iterator[Any]:
    """The fetchers and loops of Lightning that have led to this call, the innermost first."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith(_LOOPS):
            yield frame.f_locals.get("self")


def share_of_trainer() -> tuple[int, int] | None:
    """How many shares the calling `Trainer` needs, and which is this process's. None if there is no caller.

    It may differ from the process group's: under model parallelism, or in a test on one device after a `fit`.
    """
    for caller in _callers():
        if trainer := getattr(caller, "trainer", None):
            share = trainer.distributed_sampler_kwargs
            return (share["num_replicas"], share["rank"]) if share else (1, 0)
    return None


def batches_fetched_ahead() -> int:
    """How many batches the calling fetcher holds back. It does so to see the end of data with no length."""
    for caller in _callers():
        if hasattr(caller, "prefetch_batches"):
            return caller.prefetch_batches if caller.length is None else 0
    return 0


def load_skipped_states() -> None:
    """Has the calling loop load its loaders' states, which it skips in a checkpoint from an epoch's end."""
    for caller in _callers():
        states = getattr(caller, "_combined_loader_states_to_load", None)
        if states and caller._combined_loader is not None:
            caller._combined_loader_states_to_load = []
            caller._combined_loader._load_state_dicts(states)


def reenters_finished_epoch() -> bool:
    """Whether the calling loop resumes an epoch that has had all its batches. It may still ask for one."""
    for caller in _callers():
        if epoch_loop := getattr(caller, "epoch_loop", None):
            done = epoch_loop.batch_progress.current.completed
            return caller.restarting and done >= caller.trainer.num_training_batches
    return False


def _fit_loop() -> Any:
    return next((caller for caller in _callers() if hasattr(caller, "epoch_loop")), None)


def set_batches_done(count: int) -> None:
    """Sets how many batches a resumed epoch has had, if any. Lightning ends it at the loader's length."""
    if (loop := _fit_loop()) and (done := loop.epoch_loop.batch_progress.current).ready:
        more = count - done.ready
        for name in ("ready", "started", "processed", "completed"):
            setattr(done, name, getattr(done, name) + more)


def set_epoch_length(length: int) -> None:
    """Lightning asks a loader for its length only once, and would end longer epochs early."""
    loop = _fit_loop()
    is_whole = loop and isinstance(limit := loop.trainer.limit_train_batches, float) and limit == 1
    if not is_whole or len(loop._combined_loader.flattened) > 1:
        return
    if isinstance(share := loop.trainer.val_check_interval, float):
        loop.trainer.val_check_batch = max(1, int(length * share))
    loop.max_batches, loop._combined_loader.limits = length, [length]
