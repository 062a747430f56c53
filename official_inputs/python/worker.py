"""A worker process: it takes examples from data sets, calls functions on them, and sends the results."""

import contextlib
import inspect
import mmap
import os
import pickle
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_inputs.files.workers import serve_parent
from official_inputs.python import seeding
from official_inputs.python.layout import ExampleLayout
from official_inputs.python.shipping import Note, loaded

_EXTRAS = ("rng", "record_id")
_MOST_MAPPED = 12


class Room(NamedTuple):
    """Where in some shared memory the rows of each leaf go, by its slot. The memory's file comes with it."""

    key: int
    offsets: dict[int, int]


class LeafValues(NamedTuple):
    """A leaf's values for some examples. If they have `shapes`, they lie end to end in a vector."""

    values: np.ndarray
    shapes: np.ndarray | None


class WorkOrder(NamedTuple):
    """Some examples to make. Each has a seed and a number, and either a place in a data set or a value.

    Attributes:
        places: Pairs of the key of a shipped data set, and an index into it.
        values: A pickled list.
        functions: The keys of shipped functions, which are called in turn.
        finish: Makes what is sent back of each example, or is an `ExampleLayout`, to send columns.
        sends_values: With an `ExampleLayout`, False sends only the shapes.
    """

    seeds: list[int]
    numbers: list[int]
    places: list[tuple[int, int]] | None
    values: bytes | None
    functions: Sequence[int]
    finish: Callable[[Any], Any] | ExampleLayout
    sends_values: bool = True
    room: Room | None = None


class Failure(NamedTuple):
    """In the place of an example. `text` is the user's own traceback."""

    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        own = os.path.dirname(__file__)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith(own):
            frames = frames.tb_next
        return cls("".join(traceback.format_exception(type(error), error, frames)).strip())


def send(connection: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    content = pickle.dumps(message, 5)
    socket.send_fds(connection, [len(content).to_bytes(8, "little")], descriptors)
    connection.sendall(content)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    head, descriptors, _, _ = socket.recv_fds(connection, 8, 1)
    if len(head) < 8:
        raise EOFError
    view = memoryview(content := bytearray(int.from_bytes(head, "little")))
    while len(view):
        if not (count := connection.recv_into(view, 0, socket.MSG_WAITALL)):
            raise EOFError
        view = view[count:]
    return pickle.loads(content), descriptors


class _Loaded:
    """A data set or a function.

    Attributes:
        generators: Those that it is known to draw from. Seeding the others would only cost time.
        transforms: What it holds that has a generator of its own.
        takes_batches: Whether its `__getitems__` may be used.
    """

    def __init__(self, value: Any) -> None:
        self.value, self.transforms = value, seeding.transforms_in(value)
        self.generators: set[seeding.Generator] = set()
        self.takes_batches = hasattr(value, "__getitems__") and not self.transforms
        parameters: Any = {}
        with contextlib.suppress(TypeError, ValueError):  # A data set, or a function with no signature.
            parameters = inspect.signature(value).parameters
        self._extras = [name for name in _EXTRAS if name in parameters]
        needed = [p for name, p in parameters.items() if name not in _EXTRAS and p.default is p.empty]
        self._spreads = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in needed) > 1

    def call(self, example: Any, seed: int, stage: int, number: int) -> Any:
        arguments = example if self._spreads and isinstance(example, tuple) else (example,)
        if not self._extras:
            return self.value(*arguments)
        extras = {
            name: np.random.default_rng([seed, stage]) if name == "rng" else number for name in self._extras
        }
        return self.value(*arguments, **extras)


class _Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._loaded = connection, dict[int, _Loaded]()
        self._memories: dict[int, mmap.mmap] = {}

    def serve(self) -> None:
        while True:
            message, descriptors = receive(self._connection)
            if isinstance(message, WorkOrder):
                self._answer(message, descriptors)
            elif isinstance(message, Note):
                send(self._connection, self._load(message, descriptors[0]))
            else:  # The keys of what is no longer needed.
                self._loaded = {key: each for key, each in self._loaded.items() if key not in message}

    def _load(self, note: Note, descriptor: int) -> Failure | None:
        try:
            self._loaded[note.key] = _Loaded(loaded(note, descriptor))
        except Exception as error:
            return Failure.of(error)
        finally:
            os.close(descriptor)
        return None

    def _answer(self, request: WorkOrder, descriptors: list[int]) -> None:
        memory = self._memory(request.room.key, descriptors[0]) if request.room else None
        keys = {*request.functions, *(key for key, _ in request.places or ())}
        used = [self._loaded[key] for key in keys]
        while True:
            columns = _BatchWriter(request, memory) if isinstance(request.finish, ExampleLayout) else None
            generators, before = set().union(*(each.generators for each in used)), seeding.states()
            rows = self._rows(request, columns.add if columns else request.finish, generators)  # type: ignore[arg-type]
            if not (unseeded := seeding.drawn_since(before) - generators):
                break
            for each in used:
                each.generators |= unseeded
        failure = next((row for row in rows if isinstance(row, Failure)), None)
        send(self._connection, (failure or columns.others()) if columns else rows)

    def _memory(self, key: int, descriptor: int) -> mmap.mmap:
        """Mapping it anew would cost a page fault for each 4 KiB."""
        self._memories[key] = self._memories.pop(key) if key in self._memories else mmap.mmap(descriptor, 0)
        os.close(descriptor)
        if len(self._memories) > _MOST_MAPPED:
            del self._memories[next(iter(self._memories))]
        return self._memories[key]

    def _rows(self, request: WorkOrder, finish: Callable[[Any], Any], generators: Any) -> list[Any]:
        # A function may write to what it gets, and this may be run twice.
        values = pickle.loads(request.values) if request.values else self._at_once(request.places or [])
        functions = [self._loaded[key] for key in request.functions]
        held, rows = [transform for each in functions for transform in each.transforms], []
        for slot, (seed, number) in enumerate(zip(request.seeds, request.numbers, strict=True)):
            try:
                if values:
                    seeding.seed_all(seed, generators, held)
                    example = values[slot]
                else:
                    key, index = request.places[slot]  # type: ignore[index]
                    dataset = self._loaded[key]
                    seeding.seed_all(seed, generators, held + dataset.transforms)
                    example = dataset.value[index]
                for stage, function in enumerate(functions):
                    example = function.call(example, seed, stage, number)
                rows.append(finish(example))
            except Exception as error:
                rows.append(Failure.of(error))
        return rows

    def _at_once(self, places: list[tuple[int, int]]) -> list[Any] | None:
        """The items by `__getitems__`, if they are of one data set, and it draws nothing."""
        keys, indices = zip(*places, strict=True)
        if not (dataset := self._loaded[keys[0]]).takes_batches or len(set(keys)) > 1:
            return None
        before, items = seeding.states(), None
        with contextlib.suppress(Exception):  # The failure then shows singly.
            items = dataset.value.__getitems__(list(indices))
        dataset.takes_batches = not seeding.drawn_since(before)
        if dataset.takes_batches and isinstance(items, list) and len(items) == len(indices):
            return items
        return None


class _BatchWriter:
    """Writes numbers of a fixed shape straight into the batch, and collects the others."""

    def __init__(self, request: WorkOrder, memory: mmap.mmap | None) -> None:
        assert isinstance(request.finish, ExampleLayout)
        self._layout, self._sends_values, self._row = request.finish, request.sends_values, 0
        offsets, count = request.room.offsets if request.room else {}, len(request.seeds)
        shapes: list[Any] = [(count, *leaf.shape) for leaf in self._layout.leaves]
        self._columns: list[Any] = [
            np.ndarray(shapes[slot], leaf.dtype, memory, offsets[slot]) if slot in offsets else [None] * count
            for slot, leaf in enumerate(self._layout.leaves)
        ]

    def add(self, example: Any) -> None:
        for column, array in zip(self._columns, self._layout.arrays_of(example), strict=True):
            column[self._row] = array
        self._row += 1

    def others(self) -> list[LeafValues | None]:
        def joined(rows: list[np.ndarray]) -> LeafValues:
            values = np.concatenate(rows, axis=None) if self._sends_values else np.zeros(0)
            return LeafValues(values, np.array([row.shape for row in rows], np.int32))

        return [joined(each) if isinstance(each, list) else None for each in self._columns]


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    serve_parent(parent)
    with contextlib.suppress(EOFError, ConnectionError):
        _Worker(socket.socket(fileno=descriptor)).serve()
