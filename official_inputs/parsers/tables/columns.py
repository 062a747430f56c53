"""What a schema says about each feature of a table. It is a dict, or a JSON file such as MindSpore's."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.errors import DataError, as_int, check_bool, check_choice, is_int, suggestion
from official_inputs.files.documents import read_json, without_repeats
from official_inputs.info.vocabulary import SCHEMA_VERSION

TYPES = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "bfloat16", "float32", "float64", "string"),
)
_KEYS = ("type", "shape", "default", "raw", "ragged", "pad_to", "feature_list")
_MINDSPORE_KEYS = ("rank", "name", "t_impl")


class SampleLists:
    """As `SampleKeys` is for features, with each frame in the place of a record.

    Attributes:
        lengths: For each key, the frames of each record that has it.
        has_context: Whether any record has a feature besides.
    """

    def __init__(self, sample: Sequence[bytes]) -> None:
        self.kinds: dict[str, set[str]] = {}
        self.lengths: dict[str, list[int]] = {}
        self.has_context = False
        self._frames: dict[str, list[Sequence[Any]]] = {}
        for record in sample:
            with contextlib.suppress(DecodeError):
                self._add(tf.train.SequenceExample.FromString(record))

    def _add(self, example: tf.train.SequenceExample) -> None:
        self.has_context |= bool(example.context.feature)
        for key, stored in example.feature_lists.feature_list.items():
            kinds = [frame.WhichOneof("kind") for frame in stored.feature]
            self.kinds.setdefault(key, set()).update(filter(None, kinds))
            self.lengths.setdefault(key, []).append(len(kinds))
            self._frames.setdefault(key, []).extend(
                getattr(frame, kind).value if kind else ()
                for frame, kind in zip(stored.feature, kinds, strict=True)
            )

    def values(self, key: str) -> list[Sequence[Any]]:
        return self._frames.get(key, [])


class FeatureList(NamedTuple):
    """One key's frames in a batch of records. A record that lacks it has none."""

    frames: tf.RaggedTensor  # The values of each frame, for one record after the other.
    lengths: tf.Tensor  # How many frames each record has.


def parse_feature_lists(records: tf.Tensor, types: Mapping[str, tf.DType]) -> dict[str, FeatureList]:
    """The feature lists with the keys of `types`. The context is left for `tf.io.parse_example`."""
    if not types:
        return {}
    none = tf.zeros([0], tf.string)
    parsed = tf.raw_ops.ParseSequenceExampleV2(
        serialized=records,
        debug_name=none,
        context_sparse_keys=none,
        context_dense_keys=none,
        context_ragged_keys=none,
        context_dense_defaults=[],
        feature_list_sparse_keys=none,
        feature_list_dense_keys=none,
        feature_list_dense_missing_assumed_empty=tf.zeros([0], tf.bool),
        feature_list_ragged_keys=list(types),
        feature_list_ragged_value_types=list(types.values()),
        feature_list_ragged_split_types=[tf.int64] * len(types),
    )
    return {
        key: FeatureList(
            tf.RaggedTensor.from_row_splits(values, inner, validate=False), outer[1:] - outer[:-1]
        )
        for key, values, outer, inner in zip(
            types,
            parsed.feature_list_ragged_values,
            parsed.feature_list_ragged_outer_splits,
            parsed.feature_list_ragged_inner_splits,
            strict=True,
        )
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableColumn:
    """One feature of a table. The `features` parser describes the attributes that a schema sets.

    Attributes:
        stored: The list of a `tf.train.Feature` that holds the values. Numbers in a `bytes_list` are raw.
        pad_to: A size or None for each -1 of the shape. Empty stands for None throughout.
        feature_list: Whether it is a `SequenceExample`'s, with its frames as the first size. None leaves that
            to the records.
        pieces: How many strings a record's raw bytes come in: one, or one for each row.
        limit: Whole numbers have to be from 0 to just below this, whatever the type could hold.
    """

    name: str
    dtype: tf.DType
    stored: str
    shape: tuple[int, ...] = ()
    default: np.ndarray | None = None
    ragged: bool = False
    pad_to: tuple[int | None, ...] = ()
    feature_list: bool | None = None
    pieces: int = 1
    limit: int | None = None

    @property
    def is_raw(self) -> bool:
        return self.stored == "bytes_list" and self.dtype != tf.string

    @property
    def is_variable(self) -> bool:
        return -1 in self.shape

    @property
    def size(self) -> int:
        """How many values a row has. If their number varies, it is a multiple of this."""
        return abs(math.prod(self.shape))

    @property
    def padded_shape(self) -> tuple[int | None, ...]:
        """A row's shape, with None where the batch decides."""
        sizes = iter(self.pad_to)
        return tuple(next(sizes, None) if size == -1 else size for size in self.shape)

    @property
    def padding(self) -> Any:
        """The value that fills a -1."""
        if self.default is None:
            return b"" if self.dtype == tf.string else self.dtype.as_numpy_dtype(0)
        return self.default.flat[0]

    @property
    def frame(self) -> "TableColumn":
        """One frame of a feature list, as if it were a row."""
        shape, default = self.shape[1:], self.default
        if default is not None:
            default = np.full(() if -1 in shape else shape, self.padding, default.dtype)
        pad_to = self.pad_to[1:] if self.shape[0] == -1 else self.pad_to
        return dataclasses.replace(self, shape=shape, default=default, pad_to=pad_to, feature_list=False)


def column_from(name: str, given: Any) -> TableColumn:
    """The column that a schema describes by a type's name, or by a dict."""
    try:
        return _column(name, given if isinstance(given, Mapping) else {"type": given})
    except ValueError as error:
        raise ValueError(f"The schema's column {name!r}: {error}") from None


def whole_range(dtype: tf.DType) -> tuple[int, int]:
    return (0, 1) if dtype.is_bool else (int(dtype.min), int(dtype.max))


def _column(name: str, given: Mapping[str, Any]) -> TableColumn:
    for key in given:
        if key not in _KEYS + _MINDSPORE_KEYS:
            raise ValueError(f"there is no key {key!r}. {suggestion(key, _KEYS)}")
    type_name = given["type"].name if isinstance(given.get("type"), tf.DType) else given.get("type")
    check_choice("type", type_name, TYPES)
    if (feature_list := given.get("feature_list")) is not None:
        check_bool("feature_list", feature_list)
    dtype, shape = tf.as_dtype(type_name), _shape(given)
    # MindSpore, whose columns have a rank, keeps uint8 as bytes.
    raw = given.get("raw", dtype == tf.uint8 and "rank" in given)
    ragged, pad_to = given.get("ragged", False), given.get("pad_to")
    check_bool("raw", raw)
    check_bool("ragged", ragged)
    if raw and dtype == tf.string:
        raise ValueError("raw bytes are read as numbers. Give their type, such as uint8, or leave out raw.")
    if (ragged or pad_to is not None) and -1 not in shape:
        raise ValueError(f"ragged and pad_to are for a shape with a -1, which {list(shape)} lacks.")
    if ragged and (pad_to is not None or given.get("default") is not None):
        raise ValueError("a ragged column is not padded, so it takes no pad_to or default. Remove one.")
    numbers = "float_list" if dtype.is_floating else "int64_list"
    return TableColumn(
        name=name,
        dtype=dtype,
        stored="bytes_list" if raw or dtype == tf.string else numbers,
        shape=shape,
        default=_default(given.get("default"), dtype, () if -1 in shape else shape),
        ragged=ragged,
        pad_to=_pad_to(pad_to, shape),
        feature_list=feature_list,
    )


def _pad_to(given: Any, shape: tuple[int, ...]) -> tuple[int | None, ...]:
    if not isinstance(given, list | tuple):
        given = [given]
    elif len(given) != shape.count(-1):
        raise ValueError(f"pad_to={given!r} must have a size or None for each -1 of {list(shape)}.")
    return tuple(None if size is None else as_int("pad_to", size, minimum=1) for size in given)


def _shape(given: Mapping[str, Any]) -> tuple[int, ...]:
    rank = as_int("rank", given["rank"], minimum=0) if "rank" in given else None
    shape = given.get("shape", [-1] if rank or given.get("feature_list") else [])
    sizes = list(shape) if isinstance(shape, list | tuple | tf.TensorShape) else [shape]
    of_frame = sizes[1:] if given.get("feature_list") else sizes
    if not all(is_int(size) and (size > 0 or size == -1) for size in sizes) or of_frame.count(-1) > 1:
        raise ValueError(
            f"shape={shape!r} must be a list of whole numbers above 0, of which one may be -1. "
            "With feature_list=True, the frames come first, and may be another."
        )
    if rank is not None and rank != len(sizes):
        raise ValueError(f"rank={rank} needs a shape of that many sizes, not {given.get('shape')}.")
    return tuple(map(int, sizes))


def _default(value: Any, dtype: tf.DType, shape: tuple[int, ...]) -> np.ndarray | None:
    if value is None:
        return None
    values = np.array(value, object)
    if values.shape not in ((), shape) or not all(_holds(dtype, each) for each in values.flat):
        many = f", or a list of the shape {list(shape)}" if shape else ""
        raise ValueError(f"default={value!r} must be one value that {dtype.name} can hold{many}.")
    return np.broadcast_to(values.astype(dtype.as_numpy_dtype), shape)


def _holds(dtype: tf.DType, value: Any) -> bool:
    if dtype == tf.string:
        return isinstance(value, str | bytes)
    if not isinstance(value, int | float | np.number):
        return False
    if dtype.is_floating:
        return not math.isfinite(value) or abs(float(value)) <= float(dtype.max)
    low, high = whole_range(dtype)
    return bool(low <= value <= high and value == int(value))


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: dict[str, TableColumn]
    num_rows: int | None = None  # MindSpore's limit on the rows that are read.


def schema_from(given: Any) -> Schema:
    if not isinstance(given, str | os.PathLike):
        return _schema(given)
    document = read_json(given)
    try:
        return _schema(document)
    except ValueError as error:
        raise DataError(f"{given}: {error}") from None


def _schema(document: Any) -> Schema:
    if not isinstance(document, Mapping) or not document:
        raise ValueError(
            f"schema={document!r:.80} must be a JSON file, or a dict of columns such as {{'age': 'int32'}}."
        )
    inner = document.get("columns")
    if isinstance(inner, list | tuple):
        if not all(isinstance(each, Mapping) and "name" in each for each in inner):
            raise ValueError("Each entry in the schema's list of columns must be a dict with a name.")
        inner = without_repeats([(str(each["name"]), each) for each in inner])
    # A table may have a column of that name, too.
    elif not isinstance(inner, Mapping) or isinstance(inner.get("type"), str | tf.DType):
        return Schema(_columns(document))
    if document.get("version", SCHEMA_VERSION) != SCHEMA_VERSION:
        raise ValueError(
            f"The schema has version {document['version']!r}, and this release reads {SCHEMA_VERSION}. "
            "Upgrade official-inputs."
        )
    num_rows = document.get("numRows")
    return Schema(_columns(inner), num_rows if is_int(num_rows) else None)


def _columns(described: Mapping[str, Any]) -> dict[str, TableColumn]:
    if not described:
        raise ValueError("The schema has no columns. List them, or leave it out to have them found.")
    return {str(name): column_from(str(name), each) for name, each in described.items()}
