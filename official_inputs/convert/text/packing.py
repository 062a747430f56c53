"""Packs short examples into rows of a given length, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

Example = TypeVar("Example")

_WAITING = 512
# How many of the examples next in turn are tried for the middle of a row, and in twos for its end.
_TRIED_SINGLY = 16
_TRIED_IN_TWOS = 48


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
