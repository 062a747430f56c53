"""Holds a notice of preemption back until all hosts have agreed on a step, and the backup is written."""

import inspect
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# Asking the other hosts makes the devices wait, so it is not done at each of many quick steps.
_SECONDS_BETWEEN_POLLS = 1.0


class Hosts(NamedTuple):
    """How the hosts of a job reach each other.

    Attributes:
        gather: Takes a vector from each host, and gives every host all of them.
        barrier: Returns once every host has called it.
    """

    gather: Callable[[np.ndarray], Sequence[np.ndarray]]
    barrier: Callable[[], object]

    @classmethod
    def by_gathering(cls, gather: Callable[[np.ndarray], Sequence[np.ndarray]]) -> "Hosts":
        return cls(gather, lambda: gather(np.zeros(2, np.float32)))


class Preemption:
    """SIGTERM's handler for one `fit`. Once that is over, a signal does what it would have done."""

    def __init__(self, hosts: Hosts | None) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError(
                "save_before_preemption needs fit to run in the main thread, which gets signals."
            )
        self._hosts = hosts
        self._has_notice = False
        self._steps, self._next_poll, self._polled_at = 0, 1, time.monotonic()
        self._fit = _fit_around(inspect.currentframe())
        self._take_signal()

    def _take_signal(self) -> None:
        if isinstance(stale := signal.getsignal(signal.SIGTERM), Preemption):
            stale.close()
        self._earlier_handler = signal.signal(signal.SIGTERM, self) or signal.SIG_DFL

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._has_notice = True
        if _fit_around(frame, self._fit) != self._fit:  # No callback is told that `fit` has raised.
            self.close()

    def is_due(self, *, is_end_of_epoch: bool) -> bool:
        """Whether to save now, for a notice on any host. Every host calls it after each step."""
        if not self._hosts:
            return self._has_notice
        self._steps += 1
        if self._steps < self._next_poll and not is_end_of_epoch:
            return False
        own = np.array([self._has_notice, time.monotonic() - self._polled_at], np.float32)
        has_notice, seconds = np.max(self._hosts.gather(own), axis=0)
        # From numbers that all hosts share, so that they poll at the same step again.
        self._next_poll = min(2 * self._steps, int(self._steps * _SECONDS_BETWEEN_POLLS / max(seconds, 1e-3)))
        self._steps, self._polled_at = 0, time.monotonic()
        return bool(has_notice)

    def pass_on(self) -> None:
        """After the save, each host gets the signal, and so ends unless it had a handler that goes on."""
        if self._hosts:
            self._hosts.barrier()  # A host that ended now would take the writer with it.
        self._has_notice = True
        self.close()
        self._take_signal()

    def close(self) -> None:
        """Puts the earlier handler back, and gives it any signal that was held."""
        is_main = threading.current_thread() is threading.main_thread()  # Garbage is collected in any.
        is_installed = signal.getsignal(signal.SIGTERM) is self
        if is_main and is_installed:
            signal.signal(signal.SIGTERM, self._earlier_handler)
            if self._has_notice:
                self._has_notice = False
                signal.raise_signal(signal.SIGTERM)


def _fit_around(frame: FrameType | None, wanted: int | None = None) -> int | None:
    """Identifies the innermost running `fit`, or the `wanted` one, without keeping its frame alive."""
    fits = [id(each) for each, _ in traceback.walk_stack(frame) if each.f_code.co_name == "fit"]
    return wanted if wanted in fits else next(iter(fits), None)


def hosts_of(strategy: tf.distribute.Strategy) -> Hosts | None:
    """This job's hosts. None if there is one, or if nothing has joined them."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch.distributed")
    horovod = sys.modules.get("horovod.tensorflow")
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):

        def gather_in_strategy(own: np.ndarray) -> Any:
            values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(own[None]))
            return strategy.gather(values, axis=0).numpy()

        return Hosts.by_gathering(gather_in_strategy)
    if jax and jax.distributed.is_initialized() and jax.process_count() > 1:
        from jax.experimental import multihost_utils

        return Hosts.by_gathering(multihost_utils.process_allgather)
    if torch and torch.is_available() and torch.is_initialized():

        def gather(own: np.ndarray) -> list[Any]:
            torch.all_gather_object(gathered := [own] * torch.get_world_size(), own)
            return gathered

        # Gloo's thread frees a gather's tensors afterwards, and aborts a process that is by then exiting.
        return Hosts(gather, torch.barrier)
    return Hosts.by_gathering(horovod.allgather_object) if horovod and horovod.is_initialized() else None
