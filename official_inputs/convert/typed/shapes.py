"""Lists as features: their values are stored flat, and the schema has their shape."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError


def shape_with(known: Sequence[int], leaf: Leaf) -> list[int]:
    """The shape that also fits `leaf`. A length is 0 while no list of that depth was seen."""
    shape = []
    for size, lengths in itertools.zip_longest(known, leaf.lengths):
        if lengths is None or not len(lengths):
            shape.append(size or 0)
        else:
            is_fixed = 0 < lengths.min() == lengths.max() and size in (None, 0, lengths[0])
            shape.append(int(lengths[0]) if is_fixed else -1)
    return shape


def stored_shape(shape: Sequence[int]) -> list[int]:
    """A schema's shape, in which only the first length varies."""
    return [-1] if -1 in shape[1:] else list(shape)


def length_names(name: str, shape: Sequence[int]) -> dict[int, str]:
    """For lists of lists of several lengths, the features that hold those, by depth."""
    depths = range(1, len(shape)) if -1 in shape[1:] else ()
    return {depth: f"{name}_lengths{f'_{depth}' * (depth > 1)}" for depth in depths}


def fitted(leaf: Leaf, shape: Sequence[int]) -> Leaf:
    """`leaf` with the depth of `shape`. Raises if it has another shape."""
    advice = (
        "as the training data has. Correct it, or its shape in the vocabulary file, where -1 is any length."
    )
    if leaf.kind is None and len(leaf.lengths) < len(shape):  # Nulls show no depth.
        further = [np.zeros(0, np.int64)] * (len(shape) - len(leaf.lengths) - 1)
        deeper = (*leaf.lengths, np.zeros(len(leaf.values), np.int64), *further)
        leaf = Leaf(leaf.name, leaf.rows, leaf.values[:0], deeper)
    if len(leaf.lengths) != len(shape):
        found, wanted = (_depth_in_words(len(each)) for each in (leaf.lengths, shape))
        raise DataError(
            f"{leaf.rows.path}: the column {leaf.name} holds {found}, and elsewhere {wanted}. Store it alike."
        )
    for depth, (size, lengths) in enumerate(zip(shape, leaf.lengths, strict=True)):
        if size != -1 and len(wrong := np.flatnonzero(lengths != size)):
            row = np.searchsorted(leaf.ends(depth), wrong[0], "right") - 1
            raise DataError(
                f"{leaf.rows.place(row)}, column {leaf.name}: a list has the length {lengths[wrong[0]]:,}, "
                f"not {size:,} {advice}"
            )
    return leaf


def by_row(values: Any, leaf: Leaf, depth: int | None = None) -> pa.Array:
    """One list for each row, of the leaf's values, or with `depth`, of its lists of that depth."""
    flat = values if isinstance(values, pa.Array) else pa.array(values)
    return pa.LargeListArray.from_arrays(leaf.ends(depth), flat) if leaf.lengths else flat


def _depth_in_words(depth: int) -> str:
    return "lists" + " of lists" * (depth - 1) if depth else "single values"
