"""Keeps a frozen worker from holding up the start of every job.

TensorFlow's dispatcher calls each worker about a new job before it answers the trainer, and waits without a
deadline. If the call breaks, it goes on, and the worker learns of the job with its next heartbeat. So hanging
up is always safe, and the dispatcher needs these connections for nothing else.
"""

import contextlib
import os
import socket
import time
from collections.abc import Iterator

from official_inputs.service.health import registered_workers

_SECONDS = 1.5


def hang_up_on_workers(port: int) -> None:
    """For ever ends the connections to workers that this process, the dispatcher at `port`, keeps open."""
    earlier: set[tuple[str, int]] = set()
    while True:
        time.sleep(_SECONDS)
        found, ports = set(), None
        for connection in _sockets():
            with contextlib.suppress(OSError, ValueError):  # It has no peer, or the dispatcher is busy.
                own, peer = connection.getsockname(), connection.getpeername()
                if port in (own[1], peer[1]):
                    continue
                found.add(own[:2])
                if own[:2] in earlier:
                    ports = ports or _ports_of_workers(port)
                    if peer[1] in ports:  # Others may lead to the journal's storage.
                        connection.shutdown(socket.SHUT_RDWR)
        earlier = found


def _ports_of_workers(port: int) -> set[int]:
    return {int(each.rpartition(":")[2]) for each in registered_workers(f"localhost:{port}", _SECONDS)}


def _sockets() -> Iterator[socket.socket]:
    """A duplicate of each network socket of this process, which holds whatever gRPC closes meanwhile."""
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError), contextlib.ExitStack() as closing:  # Most are no sockets.
            closing.callback(os.close, duplicate := os.dup(int(name)))
            own = socket.socket(fileno=duplicate)
            closing.callback(own.detach)
            if own.family in (socket.AF_INET, socket.AF_INET6):
                yield own
