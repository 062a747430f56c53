"""A tf.data service of real processes. They listen on every interface, so enter `network`'s own first."""

import contextlib
import itertools
import os
import pathlib
import random
import socket
from collections.abc import Iterator

from tests.processes import Process

_PORTS = itertools.cycle(random.Random().sample(range(10_000, 32_768), 1000))


def closed_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _free_fixed_port() -> int:
    """One that no outgoing connection takes while its server is down: Linux gives those from 32768 on."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as server:
            return server.getsockname()[1]


class Cluster:
    """Each server is an `official-inputs serve` process. `ready` waits for those that were started."""

    def __init__(self, journal: str | None, *, grappler: bool) -> None:
        self._port, self._journal, self._grappler = _free_fixed_port(), journal, grappler
        self.address = f"127.0.0.1:{self._port}"
        self.processes: list[Process] = []
        self._starting: list[Process] = []
        self._arguments: dict[Process, tuple[str, ...]] = {}

    def start_dispatcher(self) -> Process:
        journal = [f"--journal={self._journal}"] if self._journal else []
        return self.serve("dispatcher", f"--port={self._port}", *journal)

    def start_worker(self) -> Process:
        port = _free_fixed_port()
        return self.serve("worker", f"--dispatcher={self.address}", "--host=127.0.0.1", f"--port={port}")

    def serve(self, *arguments: str) -> Process:
        command = "-m", "official_inputs", "serve", *arguments, "--open_to_network"
        process = Process(*command, grappler=self._grappler)
        self.processes.append(process)
        self._arguments[process] = arguments
        self._starting.append(process)
        return process

    def restart(self, process: Process) -> Process:
        """Kills a server and starts another, which takes its place."""
        process.kill()
        process.wait()
        return self.serve(*self._arguments[process])

    def cpu_seconds(self) -> float:
        """Of all servers so far, in user and in system mode."""
        stats = [pathlib.Path(f"/proc/{process.pid}/stat").read_text().split() for process in self.processes]
        return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def ready(self) -> list[str]:
        """The line that each printed."""
        starting, self._starting = self._starting, []
        lines = [process.stdout.readline() for process in starting]
        for process, line in zip(starting, lines, strict=True):
            if "is ready" not in line:
                raise RuntimeError(f"A server didn't start: {process.stderr.read()}")
        return lines


@contextlib.contextmanager
def running(journal: str | None, workers: int, *, grappler: bool = True) -> Iterator[Cluster]:
    """The dispatcher is the first of its `processes`."""
    cluster = Cluster(journal, grappler=grappler)
    try:
        cluster.start_dispatcher()
        for _ in range(workers):
            cluster.start_worker()
        cluster.ready()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
