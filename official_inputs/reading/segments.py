"""Seeking to records inside a graph, and saving the sound ones where some are damaged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Part, RecordSet, seek_table
from official_inputs.ops.checks import asserted
from official_inputs.ops.datasets import ending_empty

# What stands for a record that can't be read.
LOST = b"\x00official_inputs: a lost record\x00"
# TensorFlow's own default for reading a file from front to back.
MAX_BUFFER_BYTES = 2**18
# TensorFlow's own message names no file, and there is none for a file cut short.
_UNREADABLE = (
    ": the record cannot be read. The file is damaged, or it was removed or changed after it was indexed. "
    "Copy it again. `official-inputs check` lists all damage."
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
    ordinals: tf.Tensor | None  # For each record, if there are gaps.

    @classmethod
    def of(cls, records: RecordSet, rule: str, beginnings: Callable[[Part], np.ndarray]) -> "Segments":
        """`beginnings` gives the indices in a part at which segments begin. `rule` names a stored table."""
        table = seek_table(records, rule, lambda: _table_of_segments(records, beginnings))
        starts, owners, firsts, offsets, ends = table
        edges, files = np.append(starts, len(records)), [part.file for part in records.parts]
        columns = edges, edges[None, 1:], offsets, ends, firsts - starts, owners
        names = [file.path for file in files], [file.compression for file in files]
        # Made eagerly and once, these are shared by every pipeline instead of copied into each graph.
        with tf.init_scope():
            return cls._make([*map(tf.constant, columns + names), _ordinals_with_gaps(records.parts)])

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

    def compression(self, segment: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.compressions, tf.gather(self.owners, segment))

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
        return asserted(value, ~tf.reduce_any(is_lost), [self.names(first)[0], _UNREADABLE])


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


class Piece(NamedTuple):
    """Neighbouring records to read at once. The path and the offset are vectors of one, for the op."""

    path: tf.Tensor
    offset: tf.Tensor
    num_records: tf.Tensor
    buffer_bytes: tf.Tensor

    def open(self, compression: tf.Tensor | str = "") -> tf.data.Dataset:
        """The records from the offset on. Only the raw op can seek, and only in a dataset function."""
        records = tf.raw_ops.TFRecordDatasetV2(
            filenames=self.path,
            compression_type=compression,
            buffer_size=self.buffer_bytes,
            byte_offsets=self.offset,
        )
        # The op declares a wrong type. Unless another stands in between, TensorFlow logs "an invalid graph".
        return tf.data.experimental.from_variant(tf.ensure_shape(records, []), tf.TensorSpec([], tf.string))

    def has_headers(self, compression: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Whether the headers of the first `count` records are sound, whatever their payloads are."""
        # `interleave` passes a skip on to the file, which then checks headers only. The marker comes next.
        turns = tf.data.Dataset.from_tensor_slices([self.open(compression), tf.data.Dataset.from_tensors("")])
        marker = turns.interleave(lambda each: each, 2, block_length=count).skip(count).map(lambda _: True)
        # But from past the file's end, a skip counts unset memory, and `interleave` may never return.
        ends = self.open(compression).map(lambda _: False).concatenate(tf.data.Dataset.from_tensors(True))
        return _begins_true(marker.take(tf.cast(~_begins_true(ends), tf.int64)))

    def filled(self, records: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        """The piece's `records`, and empty strings up to `width`."""
        return tf.raw_ops.PadV2(
            input=records, paddings=(width - self.num_records) * [[0, 1]], constant_values=""
        )


def until_failure(elements: tf.data.Dataset, limit: tf.Tensor) -> tf.data.Dataset:
    """Up to `limit` elements of one file, each after its index. A failure ends them.

    The index also bounds the tries: `ignore_errors` alone would spin on a file that can't be opened.
    """
    return tf.data.Dataset.zip(tf.data.Dataset.range(limit), elements).ignore_errors()


def _begins_true(flags: tf.data.Dataset) -> tf.Tensor:
    """Whether the first flag can be read, and is true."""
    # Not with `reduce`, which serialises its input: the op that seeks fails at that.
    first = until_failure(flags, 1).map(lambda _, flag: flag)
    return first.concatenate(tf.data.Dataset.from_tensors(False)).take(1).get_single_element()


_STACKED = Piece(
    tf.TensorSpec([None, 1], tf.string),
    tf.TensorSpec([None, 1], tf.int64),
    *[tf.TensorSpec([None], tf.int64)] * 2,
)


# With a signature it is traced once, and not for each pipeline.
@tf.function(
    input_signature=[_STACKED, tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False
)
def salvage(pieces: Piece, compression: tf.Tensor, skipped: tf.Tensor) -> tf.Tensor:
    """The records that follow the first `skipped` of each piece, with `LOST` for the damaged.

    They come in one vector, with each piece filled up to the length of the longest.
    """
    width = tf.reduce_max(pieces.num_records)

    def read_on(slot: tf.Tensor, done: tf.Tensor, found: tf.TensorArray) -> tuple[object, ...]:
        piece = Piece(*(tf.gather(column, slot) for column in pieces))
        left = piece.num_records - done
        # Applied straight to a file's dataset, `skip` doesn't check payloads, and so gets past a damaged one.
        tries = until_failure(piece.open(compression).skip(skipped + done), left).batch(left)
        indexes, more = ending_empty(tries).take(1).get_single_element()
        good = tf.reduce_sum(tf.cast(indexes == tf.range(tf.size(indexes, tf.int64)), tf.int64))
        # Behind a damaged header or a cut nothing more can be found, and each try would read up to it.
        goes_on = tf.cond(
            good + 1 < left, lambda: piece.has_headers(compression, skipped + done + good + 1), lambda: False
        )
        lost = tf.fill([tf.where(goes_on, good + 1, width - done) - good], LOST)
        found = found.write(found.size(), tf.concat([more[:good], lost], 0))
        stays = tf.cast(goes_on, tf.int64)
        return slot + 1 - stays, (done + good + 1) * stays, found

    zero, count = tf.constant(0, tf.int64), tf.size(pieces.num_records, tf.int64)
    empty = tf.TensorArray(tf.string, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
    return tf.while_loop(lambda slot, *_: slot < count, read_on, (zero, zero, empty))[2].concat()
