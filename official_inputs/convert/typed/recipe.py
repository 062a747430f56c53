"""What becomes of each column: it keeps its type, unless a flag of `convert csv` names it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_inputs.convert.tables.any_table import SCHEMA_SUFFIX, CsvRecipe, Described
from official_inputs.convert.tables.encodings import Encoding
from official_inputs.convert.tables.learning import Learner, Limits
from official_inputs.convert.typed import shapes
from official_inputs.convert.typed.cells import cells_of
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError
from official_inputs.info.class_lists import CLASSES_SUFFIX, as_class_list, class_list_file
from official_inputs.terminal import quoted


class _Column(Learner):
    """Learns a leaf's type, shape and blanks. A flag's learner has the last word, where it applies."""

    def __init__(self, flag: str | None, learner: Learner) -> None:
        super().__init__(learner.encoding.name, label=flag == "label")
        self._flag, self._learner = flag, learner
        self._kinds: dict[str, str] = {}  # Each with a file that has it.
        self._shape: list[int] = []

    def add(self, leaf: Leaf) -> None:  # type: ignore[override]
        self._shape = shapes.shape_with(self._shape, leaf)
        if leaf.kind:
            self._kinds.setdefault(leaf.kind, leaf.rows.path)
        if self._is_learned():
            self._learner.add(cells_of(leaf, "category"))
        elif leaf.values.null_count or leaf.kind == "float":
            is_blank = cells_of(leaf, "text" if self._flag == "text" else leaf.kind or "text").blank
            self.encoding.marks_blanks |= bool(np.any(is_blank))

    def _is_learned(self) -> bool:
        return self._flag in ("categorical", "scale") or (self._flag == "label" and "text" in self._kinds)

    def finish(self) -> Encoding:
        kinds = self._kinds
        if "text" in kinds and len(kinds) > 1 and self._flag in (None, "label"):
            name = self.encoding.name
            raise DataError(
                f"The column {name} is text in {kinds['text']}, and numbers in "
                f"{kinds.get('whole') or kinds['float']}. Give it one type, or pass --text={quoted(name)}"
            )
        encoding = self.encoding
        if self._is_learned():
            encoding = self._learner.finish()
        elif self._flag != "text":
            # One float makes them all floats.
            encoding.kind = min(kinds, default="whole" if encoding.label else "text")
        return dataclasses.replace(encoding, shape=[size or -1 for size in self._shape] or None)


@dataclasses.dataclass(kw_only=True)
class TypedRecipe(CsvRecipe):
    converter: str

    advice = "Correct it, or convert the training data with the column under --text or --drop."
    suffixes = (SCHEMA_SUFFIX, CLASSES_SUFFIX)

    def _learner(self, name: str, flag: str | None, limits: Limits) -> Learner:
        return _Column(flag, super()._learner(name, flag, limits))

    def described(self, encoding: Encoding) -> list[Described]:
        shape: Any = encoding.shape or []
        own, *others = (
            each._replace(shape=shapes.stored_shape(shape)) for each in super().described(encoding)
        )
        if encoding.names:
            own = own._replace(meaning=f"{len(encoding.names):,} classes")
        lengths = shapes.length_names(encoding.name, shape).values()
        return [
            own,
            *others,
            *(Described(name, "int64", "the inner lists' lengths", [-1]) for name in lengths),
        ]

    def companions(self, encodings: Sequence[Encoding]) -> dict[str, str]:
        return super().companions(encodings) | class_list_file(classes_of(encodings))


def classes_of(encodings: Sequence[Encoding]) -> list[str]:
    """The classes of the one label, or else of the one column that has any, single values before lists."""
    named = [each for each in encodings if each.names or each.kind == "class"]
    chosen = [each for each in encodings if each.label] or [each for each in named if not each.shape] or named
    if len(chosen) != 1 or not any(each is chosen[0] for each in named):
        return []
    return as_class_list(chosen[0].names or chosen[0].values.to_pylist())
