"""Working on all cores or on many files at once, in order, with few results waiting."""

import collections
import concurrent.futures
import contextlib
import contextvars
import functools
import itertools
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import loky

from official_inputs.files.spreading import has_cluster, is_cluster_task, spread

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = loky.cpu_count()  # It heeds a container's limit.
_MOST_RESTARTS = 2
_CHUNK_ITEMS, _CHUNK_BYTES, _CHUNKS_TO_COUNT = 128, 2**20, 64
# Fewer are done before processes would have started. Threads do for large ones, whose codecs take the time.
_ITEMS_FOR_PROCESSES = 500

# These threads mostly wait for the disk or the network. On object storage each holds 64 MiB.
_THREADS = 8
_PATIENCE_SECONDS = 0.05


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES, *, ahead: int = 4
) -> Generator[Result, None, None]:
    """`map` in threads.

    Args:
        function: It has to let other threads run, as codecs and Arrow do.
        items: They are taken only as they are needed.
        threads: How many calls run at once.
        ahead: How many items may wait for each thread.

    Returns:
        The results, in the order of `items`.
    """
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


class Processes:
    """A process for each core, for work in Python. Unlike the standard pool, it runs no script anew.

    If one dies, half as many start, since memory is the usual cause, and the work under way is done again.
    """

    def __init__(self) -> None:
        self._lock, self._restarts = threading.Lock(), 0
        self._pool = self._new_pool()

    def _new_pool(self) -> concurrent.futures.Executor:
        count = max(1, CORES >> self._restarts)
        return loky.ProcessPoolExecutor(count, initializer=serve_parent, initargs=(os.getpid(),))

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """The result of the call in one of the processes. Several threads may wait here."""
        while True:
            pool = self._pool
            try:
                return pool.submit(function, *arguments).result()
            except concurrent.futures.BrokenExecutor as error:
                with self._lock:
                    if pool is not self._pool:  # Another thread has replaced it.
                        continue
                    if self._restarts == _MOST_RESTARTS:
                        raise ChildProcessError(
                            "A process that converts was killed, probably for lack of memory. To start "
                            "fewer, set LOKY_MAX_CPU_COUNT."
                        ) from error
                    self._restarts += 1
                    self._pool = self._new_pool()

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()


_kept = contextvars.ContextVar[Processes | None]("kept", default=None)


@contextlib.contextmanager
def keeping_processes() -> Iterator[None]:
    """Within it, one `parallel_map` after another uses the same processes, which start on first use."""
    with Processes() as pool:
        token = _kept.set(pool)
        try:
            yield
        finally:
            _kept.reset(token)


def serve_parent(parent: int) -> None:
    """Leaves Ctrl-C and the terminal to the parent, and ends with it. A full pipe would hold us for ever."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    count: int | None,
    size_of: Callable[[Item], int],
    finish: Callable[[list[Item], list[Result]], list[Result]] = lambda _, results: results,
) -> Iterator[Result]:
    """`map` on all cores, for work on images. It reads only a little ahead.

    Args:
        function: It has to be one that can be pickled.
        items: They are handed out in chunks of about a megabyte.
        count: About how many there are, if that is known. From 500 on, processes do the work.
        size_of: An item's bytes.
        finish: Goes over each chunk's results in a thread of this process, as TensorFlow has to.
    """
    if has_cluster():
        for chunk, results in spread(functools.partial(_with_results, function), _chunks(items, size_of)):
            yield from finish(chunk, results)
        return
    if is_cluster_task.get():  # The cluster has a worker for each core, and those may start no processes.
        count = 0
    if count is None:
        items = iter(items)
        first = list(itertools.islice(_chunks(items, size_of), _CHUNKS_TO_COUNT))
        count, items = sum(map(len, first)), itertools.chain(*first, items)
    kept = _kept.get() if count >= _ITEMS_FOR_PROCESSES else None
    with Processes() if count >= _ITEMS_FOR_PROCESSES and not kept else contextlib.nullcontext(kept) as pool:

        def work(chunk: list[Item]) -> list[Result]:
            return finish(chunk, pool.run(_each, function, chunk) if pool else _each(function, chunk))

        # While one thread finishes a chunk, another keeps a process busy.
        chunks = in_parallel(work, _chunks(items, size_of), 2 * CORES if pool else CORES)
        with contextlib.closing(chunks):
            yield from itertools.chain.from_iterable(chunks)


def _each(function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    return list(map(function, items))


def _with_results(function: Callable[[Item], Result], items: list[Item]) -> tuple[list[Item], list[Result]]:
    return items, _each(function, items)


def _chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    return in_chunks(items, _CHUNK_ITEMS, _CHUNK_BYTES, size_of)


def in_chunks(
    items: Iterable[Item], most_items: int, most_bytes: int, size_of: Callable[[Any], int] = len
) -> Iterator[list[Item]]:
    """Lists of `items`, each of which ends as soon as it has reached one of the two limits."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == most_items or size >= most_bytes:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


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
