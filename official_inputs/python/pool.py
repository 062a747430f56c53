"""The worker processes that all of a program's functions and data sets share.

A library's pool would pickle each result and pass it through one thread. Here workers write straight into
the batch, which for images is several times quicker.
"""

import atexit
import concurrent.futures
import contextlib
import itertools
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from official_inputs.files.workers import CORES
from official_inputs.ops.buffers import ALIGNMENT, new_shared
from official_inputs.python.layout import ExampleLayout
from official_inputs.python.shipping import Shipped
from official_inputs.python.worker import Failure, LeafValues, Room, WorkOrder, receive, send

Result = TypeVar("Result")

# Each may hold a copy of PyTorch, and a machine often runs a trainer for each of its GPUs.
USUAL_WORKERS = min(CORES, 16)
_TRIES = 3
_SHORTEST_CHUNK_SECONDS = 0.004  # Handing one out takes about a twentieth of that.
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_KILLED = "The worker process was killed {} times on this, perhaps by a crash or for lack of memory."
# `graph_error_cause` finds what stands between these.
FAILURE_MARKS = "<<< ", " >>>"


class ExampleError(Exception):
    """The user's code has failed on an example."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.text.join(FAILURE_MARKS))


class _WorkerProcess:
    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        program = f"import sys; sys.path.append({package!r}); import {WorkOrder.__module__} as w; w.main()"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", program, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=dict.fromkeys(_ONE_THREAD, "1") | dict(os.environ),
            )
        self._loaded: dict[int, weakref.ref[Shipped]] = {}

    def load(self, needed: Sequence[Shipped]) -> None:
        for shipped in (each for each in needed if each.note.key not in self._loaded):
            gone = {key for key, reference in self._loaded.items() if reference() is None}
            self._loaded = {key: each for key, each in self._loaded.items() if key not in gone}
            send(self.connection, gone)
            send(self.connection, shipped.note, [shipped.file.fileno()])
            if failure := receive(self.connection)[0]:
                raise ValueError(f"A worker process can't load the function or the data set:\n{failure.text}")
            self._loaded[shipped.note.key] = weakref.ref(shipped)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class _Pool:
    def __init__(self, size: int) -> None:
        self.size, self._idle = size, queue.LifoQueue[_WorkerProcess]()
        self._all = [_WorkerProcess() for _ in range(size)]
        for process in self._all:
            self._idle.put(process)
        self.threads = concurrent.futures.ThreadPoolExecutor(size, "oi.python")
        atexit.register(self._end, os.getpid())

    def _end(self, owner: int) -> None:
        if os.getpid() == owner:
            for process in self._all:
                process.process.kill()
                process.process.wait()

    def exchange(self, needed: Sequence[Shipped], talk: Callable[[socket.socket], Result]) -> Result | None:
        """What `talk` makes of an idle worker. One that dies is replaced. None if several do."""
        process = self._idle.get()
        try:
            for _ in range(_TRIES):
                with contextlib.suppress(EOFError, ConnectionError):
                    process.load(needed)
                    return talk(process.connection)
                process.end()
                self._all[self._all.index(process)] = process = _WorkerProcess()
            return None
        finally:
            self._idle.put(process)


_pools: dict[tuple[int, int], _Pool] = {}
_lock = threading.Lock()


def _pool(size: int) -> _Pool:
    with _lock:
        if (key := (os.getpid(), size)) not in _pools:
            _pools[key] = _Pool(size)
        return _pools[key]


class WantedExamples(NamedTuple):
    """As in a `WorkOrder`, but `places` name a data set by its slot in the `Program`."""

    seeds: list[int]
    numbers: list[int]
    places: list[tuple[int, int]] | None = None
    values: list[Any] | None = None

    def part(self, rows: slice) -> "WantedExamples":
        return WantedExamples(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]


class Program:
    """Takes each example from one of `datasets`, if there are any, and calls `functions` on it in turn."""

    def __init__(
        self, datasets: Sequence[Shipped], functions: Sequence[Shipped], workers: int | None
    ) -> None:
        self._datasets, self._functions = datasets, functions
        self._size, self._seconds = workers or USUAL_WORKERS, 1.0  # For each example, as last seen.

    def _ask(self, examples: WantedExamples, finish: Any, files: Sequence[int] = (), **more: Any) -> Any:
        """A worker's answer, or None if it is killed again and again."""
        places = examples.places and [(self._datasets[n].note.key, index) for n, index in examples.places]
        keys = [each.note.key for each in self._functions]
        values = pickle.dumps(examples.values, 4) if examples.values else None
        request = WorkOrder(examples.seeds, examples.numbers, places, values, keys, finish, **more)

        def talk(connection: socket.socket) -> Any:
            began = time.perf_counter()
            send(connection, request, files)
            answer, _ = receive(connection)
            self._seconds = (time.perf_counter() - began) / len(examples.seeds)
            return answer

        return _pool(self._size).exchange([*self._datasets, *self._functions], talk)

    def _in_chunks(self, count: int, work: Callable[[slice], Result]) -> list[Result]:
        size = max(-(-count // self._size), int(_SHORTEST_CHUNK_SECONDS / self._seconds), 1)
        chunks = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        return list((_pool(self._size).threads.map if chunks[1:] else map)(work, chunks))

    def each(self, examples: WantedExamples, finish: Callable[[Any], Any]) -> list[Any]:
        """What `finish` makes of each example in the worker, or its `Failure`."""

        def work(rows: slice) -> list[Any]:
            if (found := self._ask(examples.part(rows), finish)) is not None:
                return found
            if rows.stop - rows.start == 1:
                return [Failure(_KILLED.format(_TRIES))]
            return [work(slice(row, row + 1))[0] for row in range(rows.start, rows.stop)]

        return [row for chunk in self._in_chunks(len(examples.seeds), work) for row in chunk]

    def columns(
        self, examples: WantedExamples, layout: ExampleLayout, *, with_values: bool = True
    ) -> list[LeafValues]:
        """The examples' leaves. Raises `ExampleError` if one fails."""
        count, size, starts = len(examples.seeds), 0, {}
        for slot, leaf in enumerate(layout.leaves):
            if with_values and leaf.row_bytes:
                starts[slot], size = size, size + -(-count * leaf.row_bytes // ALIGNMENT) * ALIGNMENT
        memory, flat = new_shared(size) if size else (None, None)

        def work(rows: slice) -> Any:
            offsets = {
                slot: start + rows.start * layout.leaves[slot].row_bytes for slot, start in starts.items()
            }
            room, files = (Room(memory.key, offsets), [memory.file.fileno()]) if memory else (None, [])
            found = self._ask(examples.part(rows), layout, files, sends_values=with_values, room=room)
            return found or Failure(_KILLED.format(_TRIES))

        # Only once all chunks are done, or a worker could go on writing to memory that is used again.
        chunks = self._in_chunks(count, work)
        if failure := next((each for each in chunks if isinstance(each, Failure)), None):
            raise ExampleError(failure)

        def column(slot: int, leaf: Any) -> LeafValues:
            if flat is not None and slot in starts:
                values = flat[starts[slot] :][: count * leaf.row_bytes].view(leaf.dtype)
            else:
                values, shapes = map(np.concatenate, zip(*(chunk[slot] for chunk in chunks), strict=True))
                if not leaf.is_fixed or not with_values:
                    return LeafValues(values, shapes)
            return LeafValues(values.reshape(count, *leaf.shape), None)

        return list(itertools.starmap(column, enumerate(layout.leaves)))
