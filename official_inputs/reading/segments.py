"""Seeking to records inside a graph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Part, RecordSet, seek_table
from official_inputs.ops.checks import asserted

# What stands for a record whose bytes were read, and are wrong.
LOST = b"\x00official_inputs: a lost record\x00"
# TensorFlow's own default for reading a file from front to back.
MAX_BUFFER_BYTES = 2**18
# TensorFlow's own message names no file.
_DAMAGED = (
    ": the record is damaged, or the file was changed after it was indexed. Copy it again. "
    "`official-inputs check` lists all damage."
)


class Segments(NamedTuple):
    """A record set cut into *segments*: records of one file that are read after one seek.

    In a subset, a segment passes over the records that are left out.
    """

    starts: tf.Tensor  # The number of each segment's first record, and then the number of records.
    stops: tf.Tensor  # The same from the second on, as a matrix for `UpperBound`.
    offsets: tf.Tensor  # The byte at which each segment begins.
    ends: tf.Tensor  # The byte at which it ends.
    ordinal_shifts: tf.Tensor  # From its records' numbers to their ordinals.
    owners: tf.Tensor  # The number of its file.
    paths: tf.Tensor  # For each file.
    compressions: tf.Tensor  # For each file.
    file_bytes: tf.Tensor  # For each file, as it is stored.
    ordinals: tf.Tensor | None  # For each record, if there are gaps.

    @classmethod
    def of(cls, records: RecordSet, rule: str, beginnings: Callable[[Part], np.ndarray]) -> "Segments":
        """`beginnings` gives the indices in a part at which segments begin. `rule` names a stored table."""
        table = seek_table(records, rule, lambda: _table_of_segments(records, beginnings))
        starts, owners, firsts, offsets, ends = table
        edges, files = np.append(starts, len(records)), [part.file for part in records.parts]
        columns = edges, edges[None, 1:], offsets, ends, firsts - starts, owners
        names = [file.path for file in files], [file.compression for file in files]
        sizes = np.array([file.stamp[0] for file in files], np.int64)
        # Made eagerly and once, these are shared by every pipeline instead of copied into each graph.
        with tf.init_scope():
            return cls._make(
                [*map(tf.constant, (*columns, *names, sizes)), _ordinals_with_gaps(records.parts)]
            )

    @property
    def has_gaps(self) -> bool:
        """Whether any segment passes over records that are not in the set."""
        return self.ordinals is not None

    def segment_of(self, numbers: tf.Tensor) -> tf.Tensor:
        # `tf.searchsorted` would add a dozen ops that reshape its arguments.
        values = tf.expand_dims(numbers, 0)
        return tf.squeeze(
            tf.raw_ops.UpperBound(sorted_inputs=self.stops, values=values, out_type=tf.int64), 0
        )

    def start(self, segment: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.starts, segment)

    def offset(self, segment: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.offsets, segment)

    def end(self, segment: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.ends, segment)

    def ordinal(self, segment: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """Each record's number in its file. `segment` is the one that it belongs to."""
        if self.has_gaps:
            return tf.cast(tf.gather(self.ordinals, numbers), tf.int64)
        return numbers + tf.gather(self.ordinal_shifts, segment)

    def path(self, segment: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.paths, tf.gather(self.owners, segment))

    def block(
        self, segment: tf.Tensor, offset: tf.Tensor, end: tf.Tensor, buffer_bytes: tf.Tensor
    ) -> "Block":
        """The bytes of `segment` from `offset` to `end`."""
        owner, columns = tf.gather(self.owners, segment), (self.paths, self.compressions, self.file_bytes)
        path, compression, file_bytes = (tf.gather(column, owner) for column in columns)
        return Block(path, compression, file_bytes, offset, end, buffer_bytes)

    def names(self, numbers: tf.Tensor) -> tf.Tensor:
        """The file and the ordinal of each record, as text."""
        segment = self.segment_of(numbers)
        return tf.strings.join(
            [self.path(segment), tf.as_string(self.ordinal(segment, numbers))], ", record "
        )

    def unless_lost(self, value: tf.Tensor, records: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """`value`, or an error that names the first of `records` that is `LOST`."""
        is_lost = records == LOST
        first = tf.reduce_min(tf.where(is_lost, numbers, tf.int64.max), keepdims=True)
        first = tf.minimum(first, self.starts[-1] - 1)  # A name is made even if none is lost.
        return asserted(value, ~tf.reduce_any(is_lost), [self.names(first)[0], _DAMAGED])


def _table_of_segments(records: RecordSet, beginnings: Callable[[Part], np.ndarray]) -> np.ndarray:
    columns = []
    for number, part in enumerate(records.parts):
        indices = beginnings(part)
        ordinals, lasts = part.ordinals_at(indices), part.ordinals_at(np.append(indices[1:], len(part)) - 1)
        offsets, ends = part.file.offsets(ordinals), part.file.offsets(lasts + 1)
        columns.append(
            [records.starts[number] + indices, np.full_like(ordinals, number), ordinals, offsets, ends]
        )
    return np.concatenate(columns, 1)


def _ordinals_with_gaps(parts: list[Part]) -> tf.Tensor | None:
    if all(isinstance(part.ordinals, range) for part in parts):
        return None
    dtype = np.int32 if max(part.ordinals[-1] for part in parts) < 2**31 else np.int64
    return tf.constant(
        np.concatenate([part.ordinals_at(np.arange(len(part))).astype(dtype) for part in parts])
    )


def open_at(
    path: tf.Tensor, offset: tf.Tensor, buffer_bytes: tf.Tensor, compression: tf.Tensor | str = ""
) -> tf.data.Dataset:
    """The records from `offset` on. That and `path` are vectors of one. It needs a dataset function."""
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=buffer_bytes, byte_offsets=offset
    )
    # The op declares a wrong type. Unless another stands in between, TensorFlow logs "an invalid graph".
    return tf.data.experimental.from_variant(tf.ensure_shape(records, []), tf.TensorSpec([], tf.string))


class Block(NamedTuple):
    """Neighbouring records of one file. In a compressed one, `offset` and `end` count uncompressed bytes."""

    path: tf.Tensor
    compression: tf.Tensor
    file_bytes: tf.Tensor
    offset: tf.Tensor
    end: tf.Tensor
    buffer_bytes: tf.Tensor

    def open(self) -> tf.data.Dataset:
        path, offset = tf.reshape(self.path, [1]), tf.reshape(self.offset, [1])
        return open_at(path, offset, self.buffer_bytes, self.compression)

    def stop_byte(self) -> tf.Tensor:
        """No byte of the stored file from here on is needed."""
        return tf.where(self.compression == "", self.end, self.file_bytes)

    def stored_bytes(self) -> tf.Tensor:
        """A buffer of this size is filled only once. A decompressor reads on until it has met the end."""
        return tf.where(self.compression == "", self.end - self.offset, self.file_bytes + 1)
