"""Several examples to a record: packed whole, or joined and cut into full rows. Memory is bounded."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from official_inputs.problems import Refusal, option
from official_inputs.tokens.templates import Ids, places_within
from official_inputs.tokens.text_records import POSITION, SEGMENTATION, SEQUENCE_KEYS, TEXT

Example = TypeVar("Example")
Features = dict[str, pa.Array]

_TOKENS_AT_ONCE = 2**17
_WAITING = 512
# How many of the examples next in turn are tried for the middle of a row, and in twos for its end.
_TRIED_SINGLY = 16
_TRIED_IN_TWOS = 48


class Sequences(NamedTuple):
    """Some examples, with `ids` for each side, and `texts` unless they came as ids."""

    ids: list[Ids]
    texts: list[pa.Array]


class _Example(NamedTuple):
    texts: tuple[str, ...]
    ids: tuple[list[int], ...]


class Packer:
    """Whole examples share a row. `too_long` counts those that no row had room for."""

    def __init__(self, length: int, end_id: int | None) -> None:
        self._length, self._end_id, self.too_long = length, end_id, 0

    def rows(self, chunks: Iterable[Sequences]) -> Iterator[Features]:
        fitting = (part for chunk in chunks for example in _examples(chunk) for part in self._parts(example))
        rows = packed(fitting, lambda example: list(map(len, example.ids)), self._length)
        while some := list(itertools.islice(rows, _TOKENS_AT_ONCE // self._length + 1)):
            counts, features = np.array(list(map(len, some))), Features()
            texts, ids = zip(*itertools.chain(*some), strict=True)
            for key, side in zip(SEQUENCE_KEYS, zip(*ids, strict=True), strict=False):
                features |= _in_rows(key, Ids.of(side, side), counts)
            for key, side in zip(SEQUENCE_KEYS, zip(*texts, strict=True), strict=False):
                features[key + TEXT] = as_lists(Ids(pa.array(side, pa.large_string()), counts))
            yield features

    def _parts(self, example: _Example) -> list[_Example]:
        """A long text is split. A pair can't be, so it is cut, and keeps any end token."""
        if max(map(len, example.ids)) <= self._length:
            return [example]
        self.too_long += 1
        if len(example.ids) > 1:
            return [example._replace(ids=tuple(map(self._cut, example.ids)))]
        (ids,), no_text = example.ids, ("",) * len(example.texts)
        return [
            _Example(no_text if start else example.texts, (ids[start : start + self._length],))
            for start in range(0, len(ids), self._length)
        ]

    def _cut(self, ids: list[int]) -> list[int]:
        end = ids[-1:] if ids[-1] == self._end_id else []
        return ids if len(ids) <= self._length else ids[: self._length - len(end)] + end


def _examples(chunk: Sequences) -> Iterator[_Example]:
    ids = zip(*(side.tolist() for side in chunk.ids), strict=True)
    texts = zip(*(side.to_pylist() for side in chunk.texts), strict=True)
    return map(_Example, texts if chunk.texts else itertools.repeat(()), ids)


class Joiner:
    """All examples end to end, cut into full rows. `left_over` counts the last tokens, which fill none."""

    def __init__(self, length: int) -> None:
        self._length, self.left_over = length, 0

    def rows(self, chunks: Iterable[Sequences]) -> Iterator[Features]:
        values, starts, has_rows = np.zeros(0, np.int64), np.zeros(0, np.int64), False
        for (ids,), _ in chunks:
            starts = np.concatenate([starts, ids.edges[:-1] + len(values)])
            values = np.concatenate([values, ids.values])
            if full := len(values) // self._length * self._length:
                row_edges = np.arange(0, full + 1, self._length)
                edges = np.union1d(starts[starts < full], row_edges)
                counts = np.diff(np.searchsorted(edges, row_edges))
                yield _in_rows(SEQUENCE_KEYS[0], Ids(values[:full], np.diff(edges)), counts)
                values, starts, has_rows = values[full:], starts[starts >= full] - full, True
        self.left_over = len(values)
        if self.left_over and not has_rows:
            cause = f"All tokens together, {len(values):,}, fill no row of {option('join', self._length)}"
            raise Refusal("", cause, "Lower it.")


def _in_rows(key: str, examples: Ids, counts: np.ndarray) -> Features:
    """The features of rows that each hold so many of the `examples`."""
    lengths = np.add.reduceat(examples.lengths, np.cumsum(counts) - counts)
    features = {
        key: examples.values,
        key + POSITION: places_within(examples.lengths),
        key + SEGMENTATION: np.repeat(places_within(counts) + 1, examples.lengths),
    }
    return {name: as_lists(Ids(values, lengths)) for name, values in features.items()}


def as_lists(ids: Ids) -> pa.Array:
    return pa.LargeListArray.from_arrays(ids.edges, ids.values)


def packed(
    examples: Iterable[Example], lengths: Callable[[Example], Sequence[int]], limit: int
) -> Iterator[list[Example]]:
    """Groups the examples into rows of at most `limit` tokens on each side.

    `lengths` gives an example's length on each side, and each example has to fit alone. The one that has
    waited longest starts a row, so examples stay roughly in the file's order.
    """
    examples = iter(examples)
    # A row of many short examples must not use up those that it chooses from.
    waiting = list(itertools.islice(examples, _WAITING + limit))
    sizes = np.array([lengths(example) for example in waiting]).T
    while waiting:
        chosen = _row(sizes, limit)
        yield [waiting[index] for index in chosen]
        for index in reversed(chosen):
            del waiting[index]
        arrived = list(itertools.islice(examples, len(chosen)))
        waiting += arrived
        new_sizes = np.array([lengths(example) for example in arrived], int).reshape(-1, len(sizes)).T
        sizes = np.hstack([np.delete(sizes, chosen, axis=1), new_sizes])


def _row(sizes: np.ndarray, limit: int) -> list[int]:
    """The examples of the next row, as columns of `sizes`, which is `[sides, examples]`."""
    free, room = np.ones(sizes.shape[1], bool), np.full((len(sizes), 1), limit)
    usual, picks = sizes.mean(), [0]
    while True:
        free[picks] = False
        room = room - sizes[:, picks].sum(axis=1, keepdims=True)
        fitting = np.flatnonzero(free & (sizes <= room).all(axis=0))
        if not fitting.size:
            return np.flatnonzero(~free).tolist()
        if room.min() > 2.7 * usual:  # Keep the sides level, since the fuller one ends the row.
            tried = fitting[:_TRIED_SINGLY]
            picks = [tried[np.ptp(room - sizes[:, tried], axis=0).argmin()]]
        else:
            tried = fitting[:_TRIED_IN_TWOS]
            picks = list(tried[_fullest(sizes[:, tried], room)])


def _fullest(sizes: np.ndarray, room: np.ndarray) -> list[int]:
    """The one or two examples that leave the least of `room`."""
    sums = sizes[:, :, None] + sizes[:, None, :]
    alone = np.arange(sizes.shape[1])
    sums[:, alone, alone] = sizes
    filled = sums.sum(axis=0) * (sums <= room[:, :, None]).all(axis=0)
    return sorted(set(divmod(int(filled.argmax()), len(filled))))
