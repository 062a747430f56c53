"""Compiles with Numba, and keeps the result for the next process where it can."""

from collections.abc import Callable
from typing import Any

import numba


def compiled_once(signature: Any, **options: Any) -> Callable[[Any], Any]:
    def compiled(function: Any) -> Any:
        try:
            return numba.njit(signature, **options, cache=True)(function)
        except (RuntimeError, OSError):  # Numba finds no folder that it may write to, or the disk is full.
            return numba.njit(signature, **options)(function)

    return compiled
