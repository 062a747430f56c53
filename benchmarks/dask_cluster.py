"""A real Dask scheduler and its workers, each a process that listens on loopback only."""

import contextlib
import json
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Cluster:
    def __init__(self, folder: str, stack: contextlib.ExitStack) -> None:
        self._folder, self._stack, described = folder, stack, pathlib.Path(folder, "scheduler.json")
        scheduler = self._start("dask_scheduler", "--port=0", f"--scheduler-file={described}")
        while not (described.exists() and described.read_text().endswith("}")):
            assert scheduler.poll() is None, "The scheduler has ended."
            time.sleep(0.05)
        self.address: str = json.loads(described.read_text())["address"]

    def add_worker(self, *flags: str) -> subprocess.Popen[bytes]:
        return self._start(
            "dask_worker", self.address, "--nthreads=1", "--no-nanny", "--memory-limit=0", *flags
        )

    def _start(self, module: str, *flags: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", f"distributed.cli.{module}", *flags, *_LOOPBACK]
        process = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextlib.contextmanager
def running_cluster() -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        yield Cluster(stack.enter_context(tempfile.TemporaryDirectory()), stack)
