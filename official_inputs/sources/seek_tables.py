"""Where each block of a huge source begins, kept with its index so that a start reads no record's length."""

import contextlib
import hashlib
import io
import posixpath
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from official_inputs.sources.files import INDEX_SUFFIX
from official_inputs.sources.record_set import RecordSet
from official_inputs.storage import write_atomically

TABLE_VERSION = 1


def kept(records: RecordSet, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What `compute` gives, which depends only on `records` and `name`.

    It is stored only where the lengths are too many to be in memory. It can always be computed again.
    """
    entry = next((part.file.entry for part in records.parts if isinstance(part.file.entry, str)), None)
    if entry is None:
        return compute()
    key = hashlib.sha256(f"{TABLE_VERSION} {records.digest} {name}".encode()).hexdigest()[:32]
    path = posixpath.join(posixpath.dirname(entry), f"{key}.table{INDEX_SUFFIX}")
    # `zipfile` raises a dozen kinds for a damaged archive.
    with contextlib.suppress(Exception), tf.io.gfile.GFile(path, "rb") as file:
        return np.load(io.BytesIO(file.read()))["table"]
    table, stored = compute(), io.BytesIO()
    np.savez(stored, table=table)
    with contextlib.suppress(tf.errors.OpError):  # A shared index may be read-only.
        write_atomically(path, stored.getvalue())
    return table
