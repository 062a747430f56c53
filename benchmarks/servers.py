"""A tf.data service of real processes. They listen on every interface, so enter `network`'s own first."""

import contextlib
import os
import pathlib
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any


def closed_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _python(*arguments: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, *arguments], stdout=pipe, stderr=pipe, text=True)


class Cluster:
    """Each server is an `official-inputs serve` process. `ready` waits for those that were started."""

    def __init__(self, journal: str, python: Callable[..., Any]) -> None:
        self._port, self._journal, self._python = closed_port(), journal, python
        self.address = f"127.0.0.1:{self._port}"
        self.processes: list[subprocess.Popen[str]] = []
        self._starting: list[subprocess.Popen[str]] = []

    def start_dispatcher(self) -> subprocess.Popen[str]:
        return self.serve("dispatcher", f"--port={self._port}", f"--journal={self._journal}")

    def start_worker(self, port: int = 0) -> subprocess.Popen[str]:
        return self.serve("worker", f"--dispatcher={self.address}", "--host=127.0.0.1", f"--port={port}")

    def serve(self, *arguments: str) -> subprocess.Popen[str]:
        process = self._python("-m", "official_inputs", "serve", *arguments)
        self.processes.append(process)
        self._starting.append(process)
        return process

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
def running(journal: str, workers: int, python: Callable[..., Any] = _python) -> Iterator[Cluster]:
    """The dispatcher is the first of its `processes`."""
    cluster = Cluster(journal, python)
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
