"""Where tasks run: here, one after another, or on the Dask cluster that `--cluster` names."""

import collections
import contextlib
import contextvars
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle

import official_inputs
from official_inputs.packages import needed_by
from official_inputs.problems import Refusal, option

Item = TypeVar("Item")
Result = TypeVar("Result")

# Results are taken in their order, so each thread needs some more tasks while one is slow.
_TASKS_AHEAD, _FEWEST_AHEAD = 8, 64
_CONNECTING_SECONDS = 10

_client = contextvars.ContextVar[Any]("client", default=None)
is_cluster_task = contextvars.ContextVar("is_cluster_task", default=False)


def has_cluster() -> bool:
    return _client.get() is not None


@contextlib.contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within it, `spread` uses the scheduler at `address`, if there is one. It starts no server."""
    if not address:
        yield
        return
    with needed_by("--cluster"):
        import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"No scheduler answers at {option('cluster', address)} ({error})"
        raise Refusal("", cause, "Give the address that `dask scheduler` prints.") from None
    token = _client.set(client)
    try:
        with client:
            yield
    except distributed.KilledWorker as error:
        cause = f"One part has killed {error.allowed_failures + 1} workers, probably for lack of memory"
        raise Refusal("", cause, "Give each more, and run the same command again.") from None
    except distributed.client.FutureCancelledError as error:
        cause = f"The cluster has dropped the job ({error.reason})"
        raise Refusal("", cause, "Run the same command again.") from None
    finally:
        _client.reset(token)


def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a task for each item. It holds only those under way. A task may run more than once."""
    if (client := _client.get()) is None:
        yield from map(function, items)
        return
    # It is sent once. Unlike scattered data, a task's result is made anew if its worker dies.
    shared = client.submit(bytes, cloudpickle.dumps(function), pure=False)
    running, ahead, asked = collections.deque[Any](), 0, -float("inf")
    for item in items:
        if time.monotonic() > asked + 1:  # Workers come and go.
            ahead = max(_TASKS_AHEAD * sum(client.nthreads().values()), _FEWEST_AHEAD)
            asked = time.monotonic()
        running.append(
            client.submit(_run, official_inputs.__version__, shared, pickle.dumps(item), pure=False)
        )
        while len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _run(version: str, function: bytes, item: bytes) -> Any:
    if version != official_inputs.__version__:
        cause = f"A worker has official_inputs {official_inputs.__version__}, and this command {version}"
        raise Refusal("", cause, "Install one release on all machines.")
    token = is_cluster_task.set(True)
    try:
        return pickle.loads(function)(pickle.loads(item))
    finally:
        is_cluster_task.reset(token)
