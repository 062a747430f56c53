"""Which source of a mixture each position takes from. Part of the stored order format.

The sources are halved again and again. At each fork, the first half has had `floor(p * w + 1/2)` of the
first `p` positions, where `w` is its share of the weight. So no stretch strays from the weights by as much
as one example for each fork.
"""

import dataclasses
from collections.abc import Sequence
from fractions import Fraction

import tensorflow as tf

# Shares are rounded to this many parts. Products of two such numbers fit in an int64.
_PARTS = 2**30


@dataclasses.dataclass(frozen=True)
class _Branch:
    """One side of a fork. Of its first `p` positions, `floor((p * parts + phase) / _PARTS)` go this way."""

    parts: int
    phase: int

    def count(self, positions: tf.Tensor) -> tf.Tensor:
        return positions // _PARTS * self.parts + (positions % _PARTS * self.parts + self.phase) // _PARTS

    def position(self, counts: tf.Tensor) -> tf.Tensor:
        """The position that goes this way after `counts` others have."""
        return (
            counts // self.parts * _PARTS
            + ((counts % self.parts + 1) * _PARTS - self.phase - 1) // self.parts
        )


def _routes(weights: Sequence[Fraction]) -> list[list[_Branch]]:
    if len(weights) == 1:
        return [[]]
    half = len(weights) // 2
    parts = min(max(round(sum(weights[:half]) * _PARTS / sum(weights)), 1), _PARTS - 1)
    first, second = _Branch(parts, _PARTS // 2), _Branch(_PARTS - parts, _PARTS // 2 - 1)
    return [[first, *route] for route in _routes(weights[:half])] + [
        [second, *route] for route in _routes(weights[half:])
    ]


class Mixing:
    """Maps between the mixture's positions and each source's own."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._routes = _routes([Fraction(weight) for weight in weights])

    def signature(self) -> list[list[int]]:
        """The rounded shares at each fork, which are the same for weights in the same ratio."""
        return [[branch.parts for branch in route] for route in self._routes]

    def own_position(self, source: int, positions: tf.Tensor) -> tf.Tensor:
        """How many of the positions before each of `positions` take from `source`."""
        for branch in self._routes[source]:
            positions = branch.count(positions)
        return positions

    def mixed_position(self, source: int, own_positions: tf.Tensor) -> tf.Tensor:
        for branch in reversed(self._routes[source]):
            own_positions = branch.position(own_positions)
        return own_positions

    def source_at(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.add_n(
            [
                source * (self.own_position(source, positions + 1) - self.own_position(source, positions))
                for source in range(len(self._routes))
            ]
        )
