"""Which files and rows an input stands for: one split, with all its shards and no other export's."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.files import anywhere
from official_inputs.files.finding import check_one_set, find_files, of_split
from official_inputs.files.folders import matches
from official_inputs.files.listing import files_below
from official_inputs.files.split_names import ALL, split_of
from official_inputs.files.spreading import spread
from official_inputs.formats.plan import Plan
from official_inputs.problems import Refusal, Report, option

AnyPlan = TypeVar("AnyPlan", bound=Plan)

_ANY = re.compile("")
_FILES_TRIED = 10_000
# As in a header that is reduced to its letters.
SPLIT_COLUMNS = ("split", "splits", "set", "subset", "dataset", "datasets", "usage", "partition", "isvalid")
_IS_VALID = {"true": "validation", "1": "validation", "false": "train", "0": "train"}


def first_file(path: str, names: re.Pattern[str] = _ANY) -> str | None:
    """A file to recognise a format by: `path`, its first match, or a folder's first with such `names`."""
    try:
        if anywhere.isdir(path):
            return next(_named(path, itertools.islice(files_below(path), _FILES_TRIED), names), None)
        return find_files(path, any_format=True, allow_gaps=True, to_copy=True)[0]
    except (ValueError, OSError):  # Reading it names the cause.
        return None


def _named(folder: str, paths: Iterable[str], names: re.Pattern[str]) -> Iterator[str]:
    # Spark keeps its logs and unfinished files under names that begin with an underscore.
    for path in paths:
        if names.search(os.path.basename(path)) and not re.search(
            r"(^|/)_|^(?i:readme|license)", os.path.relpath(path, folder)
        ):
            yield path


def splits_below(path: str, names: re.Pattern[str]) -> list[str]:
    """The splits for which a folder's files with such `names`, or their folders, are named."""
    try:
        paths = list(_named(path, files_below(path), names)) if anywhere.isdir(path) else []
    except (ValueError, OSError):  # Reading it names the cause.
        return []
    return sorted({split for each in paths if (split := split_of(os.path.relpath(each, path)))})


def input_files(options: Any, names: re.Pattern[str], given: str | None = None) -> list[str]:
    """The sorted files of one split of the input. In a folder they are those with such `names`, at any depth.

    If no file is named for the split, it gives them all, for `with_split_column`.
    """
    given = given or options.path
    below = list(_named(given, files_below(given), names)) if anywhere.isdir(given) else []
    paths = find_files(below or given, any_format=True, allow_gaps=True, to_copy=True)
    return one_split(given, paths, options.split, "*" if anywhere.isdir(given) else os.path.basename(given))


def one_split(given: str, paths: list[str], split: str | None, pattern: str) -> list[str]:
    """Those of `given`'s files that are of `split`. No shard whose name fits `pattern` may be missing."""
    if split is not None and split != ALL:
        chosen = of_split(given, paths, split)
        paths, split = chosen or paths, split if chosen else None
    check_one_set(given, paths, split, lambda missing: matches(os.path.basename(missing), pattern))
    return paths


def letters_of(name: str) -> str:
    """A column's name in lower case, with no space or sign."""
    return re.sub(r"[\W_]", "", name).lower()


def _word_of(column: str) -> str:
    return letters_of(column.rpartition("/")[2])


@functools.lru_cache
def may_tell_splits(column: str) -> bool:
    return _word_of(column) in SPLIT_COLUMNS


def _values_in(read: Callable[..., Iterator[pa.RecordBatch]], column: str, plan: Plan) -> set[str]:
    values: set[str] = set()
    for batch in read(plan, plan.parts[0], [column], Report(quiet=True)):
        if not pa.types.is_nested(batch[column].type) and len(values) < _FILES_TRIED:
            values.update(pc.unique(batch[column].cast(pa.string())).drop_null().to_pylist())
    return values


def with_split_column(
    plan: AnyPlan, read: Callable[..., Iterator[pa.RecordBatch]], given: str | None = None
) -> AnyPlan:
    """`plan` for the rows of one split, if a column such as `split` tells several apart."""
    if (wanted := plan.options.split) == ALL:
        return plan
    words = {_word_of(name): name for name in sorted(plan.columns, key=len, reverse=True)}
    labels = {plan.label, *(getattr(plan.options, "label", None) or ())}
    for word in SPLIT_COLUMNS:
        if (column := words.get(word)) is None or column in labels:
            continue
        values: set[str] = set()
        for own in spread(
            functools.partial(_values_in, read, column), (plan.narrowed([each]) for each in plan.parts)
        ):
            values |= own if len(values) < _FILES_TRIED else set()
        named = {value: value.strip() for value in values if value.strip()}
        if word == "isvalid":
            named = {value: _IS_VALID.get(name.lower(), name) for value, name in named.items()}
        splits = {split_of(name) or name for name in named.values()}
        # A column `set` or `dataset` may mean anything, unless its values say otherwise.
        if not (word.startswith(("split", "partition")) or any(map(split_of, named.values()))):
            continue
        if wanted is None and len(splits) < 2:
            return plan
        chosen = [value for value, name in named.items() if name.casefold() == str(wanted).casefold()]
        chosen += [
            value for value, name in named.items() if wanted and (split_of(name) or 0) == split_of(wanted)
        ]
        if not chosen:
            choices = ", ".join(sorted(set(named.values()))[:10])
            if wanted:
                cause = f"has no split {wanted!r}, only {choices}"
            else:
                cause = f"tells several splits apart: {choices}"
            way_out = f"Take one with {option('split')}, or all as one with {option('split', ALL)}."
            raise Refusal(plan.options.path, f"its column {column!r} {cause}", way_out)
        return dataclasses.replace(plan, rows=(column, tuple(chosen)), count=None)
    if wanted is not None and not of_split(given or plan.options.path, plan.files, wanted):
        cause = f"neither its files' names nor a column have the split {wanted!r}"
        raise Refusal(plan.options.path, cause, f"Leave out {option('split')}.")
    return plan
