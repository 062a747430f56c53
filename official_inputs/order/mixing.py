"""Which source of a mixture each position takes from. Part of the stored order format.

The sources are halved again and again. At each fork, the first half has had `floor(p * w + 1/2)` of the
first `p` positions, where `w` is its share of the weight. So no stretch strays from the weights by as much
as one example for each fork.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.order.hashing import Purpose, derive, root_key

# For each source, its side's share at each fork on the way to it.
Shares = list[list[int]]

# Shares are rounded to this many parts. Products of two such numbers fit in an int64.
_PARTS = 2**30


class _Branch(NamedTuple):
    """One side of a fork. Of its first `p` positions, `floor((p * parts + phase) / _PARTS)` go this way."""

    parts: int
    phase: int
    sources: int  # How many lie on this side.

    def taken(self, positions: tf.Tensor) -> tf.Tensor:
        return positions // _PARTS * self.parts + (positions % _PARTS * self.parts + self.phase) // _PARTS

    def position(self, counts: tf.Tensor) -> tf.Tensor:
        """The position that goes this way after `counts` others have."""
        return (
            counts // self.parts * _PARTS
            + ((counts % self.parts + 1) * _PARTS - self.phase - 1) // self.parts
        )


# Every position goes this way. It makes the short routes as long as the others.
_STRAIGHT_ON = _Branch(_PARTS, 0, 1)


def shares_of(weights: Sequence[float]) -> Shares:
    """The rounded shares at each fork, which are the same for weights in the same ratio."""
    if len(weights) == 1:
        return [[]]
    half, exact = len(weights) // 2, list(map(Fraction, weights))
    parts = min(max(round(sum(exact[:half]) * _PARTS / sum(exact)), 1), _PARTS - 1)
    return [[parts, *route] for route in shares_of(weights[:half])] + [
        [_PARTS - parts, *route] for route in shares_of(weights[half:])
    ]


def weights_of(shares: Shares) -> list[float]:
    return [math.prod(parts / _PARTS for parts in route) for route in shares]


def _routes(shares: Shares) -> list[list[_Branch]]:
    if len(shares) == 1:
        return [[]]
    half, routes = len(shares) // 2, []
    for side, phase in [(shares[:half], _PARTS // 2), (shares[half:], _PARTS // 2 - 1)]:
        branch = _Branch(side[0][0], phase, len(side))
        routes += [[branch, *route] for route in _routes([route[1:] for route in side])]
    return routes


def counts_before(shares: Shares, position: int) -> list[int]:
    """How many of the positions before `position` each source has had."""
    return [functools.reduce(lambda own, fork: fork.taken(own), each, position) for each in _routes(shares)]


def source_seeds(seed: int | None, count: int) -> list[int | None]:
    if seed is None:
        return [None] * count
    with tf.init_scope():
        return derive(root_key(seed, Purpose.SOURCES), tf.range(count, dtype=tf.int64)).numpy().tolist()


class Mixing:
    """Maps between the mixture's positions and each source's own. Its graphs have one size for any number.

    It is made of `shares`, or of another's `table`, which may be a tensor.
    """

    def __init__(self, shares: Shares | None = None, *, table: np.ndarray | tf.Tensor | None = None) -> None:
        if shares is not None:
            depth = max(1, *map(len, shares))
            routes = [route + [_STRAIGHT_ON] * (depth - len(route)) for route in _routes(shares)]
            table = np.array(routes, np.int64).transpose(1, 2, 0)  # By fork, field and source.
        self.table = table

    def own_position(self, source: int | tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """How many of the positions before each of `positions` take from `source`."""
        route = tf.gather(self.table, source, axis=2)
        return tf.foldl(lambda own, fork: _Branch(*tf.unstack(fork)).taken(own), route, positions)

    def mixed_position(self, source: int | tf.Tensor, own_positions: tf.Tensor) -> tf.Tensor:
        route = tf.gather(self.table, source, axis=2)
        return tf.foldr(lambda own, fork: _Branch(*tf.unstack(fork)).position(own), route, own_positions)

    def source_at(self, positions: tf.Tensor) -> tf.Tensor:
        def descend(state: tuple[tf.Tensor, tf.Tensor], forks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The lowest source that a position may still reach is on the first side of its next fork.
            lowest, own = state
            first = _Branch(*tf.unstack(tf.gather(forks, lowest, axis=1)))
            before = first.taken(own)
            goes_first = first.taken(own + 1) > before
            own = tf.where(goes_first, before, own - before)
            return tf.where(goes_first, lowest, lowest + first.sources), own

        return tf.foldl(descend, tf.convert_to_tensor(self.table), (tf.zeros_like(positions), positions))[0]
