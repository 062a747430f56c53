"""A classifier's labels, for images and for text: classes, or numbers to predict."""

import collections
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from official_inputs import limits
from official_inputs.errors import guess
from official_inputs.files.image_keys import CLASS_NAME_KEY, LABEL_KEY
from official_inputs.files.suffixes import Suffix
from official_inputs.formats.batches import IMAGE, changed, place_of
from official_inputs.formats.options import LabelOptions
from official_inputs.formats.plan import Plan
from official_inputs.info.class_lists import (
    as_class_list,
    class_list_file,
    class_list_of,
    class_name,
    loosely,
    name_in_cell,
)
from official_inputs.info.vocabulary import Encoding, read_vocabulary
from official_inputs.prepare.cells import Cells, Column, joined_shape
from official_inputs.prepare.step import Batches, Read, Step
from official_inputs.problems import Problem, Refusal, Report, WrongOptions, option, refuse_unknown
from official_inputs.sums import Rules, added_counts, earliest
from official_inputs.terminal import quoted

_WHOLE = re.compile(r"[+-]?[0-9]{1,18}")
# What programs write for a missing value. "None" and "na" are also ordinary classes.
_MISSING = frozenset(["NaN", "nan", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "<NA>"])
# So few fractions, each this often, are grades.
_MOST_GRADES, _ROWS_OF_A_GRADE = 10, 3
_NAMES_SHOWN = 8
_NO_LABEL = -1


class Labels(Step):
    """Turns labels into class numbers, by the rules of docs/reference/converters.md#labels.

    Attributes:
        classes: Their names by label. It is empty if the labels are numbers to predict.
        are_there: Whether any row has a label.
        has_names: Whether the classes are more than their numbers.
    """

    option_groups = (LabelOptions,)
    purpose = "images or text with labels"
    suffixes = (Suffix.CLASSES,)
    sums_of_learning: ClassVar[Rules] = {
        "_counts": added_counts,
        "_first_word": earliest,
        "_shape": joined_shape,
        **dict.fromkeys(["_numbers", "_words"], operator.add),
        **dict.fromkeys(["_blanks", "_has_fractions"], operator.ior),
    }
    sums: ClassVar[Rules] = dict.fromkeys(["_used", "_is_several"], operator.ior)

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        has_classes = (
            isinstance(plan.options, LabelOptions) and IMAGE in plan.columns and not plan.is_annotated
        )
        return plan.classifies_text or (
            has_classes and bool(plan.label or plan.labels_are_names or plan.options.classes)
        )

    def __init__(self, plan: Plan, report: Report, earlier: Sequence[Step] = ()) -> None:
        super().__init__(plan, report, earlier)
        if plan.is_text and (self.options.label or ())[1:]:
            raise WrongOptions(f"With {option('tokenize')}, {option('label')} takes one column")
        self._column = plan.label or ("".join(self.options.label or ()) if plan.is_text else "")
        self.reads = self.learns = [self._column] if self._column else []
        refuse_unknown("label", self.reads, plan.columns)
        self._comma = getattr(self.options, "decimal_comma", False)
        self._own = as_class_list(plan.class_names.get(self._column, {}).values())
        self._given = class_list_of(self.options.classes) or self._of_vocabulary()
        self._counts = collections.Counter(dict.fromkeys(plan.classes, 0))
        # Folders and the columns of a header are names as they stand, and none is blank.
        self._are_declared = bool(plan.classes) or (plan.labels_are_names and not plan.are_cells)
        self._blanks: set[str] = set()
        self._numbers = self._words = 0
        self._has_fractions = self._is_several = False
        self._first_word: Refusal | None = None
        self._shape: list[int] = []

    def _of_vocabulary(self) -> list[str]:
        path = getattr(self.options, "vocabulary", None)
        labels = [each for each in read_vocabulary(path, self.plan.format) if each.label] if path else []
        return as_class_list(next((each.classes for each in labels if each.name == self._column), []))

    def _cells(self, batch: pa.RecordBatch) -> tuple[Cells, list[str]]:
        """The column, and the name that each of its distinct texts stands for."""
        column = Column.of(batch, self._column)
        if len(column.lengths) > (not self.plan.is_text):
            raise Refusal(column.place(), "it holds lists, which are no labels here", "Name another column.")
        cells = column.cells(decimal_comma=self._comma)
        return cells, list(map(class_name if self._are_declared else self._name_in, cells.texts.to_pylist()))

    def _name_in(self, cell: str) -> str:
        """A whole number has one spelling, except that a name such as 007 keeps its zeros."""
        name = name_in_cell(cell, decimal_comma=self._comma)
        return str(int(name)) if _WHOLE.fullmatch(name) and not self.plan.labels_are_names else name

    def learn(self, batch: pa.RecordBatch) -> None:
        cells, names = self._cells(batch)
        if len(self._counts) <= limits.CLASSES.most:
            for name, count in zip(names, cells.counts.tolist(), strict=True):
                self._counts[name] += count
        self._blanks.update(name for name, is_blank in zip(names, cells.blank, strict=True) if is_blank)
        is_number = cells.looks_like_number()
        self._numbers += cells.counts[is_number].sum()
        self._words += cells.counts[~is_number & ~cells.blank].sum()
        self._has_fractions |= bool((np.floor(cells.numbers) < cells.numbers).any())
        way_out = (
            f"Most labels are numbers, so correct it. If it is a class, list all in {option('classes')}."
        )
        self._first_word = self._first_word or cells.not_a_number(way_out)
        self._shape = cells.column.shape_with(self._shape)

    def fit(self, read: Read) -> None:
        # A list of 0 and 1 for each row marks the classes. As labels, it would only repeat those two.
        self._are_marks = self._shape[:1] > [1] and self._counts.keys() <= {"0", "1"}
        self._are_marks &= not (self.plan.labels_are_names or self._own)  # The input says what they are.
        self.classes = self._given or self._own or self._own_classes()
        self._labels = {name: label for label, name in enumerate(self.classes)}
        if self._are_marks and len(self.classes) != self._shape[0]:
            cause = f"each label marks one of {self._shape[0]} classes, but {len(self.classes)} are named"
            raise Refusal(self.options.path, cause, f"Correct {option('classes')}.")
        self._labels = self._other_spellings() | ({} if self._own else self._labels)
        found = {self._labels.get(name, name) for name in self._counts} - {_NO_LABEL}
        self.are_there = bool(found) or (bool(self._shape) and bool(self.classes))
        self._used: set[int] = set()
        self.has_names = bool(self.classes) and (
            self.plan.labels_are_names
            or self.plan.is_text
            or self.classes != list(map(str, range(len(self.classes))))
        )

    def _other_spellings(self) -> dict[str, int]:
        """What else may stand for a class, or for none."""
        labels = self._labels
        if self._own:  # The input stores the place in its own list, and -1 for no label.
            own = {str(number): labels[name] for number, name in enumerate(self._own) if name in labels}
            return {"": _NO_LABEL, "-1": _NO_LABEL} | own
        others = dict.fromkeys(self._blanks if self._numbers >= self._words else [""], _NO_LABEL)
        respelled = {self._name_in(name): label for name, label in labels.items()}
        if not any(map(_WHOLE.fullmatch, respelled)):
            others |= {str(label): label for label in labels.values()}
        if not any(name.startswith("-") for name in respelled) and (
            self.classes or self._counts.keys() <= {"-1", ""}
        ):
            others["-1"] = _NO_LABEL
        return others | respelled

    def _own_classes(self) -> list[str]:
        if self._are_marks:
            return list(map(str, range(self._shape[0])))
        path, are_names = self.options.path, self.plan.labels_are_names
        are_numbers = self._numbers >= self._words and not self._are_declared
        names = self._counts.keys() - (self._blanks if are_numbers else {""})
        if are_numbers and self._has_fractions:
            are_few = len(names) <= min(_MOST_GRADES, self._counts.total() / _ROWS_OF_A_GRADE)
            if not (are_names and (are_few or self._shape)):
                if self._first_word:
                    raise self._first_word
                return []
        if are_numbers and self._first_word and not are_names:
            raise self._first_word
        if names == {"-1"} and not self._are_declared:  # As in test sets.
            return []
        way_out = "Name another column, or if these are amounts to predict, scale them to fractions."
        limits.CLASSES.check(len(names), path, way_out)
        if names and all(map(str.isdecimal if are_names else _WHOLE.fullmatch, names)):
            ordered = sorted(sorted(names), key=int)
            first, last = int(ordered[0]), int(ordered[-1])
            # A vocabulary that names no classes is of a training set that kept its numbers.
            from_one = (
                first == 1 and last == len(ordered) > 1 and not getattr(self.options, "vocabulary", None)
            )
            if are_names or first < 0 or from_one:
                return ordered
            limits.CLASSES.check(last + 1, path, way_out)
            return list(map(str, range(last + 1)))  # So a split that lacks one has the same labels.
        check_class_names(path, names, are_cells=not self._are_declared or self._numbers > self._words)
        return sorted(names)

    @property
    def encoding(self) -> Encoding:
        """The label, as a table's vocabulary has it."""
        shape = None if self._are_marks else self._shape or None
        if self._is_several or self._shape[:1] in ([-1], [0]):
            shape = [-1]
        kind = "whole" if self.classes or not self.are_there else "float"
        return Encoding(name=self._column, kind=kind, label=True, shape=shape, names=self.classes or None)

    def apply(self, batches: Batches) -> Batches:
        for batch in batches:
            if not self.are_there:
                yield changed(batch, self._used_up, {})
                continue
            features, has_label = self._features(batch)
            for row in np.flatnonzero(~has_label).tolist():
                self.report.leave_out(Problem(place_of(batch, row), "it has no label"))
            labelled = changed(batch, self._used_up, features)
            yield labelled if has_label.all() else labelled.filter(has_label)

    @property
    def _used_up(self) -> list[str]:
        kept = (*self.options.columns, *self.options.tokenize) if self.plan.is_text else ()
        return [name for name in self.reads if name not in kept]

    def _features(self, batch: pa.RecordBatch) -> tuple[dict[str, pa.Array], np.ndarray]:
        cells, names = self._cells(batch)
        column, is_text = cells.column, self.plan.is_text
        if not self.classes:
            key = "label" if is_text or self._column.startswith("<") else self._column
            key = LABEL_KEY if self.plan.labels_are_names else key
            numbers = column.by_row(cells.floats("Correct it.")[cells.picks])
            return {key: numbers}, np.diff(np.cumsum([0, *cells.blank[cells.picks]])[column.ends()]) == 0
        rows = np.repeat(np.arange(len(batch)), np.diff(column.ends()))
        if self._are_marks:
            is_set = np.array([name == "1" for name in names])[cells.picks]
            labels = np.where(is_set, np.arange(len(rows)) % len(self.classes), _NO_LABEL)
        else:
            if unknown := [name for name in names if name not in self._labels]:
                way_out = f"{guess(unknown[0], self.classes)}Correct it, or add it at the list's end."
                raise cells.refusal(
                    np.array(names, object) == unknown[0], "is not in the class list", way_out
                )
            labels = np.array([self._labels[name] for name in names], np.int64)[cells.picks]
        rows, labels = rows[labels != _NO_LABEL], labels[labels != _NO_LABEL]
        if column.lengths and self.plan.labels_are_names:
            rows, labels = np.divmod(np.unique(rows * len(self.classes) + labels), len(self.classes))
        sizes = np.bincount(rows, minlength=len(batch))
        self._used.update(np.unique(labels).tolist())
        self._is_several |= bool(column.lengths) and bool((sizes != 1).any())
        ends = np.concatenate([[0], np.cumsum(sizes)])
        keys = ("label", "label_text") if is_text else (LABEL_KEY, CLASS_NAME_KEY)
        values = [pa.array(labels), *([pa.array(self.classes).take(labels)] if self.has_names else [])]
        features = {
            key: pa.LargeListArray.from_arrays(ends, each) for key, each in zip(keys, values, strict=False)
        }
        if column.lengths:  # An empty list is an image of no class.
            return features, batch[self._column].is_valid().to_numpy(zero_copy_only=False)
        return features, sizes > 0

    def companions(self) -> Mapping[str, str | bytes]:
        return class_list_file(self.classes)

    def summary(self, prefix: str) -> list[str]:
        parser = "the parser text_classification, and " if self.plan.is_text else ""
        if not self.are_there:
            return ["The records have no labels, so read them in the mode predict."]
        if not self.classes:
            return [f"The labels have fractions, so they are numbers to predict. Use {parser}num_classes=1."]
        if self._is_several or getattr(self.options, "labels", "") == "several":
            several = " and is_multilabel=true"
        else:
            several = ""
        lines = [
            f"The classes are {listed(self.classes)}.",
            f"The class list is {quoted(prefix + Suffix.CLASSES)}. "
            f"Use {parser}num_classes={len(self.classes)}{several}.",
        ]
        if unused := [name for label, name in enumerate(self.classes) if label not in self._used]:
            lines.append(f"No {self.plan.noun} has the class {listed(unused, 'or')}.")
        return lines


def check_class_names(place: str, names: Collection[str], *, are_cells: bool) -> None:
    """Raises for two names that may be one class, and for one that may stand for a missing label."""
    if_meant = f"list all classes in {option('classes')}."
    spellings: dict[str, str] = {}
    for name in sorted(names):
        # Single letters that differ in their case are ordinary classes.
        if len(name) > 1 and (other := spellings.setdefault(loosely(name), name)) != name:
            way_out = f"If they are one, spell them alike. If they are two, {if_meant}"
            raise Refusal(place, f"{other!r} and {name!r} would be two classes", way_out)
    if are_cells and (missing := _MISSING.intersection(names)):
        way_out = f"If it stands for no label, remove those rows. If it is a class, {if_meant}"
        raise Refusal(place, f"{min(missing)!r} would be a class", way_out)


def listed(names: Sequence[str], word: str = "and") -> str:
    more = [f"{len(names) - _NAMES_SHOWN:,} more"] if names[_NAMES_SHOWN:] else []
    *first, last = [*names[:_NAMES_SHOWN], *more]
    return f"{', '.join(first)} {word} {last}" if first else last
