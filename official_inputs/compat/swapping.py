"""Puts a function of ours in the place of another library's, for as long as a block lasts."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Function = Callable[..., Any]


class Swaps:
    """A context manager that several threads may enter and leave in any order, as replicas do.

    Args:
        wrappers: For each `(owner, name)`, a function from the original to what takes its place.
            Other threads meet that too, so it has to leave their calls to the original.
    """

    def __init__(self, wrappers: Mapping[tuple[Any, str], Callable[[Function], Function]]) -> None:
        self._wrappers, self._users, self._lock = wrappers, 0, threading.Lock()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                for (owner, name), wrap in self._wrappers.items():
                    original = getattr(owner, name)
                    setattr(owner, name, wrap(original))
                    self._undo.callback(setattr, owner, name, original)

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextlib.contextmanager
def shadowed(instance: Any, **values: Any) -> Iterator[None]:
    """Gives one object these attributes, past any lock or tracking in its `__setattr__`."""
    own = vars(instance)
    before = {name: own[name] for name in values if name in own}
    own.update(values)
    try:
        yield
    finally:
        for name in values:
            del own[name]
        own.update(before)
