"""Notices data files that moved or changed after saving, since the saved offsets hold only for the old."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.ops.checks import require
from official_inputs.ops.datasets import ending_empty
from official_inputs.reading.pieces import Piece
from official_inputs.sources import framing
from official_inputs.sources.file_index import FileIndex
from official_inputs.sources.index import IndexFolder, stamp_of

_CHANGED = (
    " was moved or changed after the pipeline was made. Put the same data back at this path, or make and "
    "save the pipeline again."
)
_NO_RECORD = -1
_LOOKS_IN_FLIGHT = 16


def described(indexes: Sequence[FileIndex]) -> dict[str, Any]:
    return {file.path: {"stamp": file.stamp, "digest": file.digest} for file in indexes}


def compare(files: dict[str, Any]) -> None:
    """Raises unless the `described` files hold the same records. One with a new time is indexed to see."""
    touched = []
    for path, saved in files.items():
        stamp = stamp_of(path) if tf.io.gfile.exists(path) else None
        if not stamp or stamp[0] != saved["stamp"][0]:
            raise DataError(path + _CHANGED)
        if stamp != saved["stamp"]:
            touched.append(path)
    for file in IndexFolder().indexes(touched):
        if file.digest != files[file.path]["digest"]:
            raise DataError(file.path + _CHANGED)


def unchanged(indexes: Sequence[FileIndex]) -> tf.data.Dataset:
    """A dataset of one element, or an error. A graph can afford only each file's size and last record."""
    files = list({file.path: file for file in indexes}.values())
    paths, slots = tf.constant([file.path for file in files]), tf.range(len(files), dtype=tf.int64)
    facts = np.array([(file.stamp[0], *_last_record(file)) for file in files], np.int64)

    def all_there(found: tf.Tensor) -> tf.Tensor:
        first_odd = tf.reduce_sum(tf.cast(found == slots[: tf.size(found)], tf.int64))
        return require(first_odd, first_odd == len(files), lambda: [paths[first_odd], _CHANGED])

    looks = tf.data.Dataset.from_tensor_slices((slots, paths, *facts.T))
    found = looks.map(_look_at, num_parallel_calls=_LOOKS_IN_FLIGHT).ignore_errors()
    return ending_empty(found.batch(len(files))).take(1).map(all_there)


def _hash(record: tf.Tensor | bytes) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(record, 2**62)  # TensorFlow promises never to change it.


def _last_record(file: FileIndex) -> tuple[int, int]:
    """Its offset and hash, unless it is damaged or can't be reached by a seek."""
    if not file.compression:
        row = file.num_records - 1
        (offset,) = file.offsets(np.array([row])).tolist()
        with contextlib.suppress(DataError), tf.init_scope():
            (record,) = framing.read_records(file.path, "", [(row, offset)])
            return offset, int(_hash(record))
    return _NO_RECORD, 0


def _look_at(
    slot: tf.Tensor, path: tf.Tensor, size: tf.Tensor, offset: tf.Tensor, expected: tf.Tensor
) -> tf.Tensor:
    """`slot`, or any error if the file is not as it was."""
    # No op gives a file's size. This one reads nothing, and fails unless the file is all footer.
    nothing = tf.raw_ops.FixedLengthRecordDataset(
        filenames=path, header_bytes=0, record_bytes=2**62, footer_bytes=size, buffer_size=1
    )
    last = Piece(path[None], tf.maximum(offset, 0)[None], num_records=1, buffer_bytes=0).open()
    last = last.take(tf.cast(offset != _NO_RECORD, tf.int64))
    records = tf.data.experimental.from_variant(nothing, last.element_spec).concatenate(last)
    record = records.concatenate(tf.data.Dataset.from_tensors("")).take(1).get_single_element()
    is_same = (offset == _NO_RECORD) | (_hash(record) == expected)
    return require(slot, is_same, lambda: [_CHANGED])
