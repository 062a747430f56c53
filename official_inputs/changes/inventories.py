"""Where a run keeps the lists of the files and images that it has had (docs/formats.md)."""

import contextlib
import gzip
import json
import posixpath
import zlib
from typing import Any

import tensorflow as tf

from official_inputs.changes.sources import Inventories, Library
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.files.cache_folder import chosen_folder, home_folder
from official_inputs.sources.growth import INVENTORY_VERSION


def _path(folder: str | None, key: str) -> str:
    """In the run's folder, or for a run that has none, in the cache folder."""
    return posixpath.join(folder or chosen_folder() or home_folder(), "input_records", f"{key}.json.gz")


def store(library: Library, folder: str | None) -> None:
    for key, inventory in library.all_inventories().items():
        if not status_if_there(path := _path(folder, key)):
            write_atomically(path, gzip.compress(json.dumps(inventory()).encode(), 1))


def reader_of(folder: str | None) -> Inventories:
    def read(key: str) -> Any:
        if not key.isalnum() or not status_if_there(path := _path(folder, key)):
            return None
        content = read_bytes(path)
        with contextlib.suppress(OSError, EOFError, zlib.error, ValueError):  # It then proves nothing.
            inventory = json.loads(gzip.decompress(content))
            return inventory if inventory["version"] == INVENTORY_VERSION else None
        return None

    return read


def remove(folder: str) -> None:
    with contextlib.suppress(tf.errors.OpError):
        for path in tf.io.gfile.listdir(inner := posixpath.dirname(_path(folder, ""))):
            if path.endswith(".json.gz"):
                tf.io.gfile.remove(posixpath.join(inner, path))
        if not tf.io.gfile.listdir(inner):
            tf.io.gfile.rmtree(inner)
