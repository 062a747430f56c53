"""The index of one file, and its stored form (docs/formats.md)."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from official_inputs.sources.framing import FRAMING_BYTES

INDEX_VERSION = 1
# Lengths stay compressed in memory, and are unpacked one chunk at a time.
CHUNK_RECORDS = 2**16
_LENGTH_TYPE = "<u4"


class NewerIndexError(Exception):
    """The index was written by a later release."""


class DamagedIndexError(Exception):
    """The bytes are not a whole index."""


class FileIndex:
    """Where each record of a file begins. In a compressed file, offsets count uncompressed bytes."""

    def __init__(self, path: str, stored: bytes) -> None:
        self.path, self.stored = path, stored
        try:
            archive = zipfile.ZipFile(io.BytesIO(stored))
            header = json.loads(archive.read("header.json"))
            if header["version"] > INDEX_VERSION:
                raise NewerIndexError(
                    f"it has version {header['version']}, and this release reads {INDEX_VERSION}"
                )
            self.stamp: list[Any] = header["stamp"]
            self.compression: str = header["compression"]
            self.num_records: int = header["num_records"]
            self.digest: str = header["digest"]
            self._chunk_offsets = np.array(header["chunk_offsets"], np.int64)
            for chunk in range(len(self._chunk_offsets) - 1):
                archive.read(f"lengths/{chunk}")  # Checks its CRC.
        except NewerIndexError:
            raise
        except Exception as error:  # `zipfile` raises a dozen kinds, by where the damage lies.
            raise DamagedIndexError(str(error)) from None

    @classmethod
    def build(
        cls, path: str, stamp: list[Any], compression: str, chunks: Iterable[tuple[Any, bytes | bytearray]]
    ) -> "FileIndex":
        """From the payloads' lengths and checksums, in chunks of `CHUNK_RECORDS`."""
        stored, digest = io.BytesIO(), hashlib.sha256()
        num_records, chunk_offsets = 0, [0]
        with zipfile.ZipFile(stored, "w") as archive:
            for chunk, (values, checksums) in enumerate(chunks):
                lengths = np.asarray(values, _LENGTH_TYPE)
                archive.writestr(f"lengths/{chunk}", zlib.compress(lengths.tobytes(), 1))
                digest.update(lengths.tobytes() + checksums)
                num_records += len(lengths)
                chunk_offsets.append(chunk_offsets[-1] + int(lengths.sum()) + FRAMING_BYTES * len(lengths))
            header = {
                "version": INDEX_VERSION,
                "path": path,
                "stamp": stamp,
                "compression": compression,
                "num_records": num_records,
                "digest": digest.hexdigest(),
                "chunk_offsets": chunk_offsets,
            }
            archive.writestr("header.json", json.dumps(header))
        return cls(path, stored.getvalue())

    def _offsets_in(self, archive: zipfile.ZipFile, chunk: int) -> np.ndarray:
        """Where each record of `chunk` begins, and the last one ends."""
        lengths = np.frombuffer(zlib.decompress(archive.read(f"lengths/{chunk}")), _LENGTH_TYPE)
        return np.cumsum(np.concatenate([self._chunk_offsets[chunk : chunk + 1], lengths + FRAMING_BYTES]))

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """The offset of each of `rows`, which ascend. Row `num_records` stands for the end of the file."""
        rows = np.asarray(rows, np.int64)
        offsets = np.where(rows == self.num_records, self._chunk_offsets[-1], 0)
        inner = slice(*np.searchsorted(rows, [1, self.num_records]))
        if inner.start < inner.stop:
            archive = zipfile.ZipFile(io.BytesIO(self.stored))
            edges = np.searchsorted(rows, np.arange(len(self._chunk_offsets)) * CHUNK_RECORDS)
            edges = np.clip(edges, inner.start, inner.stop)
            for chunk in np.flatnonzero(np.diff(edges)).tolist():
                here = slice(edges[chunk], edges[chunk + 1])
                offsets[here] = self._offsets_in(archive, chunk)[rows[here] % CHUNK_RECORDS]
        return offsets

    def cuts(self, rows: range, max_bytes: int) -> list[int]:
        """The first rows of stretches that cover `rows`, each as long as fits in `max_bytes`."""
        archive = zipfile.ZipFile(io.BytesIO(self.stored))
        offset, end = self.offsets(np.array([rows.start, rows.stop]))
        cuts, chunk, offsets = [rows.start], -1, np.empty(0, np.int64)
        while offset + max_bytes < end:
            wanted = int(np.searchsorted(self._chunk_offsets, offset + max_bytes, side="right")) - 1
            if wanted != chunk:
                chunk, offsets = wanted, self._offsets_in(archive, wanted)
            fits = int(np.searchsorted(offsets, offset + max_bytes, side="right")) - 1
            fits = max(fits, cuts[-1] + 1 - chunk * CHUNK_RECORDS)  # One record may exceed the limit.
            offset = offsets[fits]
            if offset < end:
                cuts.append(chunk * CHUNK_RECORDS + fits)
        return cuts
