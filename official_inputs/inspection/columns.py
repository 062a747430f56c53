"""Many `tf.train.Example`s as one array for each feature, which makes statistics on them quick."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.parsers.tables.columns import parse_feature_lists

_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


class ParsedColumn(NamedTuple):
    kind: str  # "bytes", "float" or "int64".
    values: np.ndarray  # Those of all records, joined.
    lengths: np.ndarray  # How many each record has.


class Frames(NamedTuple):
    """A `SequenceExample`'s feature list."""

    key: str
    column: ParsedColumn  # With a length for each frame.
    counts: np.ndarray  # How many frames each record has.
    numbers: np.ndarray  # Of those records, in the table.


@dataclasses.dataclass
class ParsedTable:
    columns: dict[str, ParsedColumn]
    feature_lists: list[str]  # A `SequenceExample`'s.
    frames: list[Frames]  # Those of them that have values. One whose type varies comes several times.

    def of_kind(self, key: str, kind: str) -> ParsedColumn | None:
        column = self.columns.get(key)
        return column if column and column.kind == kind else None


def tables_of(records: Sequence[bytes]) -> Iterator[ParsedTable]:
    """The records' features as one `ParsedTable`, or as several if a key has several types.

    Records that are no Examples are passed over.
    """
    try:
        yield _table(records)
    except (DecodeError, tf.errors.InvalidArgumentError):
        alike = collections.defaultdict(list)
        for record in records:
            with contextlib.suppress(DecodeError):
                alike[frozenset(_kinds(tf.train.SequenceExample.FromString(record)).items())].append(record)
        for group in alike.values():
            with contextlib.suppress(tf.errors.InvalidArgumentError):  # TensorFlow is the stricter reader.
                yield _table(group)


def _kinds(example: tf.train.SequenceExample) -> dict[str, str | None]:
    return {key: feature.WhichOneof("kind") for key, feature in example.context.feature.items()}


def _table(records: Sequence[bytes]) -> ParsedTable:
    # Joined messages are read as one that has all their keys, and an Example as a SequenceExample's context.
    merged = tf.train.SequenceExample.FromString(b"".join(records))
    kinds = {key: kind or "bytes_list" for key, kind in _kinds(merged).items()}
    columns = {}
    if kinds:
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=tf.constant(records),
            names=[],
            sparse_keys=[],
            dense_keys=[],
            ragged_keys=list(kinds),
            dense_defaults=[],
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=[_TYPES[kind] for kind in kinds.values()],
            ragged_split_types=[tf.int64] * len(kinds),
            dense_shapes=[],
        )
        for key, values, splits in zip(kinds, parsed.ragged_values, parsed.ragged_row_splits, strict=True):
            columns[key] = ParsedColumn(
                kinds[key].removesuffix("_list"), values.numpy(), np.diff(splits.numpy())
            )
    keys = list(merged.feature_lists.feature_list)
    return ParsedTable(
        columns, keys, [frames for key in keys for frames in _frames(records, key, _list_kind(merged, key))]
    )


def _list_kind(example: tf.train.SequenceExample, key: str) -> str:
    kinds = (frame.WhichOneof("kind") for frame in example.feature_lists.feature_list[key].feature)
    return next(filter(None, kinds), "bytes_list")


def _frames(records: Sequence[bytes], key: str, likely_kind: str) -> Iterator[Frames]:
    def parsed(numbers: Sequence[int], kind: str) -> Iterator[Frames]:
        serialized = tf.constant([records[number] for number in numbers])
        frames, counts = parse_feature_lists(serialized, {key: _TYPES[kind]})[key]
        column = ParsedColumn(
            kind.removesuffix("_list"), frames.values.numpy(), np.diff(frames.row_splits.numpy())
        )
        if len(column.values):
            yield Frames(key, column, counts.numpy(), np.array(numbers))

    try:
        yield from parsed(range(len(records)), likely_kind)
    except tf.errors.InvalidArgumentError:
        for number, record in enumerate(records):
            with contextlib.suppress(DecodeError, tf.errors.InvalidArgumentError):  # Its own frames differ.
                yield from parsed([number], _list_kind(tf.train.SequenceExample.FromString(record), key))
