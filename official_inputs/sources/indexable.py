"""Anything with `__len__` and `__getitem__` as an indexed source."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from official_inputs.errors import DataError
from official_inputs.info.data_info import DataInfo
from official_inputs.progress import progress_bar
from official_inputs.python.layout import as_array
from official_inputs.python.pool import Program, WantedExamples
from official_inputs.python.records import as_record, marks_of, value_of
from official_inputs.python.shipping import Shipped
from official_inputs.python.worker import Failure
from official_inputs.reading.held import HeldRecords, Holder
from official_inputs.sources.indexed import IndexedSource

_ITEMS_HASHED, _ITEMS_AT_ONCE = 16, 1024


class Indexable(IndexedSource):
    """A Hugging Face or PyTorch data set, or anything else with `__len__` and `__getitem__`.

    It is read where it lies, in [worker processes](docs/guides/use-python.md#exact-rules), which get it as
    it is now. `__getitem__` is seeded for each example, so it may augment. `__getitems__` is used for as long
    as nothing draws a random number. It keeps every promise but *plain graph*.

    With no parser, items are stacked as they are. A `python=` function gets the item itself, such as a dict
    with a Pillow image, and a function of TensorFlow's gets it as tensors. A built-in parser gets what
    `oi.write` would store, and the parts of a tuple are then called `image` or else `inputs`, `label` and
    `weight`. An item that fails is named by its index, and `on_error="skip"` skips it.

    - `column` takes a key or a tuple's position, and reads every item, unless the data set is Hugging Face's.
    - A plain split goes by the index, so an item keeps its side when others are appended.
    - The fingerprint sees the length, and the whole numbers and texts of 16 evenly spread items, such as
      labels and names. It doesn't see pixels or floats, or a change to any other item.
    - `info.class_names` has a data set's `classes`, or the names of Hugging Face's feature `label`.
    - It takes no `cache`, since an item may differ in each epoch.

    Args:
        dataset: Its indices run from 0. cloudpickle has to be able to send it to another process.
    """

    def __init__(self, dataset: Any) -> None:
        is_text = isinstance(dataset, str | bytes | os.PathLike)
        if is_text or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise ValueError(f"Indexable takes a data set with __len__ and __getitem__, not {dataset!r:.80}.")
        if isinstance(dataset, Mapping) or hasattr(dataset, "iloc"):
            raise ValueError(
                f"A {type(dataset).__name__} gives columns or splits, and not examples. Pick one split, as "
                "in dataset['train'], or give a table to oi.Arrays."
            )
        items = Items(dataset)
        super().__init__(HeldRecords(items, np.arange(len(items))), f"Indexable {type(dataset).__name__}")
        label = (getattr(dataset, "features", None) if hasattr(dataset, "column_names") else None) or {}
        names = getattr(dataset, "classes", None) or getattr(label.get("label"), "names", None)
        self._class_names = list(map(str, names)) if isinstance(names, list | tuple) else []

    @property
    def info(self) -> DataInfo:
        return DataInfo(names=dict(enumerate(self._class_names)))


class Items(Holder):
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._length = dataset, len(dataset)
        self._shipped = Shipped(dataset, "The data set")
        self._program = Program([self._shipped], [], None)

    def __len__(self) -> int:
        return self._length

    @functools.cached_property
    def shipped(self) -> Shipped:
        return self._shipped

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        first = b"".join(self.digest_parts(np.arange(min(len(self), _ITEMS_HASHED // 2))))
        return f"{type(self._dataset).__name__} {hashlib.sha256(first).hexdigest()[:6]}"

    def _each(
        self, indices: np.ndarray, finish: Callable[[Any], Any], seeds: Sequence[int] = ()
    ) -> list[Any]:
        listed = indices.tolist()
        return self._program.each(
            WantedExamples(list(seeds or listed), listed, [(0, n) for n in listed]), finish
        )

    def serialized(self, indices: np.ndarray, seeds: Sequence[int]) -> list[bytes | Failure]:
        return self._each(indices, as_record, seeds)

    def column(self, key: str | int, indices: np.ndarray) -> np.ndarray:
        if key in getattr(self._dataset, "column_names", ()):
            stored = self._dataset.with_format("arrow", columns=[key])[:][key]
            rows = list(map(as_array, stored.take(indices).to_pylist()))
        else:
            rows = []
            with progress_bar(f"Reading {key}", total=len(indices), unit="item", delay=2) as bar:
                for start in range(0, len(indices), _ITEMS_AT_ONCE):
                    chunk = indices[start : start + _ITEMS_AT_ONCE]
                    rows += self._each(chunk, functools.partial(value_of, key))
                    for index, row in zip(chunk, rows[start:], strict=True):
                        if isinstance(row, Failure):
                            raise DataError(f"{self.name}, index {index}, gives no {key!r}: {row.text}")
                    bar.update(len(chunk))
        return np.stack(rows) if len({row.shape for row in rows}) == 1 else np.fromiter(rows, object)

    def digest_parts(self, indices: np.ndarray) -> Iterator[bytes]:
        if len(indices):
            chosen = np.unique(indices[np.arange(_ITEMS_HASHED) * len(indices) // _ITEMS_HASHED])
        else:
            chosen = indices
        for marks in self._each(chosen, marks_of):
            yield b"" if isinstance(marks, Failure) else repr(marks).encode()

    def hashes(self, indices: np.ndarray) -> np.ndarray:
        return ~indices
