"""A worker process: it takes examples from data sets, calls functions on them, and sends the results."""

import contextlib
import inspect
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
from official_inputs.python.layout import TEXT, Layout
from official_inputs.python.shipping import Note, loaded

_EXTRAS = ("rng", "record_id")
# Smaller rows are joined before they are sent, since a call into the kernel costs more than the copy.
_SENT_SINGLY_BYTES = 2**15


class Request(NamedTuple):
    """Some examples to make. Each has a seed and a number, and either a place in a data set or a value.

    Attributes:
        places: Pairs of the key of a shipped data set, and an index into it.
        values: A pickled list.
        functions: The keys of shipped functions, which are called in turn.
        finish: Makes what is sent back of each example, or is a `Layout`, to send columns.
        sends_values: With a `Layout`, False sends only the shapes.
    """

    seeds: list[int]
    numbers: list[int]
    places: list[tuple[int, int]] | None
    values: bytes | None
    functions: Sequence[int]
    finish: Callable[[Any], Any] | Layout
    sends_values: bool = True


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
    fill(connection, content := bytearray(int.from_bytes(head, "little")))
    return pickle.loads(content), descriptors


def fill(connection: socket.socket, memory: Any) -> None:
    view = memoryview(memory)
    while len(view):
        if not (count := connection.recv_into(view, 0, socket.MSG_WAITALL)):
            raise EOFError
        view = view[count:]


def bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class _Loaded:
    """A data set or a function.

    Attributes:
        draws: Whether it is known to draw random numbers. Until then it runs unseeded, which is quicker.
    """

    def __init__(self, value: Any) -> None:
        self.value, self.transforms = value, seeding.transforms_in(value)
        parameters: Any = {}
        with contextlib.suppress(TypeError, ValueError):  # A data set, or a function with no signature.
            parameters = inspect.signature(value).parameters
        self._extras = [name for name in _EXTRAS if name in parameters]
        needed = [p for name, p in parameters.items() if name not in _EXTRAS and p.default is p.empty]
        self._spreads = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in needed) > 1
        self.draws = bool(self.transforms) or "rng" in self._extras

    def seed(self, seed: int, stage: int) -> int:
        seed = (seed + stage * 0x9E3779B97F4A7C15F39CC0605CEDC835) % 2**128
        seeding.seed_all(seed, self.transforms)
        return seed

    def call(self, example: Any, seed: int, number: int) -> Any:
        extras = {name: np.random.default_rng(seed) if name == "rng" else number for name in self._extras}
        return self.value(*(example if self._spreads and isinstance(example, tuple) else [example]), **extras)


class _Worker:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._loaded = connection, dict[int, _Loaded]()

    def serve(self) -> None:
        while True:
            message, descriptors = receive(self._connection)
            if isinstance(message, Request):
                self._answer(message)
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

    def _answer(self, request: Request) -> None:
        layout = request.finish if isinstance(request.finish, Layout) else None
        finish: Any = layout.arrays_of if layout else request.finish
        keys = {*request.functions, *(key for key, _ in request.places or ())}
        used, rows = [self._loaded[key] for key in keys], None
        if not any(each.draws for each in used):
            before = seeding.global_state()
            rows = self._rows(request, finish, is_seeded=False)
            if seeding.global_state() != before:
                rows = None
                for each in used:
                    each.draws = True
        had_torch = "torch" in sys.modules
        rows = rows or self._rows(request, finish, is_seeded=True)
        if not had_torch and "torch" in sys.modules:  # The first example has drawn before that was seeded.
            rows = self._rows(request, finish, is_seeded=True)
        failure = next((row for row in rows if isinstance(row, Failure)), None)
        if layout is None or failure:
            send(self._connection, failure if layout else rows)
        else:
            self._send_columns(layout, list(zip(*rows, strict=True)), request.sends_values)

    def _rows(self, request: Request, finish: Callable[[Any], Any], *, is_seeded: bool) -> list[Any]:
        # A function may write to what it gets, and this may be run twice.
        values = pickle.loads(request.values) if request.values else None
        values = values or (None if is_seeded else self._at_once(request.places or []))
        rows = []
        for slot, (seed, number) in enumerate(zip(request.seeds, request.numbers, strict=True)):
            try:
                if values:
                    example = values[slot]
                else:
                    key, index = request.places[slot]  # type: ignore[index]
                    if is_seeded:
                        self._loaded[key].seed(seed, 0)
                    example = self._loaded[key].value[index]
                for stage, key in enumerate(request.functions, 1):
                    function = self._loaded[key]
                    example = function.call(example, function.seed(seed, stage) if is_seeded else 0, number)
                rows.append(finish(example))
            except Exception as error:
                rows.append(Failure.of(error))
        return rows

    def _at_once(self, places: list[tuple[int, int]]) -> list[Any] | None:
        """The items by `__getitems__`, if they are of one data set that has it. A failure shows singly."""
        keys, indices = zip(*places, strict=True)
        with contextlib.suppress(Exception):
            items = self._loaded[keys[0]].value.__getitems__(list(indices)) if len(set(keys)) == 1 else None
            return items if isinstance(items, list) and len(items) == len(indices) else None
        return None

    def _send_columns(self, layout: Layout, columns: list[Sequence[np.ndarray]], sends_values: bool) -> None:
        """First the shapes and the texts, and then the numbers' bytes, which the parent receives in place."""
        pairs = list(zip(layout.leaves, columns, strict=True))
        shapes = [None if leaf.is_fixed else [row.shape for row in rows] for leaf, rows in pairs]
        texts = [rows if leaf.dtype == TEXT and sends_values else None for leaf, rows in pairs]
        send(self._connection, (shapes, texts))
        for leaf, rows in pairs if sends_values else ():
            if leaf.dtype != TEXT:
                is_large = rows[0].nbytes >= _SENT_SINGLY_BYTES
                for part in rows if is_large else [np.concatenate(rows, axis=None)]:
                    self._connection.sendall(bytes_of(part))  # type: ignore[arg-type]


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    serve_parent(parent)
    with contextlib.suppress(EOFError, ConnectionError):
        _Worker(socket.socket(fileno=descriptor)).serve()
