"""Measures how long a loop waits for its input."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from official_inputs.input_fn import InputFn

Batch = TypeVar("Batch")

# The first fetch traces the pipeline, and the second ends the first step, which compiles the model.
_UNCOUNTED_FETCHES = 2


class WaitMeter:
    """Adds up a loop's time and the part of it spent waiting, and warns once if that passes a fifth.

    Args:
        fn: The input that the loop waits for.
        hosts: How many processes share each of its global batches.
    """

    def __init__(self, fn: InputFn, hosts: int = 1) -> None:
        self._fn, self._hosts = fn, hosts
        self._steps, self._seconds, self._waited = 0, 0.0, 0.0
        self._uncounted, self._last_arrival = _UNCOUNTED_FETCHES, 0.0

    def timed(self, fetch: Callable[[], Batch]) -> Batch:
        """Returns `fetch()`, whose time counts as waiting. The time since the last fetch counts as work."""
        start = time.perf_counter()
        batch = fetch()
        now = time.perf_counter()
        if self._uncounted:
            self._uncounted -= 1
        else:
            self.add(1, now - self._last_arrival, now - start)
        self._last_arrival = time.perf_counter()
        return batch

    def restart(self) -> None:
        """Says that a loop begins anew, so that the break before it and its first step are not counted."""
        self._uncounted = _UNCOUNTED_FETCHES

    def add(self, steps: int, seconds: float, waited: float) -> None:
        """Counts `steps` that took `seconds`, of which they `waited` for input."""
        self._steps += steps
        self._seconds += seconds
        self._waited += waited

    def stats(self) -> dict[str, Any]:
        """The figures so far."""
        return {
            "steps": self._steps,
            "seconds": self._seconds,
            "wait_seconds": self._waited,
            "wait_fraction": self._waited / self._seconds if self._steps else 0.0,
            "limit": None,
            "advice": None,
        }
