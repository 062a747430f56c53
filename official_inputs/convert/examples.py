"""Making `tf.train.Example`s."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import tensorflow as tf

Feature = tuple[Literal["bytes", "float", "int64"], Iterable[Any]]


def serialized(features: Mapping[str, Feature]) -> bytes:
    """A serialized `tf.train.Example`. Equal features give equal bytes, and an empty list keeps its kind."""
    example = tf.train.Example()
    for key, (kind, values) in features.items():
        stored = getattr(example.features.feature[key], f"{kind}_list")
        stored.SetInParent()
        stored.value.extend(values)
    return example.SerializeToString(deterministic=True)
