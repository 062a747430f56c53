"""Finds equal records, keeping only an 8-byte hash of each."""

import bisect
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.inspection.inputs import Chunk

_UNREAD = 0  # Stands for a damaged record.
_LISTED = 1000
_SLICE = 2**20  # Bounds the memory of a search.


class Digests:
    """A hash of each record, by record number.

    Where a record has an image under one of `image_keys`, only that is hashed, and not its labels or ids.
    """

    def __init__(self, image_keys: Sequence[str]) -> None:
        self._image_keys, self._digests = image_keys, bytearray()
        self._paths: list[str] = []
        self._starts: list[int] = []
        self._are_images: list[bool] = []

    def add(self, chunk: Chunk) -> None:
        found = (hashlib.blake2b(self._identity(record), digest_size=8).digest() for record in chunk.records)
        joined, count = b"".join(found), len(self._digests) // 8
        if chunk.paths:
            self._paths += chunk.paths
            self._starts += range(count, count + len(chunk.paths))
            self._are_images += [True] * len(chunk.paths)
            self._digests += joined
            return
        if self._paths[-1:] != [chunk.path]:
            self._paths.append(chunk.path)
            self._starts.append(count)
            self._are_images.append(False)
        known = count - self._starts[-1]
        digests = np.full(chunk.ordinals[-1] + 1 - known, _UNREAD, np.uint64)
        digests[np.subtract(chunk.ordinals, known)] = np.frombuffer(joined, np.uint64)
        self._digests += digests.tobytes()

    def extended(self, later: "Digests") -> "Digests":
        """Itself, with the records of further files."""
        self._starts += [start + len(self._digests) // 8 for start in later._starts]
        self._paths += later._paths
        self._are_images += later._are_images
        self._digests += later._digests
        return self

    def _identity(self, record: bytes) -> bytes:
        try:
            example = tf.train.Example.FromString(record)
        except DecodeError:
            return record
        features = example.features.feature
        for key in self._image_keys:
            if key in features and len(images := features[key].bytes_list.value) == 1:
                return images[0]
        return example.SerializeToString(deterministic=True)  # Writers store the features in any order.

    @property
    def _array(self) -> np.ndarray:
        return np.frombuffer(self._digests, np.uint64)

    def duplicates(self) -> dict[str, Any]:
        """The records that are equal to an earlier one."""
        ordered = np.sort(self._array)
        numbers = _indexes_among(self._array, ordered[1:][ordered[1:] == ordered[:-1]])
        _, firsts = np.unique(self._array[numbers], return_index=True)
        return self._matches(np.delete(numbers, firsts), self)

    def shared_with(self, other: "Digests") -> dict[str, Any]:
        """The records that are equal to one of `other`'s."""
        return self._matches(_indexes_among(self._array, np.sort(other._array)), other)

    def _matches(self, numbers: np.ndarray, other: "Digests") -> dict[str, Any]:
        listed = numbers[:_LISTED]
        twins = _indexes_among(other._array, np.sort(self._array[listed]))
        digests, firsts = np.unique(other._array[twins], return_index=True)
        originals = twins[firsts[np.searchsorted(digests, self._array[listed])]]
        pairs = zip(listed.tolist(), originals.tolist(), strict=True)
        return {"count": len(numbers), "first": [self._at(a) | {"same_as": other._at(b)} for a, b in pairs]}

    def _at(self, number: int) -> dict[str, Any]:
        file = bisect.bisect_right(self._starts, number) - 1
        return {
            "file": self._paths[file],
            "record": None if self._are_images[file] else number - self._starts[file],
        }


def _indexes_among(digests: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """The indexes of those `digests` that are also in the sorted array `ordered`."""
    numbers = [np.zeros(0, np.int64)]
    for start in range(0, len(digests) if len(ordered) else 0, _SLICE):
        part = digests[start : start + _SLICE]
        nearest = ordered.take(np.searchsorted(ordered, part), mode="clip")
        numbers.append(start + np.flatnonzero((nearest == part) & (part != _UNREAD)))
    return np.concatenate(numbers)
