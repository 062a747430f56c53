"""Python's values as the three kinds of list that a `tf.train.Example` has.

Each `ValueError` here ends a sentence about one key, as in "key 'age': it is a set".
"""

import dataclasses
import functools
import io
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LISTS = (list, tuple, range)
_MODES_OF_PNG = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


@dataclasses.dataclass(slots=True)
class Values:
    """A feature's values. `kind` is "bytes", "float" or "int64", or None for an empty list of no type."""

    kind: str | None
    values: list[Any] | np.ndarray


def values_of(value: Any) -> Values:
    """What to store for a number, a text, bytes, a Pillow image, or a list or an array of one of those."""
    if type(value) is int and -(2**63) <= value < 2**63:
        return Values("int64", [value])
    if type(value) is float and abs(value) <= _LARGEST_FLOAT:
        return Values("float", [value])
    if isinstance(value, (str, bytes)):
        return Values("bytes", [_as_bytes(value)])
    if isinstance(value, _LISTS):
        return _of_list(value)
    if _is_single(value):
        return _of_list([value])
    if hasattr(value, "__array__"):  # Also the tensors of TensorFlow, JAX and PyTorch.
        return _of_array(_as_array(value))
    raise ValueError(f"it is {_unwritable(value)}")


@functools.cache
def _kind_of(given: type) -> str | None:
    if issubclass(given, str | bytes | bytearray | memoryview | Image.Image):
        return "bytes"
    if issubclass(given, int | np.bool_ | numbers.Integral):
        return None if issubclass(given, np.timedelta64) else "int64"  # NumPy's durations pass for integers.
    return "float" if issubclass(given, float | numbers.Real) else None


def _is_single(value: Any) -> bool:
    given: type = type(value)
    return _kind_of(given) is not None


def _of_list(values: Sequence[Any]) -> Values:
    types = set(map(type, values))
    kinds = set(map(_kind_of, types))
    if None in kinds:
        return _of_list(_rows_joined(values))
    if "bytes" in kinds and len(kinds) > 1:
        raise ValueError("its list mixes numbers with text or bytes. Give each kind a key of its own.")
    kind = min(filter(None, kinds), default=None)  # One float makes them all floats.
    if kind != "bytes" and not types <= {int, float}:
        values = list(map(float if kind == "float" else int, values))
    return _of_scalars(values, kind)


def _of_scalars(values: Sequence[Any], kind: str | None) -> Values:
    if kind == "bytes":
        return Values(kind, list(map(_as_bytes, values)))
    if kind == "float" and not max(map(abs, values)) <= _LARGEST_FLOAT:  # True for a NaN too.
        for each in values:
            if _LARGEST_FLOAT < abs(each) < math.inf:
                raise ValueError(f"{each} is too large for float32. Scale it down, or store it as text.")
    if kind == "int64":
        for each in (min(values), max(values)):
            if not -(2**63) <= each < 2**63:
                raise ValueError(f"{each} is too large for int64. Store it as text.")
    return Values(kind, list(values))


def _rows_joined(rows: Sequence[Any]) -> list[Any]:
    """The values of lists or arrays of one length, one after the other."""
    plain = [_as_array(row).tolist() if hasattr(row, "__array__") else row for row in rows]
    for row in plain:
        if not isinstance(row, _LISTS) and not _is_single(row):
            raise ValueError(f"its list holds {_unwritable(row)}")
    lengths = {len(row) if isinstance(row, _LISTS) else None for row in plain}
    if len(lengths) > 1:
        raise ValueError(
            "its lists have different lengths, which would be lost. Pad them, or join them and store their "
            "lengths under another key."
        )
    return plain if lengths == {None} else [each for row in plain for each in row]


def _as_array(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"NumPy can't make an array of it: {error}") from None
    if np.ma.is_masked(value):
        raise ValueError("it is a masked array, whose mask would be lost. Fill it first.")
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "biufSUTO":
        raise ValueError(f"it has the dtype {array.dtype}. Convert it to real numbers or to text.")
    return array


def _of_array(array: np.ndarray) -> Values:
    flat, kind = array.ravel(), array.dtype.kind
    if kind == "f" and (array.dtype.itemsize <= 4 or np.abs(flat).max(initial=0) <= _LARGEST_FLOAT):
        return Values("float", flat)
    if kind in "biu" and (array.dtype != np.uint64 or flat.max(initial=0) < 2**63):
        return Values("int64", flat)
    if not len(flat):
        return Values(None if kind == "O" else "bytes", [])
    return _of_list(flat.tolist())


def _unwritable(value: Any) -> str:
    if value is None:
        return "None. Fill that place, or leave it out."
    if isinstance(value, dict):
        return "a dict. Turn a list of dicts into a dict of lists."
    return (
        f"{value!r:.60}, of the type {type(value).__name__}. Give a number, a string, bytes, a list, a NumPy "
        "array or a Pillow image."
    )


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")  # As a file's name that is not UTF-8 has them.
    return _encoded(value) if isinstance(value, Image.Image) else bytes(value)


def _encoded(image: Image.Image) -> bytes:
    """An image file with exactly these pixels: the JPEG that they came from, or else a PNG."""
    if image.mode[0] in "IF" and image.mode not in _MODES_OF_PNG:
        raise ValueError(f"no image file holds pixels of the mode {image.mode}. Give np.asarray(image).")
    try:
        if original := _jpeg_of(image):
            return original
        if image.mode not in _MODES_OF_PNG:
            image = image.convert("RGBA" if image.mode[-1] in "Aa" and image.mode != "LAB" else "RGB")
        image.save(buffer := io.BytesIO(), "PNG")
    except (OSError, SyntaxError, ValueError, AssertionError, AttributeError) as error:
        raise ValueError(f"the image is damaged, or its file was closed ({error!r}).") from None
    return buffer.getvalue()


def _jpeg_of(image: Any) -> bytes | None:
    """The JPEG file that `image` was opened from, if that is at hand and the pixels have not changed."""
    if image.format not in ("JPEG", "MPO"):
        return None
    try:
        if image.fp is not None:
            image.fp.seek(0)
            stored = image.fp.read()
        else:
            with open(image.filename, "rb") as file:
                stored = file.read()
        fresh = Image.open(io.BytesIO(stored))
        is_same = (fresh.mode, fresh.size, fresh.tobytes()) == (image.mode, image.size, image.tobytes())
    except (OSError, ValueError):
        return None
    return stored if is_same else None
