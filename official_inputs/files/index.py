"""The index: where each record of a file begins (docs/formats.md)."""

import contextlib
import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from official_inputs.errors import DataError, StorageError
from official_inputs.files.access import open_file
from official_inputs.files.framing import FRAMING_BYTES
from official_inputs.files.retrying import is_missing
from official_inputs.files.stamps import Stamp

INDEX_VERSION = 1
# Lengths stay compressed, and are unpacked one chunk at a time.
CHUNK_RECORDS = 2**16
_LENGTH_TYPE = "<u4"


class NewerIndexError(Exception):
    """The index was written by a later release."""


class DamagedIndexError(Exception):
    """The bytes are not a whole index."""


class FileIndex:
    """Where each record of a file begins. In a compressed file, offsets count uncompressed bytes.

    `entry` is the stored index, or its path. Given a path, only the header is held in memory.
    """

    folder: str | None = None  # The index folder that it came from.

    def __init__(self, path: str, entry: bytes | str) -> None:
        self.path, self.entry = path, entry
        try:
            with self._archive() as archive:
                header = json.loads(archive.read("header.json"))
                if header["version"] > INDEX_VERSION:
                    raise NewerIndexError(
                        f"it has version {header['version']}, and this release reads {INDEX_VERSION}"
                    )
                self.stamp: Stamp = header["stamp"] + header.get("changed", [])
                self.compression: str = header["compression"]
                self.num_records: int = header["num_records"]
                self.digest: str = header["digest"]
                self._chunk_offsets = np.array(header["chunk_offsets"], np.int64)
                for chunk in range(len(self._chunk_offsets) - 1 if isinstance(entry, bytes) else 0):
                    archive.read(f"lengths/{chunk}")  # Checks its CRC.
        except (NewerIndexError, StorageError):
            raise
        except Exception as error:  # `zipfile` raises a dozen kinds, by where the damage lies.
            raise DamagedIndexError(str(error)) from None

    @property
    def num_bytes(self) -> int:
        return int(self._chunk_offsets[-1])

    def last_offset(self) -> int:
        """Where the last record begins."""
        return int(self.offsets(np.array([self.num_records - 1]))[0])

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        entry = self.entry
        with io.BytesIO(entry) if isinstance(entry, bytes) else open_file(entry) as file:
            yield zipfile.ZipFile(file)

    @contextlib.contextmanager
    def _lengths(self) -> Iterator[zipfile.ZipFile]:
        """Opens the archive, and raises if it was damaged or replaced since its header was read."""
        try:
            with self._archive() as archive:
                if json.loads(archive.read("header.json"))["digest"] != self.digest:
                    raise ValueError("the file has changed")
                yield archive
        except Exception as error:
            if isinstance(error, StorageError) and not is_missing(error.__cause__):
                raise
            raise DataError(
                f"The index {self.entry!r} of {self.path} can no longer be used ({error}). "
                "Delete it, and start again."
            ) from None

    @classmethod
    def build(
        cls, path: str, stamp: Stamp, compression: str, chunks: Iterable[tuple[Any, bytes | bytearray]]
    ) -> "FileIndex":
        """Makes an index from the payloads' lengths and checksums, in chunks of `CHUNK_RECORDS`."""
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
                "stamp": stamp[:2],
                "changed": stamp[2:],  # Apart, so that earlier releases can use the entry.
                "compression": compression,
                "num_records": num_records,
                "digest": digest.hexdigest(),
                "chunk_offsets": chunk_offsets,
            }
            archive.writestr("header.json", json.dumps(header))
        return cls(path, stored.getvalue())

    def moved(self, path: str, stamp: Stamp) -> "FileIndex":
        """The index of the same bytes at another path."""
        with self._archive() as old, zipfile.ZipFile(stored := io.BytesIO(), "w") as new:
            for name in old.namelist():
                content: bytes | str = old.read(name)
                if name == "header.json":
                    content = json.dumps(
                        json.loads(content) | {"path": path, "stamp": stamp[:2], "changed": stamp[2:]}
                    )
                new.writestr(name, content)
        return FileIndex(path, stored.getvalue())

    def _offsets_in(self, archive: zipfile.ZipFile, chunk: int) -> np.ndarray:
        """Where each record of `chunk` begins, and the last one ends."""
        lengths = np.frombuffer(zlib.decompress(archive.read(f"lengths/{chunk}")), _LENGTH_TYPE)
        return np.cumsum(np.concatenate([self._chunk_offsets[chunk : chunk + 1], lengths + FRAMING_BYTES]))

    def offsets(self, ordinals: np.ndarray) -> np.ndarray:
        """Where the records with these ascending ordinals begin. `num_records` stands for the end."""
        ordinals = np.asarray(ordinals, np.int64)
        offsets = np.where(ordinals == self.num_records, self.num_bytes, 0)
        inner = slice(*np.searchsorted(ordinals, [1, self.num_records]))
        if inner.start < inner.stop:
            edges = np.searchsorted(ordinals, np.arange(len(self._chunk_offsets)) * CHUNK_RECORDS)
            edges = np.clip(edges, inner.start, inner.stop)
            with self._lengths() as archive:
                for chunk in np.flatnonzero(np.diff(edges)).tolist():
                    here = slice(edges[chunk], edges[chunk + 1])
                    offsets[here] = self._offsets_in(archive, chunk)[ordinals[here] % CHUNK_RECORDS]
        return offsets

    def cuts(self, ordinals: range, max_bytes: int) -> list[int]:
        """Cuts `ordinals` into blocks of at most `max_bytes`, and returns the first of each."""
        offset, end = self.offsets(np.array([ordinals.start, ordinals.stop]))
        cuts, chunk, offsets = [ordinals.start], -1, np.empty(0, np.int64)
        while offset + max_bytes < end:
            wanted = int(np.searchsorted(self._chunk_offsets, offset + max_bytes, side="right")) - 1
            if wanted != chunk:
                with self._lengths() as archive:
                    chunk, offsets = wanted, self._offsets_in(archive, wanted)
            fits = int(np.searchsorted(offsets, offset + max_bytes, side="right")) - 1
            fits = max(fits, cuts[-1] + 1 - chunk * CHUNK_RECORDS)  # One record may exceed the limit.
            offset = offsets[fits]
            if offset < end:
                cuts.append(chunk * CHUNK_RECORDS + fits)
        return cuts
