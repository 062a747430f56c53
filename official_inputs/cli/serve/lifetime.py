"""What the `serve` commands share: their flags, the consent to listen, the ready line, and stopping."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Iterator

from absl import flags

_LOG = logging.getLogger(__name__)
DISPATCHER_PORT = 5050
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Stop(BaseException):
    """A scheduler or the user has asked the server to stop."""


def define_flags(values: flags.FlagValues, port: int, port_help: str) -> None:
    flags.DEFINE_integer("port", port, port_help, lower_bound=0, upper_bound=2**16 - 1, flag_values=values)
    consent = "Required. Confirms that whoever can reach this machine may run code and read files as you."
    flags.DEFINE_bool("open_to_network", False, consent, flag_values=values)


@contextlib.contextmanager
def until_stopped(values: flags.FlagValues) -> Iterator[contextlib.ExitStack]:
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


def announce_and_wait(what: str, address: str) -> None:
    print(f"The {what} listens on every network interface, and is ready at {address}", flush=True)
    while True:  # A signal that reaches another thread doesn't end a sleep.
        time.sleep(0.2)
