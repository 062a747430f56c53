"""A tf.data service of real processes, in a network that has only loopback, since it listens everywhere.

`python -m benchmarks.servers MODULE ARGUMENTS` runs a module in such a network.
"""

import contextlib
import fcntl
import os
import pathlib
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_ISOLATED = "OFFICIAL_INPUTS_OWN_NETWORK"


def enter_own_network() -> None:
    """Starts this program again under `unshare -rn`, where the system allows that."""
    if os.environ.get(_ISOLATED):
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    elif shutil.which("unshare") and not subprocess.run(["unshare", "-rn", "true"]).returncode:
        command = ["unshare", "-rn", sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {_ISOLATED: "1"})
    else:
        print(
            "`unshare -rn` is not allowed here, so the servers use this machine's network.", file=sys.stderr
        )


def closed_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Cluster:
    """Each server is an `official-inputs serve` process. `ready` waits for those that were started."""

    def __init__(self, journal: str) -> None:
        self._port, self._journal = closed_port(), journal
        self.address = f"127.0.0.1:{self._port}"
        self.processes: list[subprocess.Popen[str]] = []
        self._starting: list[subprocess.Popen[str]] = []

    def start_dispatcher(self) -> subprocess.Popen[str]:
        return self.serve("dispatcher", f"--port={self._port}", f"--journal={self._journal}")

    def start_worker(self, port: int = 0) -> subprocess.Popen[str]:
        return self.serve("worker", f"--dispatcher={self.address}", "--host=127.0.0.1", f"--port={port}")

    def serve(self, *arguments: str) -> subprocess.Popen[str]:
        command = [sys.executable, "-m", "official_inputs", "serve", *arguments]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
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
def running(journal: str, workers: int) -> Iterator[Cluster]:
    """The dispatcher is the first of its `processes`."""
    cluster = Cluster(journal)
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


if __name__ == "__main__":
    enter_own_network()
    os.execv(sys.executable, [sys.executable, "-m", *sys.argv[1:]])
