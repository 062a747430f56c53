"""One column of a batch, as its innermost values. Each distinct text is examined only once."""

import dataclasses
import decimal
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.formats.batches import place_of
from official_inputs.info.vocabulary import distinct
from official_inputs.problems import Refusal, option

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NO_NUMBER = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "?"])
# A number as people format it: with separators, a currency or a unit, or another kind of minus.
_FORMATTED = (
    r"^[(+\-\x{2212}]?\p{Sc}?\s?\p{Nd}+([.,'\pZ]\p{Nd}{3})*([.,]\p{Nd}+)?(\pZ?[%)\p{Sc}-]|\pZ[\pL°]{1,3})?$"
)
_EXACT_IN_FLOAT64 = 2.0**53


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's `values` end to end. `lengths` has each list's length, for each depth from the outermost."""

    batch: pa.RecordBatch
    name: str
    values: pa.Array
    lengths: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, batch: pa.RecordBatch, name: str) -> "Column":
        """A null list is empty, and a column that the batch lacks is null."""
        index, lengths = batch.schema.get_field_index(name), []
        values = batch.column(index) if index >= 0 else pa.nulls(len(batch))
        while pa.types.is_nested(values.type):
            lengths.append(pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int64))
            values = values.flatten()
        return cls(batch, name, values, tuple(lengths))

    @property
    def kind(self) -> str | None:
        """One of whole, float and text, or None if the type is that of nulls alone."""
        given = self.values.type
        if pa.types.is_null(given):
            return None
        if pa.types.is_integer(given):
            return "whole"
        return "float" if pa.types.is_floating(given) or pa.types.is_decimal(given) else "text"

    def ends(self, depth: int | None = None) -> np.ndarray:
        """Where each row's values begin and end, or with `depth`, its entries of `lengths[depth]`."""
        ends = np.arange(len(self.batch) + 1)
        for lengths in self.lengths[:depth]:
            ends = np.concatenate([[0], np.cumsum(lengths)])[ends]
        return ends

    def place(self, at: int = 0, depth: int | None = None) -> str:
        """That of the value, or of the list of that depth, at an index."""
        row = min(int(np.searchsorted(self.ends(depth), at, "right")) - 1, len(self.batch) - 1)
        place = place_of(self.batch, row)
        return place if self.name.startswith("<") else f"{place}, column {self.name}"

    def by_row(self, values: Any, depth: int | None = None) -> pa.Array:
        """One list for each row, of as many values, or with `depth`, of one for each list of that depth."""
        flat = values if isinstance(values, pa.Array) else pa.array(values)
        return pa.LargeListArray.from_arrays(self.ends(depth), flat) if self.lengths else flat

    def shape_with(self, known: Sequence[int]) -> list[int]:
        """The shape that also fits this column. A length is 0 while no list of that depth was seen."""
        shape = []
        for size, lengths in itertools.zip_longest(known, self.lengths):
            if lengths is None or not len(lengths):
                shape.append(size or 0)
            else:
                is_fixed = 0 < lengths.min() == lengths.max() and size in (None, 0, lengths[0])
                shape.append(int(lengths[0]) if is_fixed else -1)
        return shape

    def fitted(self, shape: Sequence[int]) -> "Column":
        """The column with the depth of `shape`. Raises if it has another shape."""
        if self.kind is None and len(self.lengths) < len(shape):  # Nulls show no depth.
            further = [np.zeros(0, np.int64)] * (len(shape) - len(self.lengths) - 1)
            deeper = (*self.lengths, np.zeros(len(self.values), np.int64), *further)
            return Column(self.batch, self.name, self.values[:0], deeper).fitted(shape)
        if len(self.lengths) != len(shape):
            found, wanted = (
                "lists" + " of lists" * (len(n) - 1) if n else "single values" for n in (self.lengths, shape)
            )
            raise Refusal(self.place(), f"it holds {found}, and elsewhere {wanted}", "Store it alike.")
        for depth, (size, lengths) in enumerate(zip(shape, self.lengths, strict=True)):
            if size != -1 and len(wrong := np.flatnonzero(lengths != size)):
                raise Refusal(
                    self.place(wrong[0], depth),
                    f"a list has the length {lengths[wrong[0]]:,}, not {size:,} as the training data has",
                    "Correct it, or its shape in the vocabulary file, where -1 is any length.",
                )
        return self

    def as_text(self) -> pa.Array:
        try:
            return self.values.cast(pa.string())
        except pa.ArrowException:
            way_out = "Store it as it is, with no option that names it."
            raise Refusal(self.place(), "it holds bytes that are not text", way_out) from None

    def cells(self, *, decimal_comma: bool = False) -> "Cells":
        """Its values as a CSV file would have them."""
        return Cells(self, *distinct(self.as_text().fill_null("")), decimal_comma and self.kind == "text")

    def numbers(self, *, decimal_comma: bool = False) -> "Cells":
        """The same, but numbers that have a type are not parsed."""
        if self.kind in ("whole", "float"):
            return _Numbers(self, self.values, np.arange(len(self.values)))
        return self.cells(decimal_comma=decimal_comma)


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column whose value `n` is `texts[picks[n]]`. Masks and numbers have an entry for each text."""

    column: Column
    texts: pa.Array
    picks: np.ndarray
    decimal_comma: bool = False

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.picks, minlength=len(self.texts))

    def matches(self, pattern: str) -> np.ndarray:
        return pc.match_substring_regex(self.texts, pattern).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def _with_points(self) -> pa.Array:
        if not self.decimal_comma:
            return self.texts
        # Beside decimal commas a point may be either kind of mark, so it makes no number.
        return pc.replace_substring(pc.replace_substring(self.texts, ".", "_"), ",", ".")

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """Each text as a float64, or NaN if it is no number."""
        only_numbers = pc.if_else(
            pc.match_substring_regex(self._with_points, _NUMBER), self._with_points, None
        )
        return only_numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def blank(self) -> np.ndarray:
        """A mask of the texts that stand for a missing number, such as "" and "N/A"."""
        return pc.is_in(pc.ascii_lower(self.texts), _NO_NUMBER).to_numpy(zero_copy_only=False)

    def looks_like_number(self) -> np.ndarray:
        is_number = ~np.isnan(self.numbers)
        return is_number if (is_number | self.blank).all() else is_number | self.matches(_FORMATTED)

    def floats(self, way_out: str) -> np.ndarray:
        """The numbers, with NaN for blanks."""
        if error := self.not_a_number(way_out):
            raise error
        self.refuse(self._too_large(), "is too large for float32", way_out)
        return self.numbers

    def _too_large(self) -> np.ndarray:
        return np.abs(self.numbers) > np.finfo(np.float32).max

    def wholes(self, way_out: str) -> np.ndarray:
        """The numbers as int64, with 0 for blanks."""
        numbers = np.nan_to_num(self.floats(way_out))
        self.refuse(
            numbers != np.floor(numbers),
            "is not a whole number, as all in the training data were",
            "In the vocabulary file, set this column's kind to float, and convert each split with that file.",
        )
        large = np.flatnonzero(np.abs(numbers) >= _EXACT_IN_FLOAT64)
        wholes = np.where(np.abs(numbers) < _EXACT_IN_FLOAT64, numbers, 0).astype(np.int64)
        for at, text in zip(large, self._with_points.take(large).to_pylist(), strict=True):
            exact = decimal.Decimal(text)
            if not -(2**63) <= exact < 2**63:
                self.refuse(np.arange(len(wholes)) == at, "is too large for int64", way_out)
            wholes[at] = int(exact)
        return wholes

    def not_a_number(self, way_out: str) -> Refusal | None:
        wrong = np.isnan(self.numbers) & ~self.blank
        if not wrong.any():
            return None
        first = self.picks[wrong[self.picks].argmax()]
        if self.decimal_comma and self.matches(r"^[-\d,.]*\.[\d,]*$")[first]:
            way_out = "Beside decimal commas, a number can't hold a point. Remove the thousands separators."
        elif self.matches(r"^[-\d,.]*,[\d.]*$")[first]:
            way_out = f"If that is a decimal comma, pass {option('decimal_comma', True)}. "
            way_out += "Remove any thousands separators."
        return self.refusal(wrong, "is not a plain number", way_out)

    def refusal(self, wrong: np.ndarray, cause: str, way_out: str) -> Refusal:
        """For the first value that is `wrong`."""
        at = int(wrong[self.picks].argmax())
        text = self.texts[self.picks[at]].as_py()
        return Refusal(self.column.place(at), f"{str('' if text is None else text)[:60]!r} {cause}", way_out)

    def refuse(self, wrong: np.ndarray, cause: str, way_out: str) -> None:
        if wrong.any():
            raise self.refusal(wrong, cause, way_out)


class _Numbers(Cells):
    """Numbers that need no parsing. `texts` has each of them, and a null or a NaN is blank."""

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return self.texts.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def blank(self) -> np.ndarray:
        return np.isnan(self.numbers)

    def _too_large(self) -> np.ndarray:
        return np.isfinite(self.numbers) & super()._too_large()

    def wholes(self, way_out: str) -> np.ndarray:
        if not pa.types.is_integer(self.texts.type):
            return super().wholes(way_out)
        wholes = self.texts.fill_null(0).to_numpy()
        if wholes.dtype == np.uint64:
            self.refuse(wholes >= 2**63, "is too large for int64", way_out)
        return wholes.astype(np.int64, copy=False)


def joined_shape(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """The shape that fits the columns of two results of `Column.shape_with`."""
    pairs = itertools.zip_longest(first, second, fillvalue=0)
    return [a or b if 0 in (a, b) or a == b else -1 for a, b in pairs]
