"""Working on all cores, in order, with few results waiting."""

import collections
import concurrent.futures
import contextlib
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = loky.cpu_count()  # It heeds a container's limit.
# Processes whose parent was killed end after so long.
_IDLE_SECONDS = 20


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES
) -> Iterator[Result]:
    """`map` in threads, for a `function` that lets other threads run, as codecs and Arrow do."""
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def processes() -> Iterator[concurrent.futures.Executor]:
    """A process for each core, for work in Python. Unlike the standard pool, it runs no script anew."""
    with loky.ProcessPoolExecutor(CORES, timeout=_IDLE_SECONDS, initializer=_leave_ctrl_c_to_parent) as pool:
        yield pool


def _leave_ctrl_c_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
