"""Working on all cores, in order, with few results waiting."""

import collections
import concurrent.futures
import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = loky.cpu_count()  # It heeds a container's limit.


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES, *, ahead: int = 4
) -> Iterator[Result]:
    """`map` in threads, for a `function` that lets other threads run, as codecs and Arrow do."""
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    try:
        running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ahead * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def processes() -> Iterator[concurrent.futures.Executor]:
    """A process for each core, for work in Python. Unlike the standard pool, it runs no script anew."""
    try:
        with loky.ProcessPoolExecutor(CORES, initializer=_serve, initargs=(os.getpid(),)) as pool:
            yield pool
    except concurrent.futures.BrokenExecutor as error:
        raise ChildProcessError(
            "A process that converts was killed, probably for lack of memory. To start fewer, set "
            "LOKY_MAX_CPU_COUNT."
        ) from error


def _serve(parent: int) -> None:
    """Leaves Ctrl-C and the terminal to the parent, and ends with it. A full pipe would hold us for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
