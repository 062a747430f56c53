"""Tells the guard of outputs what a command's flags and config make it read."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from official_inputs.files.outputs import Destination
from official_inputs.files.split_names import ALL
from official_inputs.problems import Report
from official_inputs.sources.opening import IMAGES, Input

_NAMES_PATHS = re.compile(
    r"(path|file|dir|_data|checkpoint|tokenizer|label_map|classes|class_names|images|schema|vocabulary)$"
)


def destination(path: str, command: str, settings: Mapping[str, Any], **options: Any) -> Destination:
    """A `Destination` whose inputs are all paths in the nested `settings`, and the files that those list.

    The data's own paths have the key `input_path`, as in a config.
    """
    return Destination(path, command, _paths_in(settings), listed=_listed_files(settings), **options)


def _paths_in(value: Any, is_path: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            if key == "input_path" and isinstance(each, Mapping):  # A mixture, by its sources' names.
                each = list(each.values())
            yield from _paths_in(each, bool(_NAMES_PATHS.search(str(key))))
            if str(key).endswith("checkpoint") and each:  # It names what its files' names begin with.
                yield f"{each}.*"
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _paths_in(each, is_path)
    elif isinstance(value, str) and (is_path or re.search(r"\w[./]\w", value)):
        yield value


def _listed_files(settings: Mapping[str, Any]) -> Iterator[str]:
    options = {name: settings.get(name) for name in ("images", "path_column")}
    options |= {name: value for name, value in (settings.get("convert") or {}).items() if name != "like"}
    for name in _paths_in({"input_path": settings.get("input_path")}):
        # If the command needs this input, it names the fault itself.
        with contextlib.suppress(ValueError):
            if not (given := Input(name, ALL, options)).is_records:
                defaults = {"labels": "none"} if given.format == IMAGES else {}
                yield from filter(
                    os.path.isfile,
                    given.conversion(Report(quiet=True), max_left_out=1, **defaults).plan.files,
                )
    for each in settings.values():
        if isinstance(each, Mapping):
            yield from _listed_files(each)
