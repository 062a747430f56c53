"""The files of results. Each is written as the results come, and appears whole or not at all."""

import contextlib
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from official_inputs.files.access import atomic_path
from official_inputs.files.storage import gfile

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_BUFFER_CHARACTERS = 2**16


@contextlib.contextmanager
def text_file(path: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that appends text."""
    if gfile().isdir(path) or path.endswith("/"):
        raise ValueError(f"--output={path} is a folder. Add a file's name.")
    with atomic_path(path) as temporary, gfile().GFile(temporary, "wb") as file:
        file.write(b"")  # It is made only by a write.
        yield lambda text: file.write(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def csv_file(path: str, header: Sequence[str]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yields a function that appends a row. A short one is filled with blank cells."""
    with text_file(path) as append:
        buffer = io.StringIO()
        writer = csv.writer(buffer)

        def flush() -> None:
            append(buffer.getvalue())
            buffer.seek(buffer.truncate(0))

        def add(cells: Iterable[Any]) -> None:
            row = list(map(_cell, cells))
            writer.writerow(row + [""] * (len(header) - len(row)))
            if buffer.tell() > _BUFFER_CHARACTERS:
                flush()

        add(header)
        yield add
        flush()


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet takes an apostrophe to mean that text follows.
        return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    return f"{value:.7g}" if isinstance(value, float | np.floating) else value
