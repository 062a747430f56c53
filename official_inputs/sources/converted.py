"""Data in any format as an indexed source, by way of records in the cache."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from official_inputs.errors import check_choice
from official_inputs.files.finding import refuse_unmatched
from official_inputs.formats import registry
from official_inputs.formats.options import given, options_from
from official_inputs.info.data_info import DataInfo
from official_inputs.prepare.cache import converted_files, with_absolute_paths
from official_inputs.prepare.other_splits import options_like
from official_inputs.sources import Source
from official_inputs.sources.tfrecords import TFRecords

_OF_IDS = {"classes", "vocabulary", "label_map", "tokenizer"}


class Converted(TFRecords):
    """Data in any format that `official-inputs convert` reads. It gives the records that this would write.

    ```python
    train = oi.Converted("train.csv", label="bought", categorical=["city"])
    validation = oi.Converted("validation.csv", like=train)
    ```

    The first use converts the input into `$OFFICIAL_INPUTS_CACHE`, or if that is unset or remote, into
    `~/.cache/official_inputs`. Processes that share the folder convert once, and the others wait. A later
    start only compares the sizes and times of the files.

    - It converts again if a file that was read, an option, `like` or this package's version has changed.
    - The records that this replaces are removed, once no process that has opened them is running. A saved
      pipeline and a service's workers read them where they lie, so for records that have to last, use
      `official-inputs convert`.
    - The records have no wider rights than the input.
    - `info.files` has the paths of what was written beside them, such as `"_schema.json"`.

    Args:
        path: A local file, folder or pattern.
        format: A converter's name, such as "csv" or "coco". By default it is found from the files.
        like: The training source. This one takes its class ids, vocabularies, scaling and tokenizer, and the
            options that it was converted with.
        **options: The converter's flags (docs/reference/converters.md), such as `split="train"`, `label="y"`
            or `rows_per_record=100`.

    Raises:
        DataError: The input can't be understood, too much of it is damaged, or an option is wrong.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        like: Source | DataInfo | None = None,
        **options: Any,
    ) -> None:
        name, own = format_and_options(path, format, options)
        info = info_to_follow(like)
        taken = own if info is None else options_like(own, info, wholly=True)
        identity = given(own), info and info.plan.get("given", {}).get("input", "")
        super().__init__(
            converted_files(name, taken, identity), rows_per_record=getattr(taken, "rows_per_record", 1)
        )
        self._name = f"Converted {own.path}"
        if info is None and _OF_IDS.isdisjoint(given(own)):
            self._reopen = functools.partial(Converted, own.path, format=name, **options)


def format_and_options(path: Any, name: str | None, values: Mapping[str, Any]) -> tuple[str, Any]:
    """Returns the format's name, which is found if none is given, and its checked `Options`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"path={path!r} must be one file, folder or pattern.")
    path = os.path.expanduser(path)
    if name is None and "{" not in path:  # The format that takes braces names what is missing.
        refuse_unmatched([path])
    name = registry.format_of(path) if name is None else name
    check_choice("format", name, registry.NAMES)
    options = options_from(registry.format_named(name).Options, {**values, "input": path}, name)
    return name, with_absolute_paths(options)


def info_to_follow(like: Any) -> DataInfo | None:
    if not isinstance(like, Source | DataInfo | None):
        raise ValueError(f"like={like!r} must be the training source, such as oi.TFRecords(FILES).")
    return like.info if isinstance(like, Source) else like
