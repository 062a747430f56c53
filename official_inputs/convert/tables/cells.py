"""One column's cells in a chunk of rows. Each distinct text is examined only once."""

import dataclasses
import decimal
import functools
import unicodedata
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import DataError

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NO_NUMBER = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "?"])
# A number as people format it: with separators, a currency or a unit, or another kind of minus.
_FORMATTED = (
    r"^[(+\-\x{2212}]?\p{Sc}?\s?\p{Nd}+([.,'\pZ]\p{Nd}{3})*([.,]\p{Nd}+)?(\pZ?[%)\p{Sc}-]|\pZ[\pL°]{1,3})?$"
)
_EXACT_IN_FLOAT64 = 2.0**53


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column's distinct `texts`, and which of them each row holds.

    The file's row `rows[n]` holds `texts[picks[n]]`. The masks and numbers here have one entry for each text.
    """

    path: str
    name: str
    rows: np.ndarray
    texts: pa.Array
    picks: np.ndarray
    decimal_comma: bool = False
    unit: str = "row"  # What `rows` counts.

    may_blur: ClassVar[bool] = True  # Whether to warn where float32 makes two of the numbers equal.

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

    @property
    def no_number(self) -> np.ndarray:
        return np.isnan(self.numbers) & ~self.blank

    def looks_like_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers) | self.matches(_FORMATTED)

    def floats(self, advice: str) -> np.ndarray:
        """The numbers, with NaN for blanks."""
        if error := self.not_a_number(advice):
            raise error
        self.refuse(np.abs(self.numbers) > np.finfo(np.float32).max, f"is too large for float32. {advice}")
        return self.numbers

    def wholes(self, advice: str) -> np.ndarray:
        """The numbers as int64, with 0 for blanks."""
        numbers = np.nan_to_num(self.floats(advice))
        self.refuse(
            numbers != np.floor(numbers),
            "is not a whole number, as all in the training data were. In the vocabulary file, set this "
            "column's kind to float, and convert each split with that file.",
        )
        large = np.flatnonzero(np.abs(numbers) >= _EXACT_IN_FLOAT64)
        wholes = np.where(np.abs(numbers) < _EXACT_IN_FLOAT64, numbers, 0).astype(np.int64)
        for at, text in zip(large, self._with_points.take(large).to_pylist(), strict=True):
            exact = int(decimal.Decimal(text))
            if not -(2**63) <= exact < 2**63:
                self.refuse(np.arange(len(wholes)) == at, f"is too large for int64. {advice}")
            wholes[at] = exact
        return wholes

    def not_a_number(self, advice: str) -> DataError | None:
        wrong = self.no_number
        if not wrong.any():
            return None
        first = self.picks[wrong[self.picks].argmax()]
        if self.decimal_comma and self.matches(r"^[-\d,.]*\.[\d,]*$")[first]:
            advice = "With --decimal_comma, a number can't hold a point. Remove the thousands separators."
        elif self.matches(r"^[-\d,.]*,[\d.]*$")[first]:
            advice = "If that is a decimal comma, pass --decimal_comma. Remove any thousands separators."
        return self.error(wrong, f"is not a plain number. {advice}")

    def error(self, wrong: np.ndarray, problem: str) -> DataError:
        at = wrong[self.picks].argmax()
        text = self.texts[self.picks[at]].as_py()
        place = f"{self.path}, {self.unit} {self.rows[at]:,}, column {self.name}"
        return DataError(f"{place}: {str('' if text is None else text)[:60]!r} {problem}")

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        if self.counts[wrong].any():
            raise self.error(wrong, problem)


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct texts, and for each row the index of its own.

    Spaces around a text are dropped, and its accents get one spelling.
    """
    encoded = column.combine_chunks().dictionary_encode()
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    accented = pc.invert(pc.string_is_ascii(texts))
    if accented.true_count:
        composed = [unicodedata.normalize("NFC", text) for text in texts.filter(accented).to_pylist()]
        texts = pc.replace_with_mask(texts, accented, pa.array(composed))
    if texts.equals(encoded.dictionary):
        return texts, encoded.indices.to_numpy()
    merged = texts.dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy()[encoded.indices.to_numpy()]
