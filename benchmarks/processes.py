"""Measuring in a new process, which has no earlier work's memory or caches."""

import concurrent.futures
import multiprocessing
import pathlib
import re
from collections.abc import Callable
from typing import Any


def megabytes(field: str) -> float:
    # Unlike `getrusage`, this doesn't inherit the peak of the parent process.
    return int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()
