"""Several examples to a record: packed whole, or joined and cut into full rows. Memory is bounded."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from official_inputs.order.packing import BestFit
from official_inputs.problems import Refusal, option
from official_inputs.tokens.templates import Ids, places_within
from official_inputs.tokens.text_records import LENGTHS, SEQUENCE_KEYS

Features = dict[str, pa.Array]

# So many tokens, or rows, are packed together. Of each such lot, a few rows stay partly empty.
_TOKENS_AT_ONCE, _ROWS_AT_ONCE = 2**21, 256


class Sequences(NamedTuple):
    """Some examples, with `ids` for each side, and `texts` unless they came as ids."""

    ids: list[Ids]
    texts: list[pa.Array]


class Packer:
    """Whole examples share a row. `too_long` counts those that no row had room for."""

    def __init__(self, length: int, end_id: int | None) -> None:
        self._length, self._end_id, self.too_long = length, end_id, 0

    def rows(self, chunks: Iterable[Sequences]) -> Iterator[Features]:
        waiting, tokens = [], 0
        for chunk in chunks:
            waiting.append(self._fitting(chunk.ids))
            if (tokens := tokens + len(chunk.ids[0].values)) >= max(
                _TOKENS_AT_ONCE, _ROWS_AT_ONCE * self._length
            ):
                yield self._packed(waiting)
                waiting, tokens = [], 0
        if waiting:
            yield self._packed(waiting)

    def _fitting(self, sides: list[Ids]) -> list[Ids]:
        """A long text is split. A pair can't be, so it is cut, and keeps any end token."""
        self.too_long += int(np.sum(np.max([side.lengths for side in sides], 0) > self._length))
        if sides[1:]:
            return list(map(self._cut, sides))
        values, lengths = sides[0]
        parts = -(-lengths // self._length)
        return [
            Ids(
                values,
                np.minimum(np.repeat(lengths, parts) - places_within(parts) * self._length, self._length),
            )
        ]

    def _cut(self, side: Ids) -> Ids:
        cut = Ids(
            side.values[places_within(side.lengths) < self._length], np.minimum(side.lengths, self._length)
        )
        if self._end_id is not None:
            cut.values[cut.edges[1:][side.values[side.edges[1:] - 1] == self._end_id] - 1] = self._end_id
        return cut

    def _packed(self, chunks: list[list[Ids]]) -> Features:
        sides = [Ids(*map(np.concatenate, zip(*own, strict=True))) for own in zip(*chunks, strict=True)]
        # A pair takes the room of its longer side.
        examples, counts = BestFit.of(np.max([side.lengths for side in sides], 0), self._length).rows()
        # Rows go by their earliest example, so that they keep roughly the file's order.
        earliest = np.minimum.reduceat(examples, np.cumsum(counts) - counts)
        examples = examples[np.lexsort((examples, np.repeat(earliest, counts)))]
        counts = counts[np.argsort(earliest)]
        features = Features()
        for key, side in zip(SEQUENCE_KEYS, sides, strict=False):
            lengths = side.lengths[examples]
            tokens = np.repeat(side.edges[examples], lengths) + places_within(lengths)
            features |= _in_rows(key, Ids(side.values[tokens], lengths), counts)
        return features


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
    return ids_feature(key, Ids(examples.values, lengths)) | as_raw(
        key + LENGTHS, examples.lengths.astype("<i4"), counts
    )


def ids_feature(key: str, ids: Ids) -> Features:
    """In two bytes each, where those are enough."""
    return as_raw(key, ids.values.astype("<u2" if ids.values.max() < 2**16 else "<i4"), ids.lengths)


def as_raw(key: str, values: np.ndarray, counts: np.ndarray) -> Features:
    """A feature in which each record has the bytes of so many of the `values`."""
    buffers = [None, pa.py_buffer(np.append(0, np.cumsum(counts)) * values.itemsize), pa.py_buffer(values)]
    return {f"{key}:{values.dtype.name}": pa.Array.from_buffers(pa.large_binary(), len(counts), buffers)}


def as_lists(ids: Ids) -> pa.Array:
    return pa.LargeListArray.from_arrays(ids.edges, ids.values)
