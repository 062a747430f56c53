"""Working on many files at once."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

# These threads mostly wait for the disk or the network. On object storage each holds 64 MiB.
_THREADS = 8
_PATIENCE_SECONDS = 0.05

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], stopping: threading.Event | None = None
) -> list[Result]:
    """Maps `function` over `items`. The first failure, or Ctrl-C, sets `stopping` and starts no more."""
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        futures = [pool.submit(function, item) for item in items]
        try:
            for future in concurrent.futures.as_completed(futures):
                future.result()
        except BaseException:
            if stopping:
                stopping.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


def in_threads_if_slow(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps a quick `function` over `items`, with threads only if it turns out to wait for storage."""
    results: list[Result] = []
    began, worked = time.perf_counter(), time.thread_time()
    for item in items:
        results.append(function(item))
        busy = time.thread_time() - worked
        if time.perf_counter() - began > 3 * busy + _PATIENCE_SECONDS:
            break
    return results + in_threads(function, items[len(results) :])
