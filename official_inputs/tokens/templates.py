"""Many texts' ids in one array, and the special tokens that a tokenizer puts around them."""

import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np

# In a template, the places of the first and the second text.
FIRST, SECOND = -1, -2


class Ids(NamedTuple):
    """The ids of several texts end to end, and how many each has."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, sized: Sequence[Sized], rows: Iterable[Iterable[int]]) -> "Ids":
        """`rows` are as long as `sized`, and need not exist all at once."""
        lengths = np.fromiter(map(len, sized), np.int64, len(sized))
        return cls(np.fromiter(itertools.chain.from_iterable(rows), np.int64, lengths.sum()), lengths)

    @property
    def edges(self) -> np.ndarray:
        """Where each text begins, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def ended(self, end_id: int) -> "Ids":
        """With `end_id` after each text that lacks it. None may be empty."""
        stops = self.edges[1:]
        lacks = self.values[stops - 1] != end_id
        return Ids(np.insert(self.values, stops[lacks], end_id), self.lengths + lacks)

    def tolist(self) -> list[list[int]]:
        return [self.values[start:stop].tolist() for start, stop in itertools.pairwise(self.edges)]


def places_within(lengths: np.ndarray) -> np.ndarray:
    """For the lengths 2 and 3, it is 0 1 0 1 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class Template(NamedTuple):
    """How one text or a pair is laid out. BERT's pair is `[CLS] FIRST [SEP] SECOND [SEP]`.

    Attributes:
        ids: Special tokens, and the texts' places.
        types: The type id of each.
    """

    ids: tuple[int, ...]
    types: tuple[int, ...]

    @property
    def end_id(self) -> int | None:
        return self.ids[-1] if self.ids[-1] >= 0 else None

    def ended(self, end_id: int) -> "Template":
        """With `end_id` after each text."""
        longer = []
        for token, kind in zip(self.ids, self.types, strict=True):
            longer.append((token, kind))
            if token < 0:
                longer.append((end_id, kind))
        return Template(*zip(*longer, strict=True))

    def around(self, *texts: Ids) -> Ids:
        if self.ids == (FIRST,):
            return texts[0]
        widths = self._widths(texts)
        values = np.repeat(np.tile(self.ids, len(widths)), widths.ravel())
        for place, text in zip((FIRST, SECOND), texts, strict=False):
            values[values == place] = text.values
        return Ids(values, np.sum([text.lengths for text in texts], axis=0) + len(self.ids) - len(texts))

    def types_of(self, *texts: Ids) -> np.ndarray:
        """The type id of each of the ids that `around` gives."""
        widths = self._widths(texts)
        return np.repeat(np.tile(self.types, len(widths)), widths.ravel())

    def spans_of(self, *texts: Ids) -> np.ndarray:
        """For each row, where each text starts and stops: `[rows, 2 * texts]`."""
        widths, places = self._widths(texts), np.array(self.ids) < 0
        stops = widths.cumsum(axis=1)[:, places]
        return np.stack([stops - widths[:, places], stops], axis=2).reshape(len(widths), -1)

    def _widths(self, texts: Sequence[Ids]) -> np.ndarray:
        widths = np.ones((len(texts[0].lengths), len(self.ids)), np.int64)
        for place, text in zip((FIRST, SECOND), texts, strict=False):
            widths[:, self.ids.index(place)] = text.lengths
        return widths


BARE_TEXT, BARE_PAIR = Template((FIRST,), (0,)), Template((FIRST, SECOND), (0, 1))


def bert_templates(cls: int, sep: int) -> tuple[Template, Template]:
    """BERT's templates for one text and for a pair."""
    return Template((cls, FIRST, sep), (0, 0, 0)), Template((cls, FIRST, sep, SECOND, sep), (0, 0, 0, 1, 1))
