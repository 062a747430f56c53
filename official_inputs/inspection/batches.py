"""A batch of any structure, taken apart into examples and columns of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.inspection.text_tables import number, shortened
from official_inputs.ops.datasets import size_of
from official_inputs.terminal import printable

_TUPLE_NAMES = ("inputs", "labels", "weights")  # As Keras reads a tuple.
_VALUES_SHOWN = 64
_TEXT_SHOWN = 200


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor of a batch with its name, such as "labels.boxes". Keys of the inputs get no prefix."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, tuple) and not name and len(value) in (2, 3):
        for part, default in zip(value, _TUPLE_NAMES, strict=False):
            yield from _leaves(part, "" if default == "inputs" and isinstance(part, Mapping) else default)
    elif isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{name}.{key}" if name else str(key))
    elif value is not None:
        yield printable(name or "inputs"), value


def layout_of(batch: Any) -> list[list[str]]:
    return [[name, x.dtype.name, str(x.shape.as_list())] for name, x in _leaves(batch)]


def example_at(batch: Any, row: int) -> Any:
    """The example in one row of `batch`, as NumPy arrays. A tensor with no rows is given whole."""
    size = size_of(batch)

    def part(x: Any) -> np.ndarray | None:
        if x is None:
            return None
        if isinstance(x, tf.SparseTensor):  # Dense, it could be of any size.
            return x.values.numpy()[x.indices.numpy()[:, 0] == row]
        x = x[row] if x.shape.rank and x.shape[0] == size else x
        x = x.to_tensor() if isinstance(x, tf.RaggedTensor) else x
        x = tf.cast(x, tf.float32) if x.dtype in (tf.bfloat16, tf.float16) else x
        return np.asarray(x.numpy(), object if x.dtype == tf.string else None)

    return tf.nest.map_structure(part, batch)


def columns_of(examples: Sequence[Any]) -> list[list[str]]:
    """For each tensor, its name and then each example's values."""
    columns = zip(*map(_leaves, examples), strict=True)
    return [[column[0][0], *(_cell(values) for _, values in column)] for column in columns]


def _cell(values: np.ndarray) -> str:
    if values.ndim > 1 and values.size > _VALUES_SHOWN and values.dtype.kind in "fiu":
        return _range(values)
    if values.ndim > 1 and 0 < values.size <= _VALUES_SHOWN:
        return f"[{' '.join(map(_cell, values))}]"
    text = " ".join(map(_value, values.ravel()[:_VALUES_SHOWN].tolist()))
    return f"[{text}{' ...' * (values.size > _VALUES_SHOWN)}]" if values.ndim else text


def _range(values: np.ndarray) -> str:
    """Zeros at the end of the first axis, such as a sequence's padding, are counted apart."""
    used = int(np.flatnonzero(values)[-1]) // values[0].size + 1 if values.any() else len(values)
    text = f"from {number(values[:used].min().item())} to {number(values[:used].max().item())}"
    return text if used == len(values) else f"first {used:,} {text}, last {len(values) - used:,} zeros"


def _value(value: Any) -> str:
    if isinstance(value, bytes) and len(value) > _TEXT_SHOWN and b"\0" in value:  # Such as a video's frame.
        return f"<{len(value):,} bytes>"
    if isinstance(value, bytes):
        return shortened(printable(value[: 4 * _TEXT_SHOWN + 4]), _TEXT_SHOWN)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
