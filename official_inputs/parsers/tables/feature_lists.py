"""The feature lists of `tf.train.SequenceExample`s: those of a source's first records, and of a batch."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError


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
