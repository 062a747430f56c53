"""What each record is, as a number, by which a plain split chooses its side. Part of the stored order."""

import re
from collections.abc import Iterator

import numpy as np

from official_inputs.errors import DataError, StorageError
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.files.image_set import ImageSet, checksum
from official_inputs.files.record_set import Records
from official_inputs.order.hashing import derive
from official_inputs.reading.held import HeldRecords
from official_inputs.reading.in_bulk import in_lists, read_in_bulk, with_progress
from official_inputs.sources.columns import Feature, features_of, kept_with_index

_IMAGE_FILE = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}", re.DOTALL)
# In the place of a key, for the stored column.
_STORED_AS = "\0contents"
_DAMAGED = -1


def contents_of(records: Records) -> np.ndarray:
    """A hash of each record's image, or else of its bytes and of how many equal records come before it."""
    if isinstance(records, ImageSet):
        return records.table.contents
    try:
        if isinstance(records, HeldRecords):
            hashes = records.holder.hashes(records.indices)
        else:
            hashes = kept_with_index(records, _STORED_AS, lambda: _read(records)).values
    except StorageError:
        raise
    except DataError:
        hashes = _read_around_damage(records)
    rows = np.flatnonzero(hashes < 0)
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    copies = np.arange(len(rows)) - np.searchsorted(hashes[rows], hashes[rows])
    contents = hashes.copy()
    contents[rows] = derive(hashes[rows], copies).numpy()
    return contents


def _read(records: Records) -> Feature:
    """An image's hash is not negative, and any other record's is."""
    keys, chunks = _image_keys(records), with_progress("Splitting", len(records), read_in_bulk(records))
    hashes = [_hashes(chunk, keys) for _, chunk in chunks]
    return Feature(np.concatenate(hashes), np.ones(len(records), np.int8))


def _read_around_damage(records: Records) -> np.ndarray:
    """Naming or skipping a damaged record is for the pipeline. This isn't stored, since it may be mended."""
    keys, hashes, numbers = _image_keys(records), np.full(len(records), _DAMAGED), []

    def sound() -> Iterator[bytes]:
        for number, record in records.undamaged():
            numbers.append(number)
            yield record

    for chunk in in_lists(sound()):
        hashes[numbers[-len(chunk) :]] = _hashes(chunk, keys)
    return hashes


def _image_keys(records: Records) -> list[str]:
    """Model Garden's key, so that a mask or a label doesn't count, or else all that hold image files."""
    keys = {
        key
        for record in records.sample
        for key, feature in features_of(record).items()
        if feature.bytes_list.value and (key == IMAGE_KEY or _IMAGE_FILE.match(feature.bytes_list.value[0]))
    }
    return [IMAGE_KEY] if IMAGE_KEY in keys else sorted(keys)


def _hashes(chunk: list[bytes], keys: list[str]) -> np.ndarray:
    if not keys:
        return ~checksum(chunk).numpy()
    images = [_images_in(record, keys) for record in chunk]
    hashes = checksum([image or record for image, record in zip(images, chunk, strict=True)]).numpy()
    return np.where(list(map(bool, images)), hashes, ~hashes)


def _images_in(record: bytes, keys: list[str]) -> bytes:
    features = features_of(record)
    return b"".join(value for key in keys if key in features for value in features[key].bytes_list.value)
