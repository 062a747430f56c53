"""Starts TensorFlow's dispatcher and workers. They listen on every interface, with no authentication."""

import contextlib
import importlib
import socket
from typing import TypeAlias

import tensorflow as tf
from tensorflow.core.protobuf import service_config_pb2

from official_inputs.service.health import registered_workers

Dispatcher: TypeAlias = tf.data.experimental.service.DispatchServer
Worker: TypeAlias = tf.data.experimental.service.WorkerServer

_DISPATCHER_WAIT_SECONDS = 60
# A worker learns of the jobs that it missed with its next heartbeat. TensorFlow's default is 30 seconds.
_HEARTBEAT_MS = 1000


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
