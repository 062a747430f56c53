"""Memory for a batch that Python hands to TensorFlow."""

import math
import threading
import weakref
from collections.abc import Sequence

import numpy as np

_ALIGNMENT = 64  # TensorFlow copies an array that has less.
# New memory costs a page fault for each 4 KiB, so batches use it again. So much is kept for that.
_MOST_KEPT, _MOST_KEPT_BYTES = 32, 2**29

_given: list[tuple[np.ndarray, weakref.ref[np.ndarray]]] = []  # Memory, and the array that was last in it.
_lock = threading.Lock()


def new_array(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array whose values are not set, in the memory of an earlier one if that is no longer used."""
    size = math.prod(shape) * dtype.itemsize + _ALIGNMENT
    with _lock:
        # It asks the references, since a callback of theirs would swallow a Ctrl-C that falls into it.
        free = next(
            (n for n, (memory, user) in enumerate(_given) if len(memory) == size and user() is None), None
        )
        memory = np.empty(size, np.uint8) if free is None else _given.pop(free)[0]
        # On a `memoryview`, since a view of a view would refer to `memory` alone, and not keep this one.
        flat = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % _ALIGNMENT)
        _given.append((memory, weakref.ref(flat)))
        while len(_given) > _MOST_KEPT or sum(len(each) for each, _ in _given) > _MOST_KEPT_BYTES:
            del _given[0]
    return flat.reshape(shape)
