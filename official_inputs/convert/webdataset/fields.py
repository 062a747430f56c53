"""A WebDataset sample's files as features. Each `ValueError` ends a sentence about one sample."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from official_inputs.files.images.spellings import looks_like_image
from official_inputs.files.values import values_of
from official_inputs.info.class_lists import class_name

_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_JSON = ("json", "jsn")
_ARRAYS = ("npy", "npz")
_WHOLE = r"[+-]?\d{1,18}"
_DECIMAL = r"[+-]?\d*\.\d+(e[+-]?\d+)?"


def _extension(field: str) -> str:
    return field.removesuffix(".gz").rpartition(".")[2]


def is_image(field: str) -> bool:
    return looks_like_image(f".{field}") or field.rpartition(".")[2] in ("img", "image")


def is_decoded(field: str) -> bool:
    """Other fields stay bytes. So do pickles, since loading one runs its code."""
    return field.endswith(".gz") or _extension(field) in (*_NUMBERS, *_JSON, *_ARRAYS)


def features_of(fields: Mapping[str, bytes]) -> dict[str, Any]:
    features: dict[str, Any] = {}
    for field, content in fields.items():
        try:
            features.update(_decoded(field, content))
        except (ValueError, OSError, EOFError, zlib.error, zipfile.BadZipFile, RecursionError) as error:
            raise ValueError(f"its {field} can't be read: {error}") from None
    return features


def _decoded(field: str, content: bytes) -> Iterator[tuple[str, Any]]:
    key, extension = field.removesuffix(".gz"), _extension(field)
    content = gzip.decompress(content) if key != field else content
    if extension in _NUMBERS:
        yield from _flattened(key, _number(content.decode("utf-8-sig").strip()))
    elif extension in _JSON:
        yield from _flattened(key, json.loads(content))
    elif extension in _ARRAYS:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        is_one = isinstance(loaded, np.ndarray)
        for name, array in (
            [(key, loaded)] if is_one else ((f"{key}/{name}", loaded[name]) for name in loaded)
        ):
            yield name, array
            if array.ndim > 1:
                yield f"{name}/shape", list(array.shape)
    else:
        yield key, content


def _number(text: str) -> Any:
    """A number, several whole ones, or else a name."""
    if re.fullmatch(rf"{_WHOLE}(\.0*)?", text):
        return int(text.partition(".")[0])
    if re.fullmatch(_DECIMAL, text):
        return float(text)
    if re.fullmatch(rf"\[[\s,]*({_WHOLE}([\s,]+{_WHOLE})*\s*)?\]|{_WHOLE}([\s,]+{_WHOLE})+", text):
        return list(map(int, re.findall(_WHOLE, text)))
    return text or None


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An object's values under `key/name`. A list of like objects gives a list for each name."""
    if _are_like_objects(value):
        value = {name: [each[name] for each in value] for name in value[0]}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}/{name}", inner)
    elif value is not None:
        yield key, value


def _are_like_objects(value: Any) -> bool:
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(each, dict) and each.keys() == value[0].keys() for each in value)


def labels_in(value: Any) -> list[Any] | None:
    """The whole numbers or the class names in a label, or None if it is blank. Raises if it is no label."""
    if value is None or (isinstance(value, str | bytes) and not value.strip()):
        return None
    stored = values_of(value)
    if stored.kind == "bytes":
        return [name for each in stored.values if (name := class_name(each.decode("utf-8-sig")))]
    if any(each % 1 for each in stored.values):  # True for NaN too.
        raise ValueError(f"its label {value} is no whole number")
    return list(map(int, stored.values))


def as_text(value: Any) -> str | bytes:
    """A value that fits no kind of feature, as JSON."""
    if isinstance(value, str | bytes):
        return value
    return json.dumps(
        value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False, default=str
    )
