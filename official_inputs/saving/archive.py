"""The stored form of a pipeline: a SavedModel and a header in a ZIP archive (docs/export.md)."""

import io
import json
import pathlib
import zipfile
from typing import Any

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.sources.streams import naming_failures
from official_inputs.storage import write_atomically

PIPELINE_VERSION = 1
_FORMAT = "official_inputs pipeline"
_HEADER = "header.json"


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
