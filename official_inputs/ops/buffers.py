"""Memory for a batch that Python hands to TensorFlow."""

import itertools
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

ALIGNMENT = 64  # TensorFlow copies an array that has less.
# New memory costs a page fault for each 4 KiB, so batches use it again. So much is kept for that.
MOST_KEPT, _MOST_KEPT_BYTES = 32, 2**29

# Memory, and the array that was last in it.
_given: list[tuple[Any, weakref.ref[np.ndarray]]] = []
_lock, _keys = threading.Lock(), itertools.count()


class SharedMemory(mmap.mmap):
    """Memory that another process can map by its `file`, which has no name. `key` tells it from any other."""

    file: BinaryIO
    key: int

    @classmethod
    def of(cls, size: int) -> "SharedMemory":
        has_memfd = hasattr(os, "memfd_create")  # Some builds of Python lack it even on Linux.
        file = open(os.memfd_create("batch"), "r+b") if has_memfd else tempfile.TemporaryFile()  # noqa: SIM115
        file.truncate(size)
        memory = cls(file.fileno(), size)
        memory.file, memory.key = file, next(_keys)
        weakref.finalize(memory, file.close)
        return memory


def new_array(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array whose values are not set, in the memory of an earlier one if that is no longer used."""
    size = math.prod(shape) * dtype.itemsize
    _, flat = _free(np.ndarray, size + ALIGNMENT, lambda size: np.empty(size, np.uint8))
    return flat[-flat.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def new_shared(size: int) -> tuple[SharedMemory, np.ndarray]:
    """Likewise, bytes that worker processes can write to."""
    return _free(SharedMemory, size, SharedMemory.of)


def _free(kind: type, size: int, make: Callable[[int], Any]) -> tuple[Any, np.ndarray]:
    with _lock:
        # It asks the references, since a callback of theirs would swallow a Ctrl-C that falls into it.
        fitting = (
            n
            for n, (old, user) in enumerate(_given)
            if (type(old), len(old)) == (kind, size) and user() is None
        )
        memory = make(size) if (free := next(fitting, None)) is None else _given.pop(free)[0]
        # On a `memoryview`, since a view of a view would refer to `memory` alone, and not keep this one.
        flat = np.frombuffer(memoryview(memory), np.uint8)
        _given.append((memory, weakref.ref(flat)))
        while len(_given) > MOST_KEPT or sum(len(each) for each, _ in _given) > _MOST_KEPT_BYTES:
            del _given[0]
    return memory, flat
