"""Which files and rows an input stands for: one split, with all its shards and no other export's."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import DataError
from official_inputs.files.finding import find_files
from official_inputs.files.images.folders import files_below
from official_inputs.files.split_names import ALL, of_split, split_of
from official_inputs.files.storage import is_remote
from official_inputs.formats.plan import Plan
from official_inputs.problems import Refusal, Report, option

_ANY = re.compile("")
_FILES_TRIED = 10_000
# As in a header that is reduced to its letters.
_SPLIT_COLUMNS = ("split", "splits", "set", "subset", "dataset", "datasets", "usage", "partition", "isvalid")
_IS_VALID = {"true": "validation", "1": "validation", "false": "train", "0": "train"}


def first_file(path: str, names: re.Pattern[str] = _ANY) -> str | None:
    """A file to recognise a format by: `path`, its first match, or the first with such `names` in a folder."""
    try:
        if os.path.isdir(path):
            return next(_named(path, itertools.islice(files_below(path), _FILES_TRIED), names), None)
        return find_files(path, ALL, any_format=True, allow_gaps=True)[0]
    except (DataError, OSError):  # Reading it names the cause.
        return None


def _named(folder: str, paths: Iterable[str], names: re.Pattern[str]) -> Iterator[str]:
    # Spark keeps its logs and unfinished files under names that begin with an underscore.
    for path in paths:
        if names.search(os.path.basename(path)) and not re.search(r"(^|/)_|^(?i:readme|license)", os.path.relpath(path, folder)):
            yield path


def input_files(options: Any, names: re.Pattern[str]) -> list[str]:
    """The sorted files of one split. In a folder they are those with such `names`, at any depth."""
    found: Any = options.path
    if is_remote(found):
        raise Refusal(found, "it is not a local file", "Copy it here first.")
    if os.path.isdir(found):
        below = list(_named(found, files_below(found), names))
        # Hugging Face and Spark name parts in many ways.
        found = below or find_files(found, ALL, any_format=True, allow_gaps=True)
    paths = find_files(found, ALL, any_format=True, allow_gaps=True)
    return whole_set(of_split(options.path, paths, options.split, strict=False), options.path)


def whole_set(paths: Sequence[str], path: str) -> list[str]:
    """`paths`. Raises if they lack a shard that `path` asks for, or are of two exports."""
    wanted = os.path.isdir(path)
    return find_files(list(paths), ALL, any_format=True, whole=True if wanted else path)


def with_split_column(plan: Plan, read: Callable[..., Iterator[pa.RecordBatch]]) -> Plan:
    """`plan`, with the rows of the split that was asked for, if a column such as `split` tells several apart."""
    wanted = plan.options.split
    words = {re.sub(r"[\W_]", "", name).lower(): name for name in plan.columns}
    labels = {plan.label, *(getattr(plan.options, "label", None) or ())}
    for word in _SPLIT_COLUMNS if wanted != ALL else ():
        if (column := words.get(word)) is None or column in labels:
            continue
        values: set[str] = set()
        for part in plan.parts:
            for batch in read(plan, part, [column], Report(quiet=True)):
                if not pa.types.is_nested(batch[column].type) and len(values) < _FILES_TRIED:
                    values.update(pc.unique(batch[column].cast(pa.string())).drop_null().to_pylist())
        named = {value: value.strip() for value in values if value.strip()}
        if word == "isvalid":
            named = {value: _IS_VALID.get(name.lower(), name) for value, name in named.items()}
        splits = {split_of(name) or name for name in named.values()}
        # A column `set` or `dataset` may mean anything, unless its values say otherwise.
        if not (word.startswith("split") or any(map(split_of, named.values()))):
            continue
        if wanted is None and len(splits) < 2:
            return plan
        chosen = [value for value, name in named.items() if name.casefold() == str(wanted).casefold()]
        chosen += [value for value, name in named.items() if wanted and (split_of(name) or 0) == split_of(wanted)]
        if not chosen:
            choices = ", ".join(sorted(set(named.values()))[:10])
            cause = f"has no split {wanted!r}, only {choices}" if wanted else f"tells several splits apart: {choices}"
            way_out = f"Take one with {option('split')}, or all as one with {option('split', ALL)}."
            raise Refusal(plan.options.path, f"its column {column!r} {cause}", way_out)
        return dataclasses.replace(plan, rows=(column, tuple(chosen)), count=None)
    if wanted not in (None, ALL) and not of_split(plan.options.path, plan.files, wanted, strict=False, found=True):
        cause = f"neither its files' names nor a column have the split {wanted!r}"
        raise Refusal(plan.options.path, cause, f"Leave out {option('split')}.")
    return plan
