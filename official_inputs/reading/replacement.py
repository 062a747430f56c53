"""Noticing in a graph that a file was replaced, by its first and last records. No op gives a file's time."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from official_inputs.errors import DataError, StorageError
from official_inputs.files import framing
from official_inputs.files.image_set import checksum
from official_inputs.files.index import FileIndex
from official_inputs.files.storage import is_remote
from official_inputs.files.workers import in_threads_if_slow
from official_inputs.ops.checks import asserted
from official_inputs.ops.graphs import traced_once
from official_inputs.reading.recovery import count_headers, first_or_second, read_whole
from official_inputs.reading.segments import LOST, Block

# What may be read in each epoch: records of so many files, unless a file has few records and they are large.
_MOST_FILES = 1024
_FEW_RECORDS = 50
_SMALL_BYTES, _SMALL_REMOTE_BYTES = 2**20, 4096
_READS_IN_FLIGHT = 16

_REPLACED = " was replaced or changed after it was indexed. Make the source anew, or put the old file back."

# A file, and the byte at which one of its records begins.
_Place = tuple[FileIndex, int]


class Witnesses(NamedTuple):
    """Records that stand for their files, each as a block of its own, and their hashes when first read.

    Attributes:
        insists: Whether each has to be found. A file's first record needs no finding, so it shows a file
            whose records lie elsewhere now. Without it, a last record that has gone has to show that.
    """

    blocks: Block
    hashes: tf.Tensor
    insists: bool

    @classmethod
    def last_records(cls, files: Sequence[FileIndex]) -> "Witnesses | None":
        return cls._at([(file, file.last_offset()) for file in files if not file.compression], insists=True)

    @classmethod
    def cheap(cls, files: Sequence[FileIndex]) -> "Witnesses | None":
        """Those that are worth reading in each epoch. To read a remote file's start may fetch 64 MiB."""

        def places_in(file: FileIndex) -> list[_Place]:
            is_local = not is_remote(file.path)
            small = _SMALL_BYTES if is_local else _SMALL_REMOTE_BYTES
            if file.num_records < _FEW_RECORDS and file.num_bytes > small * file.num_records:
                return []
            # No seek reaches a compressed file's last record, and a huge source's lengths stay on disk.
            if file.compression or (is_local and isinstance(file.entry, str)):
                return [(file, 0)] if is_local else []
            return ([(file, 0)] if is_local else []) + [(file, file.last_offset())]

        count = min(len(files), _MOST_FILES)
        spread = [files[number * len(files) // count] for number in range(count)]
        places = list(itertools.chain(*in_threads_if_slow(places_in, spread)))
        return cls._at(places, insists=any(is_remote(file.path) for file, _ in places))

    @classmethod
    def _at(cls, places: list[_Place], *, insists: bool) -> "Witnesses | None":
        places = list({(file.path, offset): (file, offset) for file, offset in places}.values())
        rows = [
            (file.path, file.compression, file.stamp[0], offset, file.num_bytes, 0, hashed)
            for (file, offset), hashed in zip(places, in_threads_if_slow(_hash_at, places), strict=True)
            if hashed is not None
        ]
        if not rows:
            return None
        columns = list(zip(*rows, strict=True))
        with tf.init_scope():
            *block, hashes = *map(tf.constant, columns[:2]), *(tf.constant(c, tf.int64) for c in columns[2:])
        return cls(Block(*block), hashes, insists)


def _hash_at(place: _Place) -> int | None:
    """None if the record is damaged."""
    file, offset = place
    try:
        (record,) = framing.read_records(file.path, file.compression, [(0, offset)])
    except StorageError:
        raise
    except DataError:
        return None
    with tf.init_scope():
        return int(checksum(record))


@traced_once
def unless_replaced(value: tf.Tensor, witnesses: Witnesses, is_due: tf.Tensor) -> tf.Tensor:
    """`value`, or if the check `is_due`, an error that names a file whose witness is no longer the same."""
    pairs, count = witnesses[:2], tf.size(witnesses.hashes, tf.int64)

    def path_if_changed(block: Block, expected: tf.Tensor) -> tf.Tensor:
        return tf.where(checksum(block.open().take(1).get_single_element()) == expected, "", block.path)

    def path_if_changed_or_gone(block: Block, expected: tf.Tensor) -> tf.Tensor:
        record = tf.gather(read_whole(block, tf.constant(1, tf.int64)), 0)
        is_only_damaged = count_headers(block, tf.cast(record == LOST, tf.int64)) > 0
        return tf.where(is_only_damaged | (checksum(record) == expected), "", block.path)

    def again() -> tf.Tensor:
        return (
            tf.data.Dataset.from_tensor_slices(pairs)
            .map(path_if_changed_or_gone)
            .batch(count)
            .get_single_element()
        )

    if witnesses.insists:
        looks = first_or_second(pairs, path_if_changed, again, _READS_IN_FLIGHT)
    else:  # What fails here is left to the reading.
        each = tf.data.Dataset.from_tensor_slices(pairs).map(
            path_if_changed, num_parallel_calls=_READS_IN_FLIGHT
        )
        looks = each.ignore_errors().batch(count)
    looks = looks.take(tf.cast(is_due, tf.int64)).concatenate(tf.data.Dataset.from_tensors([""]))
    paths = looks.take(1).get_single_element()
    first = tf.gather(paths, tf.argmax(paths != ""))
    return asserted(value, first == "", [first, _REPLACED])
