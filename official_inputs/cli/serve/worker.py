"""A worker, which reads and parses. Start one on each machine that has CPUs to spare.

Usage: official-inputs serve worker --open_to_network --dispatcher=HOST:PORT [--host=NAME] [--port=PORT]

It needs the data at the paths that the trainers use, and none of their code. It listens on every network
interface and has no authentication. It prints a line when it is ready, and runs until SIGTERM or Ctrl-C.
"""

import socket

from absl import flags

from official_inputs.cli.serve import lifetime
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.service import host_and_port


def define_flags(values: flags.FlagValues) -> None:
    address = "The dispatcher's HOST:PORT. The worker waits a minute for it."
    flags.DEFINE_string("dispatcher", None, address, flag_values=values)
    host = "The name or IP address by which the trainers reach this machine. By default its host name."
    flags.DEFINE_string("host", None, host, flag_values=values)
    port = "The port. By default a free one. With a fixed one, a restarted worker takes its old place."
    lifetime.define_flags(values, 0, port)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "dispatcher")
    dispatcher, host = host_and_port("--dispatcher", values.dispatcher), values.host or socket.gethostname()
    if ":" in host.rpartition("]")[2]:
        raise flags.Error(f"--host={host} must be without a port, and an IPv6 address in brackets")
    with lifetime.until_stopped(values):
        from official_inputs.cli.serve import servers
        from official_inputs.compat.tensorflow import port_of

        worker = servers.start_worker(dispatcher, host, values.port)
        lifetime.announce_and_wait("worker", f"{host}:{port_of(worker)}")
