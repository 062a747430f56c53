"""Runs the servers of a tf.data service."""

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags
from official_inputs.service import host_and_port

_LOG = logging.getLogger(__name__)
_DISPATCHER_PORT = 5050
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class DispatcherCommand:
    """The dispatcher, which hands out the work. A service has one.

    Usage: official-inputs serve dispatcher --open_to_network [--port=5050] [--journal=FOLDER]

    It listens on every network interface and has no authentication. It prints a line when it is ready, and
    runs until SIGTERM or Ctrl-C.
    """

    def define_flags(self, values: flags.FlagValues) -> None:
        _define_flags(values, _DISPATCHER_PORT, "The port. 0 takes a free one.")
        journal = "A folder for its state. Restarted with the same folder and port, it continues all jobs."
        define_path(values, "journal", journal)

    def run(self, values: flags.FlagValues, arguments: list[str]) -> None:
        refuse_arguments(arguments)
        with _until_stopped(values):
            from official_inputs.compat.tensorflow import port_of
            from official_inputs.service import servers

            # It ends with the process: its `stop` waits for a frozen worker, and a journal needs no closing.
            dispatcher = servers.start_dispatcher(values.port, values.journal)
            threading.Thread(
                target=servers.hang_up_on_workers, args=[port_of(dispatcher)], daemon=True
            ).start()
            _announce_and_wait("dispatcher", f"{socket.gethostname()}:{port_of(dispatcher)}")


class WorkerCommand:
    """A worker, which reads and parses. Start one on each machine that has CPUs to spare.

    Usage: official-inputs serve worker --open_to_network --dispatcher=HOST:PORT [--host=NAME] [--port=PORT]

    It needs the data at the paths that the trainers use, and none of their code. It listens on every network
    interface and has no authentication. It prints a line when it is ready, and runs until SIGTERM or Ctrl-C.
    """

    def define_flags(self, values: flags.FlagValues) -> None:
        address = "The dispatcher's HOST:PORT. The worker waits a minute for it."
        flags.DEFINE_string("dispatcher", None, address, flag_values=values)
        host = "The name or IP address by which the trainers reach this machine. By default its host name."
        flags.DEFINE_string("host", None, host, flag_values=values)
        port = "The port. By default a free one. With a fixed one, a restarted worker takes its old place."
        _define_flags(values, 0, port)

    def run(self, values: flags.FlagValues, arguments: list[str]) -> None:
        refuse_arguments(arguments)
        require_flags(values, "dispatcher")
        dispatcher = host_and_port("--dispatcher", values.dispatcher)
        host = values.host or socket.gethostname()
        if ":" in host.rpartition("]")[2]:
            raise flags.Error(f"--host={host} must be without a port, and an IPv6 address in brackets")
        with _until_stopped(values):
            from official_inputs.compat.tensorflow import port_of
            from official_inputs.service import servers

            worker = servers.start_worker(dispatcher, host, values.port)
            _announce_and_wait("worker", f"{host}:{port_of(worker)}")


class LocalCommand:
    """A dispatcher and a worker in one process, which are open to the network like any other.

    Usage: official-inputs serve local --open_to_network [--port=5050]

    They serve trainers on this machine, but listen on every network interface and have no authentication. It
    prints a line when they are ready, and runs until SIGTERM or Ctrl-C.
    """

    def define_flags(self, values: flags.FlagValues) -> None:
        _define_flags(values, _DISPATCHER_PORT, "The dispatcher's port. 0 takes a free one.")

    def run(self, values: flags.FlagValues, arguments: list[str]) -> None:
        refuse_arguments(arguments)
        with _until_stopped(values) as closing:
            from official_inputs.compat.tensorflow import port_of
            from official_inputs.service import servers

            dispatcher = servers.start_dispatcher(values.port, journal=None)
            closing.callback(dispatcher.stop)
            address = f"localhost:{port_of(dispatcher)}"
            _worker = servers.start_worker(address, "localhost", 0)  # It runs for as long as it is held.
            _announce_and_wait("service", address)


SUBCOMMANDS = {"dispatcher": DispatcherCommand(), "worker": WorkerCommand(), "local": LocalCommand()}


class _Stop(BaseException):
    """A scheduler or the user has asked the server to stop."""


def _define_flags(values: flags.FlagValues, port: int, port_help: str) -> None:
    flags.DEFINE_integer("port", port, port_help, lower_bound=0, upper_bound=2**16 - 1, flag_values=values)
    consent = "Required. Confirms that whoever can reach this machine may run code and read files as you."
    flags.DEFINE_bool("open_to_network", False, consent, flag_values=values)


@contextlib.contextmanager
def _until_stopped(values: flags.FlagValues) -> Iterator[contextlib.ExitStack]:
    """Gives a stack of what to close at SIGTERM or Ctrl-C, after which the process ends with status 0.

    Every server starts inside it, so it refuses to begin without `--open_to_network`.
    """
    if not values.open_to_network:
        raise flags.Error(
            "TensorFlow's servers listen on every network interface and have no authentication, so whoever "
            "can reach this machine could run code and read files as you. They can't be limited to this "
            "machine. If a firewall admits only those whom you trust, add --open_to_network"
        )

    def stop(*_: object) -> None:
        for number in _SIGNALS:  # A second signal ends it at once.
            signal.signal(number, signal.SIG_DFL)
        raise _Stop

    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # A trainer on this machine needs the GPU's memory.
    handlers = {number: signal.signal(number, stop) for number in _SIGNALS}
    try:
        with contextlib.ExitStack() as closing:
            yield closing
    except _Stop:
        _LOG.info("Stopped.")
        # A worker has no state to save, and its own `stop` waits for ever if the dispatcher went first.
        os._exit(0)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _announce_and_wait(what: str, address: str) -> None:
    print(f"The {what} listens on every network interface, and is ready at {address}", flush=True)
    while True:  # A signal that reaches another thread doesn't end a sleep.
        time.sleep(0.2)
