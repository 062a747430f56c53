"""A function or a data set on its way to the workers: pickled once, into a file that all of them map."""

import io
import itertools
import mmap
import os
import pickle
import sys
import tempfile
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

_keys = itertools.count()


class Note(NamedTuple):
    """What a worker needs to load a `Shipped`, beside its file."""

    key: int
    spans: list[tuple[int, int]]  # Of the pickle, and then of each array's memory.
    folder: str
    import_paths: list[str]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap) and value.mode != "c":
            order = "C" if value.flags.c_contiguous else "F"
            return np.memmap, (value.filename, value.dtype, "r", value.offset, value.shape, order)
        return super().reducer_override(value)


class Shipped:
    """`value` as it is now. The file has no name, so nothing is left of it after a kill."""

    def __init__(self, value: Any, name: str) -> None:
        buffers: list[pickle.PickleBuffer] = []
        try:
            _Pickler(pickled := io.BytesIO(), 5, buffer_callback=buffers.append).dump(value)
        except Exception as error:
            raise ValueError(
                f"{name} can't be sent to the worker processes: {error}. Let it open files and connections "
                "when it is called, and keep TensorFlow's objects out of it."
            ) from error
        self.file, spans = tempfile.TemporaryFile(), []  # noqa: SIM115
        for part in (pickled.getbuffer(), *(each.raw() for each in buffers)):
            start = self.file.seek(-(-self.file.tell() // 64) * 64)
            spans.append((start, start + self.file.write(part)))
        self.file.flush()
        self.note = Note(next(_keys), spans, os.getcwd(), list(sys.path))

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


def loaded(note: Note, descriptor: int) -> Any:
    """In a worker. Arrays are the file's pages, which workers share until one writes to them."""
    os.chdir(note.folder)
    sys.path[:] = note.import_paths
    content = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    pickled, *buffers = (content[start:stop] for start, stop in note.spans)
    return pickle.loads(pickled, buffers=buffers)
