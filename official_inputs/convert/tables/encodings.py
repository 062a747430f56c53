"""How each column's cells become numbers, and the vocabulary file that keeps this for other splits."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.tables.cells import Cells, distinct
from official_inputs.errors import DataError, as_number, check_bool, check_choice, is_int, is_number
from official_inputs.files.documents import read_json
from official_inputs.parsers.options import options_from

VOCABULARY_SUFFIX = "_vocabulary.json"
_VERSION = 1
_TYPED = ("parquet", "jsonl")
_LAST_WHOLE_IN_FLOAT32 = 2**24
# Among a million random numbers, a few in a hundred meet.
_SHARE_LOST_BY_CHANCE = 0.1
# Each kind of column, and its type in a schema.
TYPES = {
    "whole": "int64",
    "float": "float32",
    "scaled": "float32",
    "count": "float32",
    "text": "string",
    "category": "int32",
    "class": "int32",
    "image": "string",
}


@dataclasses.dataclass(kw_only=True)
class Encoding:
    """One column of the vocabulary file, which `cli/convert/csv.py` describes."""

    name: str
    kind: str
    label: bool = False
    marks_blanks: bool = False
    offset: float = 0
    scale: float = 1
    values: Any = None  # An Arrow array, which takes far less memory than a list.
    shape: list[int] | None = None  # For lists: the length at each depth, or -1 where it varies.
    names: list[str] | None = None  # For whole numbers that are classes already.

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ValueError(f"name={self.name!r} must be text.")
        check_choice("kind", self.kind, TYPES)
        check_bool("label", self.label)
        check_bool("marks_blanks", self.marks_blanks)
        if not is_number(self.offset):
            raise ValueError(f"offset={self.offset!r} must be a number.")
        as_number("scale", self.scale, 0, above=True)
        if not all(is_int(size) and (size > 0 or size == -1) for size in self.shape or ()):
            raise ValueError(f"shape={self.shape!r} must be a list of whole numbers above 0, or -1.")
        if not all(isinstance(name, str) for name in self.names or ()):
            raise ValueError(f"The names of {self.name!r} must be a list of texts.")
        if self.kind in ("category", "class") and not isinstance(self.values, pa.Array):
            if not isinstance(self.values, list) or not all(isinstance(each, str) for each in self.values):
                raise ValueError(f"The values of {self.name!r} must be a list of texts.")
            self.values, picks = distinct(pa.chunked_array([self.values], pa.string()))
            if len(self.values) < len(picks):
                raise ValueError(f"The values of {self.name!r} hold one text twice.")

    @property
    def is_number(self) -> bool:
        return self.kind in ("whole", "float", "scaled", "count")

    def encode(self, cells: Cells, advice: str) -> np.ndarray | pa.Array:
        """A value for each row. `advice` is for a cell that is not the number that it should be."""
        if self.label:
            blank = cells.blank if self.is_number else cells.matches("^$")
            cells.refuse(blank, "is no label. Fill it in, or remove the row.")
        if self.kind == "text":
            return cells.texts.take(cells.picks)
        if self.kind == "whole":
            return cells.wholes(advice)[cells.picks]
        if self.is_number:
            numbers = compressed(cells.floats(advice)) if self.kind == "count" else cells.floats(advice)
            scaled = (numbers - self.offset) / self.scale
            return np.where(np.isnan(scaled), 0, scaled).astype(np.float32)[cells.picks]
        indexes = self._indexes_of(cells.texts)
        if self.kind == "class":
            cells.refuse(
                indexes < 0, "is a label that the training data doesn't have. Correct or remove the row."
            )
        return (indexes + (self.kind == "category"))[cells.picks]

    def made_equal(self, cells: Cells) -> tuple[str, str] | None:
        """Two of the cells' numbers that are stored alike, if that loses more than a measurement's noise.

        It does where numbers are too large for float32 to keep even their ones, or many are lost.
        """
        numbers = np.unique(cells.numbers[~np.isnan(cells.numbers)])
        stored = ((numbers - self.offset) / self.scale).astype(np.float32)
        lost = np.flatnonzero(stored[1:] == stored[:-1])
        # Not 0.3 and 0.30000000000000004, which arithmetic leaves.
        lost = lost[numbers[lost + 1] - numbers[lost] > 1e-14 * np.abs(numbers[lost])]
        large = lost[np.abs(numbers[lost]) >= _LAST_WHOLE_IN_FLOAT32]
        if not len(large) and len(lost) <= _SHARE_LOST_BY_CHANCE * len(numbers):
            return None
        at = (large if len(large) else lost)[0]
        first, second = (cells.texts[np.argmax(cells.numbers == numbers[n])].as_py() for n in (at, at + 1))
        return first, second

    def _indexes_of(self, texts: pa.Array) -> np.ndarray:
        """Each text's index in `values`, or -1.

        Arrow builds a hash table on each call, so the many values are looked up among the few texts.
        """
        found = pc.index_in(self.values, texts).fill_null(-1).to_numpy()
        indexes = np.full(len(texts), -1)
        indexes[found[found >= 0]] = np.flatnonzero(found >= 0)
        return indexes


def compressed(counts: np.ndarray) -> np.ndarray:
    """The logarithm, with the sign kept."""
    return np.sign(counts) * np.log1p(np.abs(counts))


def vocabulary_text(converter: str, encodings: Sequence[Encoding]) -> str:
    def line(encoding: Encoding) -> str:
        fields = ((field, getattr(encoding, field.name)) for field in dataclasses.fields(Encoding))
        given = {field.name: value for field, value in fields if value != field.default}
        return json.dumps(given, ensure_ascii=False, default=lambda values: values.to_pylist())

    columns = ",\n  ".join(map(line, encodings))
    return f'{{"version": {_VERSION}, "converter": "{converter}", "columns": [\n  {columns}\n]}}\n'


def _readers_like(converter: str) -> tuple[str, ...]:
    """The converters whose vocabularies `converter` takes."""
    return _TYPED if converter in _TYPED else (converter,)


def read_vocabulary(path: str, converter: str) -> list[Encoding]:
    document = read_json(path)
    advice = (
        f"Give the file ending in {VOCABULARY_SUFFIX} that `convert {converter}` wrote for the training data."
    )
    if not isinstance(document, dict) or document.get("converter") not in _readers_like(converter):
        raise DataError(f"{path} is not a vocabulary of this converter. {advice}")
    if document.get("version") != _VERSION:
        raise DataError(
            f"{path} has version {document.get('version')!r}, and this release reads {_VERSION}. "
            "Upgrade official-inputs, or convert the training data again."
        )
    try:
        if not document.get("columns") or not isinstance(document["columns"], list):
            raise ValueError("It lists no columns.")
        return [options_from(Encoding, column, "A column") for column in document["columns"]]
    except (ValueError, TypeError) as error:
        raise DataError(f"{path}: {str(error).rstrip('.')}. {advice}") from None
