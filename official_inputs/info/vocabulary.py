"""How each column of a table is stored, and the vocabulary file that keeps this for other splits."""

import dataclasses
import json
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import as_number, check_bool, check_choice, is_int, is_number
from official_inputs.files.documents import read_json
from official_inputs.files.suffixes import Suffix
from official_inputs.problems import Refusal

_VERSION = 1
SCHEMA_VERSION = 1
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
    """One column of the vocabulary file (docs/formats.md)."""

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
            self.values, picks = distinct(pa.array(self.values, pa.string()))
            if len(self.values) < len(picks):
                raise ValueError(f"The values of {self.name!r} hold one text twice.")

    @property
    def is_number(self) -> bool:
        return self.kind in ("whole", "float", "scaled", "count")

    @property
    def classes(self) -> list[str]:
        """The names by label, if its values are classes."""
        return self.names or (self.values.to_pylist() if self.kind == "class" else [])


def distinct(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts, trimmed and with one spelling of accents, and the index of each one's own."""
    encoded = texts.dictionary_encode()
    plain = pc.utf8_trim_whitespace(encoded.dictionary)
    accented = pc.invert(pc.string_is_ascii(plain))
    if accented.true_count:
        composed = [unicodedata.normalize("NFC", text) for text in plain.filter(accented).to_pylist()]
        plain = pc.replace_with_mask(plain, accented, pa.array(composed))
    if plain.equals(encoded.dictionary):
        return plain, encoded.indices.to_numpy()
    merged = plain.dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy()[encoded.indices.to_numpy()]


def made_equal(numbers: np.ndarray) -> tuple[float, float] | None:
    """Two of the numbers that float32 makes equal, if it does so to many, and that is more than noise.

    It is where they are too large to keep even their ones, or all lie within a thousand of its steps.
    """
    low, high = (bound.reduce(numbers, initial=np.nan) for bound in (np.fmin, np.fmax))
    largest = max(abs(low), abs(high))
    if not (largest >= 2**24 or 0 < high - low < largest / 2**14):
        return None
    numbers = np.unique(numbers[np.abs(numbers) <= np.finfo(np.float32).max])
    lost = np.flatnonzero(np.diff(numbers.astype(np.float32)) == 0)
    # Not 0.3 and 0.30000000000000004, which arithmetic leaves.
    lost = lost[numbers[lost + 1] - numbers[lost] > 1e-14 * np.abs(numbers[lost])]
    return (float(numbers[lost[0]]), float(numbers[lost[0] + 1])) if 10 * len(lost) > len(numbers) else None


def vocabulary_text(converter: str, encodings: Sequence[Encoding]) -> str:
    def line(encoding: Encoding) -> str:
        fields = ((field, getattr(encoding, field.name)) for field in dataclasses.fields(Encoding))
        given = {field.name: value for field, value in fields if value != field.default}
        return json.dumps(given, ensure_ascii=False, default=lambda values: values.to_pylist())

    columns = ",\n  ".join(map(line, encodings))
    return f'{{"version": {_VERSION}, "converter": "{converter}", "columns": [\n  {columns}\n]}}\n'


def read_vocabulary(path: str, converter: str) -> list[Encoding]:
    """All tables take each other's vocabulary, but for Criteo's logs."""
    document = read_json(path, unique_keys=False)
    way_out = (
        f"Give the file ending in {Suffix.VOCABULARY} that `convert {converter}` wrote for the training data."
    )
    if (
        not isinstance(document, dict)
        or "converter" not in document
        or ((document["converter"] == "criteo") != (converter == "criteo"))
    ):
        raise Refusal(path, "it is not a vocabulary of this converter", way_out)
    if document.get("version") != _VERSION:
        cause = f"it has version {document.get('version')!r}, and this release reads {_VERSION}"
        raise Refusal(path, cause, "Upgrade official-inputs, or convert the training data again.")
    if not document.get("columns") or not isinstance(document["columns"], list):
        raise Refusal(path, "it lists no columns", way_out)
    try:
        return [Encoding(**column) for column in document["columns"]]
    except (ValueError, TypeError) as error:
        raise Refusal(path, str(error).rstrip("."), way_out) from None
