"""Image files as records. A record is its stored head, the file's bytes and its stored tail."""

import functools
import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.files.record_set import Records
from official_inputs.order.shuffles import Extent

CHANGED = ": the image is damaged, or was changed after the source was made. Make the source anew."
# A head is the record's tag and length, the features before the image, and the start of the image's own.
_FIELD = rb"\n[\x80-\xff]*[\0-\x7f]"
_HEAD = re.compile(rb"%b(.*)%b\n.%b\x12" % (_FIELD, _FIELD, IMAGE_KEY.encode()), re.DOTALL)


def checksum(encoded: tf.Tensor | bytes | list[bytes]) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(encoded, 2**62)  # TensorFlow promises never to change it.


def without_image(head: bytes, tail: bytes) -> bytes:
    """Returns the record with all its other features."""
    features = _HEAD.match(head)[1] + tail  # type: ignore[index]
    opening, length = bytearray(b"\n"), len(features)
    while length > 127:
        opening.append(length & 127 | 128)
        length >>= 7
    return bytes([*opening, length]) + features


class ImageTable(NamedTuple):
    """Each field has one value for each image."""

    paths: np.ndarray  # The user's file.
    stored_paths: np.ndarray  # The file to read: the same, or a copy that was encoded anew.
    heads: np.ndarray
    tails: np.ndarray
    num_bytes: np.ndarray  # Of the file to read.
    checksums: np.ndarray  # Likewise.
    identities: np.ndarray  # A hash of the user's file, its name, its labels and its other features.
    places: np.ndarray  # Its rank among the list's rows, or among the sorted paths.
    contents: np.ndarray  # The `checksum` of the user's file.


class ImageSet(Records):
    """Its own order is by a hash of the names, as in converted records. Steps of training go by that."""

    block_bytes = 1  # Each image is read by itself.

    def __init__(self, table: ImageTable, class_names: list[str]) -> None:
        self.table, self.class_names, self.places = table, class_names, table.places

    def __len__(self) -> int:
        return len(self.table.paths)

    def __iter__(self) -> Iterator[bytes]:
        table = self.table
        for number, path in enumerate(table.stored_paths):
            encoded = read_bytes(path)
            with tf.init_scope():
                if int(checksum(encoded)) != table.checksums[number]:
                    raise DataError(table.paths[number] + CHANGED)
            yield table.heads[number] + encoded + table.tails[number]

    def without_images(self) -> Iterator[bytes]:
        """Each record without `image/encoded`. It reads no file."""
        return map(without_image, self.table.heads, self.table.tails)

    def head(self, count: int) -> "ImageSet":
        return self.take(np.arange(min(count, len(self))))

    def take(self, numbers: np.ndarray) -> "ImageSet":
        return ImageSet(ImageTable._make(column[numbers] for column in self.table), self.class_names)

    def subset(self, numbers: np.ndarray) -> "ImageSet":
        table = self.take(numbers).table
        return ImageSet(table._replace(places=np.argsort(np.argsort(table.places))), self.class_names)

    def listed(self) -> "ImageSet":
        return self._listed

    @functools.cached_property
    def _listed(self) -> "ImageSet":
        return self.take(np.argsort(self.table.places))

    def locate(self, numbers: np.ndarray) -> list[tuple[str, int]]:
        return [(path, 0) for path in self.table.paths[numbers]]

    def name_of(self, number: int) -> str:
        return self.table.paths[number]

    @functools.cached_property
    def extent(self) -> Extent:
        wrappings = sum(map(len, self.table.heads)) + sum(map(len, self.table.tails))
        return Extent(len(self), int(self.table.num_bytes.sum()) + wrappings, self.block_bytes)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"images " + self.table.identities.astype("<i8").tobytes()).hexdigest()[:16]

    @functools.cached_property
    def content_digest(self) -> str:
        table = self.listed().table
        digest = hashlib.sha256(np.stack([table.places, table.checksums]).astype("<i8").tobytes())
        digest.update(b"".join([*table.heads, *table.tails]))
        return digest.hexdigest()[:16]
