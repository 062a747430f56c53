"""One feature of every record. That of a large source is stored with the index (docs/formats.md)."""

import contextlib
import hashlib
import io
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_inputs.errors import DataError, counted, suggestion
from official_inputs.files.access import read_bytes, write_atomically
from official_inputs.files.finding import INDEX_SUFFIX
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.files.image_set import ImageSet
from official_inputs.files.index_folder import refuse_changed
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.files.rights import Rights, narrow, rights_of
from official_inputs.reading.held import HeldRecords
from official_inputs.reading.in_bulk import in_lists, read_in_bulk, with_progress

COLUMN_VERSION = 1

# Less than this is read again in a moment.
_STORED_FROM_BYTES = 8 * 2**20
# A longer feature is content, such as an image, and the index folder is no place for a copy of the data.
_MOST_STORED_BYTES_A_RECORD = 128
_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_SAMPLE_RECORDS = 100
# A misspelt key must not cost a pass through all the data.
_RECORDS_SEARCHED = 10_000


class Feature(NamedTuple):
    values: np.ndarray  # Of all records, end to end.
    lengths: np.ndarray  # How many each record has.


def column_of(records: Records, key: str | int) -> np.ndarray:
    """See `IndexedSource.column`."""
    if isinstance(records, HeldRecords):
        return records.holder.column(key, records.indices)
    if not isinstance(key, str):
        raise ValueError(f"key={key!r} must be the name of a feature, such as 'image/class/label'.")
    if not len(records):
        return np.zeros(0, np.int64)
    values, lengths = kept_with_index(records, key, lambda: _read(records, key))
    shortest, longest = int(lengths.min()), int(lengths.max())
    if shortest == longest:
        return values if longest == 1 else values.reshape(-1, longest)
    if longest == 1:
        lacking = np.flatnonzero(lengths == 0)
        raise DataError(
            f"{records.name_of(lacking[0])} has no value for {key!r}. That is so for "
            f"{len(lacking):,} of {counted(len(records), 'record')}. Fill the values in, or leave those "
            "records out with source.where(...)."
        )
    return np.fromiter(np.split(values, np.cumsum(lengths)[:-1]), object, len(lengths))


def kept_with_index(records: Records, key: str, read: Callable[[], Feature]) -> Feature:
    """What `read` gives. For a large source it is stored, so that a later start reads no record."""
    path = _stored_path(records, key)
    if not path or not isinstance(records, RecordSet):
        return read()
    rights = rights_of(part.file.path for part in records.parts)
    narrow(path, rights)
    if (feature := _load(path)) is None:
        _store(path, feature := read(), rights)
    return feature


def _chunks(records: Records, key: str) -> Iterator[list[bytes]]:
    if isinstance(records, ImageSet) and key != IMAGE_KEY:
        return in_lists(records.without_images())
    return read_in_bulk(records)


def _read(records: Records, key: str) -> Feature:
    dtype, keys, values, lengths, done = None, set(), [], [], 0
    for first, chunk in with_progress(f"Reading {key}", len(records), _chunks(records, key)):
        if not first:
            keys = {name for record in chunk[:_SAMPLE_RECORDS] for name in features_of(record)}
        if not keys:
            raise DataError(
                f"The records are not tf.train.Examples, so they have no feature {key!r}: the first "
                f"begins with {chunk[0][:24]!r}. Work the values out by iterating over the source."
            )
        if dtype := dtype or _type_in(chunk, key):
            found = _parsed(records, chunk, first, key, dtype)
            values.append(found.values.numpy())
            lengths.append(np.diff(found.row_splits.numpy()))
        else:
            lengths.append(np.zeros(len(chunk), np.int32))
        done = first + len(chunk)
        if not dtype and key not in keys and done >= _RECORDS_SEARCHED:
            break
    if not sum(map(len, values)):
        where = "The records have" if done == len(records) else f"The first {done:,} records have"
        advice = suggestion(key, keys - {key})
        raise ValueError(f"{where} no value for the feature {key!r}. {advice}")
    return Feature(np.concatenate(values), np.concatenate(lengths))


def features_of(record: bytes) -> dict[str, tf.train.Feature]:
    """A record's features, or none if it is no `tf.train.Example`."""
    try:
        return dict(tf.train.Example.FromString(record).features.feature)
    except DecodeError:
        return {}


def _type_in(chunk: list[bytes], key: str) -> tf.DType | None:
    """The type of the first value under `key`."""
    name = key.encode()
    for feature in (features_of(record).get(key) for record in chunk if name in record):
        if feature is not None and (kind := feature.WhichOneof("kind")) and getattr(feature, kind).value:
            return _TYPES[kind]
    return None


def _parsed(records: Records, chunk: list[bytes], first: int, key: str, dtype: tf.DType) -> tf.RaggedTensor:
    """The feature of `chunk`, which begins with record `first`. A failure is narrowed down by halves."""
    try:
        return tf.io.parse_example(tf.constant(chunk), {key: tf.io.RaggedFeature(dtype)})[key]
    except (tf.errors.InvalidArgumentError, UnicodeDecodeError):  # The message may quote the record's bytes.
        if half := len(chunk) // 2:
            _parsed(records, chunk[:half], first, key, dtype)
            _parsed(records, chunk[half:], first + half, key, dtype)
        feature = features_of(chunk[0]).get(key)
        problem = "it is no tf.train.Example" if feature is None else f"it is a {feature.WhichOneof('kind')}"
        raise DataError(
            f"{records.name_of(first)}: {key!r} can't be read as {dtype.name}, as in other records, because "
            f"{problem}. Write the record anew, or leave it out with source.where(...)."
        ) from None


def _stored_path(records: Records, key: str) -> str | None:
    """Where the column is kept, if that is worth while. Its name changes with the records' content."""
    if not isinstance(records, RecordSet):
        return None
    refuse_changed(part.file for part in records.parts)
    folder = records.parts[0].file.folder
    if not folder or records.extent.total_bytes < _STORED_FROM_BYTES:
        return None
    name = hashlib.sha256(f"{COLUMN_VERSION} {records.digest} {key}".encode()).hexdigest()[:32]
    return posixpath.join(folder, f"{name}.column{INDEX_SUFFIX}")


def _load(path: str) -> Feature | None:
    # `zipfile` raises a dozen kinds for a damaged archive.
    with contextlib.suppress(Exception), np.load(io.BytesIO(read_bytes(path))) as stored:
        values = stored["values"]
        if "sizes" in stored:
            sizes = stored["sizes"].astype(np.int64)
            values = tf.strings.substr(values.tobytes(), np.cumsum(sizes) - sizes, sizes).numpy()
        return Feature(values, stored["lengths"].astype(np.int64))
    return None


def _store(path: str, feature: Feature, rights: Rights) -> None:
    values, lengths = feature
    arrays: dict[str, Any] = {"values": values, "lengths": _narrow(lengths)}
    sizes = np.fromiter(map(len, values), np.int64, len(values)) if values.dtype == object else None
    if (values.nbytes if sizes is None else sizes.sum()) > _MOST_STORED_BYTES_A_RECORD * len(lengths):
        return
    if sizes is not None:
        arrays |= {"values": np.frombuffer(b"".join(values), np.uint8), "sizes": _narrow(sizes)}
    np.savez(stored := io.BytesIO(), **arrays)
    with contextlib.suppress(tf.errors.OpError):  # A shared index may be read-only.
        write_atomically(path, stored.getvalue(), rights)


def _narrow(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(counts.max()))
