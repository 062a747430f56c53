"""Says where two results differ."""

import json
from collections.abc import Iterator
from typing import Any

_SHOWN_CHARACTERS = 120


def differences(released: Any, today: Any, *, may_grow: bool, path: str = "result") -> Iterator[str]:
    """One line for each difference between two JSON values. With `may_grow`, a new key is none."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key in released | today:
            inner = f"{path}[{key!r}]"
            if key not in today:
                yield f"{inner} is gone"
            elif key in released:
                yield from differences(released[key], today[key], may_grow=may_grow, path=inner)
            elif not may_grow:
                yield f"{inner} is new"
    elif _holds_dicts(released) and _holds_dicts(today) and len(released) == len(today):
        for number, pair in enumerate(zip(released, today, strict=True)):
            yield from differences(*pair, may_grow=may_grow, path=f"{path}[{number}]")
    # Compared as text, since in Python 1 equals True, and NaN equals nothing.
    elif (before := json.dumps(released, sort_keys=True)) != (now := json.dumps(today, sort_keys=True)):
        first = next((place for place, (a, b) in enumerate(zip(before, now, strict=False)) if a != b), 0)
        start = max(0, first - _SHOWN_CHARACTERS // 2)
        yield f"{path} was {_excerpt(before, start)}, and is {_excerpt(now, start)}"


def _holds_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _excerpt(text: str, start: int) -> str:
    stop = start + _SHOWN_CHARACTERS
    return f"{'...' if start else ''}{text[start:stop]}{'...' if stop < len(text) else ''}"
