"""Measuring in a new process, which has no earlier work's memory or caches."""

import concurrent.futures
import multiprocessing
import pathlib
import re
import runpy
import sys
from collections.abc import Callable
from typing import Any

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["tensorflow", "tf_keras"])


def megabytes(field: str) -> float:
    # Unlike `getrusage`, this doesn't inherit the peak of the parent process.
    return int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any, forked: bool = False) -> Any:
    """A `forked` one finds TensorFlow imported. That saves seconds, but its memory would read too low."""
    context = _FORKING if forked else multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def run_forked(module: str, arguments: list[str]) -> int | None:
    """What `python -m module` does, in a process that finds TensorFlow imported. Returns its status."""
    process = _FORKING.Process(target=_run_module, args=(module, arguments))
    process.start()
    process.join()
    return process.exitcode


def _run_module(module: str, arguments: list[str]) -> None:
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
