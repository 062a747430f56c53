"""A classifier's labels: classes with names, whole numbers, or fractions to predict."""

import dataclasses
import re

import numpy as np
import pyarrow as pa

from official_inputs.convert.tables.cells import Cells
from official_inputs.convert.text.tables import Table
from official_inputs.convert.typed.cells import cells_of
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError, check_choice, guess
from official_inputs.files.images.label_cells import one_label
from official_inputs.info.class_lists import as_class_list, in_label_order, labels_of
from official_inputs.tokens.text_records import LABEL, LABEL_TEXT

_MOST_CLASSES = 100_000  # More are ids or amounts.
_WHOLE = re.compile(r"-?[0-9]+")


class _Survey:
    """What a column holds.

    Attributes:
        names: Its distinct values, until they are too many.
        missing: Those of them that stand for a missing number, such as "N/A".
        numbers, words: How many rows have a number, and how many something else.
    """

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.missing: set[str] = set()
        self.numbers = self.words = 0
        self.has_fractions = False
        self.first_word: DataError | None = None

    def add(self, cells: Cells) -> None:
        if len(self.names) <= _MOST_CLASSES:
            self.names.update(map(_name, cells.texts.to_pylist()))
        self.missing.update(map(_name, cells.texts.filter(cells.blank).to_pylist()))
        is_number = cells.looks_like_number()
        self.numbers += cells.counts[is_number].sum()
        self.words += cells.counts[~is_number & ~cells.blank].sum()
        self.has_fractions |= bool((np.floor(cells.numbers) < cells.numbers).any())
        advice = "Most labels are numbers, so correct it. If it is a class, list all in a file for --classes."
        self.first_word = self.first_word or cells.not_a_number(advice)


class Labels:
    """What the values of `column` mean. Making it reads the column once.

    Args:
        column: Empty for data that is only to be predicted.
        given: A class list.

    Attributes:
        are_there: Whether any row has a label.
        classes: Their names by label, or None if labels are fractions.
        unused: The classes that no row has.
    """

    def __init__(self, table: Table, column: str, given: list[str] | None, decimal_comma: bool) -> None:
        self.column, self._decimal_comma, survey = column, decimal_comma, _Survey()
        if column:
            check_choice("--label", column, table.names)
            for leaves in table.chunks([column], "Finding the classes"):
                survey.add(self._cells(leaves[column]))
        listed = as_class_list(table.described(column).get("names") or ())
        self.classes = given or listed or self._classes_in(survey)
        places = labels_of(self.classes or ())
        # Cells are looked up by `_name`, so a list's "01" or "1.0" has to be found under "1".
        respelled = {_name(name): label for name, label in places.items()}
        # What each value of the column stands for. Among words, "None" is a class like any other.
        self._labels: dict[str, int | None] = {**dict.fromkeys(survey.missing), **respelled, **places}
        if listed:  # Hugging Face stores the place in its list, and -1 for no label.
            self._labels = {"": None, "-1": None} | {
                str(n): places[s] for n, s in enumerate(listed) if s in places
            }
        elif not any(map(_WHOLE.fullmatch, respelled)):
            self._labels |= {"-1": None} | {str(label): label for label in places.values()}
        labels = {self._labels.get(name, name) for name in survey.names} - {None}
        self.are_there = bool(labels)
        self.unused = [name for name, label in places.items() if label not in labels]
        self._texts = pa.array(self.classes or [], pa.string())

    def features(self, leaf: Leaf) -> dict[str, pa.Array]:
        """Each row's label, which is null where it has none, and the name of its class."""
        cells = self._cells(leaf)
        if self.classes is None:
            numbers = cells.floats("Correct it.").astype(np.float32)
            return {LABEL: pa.array(numbers, mask=cells.blank).take(cells.picks)}
        names = list(map(_name, cells.texts.to_pylist()))
        if (unknown := np.array([name not in self._labels for name in names])).any():
            advice = f"{guess(names[unknown.argmax()], self.classes)}Correct it, or add it to --classes."
            raise cells.error(
                np.arange(len(names)) == unknown.argmax(), f"is not in the class list. {advice}"
            )
        labels = pa.array([self._labels[name] for name in names], pa.int64()).take(cells.picks)
        return {LABEL: labels, LABEL_TEXT: self._texts.take(labels)}

    def _cells(self, leaf: Leaf) -> Cells:
        if leaf.lengths:
            raise DataError(f"With text, --label takes one value a row, but {leaf.name} holds lists.")
        return dataclasses.replace(cells_of(leaf, "class"), decimal_comma=self._decimal_comma)

    def _classes_in(self, survey: _Survey) -> list[str] | None:
        are_numbers = survey.numbers >= survey.words
        if are_numbers and survey.first_word:
            raise survey.first_word
        names = survey.names - (survey.missing if are_numbers else {""})
        if are_numbers and (survey.has_fractions or not names):
            return None
        numbers = sorted(map(int, names)) if all(map(_WHOLE.fullmatch, names)) else []
        if max([len(names), *numbers]) > _MOST_CLASSES:
            raise DataError(
                f"--label={self.column} would have over {_MOST_CLASSES:,} classes. Name another column, or "
                "if these are amounts to predict, scale them to fractions."
            )
        if not numbers:
            return in_label_order(names)
        # Labels from 0 up stay as they are, so that a split that lacks one has the same labels.
        return list(map(str, range(numbers[-1] + 1) if numbers[0] >= 0 else numbers))


def _name(text: str) -> str:
    """A class's name. A whole number has one spelling."""
    whole = re.fullmatch(r"([+-]?[0-9]+)([.,]0*)?", text)
    return str(int(whole[1])) if whole else one_label(text)
