"""The structure, types and shapes of what a function or a data set gives, and its examples as columns."""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

TEXT = np.dtype(object)


class Leaf(NamedTuple):
    """One array of an example. A size of None differs between examples."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    @property
    def is_fixed(self) -> bool:
        return None not in self.shape

    @property
    def row_bytes(self) -> int:
        """0 unless it is numbers of a fixed shape."""
        return math.prod(self.shape) * self.dtype.itemsize if self.is_fixed and self.dtype != TEXT else 0  # type: ignore[arg-type]


class ExampleLayout(NamedTuple):
    """`template` is an example with None for each of the `leaves`."""

    template: Any
    leaves: list[Leaf]

    @classmethod
    def of(cls, examples: Sequence[Any], *, has_sequences: bool = False) -> "ExampleLayout":
        """What `plain` examples have in common. With `has_sequences`, some size is taken to vary."""
        template = rebuilt(examples[0], itertools.repeat(None))
        leaves = []
        for arrays in zip(*(list(_parts(template, each)) for each in examples), strict=True):
            if len({(each.ndim, each.dtype == TEXT) for each in arrays if each.size}) > 1:
                raise ValueError("The first examples differ in the rank or the kind of one of their values.")
            telling = [each for each in arrays if each.size] or arrays[:1]
            dtypes = {each.dtype for each in telling}
            dtype = np.dtype(np.float32) if np.dtype(np.float32) in dtypes else np.result_type(*dtypes)
            shapes = [each.shape for each in telling]
            if not all(each.size for each in arrays):
                shapes.append((0, *shapes[0][1:]))
            sizes = (own[0] if len(set(own)) == 1 else None for own in zip(*shapes, strict=True))
            leaves.append(Leaf(dtype, tuple(sizes)))
        if has_sequences and all(leaf.is_fixed for leaf in leaves):
            values = [math.prod(leaf.shape) if leaf.shape else 0 for leaf in leaves]  # type: ignore[arg-type]
            slot = values.index(max(values))
            shape = leaves[slot].shape
            leaves[slot] = leaves[slot]._replace(shape=(None, *shape[1:]) if shape else ())
        return cls(template, leaves)

    def arrays_of(self, example: Any) -> list[np.ndarray]:
        """One for each leaf, of its type. Raises if the example doesn't fit."""
        found = []
        for leaf, value in zip(self.leaves, _parts(self.template, example), strict=True):
            array = as_array(value)
            if array.shape != leaf.shape:
                array = _in_shape(array, leaf)
            if array.dtype != leaf.dtype:
                is_safe = TEXT not in (array.dtype, leaf.dtype) and np.can_cast(
                    array.dtype, leaf.dtype, "same_kind"
                )
                is_safe = is_safe and (
                    leaf.dtype.kind == "f" or np.array_equal(array.astype(leaf.dtype), array)
                )
                if array.size and not is_safe:
                    raise ValueError(f"It has {array.dtype} where the first examples have {leaf.dtype}.")
                array = array.astype(leaf.dtype)
            found.append(array)
        return found


def _in_shape(array: np.ndarray, leaf: Leaf) -> np.ndarray:
    if not array.size and not leaf.is_fixed:
        return array.reshape([size or 0 for size in leaf.shape])
    sizes = zip(leaf.shape, array.shape, strict=False)
    if array.ndim != len(leaf.shape) or any(size not in (None, own) for size, own in sizes):
        raise ValueError(
            f"It has the shape {array.shape} where the first examples have {leaf.shape}. Resize or pad it in "
            "a python= function, or batch with an oi.Bucket."
        )
    return array


def as_array(value: Any) -> np.ndarray:
    """Text becomes bytes, and Python's floats float32. Pillow's and PyTorch's values keep their types."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if type(value) is int:
        return np.array(value, np.int64)
    if isinstance(value, str | bytes):
        return np.array(value.encode() if isinstance(value, str) else bytes(value), object)
    array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    if array.dtype.kind in "USO":
        texts = np.array(value, object)
        if not all(isinstance(each, str | bytes) for each in texts.flat):
            raise ValueError(f"It has {value!r:.60}, which is no array of numbers or of text.")
        return np.array([as_array(each).item() for each in texts.flat], object).reshape(texts.shape)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"It has a value of the type {array.dtype}, which no tensor holds. Give a number.")
    is_python = isinstance(value, list | tuple) and len(value) and _is_python_number(value[0])
    if array.dtype == np.float64 and (is_python or type(value) is float):
        return array.astype(np.float32)
    return array


def _is_python_number(value: Any) -> bool:
    return type(value) in (int, float) or (type(value) in (list, tuple) and _is_python_number(value[0]))


def plain(example: Any, is_outermost: bool = True) -> Any:
    """`example` as dicts and tuples of arrays. Only at the top is a list a tuple, as for `Dataset.map`."""
    if isinstance(example, Mapping):
        return {key: plain(value, False) for key, value in example.items()}
    if isinstance(example, tuple) or (is_outermost and isinstance(example, list)):
        return tuple(plain(value, False) for value in example)
    if example is None and is_outermost:
        raise ValueError("It is None. Return the example.")
    return as_array(example)


def is_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _parts(template: Any, value: Any) -> Iterator[Any]:
    if template is None:
        yield value
    elif isinstance(template, dict):
        if not isinstance(value, Mapping) or value.keys() != template.keys():
            raise ValueError(f"It is no dict with the keys of the first example, {list(template)}.")
        for key, inner in template.items():
            yield from _parts(inner, value[key])
    else:
        if not isinstance(value, tuple | list) or len(value) != len(template):
            raise ValueError(f"It is no tuple of {len(template)}, as the first example is.")
        for inner, part in zip(template, value, strict=True):
            yield from _parts(inner, part)


def leaves_of(structure: Any) -> list[Any]:
    """Those of dicts and plain tuples, in their own order."""
    if isinstance(structure, Mapping | tuple):
        inner = structure.values() if isinstance(structure, Mapping) else structure
        return [leaf for each in inner for leaf in leaves_of(each)]
    return [structure]


def rebuilt(structure: Any, leaves: Iterator[Any]) -> Any:
    """`structure` with other leaves, in the order of `leaves_of`."""
    if isinstance(structure, Mapping):
        return {key: rebuilt(inner, leaves) for key, inner in structure.items()}
    if isinstance(structure, tuple):
        return tuple(rebuilt(inner, leaves) for inner in structure)
    return next(leaves)
