"""The flat columns of a set of Parquet or JSON Lines files, a chunk of rows at a time."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from official_inputs.convert.typed.hugging_face import features_in
from official_inputs.convert.typed.leaves import Leaf, leaf_names, leaves_of
from official_inputs.convert.typed.readers import Reader
from official_inputs.errors import DataError, check_choice, suggestion
from official_inputs.progress import progress_bar

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(outer + "/")


@dataclasses.dataclass(frozen=True)
class Selection:
    """What `--columns` and `--drop` say. A struct's name stands for all that is in it."""

    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    flag: str | None = "--columns"  # The flag that gave `columns`, or None if a vocabulary did.

    def needs(self, name: str) -> bool:
        """Whether `name`, or something in it, is kept."""
        is_chosen = not self.columns or any(
            is_within(name, each) or is_within(each, name) for each in self.columns
        )
        return is_chosen and not any(is_within(name, each) for each in self.drop)


class TypedFiles:
    """Files with the same columns, in any order.

    Attributes:
        names: The leaves that `selection` keeps.
        unread: The others.
        notes: What the user should know about the files, as keys.
        optional: Leaves that a file may lack. They are null there.
    """

    def __init__(self, reader: Reader, selection: Selection) -> None:
        self._reader, self.count = reader, reader.count
        self._columns = {path: leaf_names(schema) for path, schema in reader.schemas.items()}
        self._described = {path: features_in(schema) for path, schema in reader.schemas.items()}
        if not self.count:
            raise DataError(f"{next(iter(reader.schemas))} has no rows. Export it again.")
        found = list(dict.fromkeys(name for names in self._columns.values() for name in names))
        known = {"/".join(name.split("/")[:end]) for name in found for end in range(1, name.count("/") + 2)}
        if selection.flag:
            for name in selection.columns:
                check_choice(selection.flag, name, known | reader.passed_over)
        for name in selection.drop:
            check_choice("--drop", name, known | reader.passed_over)
        self.notes: dict[str, None] = {}
        self.optional: Collection[str] = ()
        self.names = list(filter(selection.needs, found))
        for name in filter(_PANDAS_INDEX.fullmatch, found):
            if name in self.names and name not in selection.columns:
                self.names.remove(name)
                self.notes[f"Left out: the column {name}, which is pandas' index."] = None
        self.unread = [name for name in (*found, *sorted(reader.passed_over)) if not selection.needs(name)]
        if not self.names:
            listed = f" It has: {', '.join(self.unread)}." * bool(self.unread)
            raise DataError(f"The input has no column to convert.{listed} Check its path and the flags.")

    @property
    def names_in_all(self) -> list[str]:
        return [name for name in self.names if all(name in columns for columns in self._columns.values())]

    def has(self, name: str) -> bool:
        return name in self.names

    def described(self, name: str) -> dict[str, Any]:
        """What Hugging Face's metadata says of a column, such as its `_type` and a label's `names`."""
        found = {path: each[name] for path, each in self._described.items() if name in each}
        first = next(iter(found), "")
        for path, each in found.items():
            if each.get("names") != found[first].get("names"):
                raise DataError(f"{first} and {path} give {name} different classes. Convert each by itself.")
        return found.get(first, {})

    def chunks(self, names: Collection[str], activity: str) -> Iterator[dict[str, Leaf]]:
        """The leaves `names`. With no `activity` there is no progress bar."""
        for path, columns in self._columns.items():
            for name in names:
                if name not in columns and name not in self.optional:
                    raise DataError(f"{path} has no column {name!r}. {suggestion(name, columns)}")
        options = {"total": self.count, "unit": "row", "unit_scale": True, "delay": 1}
        with progress_bar(activity, disable=not activity, **options) as bar:
            for path, columns in self._columns.items():
                outer = dict.fromkeys(columns[name] for name in names if name in columns)
                for rows in self._reader.rows(path, outer):
                    leaves, nulls = leaves_of(rows), pa.nulls(len(rows.numbers))
                    yield {name: leaves.get(name) or Leaf(name, rows, nulls) for name in names}
                    bar.update(len(rows.numbers))
