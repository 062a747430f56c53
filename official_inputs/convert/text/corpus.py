"""What the readers of lines and of columns have in common."""

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.progress import progress_bar

# Enough that Python's share of the work is small, and little enough for a core's cache.
CHUNK_BYTES = 2**19


class Chunk(NamedTuple):
    """Some examples, as columns.

    Attributes:
        sides: Their texts or their lists of ids, and for pairs the second ones.
        others: Further features.
        place: Names the row at an index, such as "line 7".
    """

    sides: list[pa.Array]
    others: dict[str, pa.Array]
    place: Callable[[int], str]

    def filter(self, kept: np.ndarray) -> "Chunk":
        if kept.all():
            return self
        return self._changed(lambda column: column.filter(kept), np.flatnonzero(kept))

    def pieces(self) -> Iterator["Chunk"]:
        """The examples in chunks of about `CHUNK_BYTES`."""
        count, size = len(self.sides[0]), sum(side.nbytes for side in self.sides)
        step = max(math.ceil(count / max(size // CHUNK_BYTES, 1)), 1)
        for start, stop in itertools.pairwise([*range(0, count, step), count]):
            yield self._changed(lambda column, rows=slice(start, stop): column[rows], range(start, stop))

    def _changed(self, change: Callable[..., pa.Array], rows: np.ndarray | range) -> "Chunk":
        others = {key: change(column) for key, column in self.others.items()}
        return Chunk(list(map(change, self.sides)), others, lambda at: self.place(rows[at]))


class LeftOut:
    """How many examples are left out for one reason, and where the first is."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def without(self, chunk: Chunk, kept: np.ndarray) -> Chunk:
        """`chunk` with only the examples that are `kept`. The others are counted."""
        if not kept.all():
            self.count += int((~kept).sum())
            self.first = self.first or chunk.place(int(kept.argmin()))
        return chunk.filter(kept)


class Corpus(abc.ABC):
    """Texts, or pairs of them, that can be gone through again.

    Attributes:
        count: How many there are. Like `blank`, it is known once they have been gone through.
        blank: Those that have nothing on some side.
    """

    sides: int
    count = 0

    def __init__(self) -> None:
        self.blank = LeftOut()

    @abc.abstractmethod
    def _all_chunks(self) -> Iterator[Chunk]:
        """With the blank examples. It raises for a fault of the files."""

    @abc.abstractmethod
    def _check_whole(self) -> None:
        """Raises for a fault that shows only at the end."""

    def chunks(self, activity: str) -> Iterator[Chunk]:
        total, self.count, self.blank = self.count or None, 0, LeftOut()
        with progress_bar(activity, total=total, unit="text", unit_scale=True, delay=2) as bar:
            for chunk in self._all_chunks():
                filled = functools.reduce(np.logical_and, map(is_filled, chunk.sides))
                for piece in self.blank.without(chunk, filled).pieces():
                    self.count += len(piece.sides[0])
                    bar.update(len(piece.sides[0]))
                    yield piece
        self._check_whole()

    def counted(self) -> int:
        return self.count or sum(len(chunk.sides[0]) for chunk in self.chunks("Counting"))


def is_filled(side: pa.Array) -> np.ndarray:
    """Which rows have an id, or text other than spaces."""
    if pa.types.is_large_list(side.type):
        return np.diff(side.offsets.to_numpy()) > 0
    # Trimming stops at the first letter, while `utf8_is_space` reads them all.
    return pc.binary_length(pc.utf8_ltrim_whitespace(side)).to_numpy() > 0
