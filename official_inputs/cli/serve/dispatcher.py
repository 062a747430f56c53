"""The dispatcher, which hands out the work. A service has one.

Usage: official-inputs serve dispatcher --open_to_network [--port=5050] [--journal=FOLDER]

It listens on every network interface and has no authentication. It prints a line when it is ready, and
runs until SIGTERM or Ctrl-C.

---

It drops a job that has had no trainer for 5 to 15 minutes. Before it starts a job, it waits three seconds at
most for each frozen worker. A dispatcher from TensorFlow's own classes starts no new job while one is frozen.
"""

import socket
import threading

from absl import flags

from official_inputs.cli.paths import define_path
from official_inputs.cli.serve import lifetime
from official_inputs.cli.usage import refuse_arguments


def define_flags(values: flags.FlagValues) -> None:
    lifetime.define_flags(values, lifetime.DISPATCHER_PORT, "The port. 0 takes a free one.")
    journal = "A folder for its state. Restarted with the same folder and port, it continues all jobs."
    define_path(values, "journal", journal)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    with lifetime.until_stopped(values):
        from official_inputs.cli.serve import connections, servers
        from official_inputs.compat.tensorflow import port_of

        # It ends with the process: its `stop` waits for a frozen worker, and its journal needs no closing.
        dispatcher = servers.start_dispatcher(values.port, values.journal)
        threading.Thread(
            target=connections.hang_up_on_workers, args=[port_of(dispatcher)], daemon=True
        ).start()
        lifetime.announce_and_wait("dispatcher", f"{socket.gethostname()}:{port_of(dispatcher)}")
