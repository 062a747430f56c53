"""Which source of a mixture each position takes from. Part of the stored order format.

The sources are halved again and again. At each fork, the first half has had `floor(p * w + 1/2)` of the
first `p` positions, where `w` is its share of the weight. So no stretch strays from the weights by as much
as one example for each fork.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import tensorflow as tf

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


def _routes(weights: Sequence[Fraction]) -> list[list[_Branch]]:
    if len(weights) == 1:
        return [[]]
    half = len(weights) // 2
    parts = min(max(round(sum(weights[:half]) * _PARTS / sum(weights)), 1), _PARTS - 1)
    first = _Branch(parts, _PARTS // 2, half)
    second = _Branch(_PARTS - parts, _PARTS // 2 - 1, len(weights) - half)
    return [[first, *route] for route in _routes(weights[:half])] + [
        [second, *route] for route in _routes(weights[half:])
    ]


class Mixing:
    """Maps between the mixture's positions and each source's own. Its graphs have one size for any number."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._routes = _routes([Fraction(weight) for weight in weights])
        depth = max(1, *map(len, self._routes))
        routes = [route + [_STRAIGHT_ON] * (depth - len(route)) for route in self._routes]
        self._table = np.array(routes, np.int64).transpose(1, 2, 0)  # By fork, field and source.

    def signature(self) -> list[list[int]]:
        """The rounded shares at each fork, which are the same for weights in the same ratio."""
        return [[branch.parts for branch in route] for route in self._routes]

    def own_position(self, source: int | tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """How many of the positions before each of `positions` take from `source`."""
        route = tf.gather(self._table, source, axis=2)
        return tf.foldl(lambda own, fork: _Branch(*tf.unstack(fork)).taken(own), route, positions)

    def mixed_position(self, source: int | tf.Tensor, own_positions: tf.Tensor) -> tf.Tensor:
        route = tf.gather(self._table, source, axis=2)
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

        return tf.foldl(descend, tf.constant(self._table), (tf.zeros_like(positions), positions))[0]
