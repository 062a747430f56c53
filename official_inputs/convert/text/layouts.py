"""How tokenized examples become records: one each, packed, joined, or as a classifier's."""

import abc
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from official_inputs.convert.text.packing import packed
from official_inputs.errors import DataError
from official_inputs.parsers.text import text_records as names
from official_inputs.tokens.templates import Ids, Template, places_within

SEQUENCE_KEYS = ("inputs", "targets")
_TOKENS_AT_ONCE = 2**17

Columns = dict[str, pa.Array]
Group = TypeVar("Group")


class Tokenized(NamedTuple):
    """A chunk's examples, with `ids` for each side, and `texts` unless they came as ids."""

    ids: list[Ids]
    texts: list[pa.Array]
    others: Columns


class Layout(abc.ABC, Generic[Group]):
    """`groups` runs in turn, and `columns` on all cores.

    Attributes:
        template: The special tokens that it puts around an example's ids.
        length: That of a row, if one holds several examples.
        too_long: How many examples no row had room for.
        left_over: How many tokens at the end made no full row.
    """

    length: int | None = None
    too_long = left_over = 0
    token_keys: tuple[str, ...] = SEQUENCE_KEYS

    def __init__(self, template: Template) -> None:
        self.template = template

    def groups(self, chunks: Iterator[Tokenized]) -> Iterator[Any]:
        return chunks

    @abc.abstractmethod
    def columns(self, group: Group) -> Columns:
        """The features of some records."""


class Singly(Layout[Tokenized]):
    def columns(self, group: Tokenized) -> Columns:
        ids = (_lists(self.template.around(side)) for side in group.ids)
        texts = {key + names.TEXT: side for key, side in zip(SEQUENCE_KEYS, group.texts, strict=False)}
        return _with_others(dict(zip(SEQUENCE_KEYS, ids, strict=False)) | texts, group)


class ForClassifier(Layout[Tokenized]):
    """A pair is one sequence. The texts' spans let a parser shorten each."""

    token_keys = (names.WORD_IDS,)

    def columns(self, group: Tokenized) -> Columns:
        ids, spans = self.template.around(*group.ids), self.template.spans_of(*group.ids)
        columns = {
            names.WORD_IDS: _lists(ids),
            names.TYPE_IDS: _lists(Ids(self.template.types_of(*group.ids), ids.lengths)),
            names.SPANS: _rows(spans),
        }
        return _with_others(columns | dict(zip(names.CLASSIFIER_TEXTS, group.texts, strict=False)), group)


class _Example(NamedTuple):
    texts: tuple[str, ...]
    ids: tuple[list[int], ...]


class Packed(Layout[list[list[_Example]]]):
    """Whole examples share a row."""

    length: int

    def __init__(self, template: Template, length: int, end_id: int | None) -> None:
        super().__init__(template)
        self.length, self._end_id = length, end_id

    def groups(self, chunks: Iterator[Tokenized]) -> Iterator[list[list[_Example]]]:
        fitting = (
            part for chunk in chunks for example in self._examples(chunk) for part in self._parts(example)
        )
        rows = packed(fitting, lambda example: list(map(len, example.ids)), self.length)
        return iter(lambda: list(itertools.islice(rows, _TOKENS_AT_ONCE // self.length + 1)), [])

    def _examples(self, chunk: Tokenized) -> Iterable[_Example]:
        ids = zip(*(self.template.around(side).tolist() for side in chunk.ids), strict=True)
        texts = zip(*(side.to_pylist() for side in chunk.texts), strict=True)
        return map(_Example, texts if chunk.texts else itertools.repeat(()), ids)

    def _parts(self, example: _Example) -> list[_Example]:
        """A long text is split. A pair can't be, so it is cut, and keeps any end token."""
        if max(map(len, example.ids)) <= self.length:
            return [example]
        self.too_long += 1
        if len(example.ids) > 1:
            return [example._replace(ids=tuple(map(self._cut, example.ids)))]
        (ids,), no_text = example.ids, ("",) * len(example.texts)
        return [
            _Example(no_text if start else example.texts, (ids[start : start + self.length],))
            for start in range(0, len(ids), self.length)
        ]

    def _cut(self, ids: list[int]) -> list[int]:
        end = ids[-1:] if ids[-1] == self._end_id else []
        return ids if len(ids) <= self.length else ids[: self.length - len(end)] + end

    def columns(self, group: list[list[_Example]]) -> Columns:
        examples, counts = list(itertools.chain(*group)), np.array(list(map(len, group)))
        columns: Columns = {}
        for key, side in zip(SEQUENCE_KEYS, zip(*(each.ids for each in examples), strict=True), strict=False):
            columns |= _in_rows(key, Ids.of(side, side), counts)
        for key, texts in zip(
            SEQUENCE_KEYS, zip(*(each.texts for each in examples), strict=True), strict=False
        ):
            columns[key + names.TEXT] = _lists(Ids(pa.array(texts, pa.large_string()), counts))
        return columns


class Joined(Layout[tuple[np.ndarray, np.ndarray]]):
    """All examples end to end, cut into full rows. A group is their ids, and where examples start."""

    length: int

    def __init__(self, template: Template, length: int) -> None:
        super().__init__(template)
        self.length = length

    def groups(self, chunks: Iterator[Tokenized]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        values, starts, is_empty = np.zeros(0, np.int64), np.zeros(0, np.int64), True
        for chunk in chunks:
            ids = self.template.around(*chunk.ids)
            starts = np.concatenate([starts, ids.edges[:-1] + len(values)])
            values = np.concatenate([values, ids.values])
            if full := len(values) // self.length * self.length:
                yield values[:full], starts[starts < full]
                values, starts, is_empty = values[full:], starts[starts >= full] - full, False
        self.left_over = len(values)
        if is_empty:
            raise DataError(
                f"All tokens together, {len(values):,}, fill no row of --join={self.length}. Lower it."
            )

    def columns(self, group: tuple[np.ndarray, np.ndarray]) -> Columns:
        values, starts = group
        row_edges = np.arange(0, len(values) + 1, self.length)
        edges = np.union1d(starts, row_edges)
        return _in_rows(
            SEQUENCE_KEYS[0], Ids(values, np.diff(edges)), np.diff(np.searchsorted(edges, row_edges))
        )


def _in_rows(key: str, examples: Ids, counts: np.ndarray) -> Columns:
    """The features of rows that each hold so many of the `examples`."""
    lengths = np.add.reduceat(examples.lengths, np.cumsum(counts) - counts)
    features = {
        key: examples.values,
        key + names.POSITION: places_within(examples.lengths),
        key + names.SEGMENTATION: np.repeat(places_within(counts) + 1, examples.lengths),
    }
    return {name: _lists(Ids(values, lengths)) for name, values in features.items()}


def _with_others(columns: Columns, group: Tokenized) -> Columns:
    for name in group.others.keys() & {*columns, names.STAMP_KEY, names.SPECIAL_IDS_KEY}:
        raise ValueError(f"--columns has {name}, which the records need for themselves. Rename that column.")
    return columns | group.others


def _lists(ids: Ids) -> pa.Array:
    return pa.LargeListArray.from_arrays(ids.edges, ids.values)


def _rows(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
