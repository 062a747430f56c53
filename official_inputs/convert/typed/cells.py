"""A leaf's values as `Cells`, so that they are learned and encoded as those of a CSV file are."""

import functools

import numpy as np
import pyarrow as pa

from official_inputs.convert.tables.cells import Cells, distinct
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError


class _Verbatim(Cells):
    """Text or bytes, exactly as they are. `texts` has each row's, and only a null is blank."""

    @functools.cached_property
    def blank(self) -> np.ndarray:
        return self.texts.is_null().to_numpy(zero_copy_only=False)


class _Numbers(Cells):
    """Numbers that need no parsing. `texts` has each row's, and a null or a NaN is blank."""

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return self.texts.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def blank(self) -> np.ndarray:
        return np.isnan(self.numbers)

    def floats(self, advice: str) -> np.ndarray:
        too_large = np.isfinite(self.numbers) & (np.abs(self.numbers) > np.finfo(np.float32).max)
        self.refuse(too_large, f"is too large for float32. {advice}")
        return self.numbers

    def wholes(self, advice: str) -> np.ndarray:
        if not pa.types.is_integer(self.texts.type):
            self.refuse(np.isinf(self.numbers), f"is too large for int64. {advice}")
            return super().wholes(advice)
        wholes = self.texts.fill_null(0).to_numpy()
        if wholes.dtype == np.uint64:
            self.refuse(wholes >= 2**63, f"is too large for int64. {advice}")
        return wholes.astype(np.int64, copy=False)


class _ListedNumbers(_Numbers):
    may_blur = False  # Among the millions of values in embeddings, some always meet.


def cells_of(leaf: Leaf, kind: str) -> Cells:
    """The cells that an `Encoding` of this kind takes."""
    if kind == "text":
        values = leaf.values if leaf.kind == "text" else as_text(leaf)
        return _cells(_Verbatim, leaf, values, np.arange(len(values)))
    if kind in ("whole", "float") and leaf.kind in ("whole", "float"):
        numbers = _ListedNumbers if leaf.lengths else _Numbers
        return _cells(numbers, leaf, leaf.values, np.arange(len(leaf.values)))
    return _cells(Cells, leaf, *distinct(pa.chunked_array([as_text(leaf).fill_null("")])))


def as_text(leaf: Leaf) -> pa.Array:
    try:
        return leaf.values.cast(pa.string())
    except pa.ArrowException:
        raise DataError(
            f"{leaf.rows.path}: the column {leaf.name} holds bytes that are not text. Store it as it is, "
            "with no flag that names it."
        ) from None


def _cells(form: type[Cells], leaf: Leaf, texts: pa.Array, picks: np.ndarray) -> Cells:
    return form(leaf.rows.path, leaf.name, leaf.row_numbers, texts, picks, unit=leaf.rows.unit)
