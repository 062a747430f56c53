"""A saved pipeline's file, and the checks that its data files are still the same (docs/formats.md)."""

import contextlib
import io
import json
import pathlib
import zipfile
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.access import open_file, read_bytes, status_if_there
from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import IndexFolder
from official_inputs.files.stamps import stamp_of
from official_inputs.reading.recovery import await_file, first_or_second, size_check
from official_inputs.reading.replacement import Witnesses, unless_replaced
from official_inputs.reading.segments import Block

PIPELINE_VERSION = 1
_FORMAT = "official_inputs pipeline"
_HEADER = "header.json"

_CHANGED = (
    " was moved or changed after the pipeline was made. Put the same data back at this path, or make and "
    "save the pipeline again."
)
_LOOKS_IN_FLIGHT = 16


def check_start(start_step: int, last: int) -> None:
    if start_step > last:
        raise ValueError(f"start_step={start_step} must lie from 0 to {last} for this pipeline.")


def pack(header: dict[str, Any], folder: str, path: str) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_HEADER, json.dumps({"format": _FORMAT, "version": PIPELINE_VERSION, **header}))
        for member in sorted(pathlib.Path(folder).rglob("*")):
            archive.write(member, member.relative_to(folder))


def is_pipeline(path: str) -> bool:
    """Whether `path` is a whole saved pipeline, which saving may replace on any machine."""
    with open_file(path) as file, contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
        return json.loads(archive.read(_HEADER))["format"] == _FORMAT and archive.testzip() is None
    return False


def unpack(path: str, folder: str) -> dict[str, Any]:
    """Puts the SavedModel into `folder`, and returns the header."""
    stored = read_bytes(path)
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
        stamp = stamp_of(path) if status_if_there(path) else None
        if not stamp or stamp[0] != saved["stamp"][0]:
            raise DataError(path + _CHANGED)
        if stamp != saved["stamp"]:
            touched.append(path)
    for file in IndexFolder().indexes(touched):
        if file.digest != files[file.path]["digest"]:
            raise DataError(file.path + _CHANGED)


def files_unchanged(indexes: Sequence[FileIndex]) -> tf.data.Dataset:
    """A dataset of one element, which fails if a file has another size or last record than now."""
    sizes = {file.path: file.stamp[0] for file in indexes}
    paths, ends = tf.constant(list(sizes)), tf.constant(list(sizes.values()), tf.int64)
    files = Block(paths, tf.zeros_like(paths), ends, tf.zeros_like(ends), ends, tf.zeros_like(ends))

    def look(file: Block) -> tf.Tensor:
        return size_check(file).get_single_element()

    def again() -> tf.Tensor:
        each = tf.data.Dataset.from_tensor_slices((files,)).map(await_file)
        return each.batch(len(sizes)).get_single_element()

    looks, last = first_or_second((files,), look, again, _LOOKS_IN_FLIGHT), Witnesses.last_records(indexes)
    return looks if last is None else looks.map(lambda found: unless_replaced(found, last, tf.constant(True)))
