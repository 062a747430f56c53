"""The files of a WebDataset's sample as values, and those of many samples as a column."""

import gzip
import io
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs import limits
from official_inputs.files.tar_samples import IF_TOO_LARGE, Sample
from official_inputs.files.values import values_of
from official_inputs.problems import Refusal, Unusable

AS_WRITTEN = "as written"  # The kind of a key whose values fit no one kind of feature.
_TYPES = {"int64": pa.int64(), "float": pa.float64(), "bytes": pa.large_binary(), None: pa.null()}
_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_JSON = ("json", "jsn")
_WHOLE = r"[+-]?\d{1,18}"
_DECIMAL = r"[+-]?\d*\.\d+(e[+-]?\d+)?"
_BEST_DEFLATE = 1032  # No stream unpacks to more times its size.
# What the decoders raise for wrong bytes.
_DAMAGE = (ValueError, OSError, EOFError, zlib.error, zipfile.BadZipFile, tokenize.TokenError)


def _extension(field: str) -> str:
    return field.removesuffix(".gz").rpartition(".")[2]


def is_decoded(field: str) -> bool:
    """Other fields stay bytes. So do pickles, since loading one runs its code."""
    return field.endswith(".gz") or _extension(field) in (*_NUMBERS, *_JSON, "npy", "npz")


def values_in(sample: Sample) -> dict[str, Any]:
    """The sample's values by their keys. Raises `Unusable` if a file is damaged."""
    values: dict[str, Any] = {}
    for field, content in sample.fields.items():
        if content is None:
            raise Unusable(f"its {field} is a link", "Pack with `tar -h --hard-dereference`.")
        if not is_decoded(field):
            values[field] = content
            continue
        place = f"{sample.place}.{field}"
        try:
            value = _decoded(field, content, place)
        except Refusal:
            raise
        except RecursionError:
            raise limits.NESTING.refusal(place, "Store it with fewer.") from None
        except _DAMAGE as error:
            raise Unusable(f"its {field} can't be read: {error}") from None
        values.update(_flattened(field.removesuffix(".gz"), value, place))
    return values


def _decoded(field: str, content: bytes, place: str) -> Any:
    if field.endswith(".gz"):
        if len(content) * _BEST_DEFLATE > limits.MEMBER.most:  # Seeking unpacks it, and keeps nothing.
            size = gzip.GzipFile(fileobj=io.BytesIO(content)).seek(limits.MEMBER.most + 1)
            limits.MEMBER.check(size, place, IF_TOO_LARGE)
        content = gzip.decompress(content)
    if (extension := _extension(field)) in _NUMBERS:
        return _number(content.decode("utf-8-sig").strip())
    if extension in _JSON:
        return json.loads(content)
    if extension not in ("npy", "npz"):
        return content
    if not content.startswith(b"PK"):
        return _array(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.MEMBER.check(sum(each.file_size for each in archive.infolist()), place, IF_TOO_LARGE)
        return {name.removesuffix(".npy"): _array(archive.read(name)) for name in archive.namelist()}


def _array(content: bytes) -> np.ndarray:
    """`np.load` would first ask for all the memory that the header claims."""
    file, npy = io.BytesIO(content), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    if min(shape, default=0) < 0 or math.prod(shape) * max(dtype.itemsize, 1) > len(content) - file.tell():
        raise ValueError(f"it is too short for its shape {shape}")
    values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if is_fortran else "C")


def _number(text: str) -> Any:
    """A number, several whole ones, or else a name."""
    if re.fullmatch(rf"{_WHOLE}(\.0*)?", text):
        return int(text.partition(".")[0])
    if re.fullmatch(_DECIMAL, text):
        return float(text)
    if re.fullmatch(rf"\[[\s,]*({_WHOLE}([\s,]+{_WHOLE})*\s*)?\]|{_WHOLE}([\s,]+{_WHOLE})+", text):
        return list(map(int, re.findall(_WHOLE, text)))
    return text or None


def _flattened(key: str, value: Any, place: str, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """An object's values under `key/name`. A list of like objects gives a list for each name."""
    if isinstance(value, list) and value:
        if all(isinstance(each, dict) and each.keys() == value[0].keys() for each in value):
            value = {name: [each[name] for each in value] for name in value[0]}
        else:
            _check_nesting(value, place, depth)
    if isinstance(value, dict):
        limits.NESTING.check(depth, place, "Store it with fewer.")
        for name, inner in value.items():
            yield from _flattened(f"{key}/{name}", inner, place, depth + 1)
    elif value is not None:
        yield key, value
        if isinstance(value, np.ndarray) and value.ndim > 1:
            yield f"{key}/shape", list(value.shape)


def _check_nesting(value: Any, place: str, depth: int) -> None:
    limits.NESTING.check(depth, place, "Store it with fewer.")
    inner = value.values() if isinstance(value, dict) else value
    if not {list, dict}.isdisjoint(map(type, inner)):
        for each in inner:
            if isinstance(each, list | dict):
                _check_nesting(each, place, depth + 1)


def as_feature(value: Any) -> tuple[str | None, Any]:
    """The kind of feature that `value` is, and its values one after another."""
    try:
        stored = values_of(value)
    except ValueError:
        return AS_WRITTEN, ()
    return stored.kind, stored.values


def as_text(value: Any) -> bytes:
    """Text and bytes as they are, and any other value as JSON."""
    if not isinstance(value, str | bytes):
        plain = value.tolist() if isinstance(value, np.ndarray) else value
        value = json.dumps(plain, ensure_ascii=False, default=str)
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value


def column_of(values: Sequence[Any], kind: str | None) -> pa.Array:
    """The samples' `values` of one key, with None where they lack it. Single values make no lists."""
    if kind == AS_WRITTEN:
        return pa.array([None if each is None else as_text(each) for each in values], pa.large_binary())
    given = _TYPES[kind]
    if set(map(type, values)) <= {type(None), bytes, {"int64": int, "float": float}.get(kind or "")}:
        return pa.array(values, given)
    lists = [None if each is None else as_feature(each)[1] for each in values]
    if kind in ("int64", "float"):
        dtype = np.int64 if kind == "int64" else np.float64
        lists = [None if each is None else np.asarray(each, dtype) for each in lists]
    column = pa.array(lists, pa.large_list(given))
    has_lists = any(isinstance(each, list | np.ndarray) for each in values)
    return column if has_lists else pc.list_element(column, 0)
