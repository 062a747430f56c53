"""An example of arrays or of a data set as the `tf.train.Example` that a built-in parser reads."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.prepare.writing import record_of
from official_inputs.python.layout import as_array, is_image, leaves_of, rebuilt

_PIXEL_KEYS = (*IMAGE_KEYS, "image/segmentation/class/encoded")


def looks_like_pixels(dtype: Any, shape: Sequence[int | None]) -> bool:
    return dtype == np.uint8 and (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)))


def names_of_tuple(length: int, has_image: bool) -> list[str]:
    """As Keras reads one. Any further parts go by their numbers."""
    return ["image" if has_image else "inputs", "label", "weight", *map(str, range(3, length))][:length]


def as_dict(example: Any) -> Mapping[str, Any]:
    if isinstance(example, Mapping):
        return example
    parts = example if isinstance(example, tuple | list) else [example]
    first = parts[0]
    has_image = is_image(first) or looks_like_pixels(
        getattr(first, "dtype", None), getattr(first, "shape", ())
    )
    return dict(zip(names_of_tuple(len(parts), has_image), parts, strict=True))


def as_image_file(pixels: np.ndarray) -> bytes:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def is_pixels(key: str, dtype: Any, shape: Sequence[int | None]) -> bool:
    return key in _PIXEL_KEYS and looks_like_pixels(dtype, shape)


def as_record(example: Any) -> bytes:
    features = dict(as_dict(example))
    for key, value in features.items():
        if isinstance(value, np.ndarray) and is_pixels(key, value.dtype, value.shape):
            features[key] = as_image_file(value)
    return record_of(features)


def value_of(key: str | int, example: Any) -> np.ndarray:
    return as_array(example[key] if isinstance(key, int) else as_dict(example)[key])


def marks_of(example: Any) -> list[Any]:
    """Its whole numbers and texts, such as a label or a name. Those are the same on any machine."""
    marks = []
    for leaf in leaves_of(example):
        with contextlib.suppress(ValueError):
            if not is_image(leaf) and (array := as_array(leaf)).ndim < 2 and array.dtype.kind in "biuO":
                marks.append(array.tolist())
    return marks


class ColumnDataset:
    """Columns as a data set."""

    def __init__(self, structure: Any) -> None:
        self._structure, self._columns = structure, leaves_of(structure)

    def __getitem__(self, index: int) -> Any:
        return rebuilt(self._structure, (as_value(column[index]) for column in self._columns))


def as_value(row: Any) -> Any:
    """What a function gets for a row of a column: an array of its own, or a Python value."""
    if isinstance(row, np.generic):
        return row.item() if row.dtype in (np.int64, np.float32, np.bool_) else row
    return np.array(row) if isinstance(row, np.ndarray) else row
