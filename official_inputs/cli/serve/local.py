"""A dispatcher and a worker in one process, which are open to the network like any other.

Usage: official-inputs serve local --open_to_network [--port=5050]

They serve trainers on this machine, but listen on every network interface and have no authentication. It
prints a line when they are ready, and runs until SIGTERM or Ctrl-C.
"""

from absl import flags

from official_inputs.cli.serve import lifetime
from official_inputs.cli.usage import refuse_arguments


def define_flags(values: flags.FlagValues) -> None:
    lifetime.define_flags(values, lifetime.DISPATCHER_PORT, "The dispatcher's port. 0 takes a free one.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    with lifetime.until_stopped(values) as closing:
        from official_inputs.cli.serve import servers
        from official_inputs.compat.tensorflow import port_of

        dispatcher = servers.start_dispatcher(values.port, journal=None)
        closing.callback(dispatcher.stop)
        address = f"localhost:{port_of(dispatcher)}"
        _worker = servers.start_worker(address, "localhost", 0)  # It runs for as long as it is held.
        lifetime.announce_and_wait("service", address)
