"""Starts TensorFlow's dispatcher and workers. They listen on every interface, with no authentication."""

import contextlib
import importlib
import os
import socket
import time
from collections.abc import Iterator
from typing import TypeAlias

import tensorflow as tf
from tensorflow.core.protobuf import service_config_pb2

from official_inputs.service.health import registered_workers

Dispatcher: TypeAlias = tf.data.experimental.service.DispatchServer
Worker: TypeAlias = tf.data.experimental.service.WorkerServer

_DISPATCHER_WAIT_SECONDS = 60
# A worker learns of the jobs that it missed with its next heartbeat. TensorFlow's default is 30 seconds.
_HEARTBEAT_MS = 1000
_HANG_UP_SECONDS = 1.5


def start_dispatcher(port: int, journal: str | None) -> Dispatcher:
    _check_free(port)
    config = service_config_pb2.DispatcherConfig(
        port=port,
        protocol="grpc",
        work_dir=journal,
        fault_tolerant_mode=bool(journal),
        # Otherwise the workers would keep the buffers of every run that there ever was.
        gc_dynamic_sharding_jobs=True,
    )
    try:
        return Dispatcher(config)
    except (tf.errors.OpError, RuntimeError) as error:
        if not journal:
            raise
        raise ValueError(
            f"The journal in {journal} can't be used: {error}. "
            "Give --journal a new folder that you can write to."
        ) from error


def start_worker(dispatcher: str, host: str, port: int) -> Worker:
    """Starts a worker. `host` is the name by which the dispatcher and the trainers reach it."""
    _check_free(port)
    registered_workers(dispatcher, _DISPATCHER_WAIT_SECONDS)
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("tensorflow_text")  # It registers the ops of the parsers that tokenize.
    config = service_config_pb2.WorkerConfig(
        port=port,
        protocol="grpc",
        dispatcher_address=dispatcher,
        worker_address=f"{host}:%port%",
        heartbeat_interval_ms=_HEARTBEAT_MS,
    )
    return Worker(config)


def _check_free(port: int) -> None:
    """Raises if `port` is in use. gRPC would share it, and each server would get some of the calls."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise ValueError(f"--port={port} can't be used: {error.strerror}. Choose another.") from None


def hang_up_on_workers(port: int) -> None:
    """For ever ends the connections to workers that this process, the dispatcher at `port`, keeps open.

    TensorFlow's dispatcher calls each worker about a new job before it answers the trainer, and waits without
    a deadline, so a frozen worker would hold up every job. If the call breaks, it goes on, and the worker
    learns of the job with its next heartbeat. The dispatcher needs these connections for nothing else.
    """
    earlier: set[tuple[str, int]] = set()
    while True:
        time.sleep(_HANG_UP_SECONDS)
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
    return {
        int(each.rpartition(":")[2]) for each in registered_workers(f"localhost:{port}", _HANG_UP_SECONDS)
    }


def _sockets() -> Iterator[socket.socket]:
    """A duplicate of each network socket of this process, which holds whatever gRPC closes meanwhile."""
    if os.path.isdir("/dev/fd"):
        for name in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError), contextlib.ExitStack() as closing:  # Most are no sockets.
                closing.callback(os.close, duplicate := os.dup(int(name)))
                own = socket.socket(fileno=duplicate)
                closing.callback(own.detach)
                if own.family in (socket.AF_INET, socket.AF_INET6):
                    yield own
