"""Learns each column's `Encoding` in one pass over the training data, in bounded memory."""

import dataclasses
import operator
import sys
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.info.vocabulary import Encoding, made_equal
from official_inputs.prepare.cells import Cells, Column, joined_shape
from official_inputs.problems import Refusal, option
from official_inputs.sums import Rules, Summed, by_key, earliest, summed

IF_NO_NUMBERS = (
    "Correct it, or if the column isn't numbers, convert the training data with it under "
    f"{option('text')} or {option('categorical')}."
)
_ALWAYS_COUNTED = 100_000
_LAST_WHOLE_IN_FLOAT32 = 2**24


class Learner(Summed):
    """Sees a column batch by batch, and then says how to store it. This one keeps it as text."""

    sums: ClassVar[Rules] = {"_shape": joined_shape}

    def __init__(self, name: str, options: Any, *, are_cells: bool, label: bool = False) -> None:
        self.encoding = Encoding(name=name, kind="text", label=label)
        self._options, self._are_cells = options, are_cells
        self._comma = getattr(options, "decimal_comma", False)
        self._shape: list[int] = []

    def add(self, column: Column) -> None:
        self._shape = column.shape_with(self._shape)
        self._add(column)

    def merged(self, later: Any) -> "Learner":
        """Itself, once it has also learned what its copy has from a later part of the input."""
        self.encoding.marks_blanks |= later.encoding.marks_blanks
        summed(self, later)
        return self

    def finish(self) -> Encoding:
        return dataclasses.replace(
            self.encoding, shape=[size or -1 for size in self._shape] or None, **self._found()
        )

    def _add(self, column: Column) -> None:
        self.encoding.marks_blanks |= bool(column.values.null_count)

    def _found(self) -> dict[str, Any]:
        return {}


class _Counter:
    """Counts texts. When there are far more than are wanted, the rarest so far are forgotten."""

    def __init__(self, min_count: int = 1, most: int = sys.maxsize) -> None:
        self._min_count, self._most = min_count, most
        self._counted: list[pa.Table] = []

    def add(self, cells: Cells) -> None:
        self._add(pa.table({"text": cells.texts, "count": cells.counts}))

    def merged(self, later: "_Counter") -> "_Counter":
        for table in later._counted:
            self._add(table)
        return self

    def _add(self, table: pa.Table) -> None:
        self._counted.append(table)
        # Merging only when as much has come as there is keeps the work linear.
        if sum(map(len, self._counted[1:])) > len(self._counted[0]):
            merged, most = self._merged(), max(self._most, _ALWAYS_COUNTED)
            self._counted = [self._first(merged, most) if len(merged) > 2 * most else merged]

    def most_frequent(self) -> pa.Array:
        if not self._counted:  # A file with only a header.
            return pa.array([], pa.string())
        merged, self._counted = self._merged(), []
        common = merged.filter(merged["count"].to_numpy() >= self._min_count)
        return self._first(common, self._most)["text"].combine_chunks()

    def _merged(self) -> pa.Table:
        groups = pa.concat_tables(self._counted).group_by("text", use_threads=False)
        sums = groups.aggregate([("count", "sum")])
        return pa.table({"text": sums["text"], "count": sums["count_sum"]})

    def _first(self, counted: pa.Table, most: int) -> pa.Table:
        return counted.take(pc.sort_indices(counted, [("count", "descending"), ("text", "ascending")])[:most])


def _both(earlier: _Counter | None, later: _Counter | None) -> _Counter | None:
    return earlier.merged(later) if earlier and later else earlier or later


class Categories(Learner):
    """Learns a column's most frequent texts."""

    sums: ClassVar[Rules] = {**Learner.sums, "_counter": _both}
    _counter: _Counter | None = None

    def _add(self, column: Column) -> None:
        self._counter = self._counter or _Counter(self._options.min_count, self._options.max_vocabulary)
        self._counter.add(column.cells())

    def _found(self) -> dict[str, Any]:
        return {"kind": "category", "values": self._counter.most_frequent() if self._counter else []}


class Scaled(Learner):
    """Learns a column's mean and standard deviation."""

    _count, _mean, _squares = 0, 0.0, 0.0

    def _add(self, column: Column) -> None:
        cells = column.numbers(decimal_comma=self._comma)
        numbers = cells.floats(IF_NO_NUMBERS)[cells.picks]
        cells.refuse(np.isinf(cells.numbers), "can't be scaled", "Correct it, or leave it blank.")
        self.encoding.marks_blanks |= bool(np.isnan(numbers).any())
        if len(numbers := numbers[~np.isnan(numbers)]):
            self._add_moments(len(numbers), numbers.mean(), numbers.var())

    def merged(self, later: "Scaled") -> Learner:
        if later._count:
            self._add_moments(later._count, later._mean, later._squares / later._count)
        return super().merged(later)

    def _add_moments(self, count: int, mean: float, variance: float) -> None:
        # A sum of plain squares would lose a small spread around a large mean.
        before, shift = self._count, mean - self._mean
        self._count += count
        self._mean += shift * count / self._count
        self._squares += count * (variance + shift**2 * before / self._count)

    def _found(self) -> dict[str, Any]:
        deviation = float(np.sqrt(self._squares / max(self._count, 1)))
        is_constant = deviation <= 1e-14 * abs(self._mean)  # But for rounding.
        return {"kind": "scaled", "offset": float(self._mean), "scale": 1 if is_constant else deviation}


class Counts(Learner):
    """Learns the largest logarithm of a column of counts, by which they are then divided."""

    sums: ClassVar[Rules] = {**Learner.sums, "_largest": max}
    _largest = 0.0

    def _add(self, column: Column) -> None:
        counts = column.numbers(decimal_comma=self._comma).floats("Correct or remove the row.")
        self._largest = np.nanmax(np.log1p(np.abs(counts)), initial=self._largest)

    def _found(self) -> dict[str, Any]:
        return {"kind": "count", "scale": float(self._largest) or 1}


class OwnKind(Learner):
    """Learns whether a column holds whole numbers, floats or text. Text in a label is numbered.

    `finish` refuses a column that is mostly numbers but not all, or that float32 can't hold.
    """

    sums: ClassVar[Rules] = {
        **Learner.sums,
        "_classes": _both,
        "_kinds": by_key(earliest),
        "_largest": max,
        **dict.fromkeys(["_filled", "_like_numbers"], operator.add),
        **dict.fromkeys(
            ["_has_blanks", "_has_points", "_has_fractions", "_has_codes", "_odd", "_blur"], earliest
        ),
    }

    def __init__(self, name: str, options: Any, *, are_cells: bool, label: bool = False) -> None:
        super().__init__(name, options, are_cells=are_cells, label=label)
        self._classes = _Counter() if label else None
        self._kinds: dict[str, str] = {}  # For typed columns, each with a place that has it.
        self._filled = self._like_numbers = 0
        self._has_blanks = self._has_points = self._has_fractions = self._has_codes = False
        self._largest = 0.0
        self._odd: Refusal | None = None
        self._blur: tuple[float, float] | None = None

    def _add(self, column: Column) -> None:
        if self._are_cells:
            self._add_cells(cells := column.cells(decimal_comma=self._comma))
        else:
            if column.kind and column.kind not in self._kinds:
                self._kinds[column.kind] = column.place()
            self._has_blanks |= bool(column.values.null_count)
            if column.kind == "float":
                if column.values.type == pa.float32():
                    numbers = column.values.to_numpy(zero_copy_only=False)
                else:
                    numbers = column.numbers().numbers
                self._has_blanks |= bool(np.isnan(numbers).any())
                if numbers.dtype != np.float32:
                    self._blur = self._blur or made_equal(numbers)
        if self._classes and (self._are_cells or column.kind == "text"):
            self._classes.add(cells if self._are_cells else column.cells())

    def _add_cells(self, cells: Cells) -> None:
        numbers = cells.numbers
        self._filled += cells.counts[~cells.blank].sum()
        self._like_numbers += cells.counts[cells.looks_like_number()].sum()
        self._has_blanks |= bool(cells.blank.any())
        self._has_fractions |= bool((np.floor(numbers) < numbers).any())
        if not self._has_fractions:
            self._has_points |= bool((cells.matches("[.,eE]") & ~np.isnan(numbers)).any())
            self._has_codes |= bool(cells.matches(r"^0\d+$").any())  # As a number, 01234 would lose its zero.
        self._largest = np.fmax.reduce(np.abs(numbers), initial=self._largest)
        self._odd = self._odd or cells.not_a_number(IF_NO_NUMBERS)
        self._blur = self._blur or made_equal(numbers)

    def _found(self) -> dict[str, Any]:
        name, kind = self.encoding.name, self._kind_of_cells() if self._are_cells else self._kind_of_types()
        if kind == "float" and self._blur:
            raise Refusal(
                f"The column {name}",
                "{!r} and {!r} would become the same float32, which keeps about seven digits".format(
                    *self._blur
                ),
                f"{option('scale', name)} takes off their mean first, and {option('text', name)} keeps every "
                "digit. So do whole numbers, such as milliseconds.",
            )
        if kind == "text" and self._classes:
            return {"kind": "class", "values": self._classes.most_frequent().sort()}
        return {"kind": kind, "marks_blanks": self._has_blanks and not (kind == "text" and self._are_cells)}

    def _kind_of_cells(self) -> str:
        if not 2 * self._like_numbers >= self._filled > 0 or (self._has_codes and not self._has_fractions):
            return "text"
        if self._odd:
            raise self._odd
        # Pandas gives labels and ids a point if one is missing, and as floats, long ones would fall together.
        are_amounts = self._has_points and not self._classes and self._largest <= _LAST_WHOLE_IN_FLOAT32
        return "float" if self._has_fractions or are_amounts else "whole"

    def _kind_of_types(self) -> str:
        kinds = self._kinds
        if "text" in kinds and len(kinds) > 1:
            cause = f"it is text, but {kinds.get('whole') or kinds['float']} has numbers"
            raise Refusal(
                kinds["text"], cause, f"Give it one type, or pass {option('text', self.encoding.name)}"
            )
        return min(kinds, default="whole" if self._classes else "text")  # One float makes them all floats.


class PlainKind(OwnKind):
    """For a list of images, whose columns no option can name: only a plainly written number is one.

    So codes such as +49, 1E5 and those too long for 64 bits stay text.
    """

    sums: ClassVar[Rules] = {
        **OwnKind.sums,
        **dict.fromkeys(["has_decimal_commas", "_is_text", "_has_exponents", "_has_other_points"], earliest),
    }
    has_decimal_commas = _is_text = _has_exponents = _has_other_points = False

    def _add_cells(self, cells: Cells) -> None:
        super()._add_cells(cells)
        is_plain = cells.matches(r"^-?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][+-]\d+)?$")
        self._is_text |= bool((~is_plain & ~cells.blank).any() or cells.matches(r"^(\?|\\[nN])$").any())
        self._is_text |= bool((np.abs(cells.numbers) >= np.finfo(np.float32).max).any())
        self._has_exponents |= bool((is_plain & cells.matches("[eE]")).any())
        self.has_decimal_commas |= bool(cells.matches(r"^-?\d[\d.]*,\d+$").any())
        self._has_other_points |= bool(
            (cells.matches(r"\.") & ~cells.matches(r"^-?[1-9]\d{0,2}\.\d{3}$")).any()
        )

    @property
    def may_have_thousands(self) -> bool:
        """Whether all its points stand as in 1.021."""
        has_points = self._has_fractions or (self._has_points and not self._has_exponents)
        return has_points and not self._has_other_points and not self._is_text

    def _kind_of_cells(self) -> str:
        kind = super()._kind_of_cells()
        return "text" if self._is_text else "float" if self._has_exponents else kind
