"""Tells the guard of outputs what a command's flags and config make it read."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from official_inputs.errors import DataError
from official_inputs.files.images.recognising import images_at
from official_inputs.files.outputs import Destination
from official_inputs.formats import images
from official_inputs.problems import Report

_NAMES_PATHS = re.compile(
    r"(path|file|dir|_data|checkpoint|tokenizer|label_map|classes|class_names|images|schema|vocabulary)$"
)


def destination(path: str, command: str, settings: Mapping[str, Any], **options: Any) -> Destination:
    """A `Destination` whose inputs are all paths in the nested `settings`, and the images that those list.

    The data's own paths have the key `input_path`, as in a config.
    """
    return Destination(path, command, _paths_in(settings), listed=_listed_images(settings), **options)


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


def _listed_images(settings: Mapping[str, Any]) -> Iterator[str]:
    for name in _paths_in({"input_path": settings.get("input_path")}):
        if (path := images_at(name)) and os.path.isfile(path):
            given = {name: settings.get(name) or None for name in ("images", "path_column")}
            options = images.Options(input=path, labels="none", split="all", **given)
            with contextlib.suppress(DataError):  # If the command needs this list, it names the fault itself.
                yield from (image.path for image in images.plan(options, Report(quiet=True)).images)
    for each in settings.values():
        if isinstance(each, Mapping):
            yield from _listed_images(each)
