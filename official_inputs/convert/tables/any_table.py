"""`convert csv`: each column becomes a feature of its name."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from official_inputs.convert.tables.conversion import Recipe
from official_inputs.convert.tables.encodings import TYPES, Encoding
from official_inputs.convert.tables.files import Chunk
from official_inputs.convert.tables.learning import Categories, Guessed, Learner, Limits, Scaled
from official_inputs.errors import check_choice
from official_inputs.info.class_lists import loosely
from official_inputs.parsers.tables.columns import SCHEMA_VERSION
from official_inputs.terminal import quoted

SCHEMA_SUFFIX = "_schema.json"
BLANK_SUFFIX = "_is_blank"
_COMPARED = 1000


class Described(NamedTuple):
    """A stored feature: what the schema says of it, and what its numbers mean."""

    name: str
    type: str
    meaning: str = ""
    shape: Sequence[int] = ()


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
    suffixes: ClassVar[tuple[str, ...]] = (SCHEMA_SUFFIX,)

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

    def features(
        self, encodings: Sequence[Encoding], values: Mapping[str, Any], chunk: Chunk
    ) -> dict[str, Any]:
        features = dict(values)
        for name in (each.name for each in encodings if each.marks_blanks):
            if name + BLANK_SUFFIX in values:
                raise ValueError(
                    f"The blanks of {name} can't be marked: rename the column {name}{BLANK_SUFFIX}."
                )
            features[name + BLANK_SUFFIX] = chunk[name].blank[chunk[name].picks].astype(np.int64)
        return features

    def described(self, encoding: Encoding) -> list[Described]:
        """The features that a column becomes."""
        if encoding.values is not None:
            size = len(encoding.values)
            meaning = f"{size:,} classes" if encoding.label else f"ids below {size + 1:,}"
        else:
            meaning = f"minus {encoding.offset:g}, over {encoding.scale:g}" * (encoding.kind == "scaled")
        blanks = [Described(encoding.name + BLANK_SUFFIX, "int32")] * encoding.marks_blanks
        return [Described(encoding.name, TYPES[encoding.kind], meaning), *blanks]

    def companions(self, encodings: Sequence[Encoding]) -> dict[str, str]:
        columns = {
            each.name: {"type": each.type} | ({"shape": each.shape} if each.shape else {})
            for encoding in encodings
            for each in self.described(encoding)
        }
        schema = {"version": SCHEMA_VERSION, "columns": columns}
        return {SCHEMA_SUFFIX: json.dumps(schema, indent=2, ensure_ascii=False) + "\n"}

    def summary(self, encodings: Sequence[Encoding], output: str) -> list[str]:
        described = [each for encoding in encodings for each in self.described(encoding)]
        width = max(len(each.name) for each in described)
        lines = [
            f"  {name:{width}}  {type_name:7}  {f'{shape}  ' * bool(shape)}{meaning}".rstrip()
            for name, type_name, meaning, shape in described
        ]
        return [
            *filter(None, map(_look_alikes, encodings)),
            f"The schema for the features parser is {quoted(output + SCHEMA_SUFFIX)}:",
            *lines,
        ]


def _look_alikes(encoding: Encoding) -> str | None:
    """A note on the first two frequent categories that may be one, typed in two ways."""
    seen: dict[str, str] = {}
    for text in [] if encoding.values is None else encoding.values[:_COMPARED].to_pylist():
        if (other := seen.setdefault(loosely(text), text)) != text:
            return f"In {encoding.name}, {other!r} and {text!r} look alike, but have different ids."
    return None
