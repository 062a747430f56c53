"""`convert csv`: each column becomes a feature of its name."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs.convert.tables.conversion import Recipe
from official_inputs.convert.tables.encodings import TYPES, Encoding
from official_inputs.convert.tables.files import Chunk
from official_inputs.convert.tables.learning import Categories, Guessed, Learner, Limits, Scaled
from official_inputs.errors import check_choice
from official_inputs.files.images.class_lists import loosely
from official_inputs.parsers.tables.schemas import SCHEMA_VERSION
from official_inputs.terminal import quoted

_SCHEMA_SUFFIX = "_schema.json"
_BLANK_SUFFIX = "_is_blank"
_COMPARED = 1000


@dataclasses.dataclass(kw_only=True)
class CsvRecipe(Recipe):
    """How `convert csv` treats each column. The attributes are the command's flags."""

    header: Sequence[str] = ()
    label: Sequence[str] = ()
    categorical: Sequence[str] = ()
    scale: Sequence[str] = ()
    text: Sequence[str] = ()

    converter = "csv"
    advice = (
        "Correct it, or if the column isn't numbers, convert the training data with it under --text or "
        "--categorical."
    )
    suffixes = (_SCHEMA_SUFFIX,)

    def names(self, first_row: Sequence[str]) -> Sequence[str] | None:
        return self.header or None

    def learners(self, names: Sequence[str], limits: Limits) -> list[Learner]:
        flags: dict[str, str] = {}
        for flag in ("label", "categorical", "scale", "text"):
            for name in getattr(self, flag):
                check_choice(f"--{flag}", name, names)
                if flags.setdefault(name, flag) != flag:
                    raise ValueError(f"{name!r} is under both --{flags[name]} and --{flag}. Choose one.")
        return [self._learner(name, flags.get(name), limits) for name in names]

    def _learner(self, name: str, flag: str | None, limits: Limits) -> Learner:
        if flag == "categorical":
            return Categories(name, limits)
        if flag == "scale":
            return Scaled(name, self.advice)
        if flag == "text":
            return Learner(name)
        return Guessed(
            name, self.advice, Categories(name, Limits(1, sys.maxsize)) if flag == "label" else None
        )

    def features(self, encodings: Sequence[Encoding], values: Mapping[str, Any], chunk: Chunk) -> pa.Table:
        features = dict(values)
        for name in (each.name for each in encodings if each.marks_blanks):
            if name + _BLANK_SUFFIX in values:
                raise ValueError(
                    f"The blanks of {name} can't be marked: rename the column {name}{_BLANK_SUFFIX}."
                )
            features[name + _BLANK_SUFFIX] = chunk[name].blank[chunk[name].picks].astype(np.int64)
        return pa.table(features)

    def companions(self, encodings: Sequence[Encoding]) -> dict[str, str]:
        columns = {name: {"type": type_name} for name, type_name, _ in _described(encodings)}
        schema = {"version": SCHEMA_VERSION, "columns": columns}
        return {_SCHEMA_SUFFIX: json.dumps(schema, indent=2, ensure_ascii=False) + "\n"}

    def summary(self, encodings: Sequence[Encoding], output: str) -> list[str]:
        described = _described(encodings)
        width = max(len(name) for name, _, _ in described)
        lines = [f"  {name:{width}}  {type_name:7}  {more}".rstrip() for name, type_name, more in described]
        return [
            *filter(None, map(_look_alikes, encodings)),
            f"The schema for the features parser is {quoted(output + _SCHEMA_SUFFIX)}:",
            *lines,
        ]


def _look_alikes(encoding: Encoding) -> str | None:
    """A note on the first two frequent categories that may be one, typed in two ways."""
    seen: dict[str, str] = {}
    for text in [] if encoding.values is None else encoding.values[:_COMPARED].to_pylist():
        if (other := seen.setdefault(loosely(text), text)) != text:
            return f"In {encoding.name}, {other!r} and {text!r} look alike, but have different ids."
    return None


def _described(encodings: Sequence[Encoding]) -> list[tuple[str, str, str]]:
    """Each feature's name, type and meaning."""
    features = []
    for each in encodings:
        if each.values is not None:
            more = f"{len(each.values):,} classes" if each.label else f"ids below {len(each.values) + 1:,}"
        else:
            more = f"minus {each.offset:g}, over {each.scale:g}" * (each.kind == "scaled")
        features.append((each.name, TYPES[each.kind], more))
        if each.marks_blanks:
            features.append((each.name + _BLANK_SUFFIX, "int32", ""))
    return features
