"""Noticing in a graph that a file was replaced, by its last record. No op gives a file's time."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from official_inputs.errors import DataError, StorageError
from official_inputs.files import framing
from official_inputs.files.index import FileIndex
from official_inputs.files.parallel import in_threads_if_slow
from official_inputs.files.storage import is_remote
from official_inputs.ops.checks import asserted
from official_inputs.ops.graphs import traced_once
from official_inputs.reading.probes import count_headers
from official_inputs.reading.recovery import first_or_second, read_whole
from official_inputs.reading.segments import LOST, Block

# What may be read in each epoch: so many records, each a small part of its file, or small in itself.
_MOST_FILES = 1024
_PART_OF_FILE = 50
_SMALL_BYTES, _SMALL_REMOTE_BYTES = 2**20, 4096
_READS_IN_FLIGHT = 16

_REPLACED = " was replaced or changed after it was indexed. Make the source anew, or put the old file back."


class LastRecords(NamedTuple):
    """The last record of some files, each as a block of its own, and its hash when it was first read."""

    blocks: Block
    hashes: tf.Tensor

    @classmethod
    def of(cls, files: Sequence[FileIndex]) -> "LastRecords | None":
        """Leaves out files whose last record is damaged, or can't be reached by a seek."""
        files = [file for file in {file.path: file for file in files}.values() if not file.compression]
        found = zip(files, in_threads_if_slow(_hash_of_last, files), strict=True)
        rows = [
            (file.path, "", file.num_bytes, file.last_offset, file.num_bytes, 0, hashed)
            for file, hashed in found
            if hashed is not None
        ]
        if not rows:
            return None
        with tf.init_scope():
            columns = list(zip(*rows, strict=True))
            *block, hashes = *map(tf.constant, columns[:2]), *(tf.constant(c, tf.int64) for c in columns[2:])
        return cls(Block(*block), hashes)

    @classmethod
    def where_cheap(cls, files: Sequence[FileIndex]) -> "LastRecords | None":
        def is_cheap(file: FileIndex) -> bool:
            small = _SMALL_REMOTE_BYTES if is_remote(file.path) else _SMALL_BYTES
            return file.num_bytes - file.last_offset <= max(small, file.num_bytes // _PART_OF_FILE)

        count = min(len(files), _MOST_FILES)
        spread = [files[number * len(files) // count] for number in range(count)]
        return cls.of([file for file in spread if not file.compression and is_cheap(file)])


def _hash(records: tf.Tensor | bytes) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(records, 2**62)  # TensorFlow promises never to change it.


def _hash_of_last(file: FileIndex) -> int | None:
    try:
        (record,) = framing.read_records(file.path, "", [(file.num_records - 1, file.last_offset)])
    except StorageError:
        raise
    except DataError:
        return None
    with tf.init_scope():
        return int(_hash(record))


@traced_once
def unless_replaced(value: tf.Tensor, last: LastRecords, is_due: tf.Tensor) -> tf.Tensor:
    """`value`, or if the check `is_due`, an error that names a file with another last record."""

    def is_same(block: Block, expected: tf.Tensor) -> tf.Tensor:
        return _hash(block.open().take(1).get_single_element()) == expected

    def is_same_or_damaged(block: Block, expected: tf.Tensor) -> tf.Tensor:
        one = tf.constant(1, tf.int64)
        record = tf.gather(read_whole(block, one), 0)
        has_header = count_headers(block, tf.cast(record == LOST, tf.int64)) > 0
        return has_header | (_hash(record) == expected)

    def again() -> tf.Tensor:
        each = tf.data.Dataset.from_tensor_slices(tuple(last)).map(is_same_or_damaged)
        return each.batch(tf.size(last.hashes, tf.int64)).get_single_element()

    looks = first_or_second(tuple(last), is_same, again, _READS_IN_FLIGHT).take(tf.cast(is_due, tf.int64))
    same = looks.concatenate(tf.data.Dataset.from_tensors([True])).take(1).get_single_element()
    first = tf.gather(last.blocks.path, tf.argmin(tf.cast(same, tf.int32)))
    return asserted(value, tf.reduce_all(same), [first, _REPLACED])
