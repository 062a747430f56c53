"""A saved pipeline's file, and the checks that its data files are still the same (docs/export.md)."""

import contextlib
import io
import json
import pathlib
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files import framing
from official_inputs.files.access import naming_failures, write_atomically
from official_inputs.files.index import FileIndex, IndexFolder, stamp_of
from official_inputs.ops.checks import require
from official_inputs.ops.datasets import ending_empty
from official_inputs.reading.segments import Piece

PIPELINE_VERSION = 1
_FORMAT = "official_inputs pipeline"
_HEADER = "header.json"

_CHANGED = (
    " was moved or changed after the pipeline was made. Put the same data back at this path, or make and "
    "save the pipeline again."
)
_NO_RECORD = -1
_LOOKS_IN_FLIGHT = 16


def check_start(start_step: int, last: int) -> None:
    if start_step > last:
        raise ValueError(f"start_step={start_step} must lie from 0 to {last} for this pipeline.")


def pack(header: dict[str, Any], folder: str, path: str) -> None:
    stored = io.BytesIO()
    with zipfile.ZipFile(stored, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_HEADER, json.dumps({"format": _FORMAT, "version": PIPELINE_VERSION, **header}))
        for member in sorted(pathlib.Path(folder).rglob("*")):
            archive.write(member, member.relative_to(folder))
    write_atomically(path, stored.getvalue())


def unpack(path: str, folder: str) -> dict[str, Any]:
    """Puts the SavedModel into `folder`, and returns the header."""
    with naming_failures(path), tf.io.gfile.GFile(path, "rb") as file:
        stored = file.read()
    foreign = DataError(
        f"{path} is not a saved pipeline. Give a file from oi.save, or from `official-inputs export` "
        "without --format=graphdef."
    )
    if not b"PK\x03\x04".startswith(stored[:4]):
        raise foreign
    try:
        archive = zipfile.ZipFile(io.BytesIO(stored))
        header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else {}
        is_whole = archive.testzip() is None
    except Exception:  # `zipfile` raises a dozen kinds, by where the damage lies.
        is_whole = False
    if not is_whole:
        raise DataError(f"{path} is cut short or damaged. Copy it again, or save the pipeline again.")
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise foreign
    if header["version"] > PIPELINE_VERSION:
        raise DataError(
            f"{path} is from a newer release: it has version {header['version']}, and this release reads "
            f"{PIPELINE_VERSION}. Upgrade official-inputs."
        )
    archive.extractall(folder)
    return header


def describe_files(indexes: Sequence[FileIndex]) -> dict[str, Any]:
    return {file.path: {"stamp": file.stamp, "digest": file.digest} for file in indexes}


def compare_files(files: dict[str, Any]) -> None:
    """Raises unless the described files hold the same records. One with a new time is indexed again."""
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


def files_unchanged(indexes: Sequence[FileIndex]) -> tf.data.Dataset:
    """A dataset of one element, which fails if a file has another size or last record than now."""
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
    """The last record's offset and hash, unless it is damaged or can't be reached by a seek."""
    if not file.compression:
        last = file.num_records - 1
        (offset,) = file.offsets(np.array([last])).tolist()
        with contextlib.suppress(DataError), tf.init_scope():
            (record,) = framing.read_records(file.path, "", [(last, offset)])
            return offset, int(_hash(record))
    return _NO_RECORD, 0


def _look_at(
    slot: tf.Tensor, path: tf.Tensor, size: tf.Tensor, offset: tf.Tensor, expected: tf.Tensor
) -> tf.Tensor:
    """Checks one file, and returns `slot`. It fails if the size or the last record has changed."""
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
