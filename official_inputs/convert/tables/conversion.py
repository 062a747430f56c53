"""Writes a table's rows as records. A `Recipe` says what one converter does with the columns."""

import abc
import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from official_inputs.convert.shards import Output
from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX, Encoding, vocabulary_text
from official_inputs.convert.tables.examples import examples
from official_inputs.convert.tables.files import Chunk, Table
from official_inputs.convert.tables.learning import Learner, Limits
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.workers import in_parallel
from official_inputs.terminal import quoted, shards_pattern


class Recipe(abc.ABC):
    """What one converter does with a table's columns."""

    converter: str
    advice: str  # For a cell that is not the number that it should be.
    suffixes: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def names(self, first_row: Sequence[str]) -> Sequence[str] | None:
        """The columns' names, or None if the row is a header."""

    @abc.abstractmethod
    def learners(self, names: Sequence[str], limits: Limits) -> list[Learner]: ...

    @abc.abstractmethod
    def features(
        self, encodings: Sequence[Encoding], values: Mapping[str, Any], chunk: Chunk
    ) -> dict[str, Any]:
        """The features to store for the chunk's rows, given each column's encoded values."""

    @abc.abstractmethod
    def summary(self, encodings: Sequence[Encoding], output: str) -> list[str]: ...

    def companions(self, encodings: Sequence[Encoding]) -> dict[str, str]:
        return {}


def _warn_of_blur(encoding: Encoding, pair: tuple[str, str]) -> None:
    name = quoted(encoding.name)
    scale = f"--scale={name} takes off their mean first, which keeps more. " * (encoding.kind == "float")
    warn(
        f"In {encoding.name}, {pair[0]} and {pair[1]} become the same float32, which keeps about seven "
        f"digits. {scale}--text={name} keeps every digit, and so do whole numbers, such as milliseconds."
    )


class Conversion:
    """Writes one split as records, and then reports what was written, zeroed and left out."""

    def __init__(self, recipe: Recipe, files: Table, encodings: list[Encoding], rows_per_record: int) -> None:
        self._recipe, self._files, self._learned, self._per_record = recipe, files, encodings, rows_per_record
        # A split that is only for predicting may lack the label.
        self._encodings = [each for each in encodings if not each.label or files.has(each.name)]
        self._rows = 0
        # For each column, the blank numbers or unknown categories.
        self._zeroed: collections.Counter[str] = collections.Counter()
        self._blurred: set[str] = set()

    def write(self, output: Output, num_shards: int | None) -> None:
        output.write(self._records(), self._companions(), num_shards=num_shards)

    def _companions(self) -> dict[str, str]:
        vocabulary = vocabulary_text(self._recipe.converter, self._learned)
        return {VOCABULARY_SUFFIX: vocabulary, **self._recipe.companions(self._encodings)}

    def _tables(self) -> Iterator[pa.Table]:
        """The features to store, for a chunk of rows at a time."""
        for chunk in self._files.chunks([each.name for each in self._encodings], "Converting"):
            yield pa.table(self._recipe.features(self._encodings, self._encoded(chunk), chunk))

    def _records(self) -> Iterator[bytes]:
        waiting = None
        for table in self._tables():
            self._rows += len(table)
            table = pa.concat_tables([waiting, table]) if waiting else table
            whole = len(table) - len(table) % self._per_record
            waiting = table[whole:]
            if whole:
                yield from examples(table[:whole], self._per_record)
        if not self._rows:
            raise DataError("The input has a header, but no rows. Export it again.")
        if self._rows < self._per_record:
            raise ValueError(
                f"--rows_per_record={self._per_record} is more than the {counted(self._rows, 'row')} that "
                "there are. Choose fewer."
            )

    def _encoded(self, chunk: Chunk) -> dict[str, Any]:
        encodings = [each for each in self._encodings if each.name in chunk]
        encoded = in_parallel(lambda each: each.encode(chunk[each.name], self._recipe.advice), encodings)
        values = dict(zip((each.name for each in encodings), encoded, strict=True))
        for encoding in encodings:
            cells = chunk[encoding.name]
            if encoding.is_number:
                self._zeroed[encoding.name] += int(cells.counts[cells.blank].sum())
            elif encoding.kind == "category":
                self._zeroed[encoding.name] += int((values[encoding.name] == 0).sum())
            may_blur = encoding.kind in ("float", "scaled") and encoding.name not in self._blurred
            if may_blur and cells.may_blur and (pair := encoding.made_equal(cells)):
                self._blurred.add(encoding.name)
                _warn_of_blur(encoding, pair)
        return values

    def report(self, output: str) -> list[str]:
        lines = list(self._files.notes)
        lines += [
            f"There is no column {each.name}, so no labels."
            for each in self._learned
            if each not in self._encodings
        ]
        for what, is_number in (("Blank numbers", True), ("Rare or unknown categories", False)):
            names = [
                each.name
                for each in self._encodings
                if each.is_number == is_number and self._zeroed[each.name]
            ]
            if names:
                listed = ", ".join(f"{self._zeroed[name]:,} in {name}" for name in names[:4])
                rest = sum(self._zeroed[name] for name in names[4:])
                more = f", and {rest:,} in {counted(len(names) - 4, 'more column')}" * bool(rest)
                lines.append(f"{what} became 0: {listed}{more}.")
        records, left_over = divmod(self._rows, self._per_record)
        if left_over:
            fitting = next(size for size in range(self._per_record, 0, -1) if self._rows % size == 0)
            lines.append(
                f"Left out: the last {counted(left_over, 'row')}, too few for a record. "
                f"--rows_per_record={fitting} would keep all {self._rows:,}."
            )
        lines.append(
            f"Wrote {counted(self._rows - left_over, 'row')} in {counted(records, 'record')} "
            f"to {shards_pattern(output)}"
        )
        return lines + self._recipe.summary(self._encodings, output)
