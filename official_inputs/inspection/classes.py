"""The classes in the records: how often each occurs, and its name."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from official_inputs.inspection.columns import Column, Table

# Keys of class numbers, and of the names that go with them. The first that the records have is used.
_USUAL_KEYS = {
    "image/object/class/label": "image/object/class/text",
    "objects/label": "objects/name",
    "image/class/label": "image/class/text",
    "label": "label_text",
    "image/object/class/text": "",
}
_MAX_CLASSES = 100_000  # More are ids or amounts.


class Classes:
    """Counts the classes and collects their names. The parser's `params` may name the label's key."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        given = params.get("label_field_key") or params.get("label")
        self._keys = {given: _USUAL_KEYS.get(given, "")} if isinstance(given, str) else dict(_USUAL_KEYS)
        self._counts: dict[str, collections.Counter[Any]] = {key: collections.Counter() for key in self._keys}
        self._names: dict[str, dict[int, str]] = {key: {} for key in self._keys}

    def add(self, table: Table) -> None:
        for key in self._counts.keys() & table.columns.keys():
            column, counts = table.columns[key], self._counts[key]
            if column.kind == "float" and not np.isin(column.values, (-1, 0, 1)).all():
                del self._counts[key]  # A target of regression.
                continue
            counts.update(column.values.tolist())
            if len(counts) > _MAX_CLASSES:
                del self._counts[key]
            elif column.kind == "int64" and (names := table.of_kind(self._keys[key], "bytes")):
                self._names[key] |= _paired(column, names)

    def names(self, *, objects: bool | None) -> dict[int, str]:
        """Class names by label: the objects', the images', or with None whichever the records have."""
        found = (names for key, names in self._names.items() if names and objects in (None, "object" in key))
        return next(found, {})

    def summary(self) -> dict[str, Any] | None:
        for key, counts in self._counts.items():
            if counts:
                labels = sorted(counts, key=lambda label: (isinstance(label, bytes), label))
                return {"key": key, "counts": [self._entry(key, label) for label in labels]}
        return None

    def _entry(self, key: str, label: Any) -> dict[str, Any]:
        count = self._counts[key][label]
        if isinstance(label, bytes):
            return {"label": None, "name": _decoded(label), "count": count}
        return {"label": int(label), "name": self._names[key].get(label), "count": count}


def _paired(labels: Column, names: Column) -> dict[int, str]:
    fits = labels.lengths == names.lengths
    pairs = (column.values[np.repeat(fits, column.lengths)].tolist() for column in (labels, names))
    return {label: _decoded(name) for label, name in dict(zip(*pairs, strict=True)).items()}


def _decoded(name: bytes) -> str:
    return name.decode(errors="backslashreplace")
