"""Stamps, which show without reading a file that it is as it was."""

import os
import zlib
from typing import Any

from official_inputs.files.access import open_file, status_of
from official_inputs.files.retrying import retry_io
from official_inputs.files.storage import is_remote

Stamp = list[Any]


def stamp_of(path: str, *, retry_if_missing: bool = False) -> Stamp:
    """The file's size, and something else that changes when it is rewritten.

    A local file's time can be set back, so its stamp ends with the time of its last change of any kind
    (`ctime`). That also moves with `chmod` and differs in a copy, so it only casts doubt.
    """
    if not is_remote(path):
        found = retry_io(path, lambda: os.stat(path), retry_if_missing=retry_if_missing)
        return [found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    _, size, version = status_of(path, retry_if_missing=True)
    if version:
        return [size, version]
    with open_file(path) as file:  # This file system keeps no times.
        head = file.read(2**16)
        file.seek(max(0, size - 2**16))
        return [size, zlib.crc32(head + file.read())]


def is_unchanged(stored: Stamp, now: Stamp, stored_in: str) -> bool:
    """Whether the stamps prove that a file is as it was. If not, only its content can tell.

    `stored_in` is the file that holds `stored`. Its time stands in for the `ctime` that earlier releases
    left out.
    """
    if stored == now or stored[:2] != now[:2]:
        return stored == now
    _, written, changed = now
    if changed == written:  # Nothing has happened to the file since it was written at that time.
        return True
    return len(stored) == 2 and changed < int(status_of(stored_in).version)
