"""Learns each column's `Encoding` in one pass over the training data, in bounded memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.tables.cells import Cells
from official_inputs.convert.tables.encodings import Encoding, compressed
from official_inputs.convert.tables.files import Table
from official_inputs.errors import DataError
from official_inputs.files.workers import in_parallel

_ALWAYS_COUNTED = 100_000


@dataclasses.dataclass(frozen=True)
class Limits:
    min_count: int
    max_vocabulary: int


class Learner:
    """Sees a column's cells, and then says how to encode them. This one keeps them as they are."""

    def __init__(self, name: str, kind: str = "text", *, label: bool = False) -> None:
        self.encoding = Encoding(name=name, kind=kind, label=label)

    def add(self, cells: Cells) -> None:
        pass

    def finish(self) -> Encoding:
        return self.encoding


def learn(files: Table, learners: Sequence[Learner]) -> list[Encoding]:
    for chunk in files.chunks([each.encoding.name for each in learners], "Learning"):
        pairs = [(learner, chunk[learner.encoding.name]) for learner in learners]
        list(in_parallel(lambda pair: pair[0].add(pair[1]), pairs))
    return [each.finish() for each in learners]


class Categories(Learner):
    """Learns a column's most frequent texts.

    When there are far more than are wanted, the rarest so far are forgotten.
    """

    def __init__(self, name: str, limits: Limits) -> None:
        super().__init__(name)
        self._limits = limits
        self._counted = [pa.table({"text": pa.array([], pa.string()), "count": pa.array([], pa.int64())})]

    def add(self, cells: Cells) -> None:
        self._counted.append(pa.table({"text": cells.texts, "count": cells.counts}))
        # Merging only when as much has come as there is keeps the work linear.
        if sum(map(len, self._counted[1:])) > len(self._counted[0]):
            merged, most = self._merged(), max(self._limits.max_vocabulary, _ALWAYS_COUNTED)
            self._counted = [_most_frequent(merged, most) if len(merged) > 2 * most else merged]

    def _merged(self) -> pa.Table:
        groups = pa.concat_tables(self._counted).group_by("text", use_threads=False)
        sums = groups.aggregate([("count", "sum")])
        return pa.table({"text": sums["text"], "count": sums["count_sum"]})

    def finish(self) -> Encoding:
        merged, self._counted = self._merged(), []
        common = merged.filter(merged["count"].to_numpy() >= self._limits.min_count)
        values = _most_frequent(common, self._limits.max_vocabulary)["text"].combine_chunks()
        return dataclasses.replace(self.encoding, kind="category", values=values)


def _most_frequent(counted: pa.Table, most: int) -> pa.Table:
    return counted.take(pc.sort_indices(counted, [("count", "descending"), ("text", "ascending")])[:most])


class Scaled(Learner):
    """Learns a column's mean and standard deviation."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(name, "scaled")
        self._advice, self._count, self._mean, self._squares = advice, 0, 0.0, 0.0

    def add(self, cells: Cells) -> None:
        numbers = cells.floats(self._advice)[cells.picks]
        self.encoding.marks_blanks |= bool(np.isnan(numbers).any())
        if len(numbers := numbers[~np.isnan(numbers)]):
            # Moments are merged, since a sum of plain squares loses a small spread around a large mean.
            before, shift = self._count, numbers.mean() - self._mean
            self._count += len(numbers)
            self._mean += shift * len(numbers) / self._count
            self._squares += len(numbers) * (numbers.var() + shift**2 * before / self._count)

    def finish(self) -> Encoding:
        deviation = float(np.sqrt(self._squares / max(self._count, 1)))
        is_constant = deviation <= 1e-14 * abs(self._mean)  # But for rounding.
        return dataclasses.replace(
            self.encoding, offset=float(self._mean), scale=1 if is_constant else deviation
        )


class Counts(Learner):
    """Learns the largest logarithm of a column of counts, by which they are then divided."""

    def __init__(self, name: str, advice: str) -> None:
        super().__init__(name, "count")
        self._advice, self._largest = advice, 0.0

    def add(self, cells: Cells) -> None:
        self._largest = np.nanmax(np.abs(compressed(cells.floats(self._advice))), initial=self._largest)

    def finish(self) -> Encoding:
        return dataclasses.replace(self.encoding, scale=float(self._largest) or 1)


class Guessed(Learner):
    """Learns whether a column holds whole numbers, floats or text.

    A column that is mostly numbers, but not all, is an error.
    """

    def __init__(self, name: str, advice: str, classes: Categories | None = None) -> None:
        """With `classes` the column is the label, and text in it is numbered."""
        super().__init__(name, label=classes is not None)
        self._advice, self._classes = advice, classes
        self._filled = self._like_numbers = 0
        self._has_blanks = self._has_fractions = self._has_codes = False
        self._first_odd: DataError | None = None

    def add(self, cells: Cells) -> None:
        self._filled += cells.counts[~cells.blank].sum()
        self._like_numbers += cells.counts[cells.looks_like_number()].sum()
        self._has_blanks |= bool(cells.counts[cells.blank].any())
        self._has_fractions |= bool((np.floor(cells.numbers) < cells.numbers).any())
        self._has_codes |= bool(cells.matches(r"^0\d+$").any())  # As a number, 01234 would lose its zero.
        self._first_odd = self._first_odd or cells.not_a_number(self._advice)
        if self._classes:
            self._classes.add(cells)

    def finish(self) -> Encoding:
        if 2 * self._like_numbers >= self._filled > 0 and (self._has_fractions or not self._has_codes):
            if self._first_odd:
                raise self._first_odd
            kind = "float" if self._has_fractions else "whole"
            return dataclasses.replace(self.encoding, kind=kind, marks_blanks=self._has_blanks)
        if not self._classes:
            return self.encoding
        return dataclasses.replace(self.encoding, kind="class", values=self._classes.finish().values.sort())
