"""Where the results may go, and the files that take them as they come."""

import contextlib
import csv
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

import numpy as np

from official_inputs.files.delimited import is_formula
from official_inputs.files.outputs import Destination
from official_inputs.garden.configuration import read_params
from official_inputs.inspection.destinations import destination
from official_inputs.predicting.request import Request


def destination_of(
    request: Request, command: str, flag: str = "output", *, is_folder: bool = False
) -> Destination:
    """The guarded path in `flag`. The model's folder, and all that its run has read, are inputs too."""
    settings = dataclasses.asdict(request) | {"output": None, "sheet": None, "input_path": request.inputs}
    settings["run"] = read_params(request.model_dir)
    return destination(
        getattr(request, flag),
        command,
        settings,
        overwrite=request.overwrite,
        is_folder=is_folder,
        option=f"--{flag}",
    )


def text_file(path: str) -> TextIO:
    return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="")


@contextlib.contextmanager
def csv_file(path: str, header: Sequence[str]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Yields a function that appends a row. A short one is filled with blank cells."""
    with text_file(path) as file:
        writer = csv.writer(file)

        def add(cells: Iterable[Any]) -> None:
            row = list(map(_cell, cells))
            writer.writerow(row + [""] * (len(header) - len(row)))

        add(header)
        yield add


def _cell(value: Any) -> Any:
    if isinstance(value, str):  # A spreadsheet takes an apostrophe to mean that text follows.
        return f"'{value}" if is_formula(value) else value
    return f"{value:.7g}" if isinstance(value, float | np.floating) else value
