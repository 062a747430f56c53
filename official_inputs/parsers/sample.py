"""Finding keys in a source's first records."""

import contextlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError


class SampleKeys:
    """The features that a sample of `tf.train.Example`s has. One odd record in it does no harm."""

    def __init__(self, sample: Sequence[bytes]) -> None:
        self.kinds: dict[str, set[str]] = {}
        self._features = []
        for record in sample:
            with contextlib.suppress(DecodeError):
                self._features.append(tf.train.Example.FromString(record).features.feature)
                for key, feature in self._features[-1].items():
                    self.kinds.setdefault(key, set()).update(filter(None, [feature.WhichOneof("kind")]))
        if sample and not self.kinds:
            raise ValueError(
                f"The records are not tf.train.Examples: the first begins with {sample[0][:24]!r}. "
                "Give InputFn a function of your own as the parser."
            )

    def values(self, key: str) -> list[list[Any]]:
        """The values under `key`, for each record that has it."""
        stored = (features[key] for features in self._features if key in features)
        return [list(getattr(each, each.WhichOneof("kind") or "bytes_list").value) for each in stored]

    def find(self, option: str, given: str | None, usual: Sequence[str], kind: str, advice: str = "") -> str:
        """The key that `option` gives, or else the first of the `usual` ones that the records have."""
        candidates = usual if given is None else [given]
        if not self.kinds:
            return candidates[0]
        key = next((key for key in candidates if key in self.kinds), None)
        if key is None:
            raise ValueError(
                f"The records have no feature {' or '.join(map(repr, candidates))}. Set {option} to one of "
                f"{', '.join(map(repr, sorted(self.kinds)))}{advice}."
            )
        if self.kinds[key] and kind not in self.kinds[key]:
            raise ValueError(
                f"The feature {key!r} is stored as {min(self.kinds[key])}, but {kind} is needed. "
                f"Set {option} to another, or write the records anew."
            )
        return key
