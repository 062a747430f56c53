"""Precision and recall for each class, and which classes are taken for which."""

import collections
from collections.abc import Callable

from official_inputs.inspection.text_tables import aligned
from official_inputs.terminal import printable

_CONFUSIONS_SHOWN = 10


class UnknownClasses:
    """Numbers the input's classes that the model lacks, after its own `count`, so that scores have them."""

    def __init__(self, count: int, name_of: Callable[[int], str]) -> None:
        self._count, self._name_of, self._labels = count, name_of, dict[str, int]()

    @property
    def names(self) -> list[str]:
        return list(self._labels)

    def label_of(self, name: str) -> int:
        return self._labels.setdefault(name, self._count + len(self._labels))

    def name_of(self, label: int) -> str:
        return self._name_of(label) if label < self._count else self.names[label - self._count]


class Confusions:
    """Counts pairs of a true and a predicted class. None stands for a miss, or for a false alarm."""

    def __init__(self, name_of: Callable[[int], str], unit: str = "Examples") -> None:
        self._name_of, self._unit = name_of, unit
        self._pairs: collections.Counter[tuple[int | None, int | None]] = collections.Counter()

    def add(self, true: int | None, predicted: int | None, count: int = 1) -> None:
        if count:
            self._pairs[true, predicted] += count

    @property
    def total(self) -> int:
        return self._pairs.total()

    @property
    def right(self) -> int:
        return sum(count for (true, predicted), count in self._pairs.items() if true == predicted)

    def lines(self) -> list[str]:
        """The table of classes and the most frequent confusions, each followed by an empty line."""
        return [*self._table(), *self._most_frequent()] if self._pairs else []

    def _name(self, label: int) -> str:
        return printable(self._name_of(label))

    def _table(self) -> list[str]:
        given, found = collections.Counter[int | None](), collections.Counter[int | None]()
        for (true, predicted), count in self._pairs.items():
            given[true] += count
            found[predicted] += count
        rows = [["Class", self._unit, "Precision", "Recall"]]
        for label in sorted(label for label in given + found if label is not None):
            right = self._pairs[label, label]
            shares = (f"{right / whole:.4f}" if whole else "-" for whole in (found[label], given[label]))
            rows.append([self._name(label), f"{given[label]:,}", *shares])
        return [*aligned(rows), ""]

    def _most_frequent(self) -> list[str]:
        rows = [
            [self._name(true), self._name(predicted), f"{count:,}"]
            for (true, predicted), count in self._pairs.most_common()
            if true is not None and predicted is not None and true != predicted
        ]
        header = ["Most confused", "Taken for", self._unit]
        return [*aligned([header, *rows[:_CONFUSIONS_SHOWN]]), ""] if rows else []
