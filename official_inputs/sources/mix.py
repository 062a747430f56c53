"""Several sources in fixed proportions."""

import math
import numbers
import os
from collections.abc import Iterable

from official_inputs.sources.files import Files
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords


class Mix:
    """Indexed sources in fixed proportions, for endless training.

    The weights hold over every step, not only on average. A mixture has no epochs of the whole: each
    source gives every example once in each of its own.

    Args:
        sources: Pairs of a source, or anything that `TFRecords` takes, and its weight. Only the weights'
            ratios matter.
    """

    def __init__(self, sources: Iterable[tuple[IndexedSource | Files, float]]) -> None:
        pairs = list(sources) if isinstance(sources, Iterable) else []
        if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError(
                f"Mix takes a list of pairs, such as [(first, 3), (second, 1)], not {sources!r}."
            )
        for source, weight in pairs:
            if not isinstance(weight, numbers.Real) or not 0 < weight < math.inf:
                raise ValueError(f"The weight of {source!r} is {weight!r}, but must be a number above 0.")
            if not isinstance(source, IndexedSource | os.PathLike | Iterable):
                raise ValueError(
                    f"Mix takes indexed sources, such as TFRecords or Tfds, and {source!r} is none."
                )
        self.sources = tuple(
            each if isinstance(each, IndexedSource) else TFRecords(each) for each, _ in pairs
        )
        self.weights = tuple(float(weight) for _, weight in pairs)

    def __repr__(self) -> str:
        return f"Mix({list(zip(self.sources, self.weights, strict=True))})"
