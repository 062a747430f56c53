"""Keeps the records of converted inputs in the cache folder, for as long as each input stays as it is.

An *entry* is the folder for one path and its options. It holds a lock, and a *copy* for each state of the
input that is current or still being read (docs/formats.md).
"""

import contextlib
import dataclasses
import fcntl
import glob
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import IO, Any

import filelock

import official_inputs
from official_inputs.errors import StorageError, counted, warn
from official_inputs.files.access import write_atomically
from official_inputs.files.index_folder import local_cache_folder
from official_inputs.files.rights import narrow, rights_of
from official_inputs.files.stamps import Stamp, stamp_of
from official_inputs.files.storage import absolute, is_remote
from official_inputs.formats.options import given
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Refusal, Report

_LOG = logging.getLogger(__name__)
_VERSION = 1
_MANIFEST, _READERS, _PREFIX = "manifest.json", "readers.lock", "data"
_CLOCK_TICK_NS = 20_000_000  # A file's time may lag behind the clock.
# A dataset outlives its source, so a copy is held until the process ends.
_held: dict[str, IO[str]] = {}


@dataclasses.dataclass
class _Manifest:
    """What a copy was made of. It is written last, so a copy that has one is whole.

    Attributes:
        request: A digest of the options, and of the files that a pattern matched.
        files: The files that were read.
        written: The names of the records and their companions.
        stamps: Those of `files` and of the folders around them. While none changes, nothing is planned.
        loss: A sentence on what was left out, or nothing.
    """

    request: str
    files: list[str]
    written: list[str]
    stamps: dict[str, Stamp | None]
    loss: str


def converted_files(name: str, options: Any, identity: Any) -> list[str]:
    """Returns the shards for an input of the format `name`, which is converted now unless they are current.

    A copy with the same `identity` that was made of other files or options is removed, if none reads it.
    """
    if is_remote(options.path):  # To notice a change there, each start would have to ask for every file.
        way_out = "Convert it once with `official-inputs convert`, and read those records."
        raise Refusal(options.path, "it is not on this machine", way_out)
    entry = os.path.join(local_cache_folder(), "converted", _digest(_VERSION, os.getuid(), name, identity))
    matches = [] if os.path.exists(options.path) else sorted(glob.glob(options.path, recursive=True))
    request = _digest(official_inputs.__version__, given(options), matches)
    with _alone(entry, options.path):
        folder, manifest = _current(entry, request) or _planned(entry, request, name, options)
        rights = rights_of(manifest.files)  # A folder above them may have been closed since.
        for path in (folder, *_paths_in(folder)):
            narrow(path, rights)
        is_first = folder not in _held
        if is_first:
            _held[folder] = open(os.path.join(folder, _READERS))  # noqa: SIM115
            fcntl.flock(_held[folder], fcntl.LOCK_SH)
        for other in filter(os.path.isdir, _paths_in(entry)):
            if other != folder:
                _remove_unless_read(other)
    if manifest.loss and is_first:
        warn(manifest.loss)
    return sorted(glob.glob(os.path.join(glob.escape(folder), f"{_PREFIX}-*")))


def with_absolute_paths(options: Any) -> Any:
    """Returns options that mean the same from any working folder."""
    changes = {
        name: absolute(value) if isinstance(value, str) else tuple(map(absolute, value))
        for name, value in _path_options(options)
    }
    return dataclasses.replace(options, **changes)


def _path_options(options: Any) -> Iterator[tuple[str, Any]]:
    for field in dataclasses.fields(options):
        value, rules = getattr(options, field.name), field.metadata
        if value and rules.get("path") and (isinstance(value, str) or rules.get("repeated")):
            yield field.name, value


@contextlib.contextmanager
def _alone(entry: str, path: str) -> Iterator[None]:
    lock = filelock.FileLock(os.path.join(entry, "lock"))
    try:
        os.makedirs(entry, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            _LOG.info("Waiting for another process, which converts %s.", path)
            lock.acquire()
    except OSError as error:
        raise StorageError(
            f"{path} can't be converted into {entry}: {error.strerror}. Set OFFICIAL_INPUTS_CACHE to a "
            "folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _current(entry: str, request: str) -> tuple[str, _Manifest] | None:
    """Returns the copy whose stamps show that nothing has changed, if there is one."""
    for folder in _paths_in(entry):
        manifest = _manifest_in(folder)
        if manifest and manifest.request == request and manifest.stamps == _stamps(manifest.stamps):
            return folder, manifest
    return None


def _planned(entry: str, request: str, name: str, options: Any) -> tuple[str, _Manifest]:
    """Plans the input, and converts it if what is read has changed, and not only what lies beside it."""
    start = time.time_ns() - _CLOCK_TICK_NS
    conversion = Conversion(name, options, Report())
    named = (value for _, value in _path_options(conversion.plan.options) if isinstance(value, str))
    paths = {absolute(path) for path in (*conversion.plan.files, *named) if not is_remote(path)}
    files = sorted(filter(os.path.isfile, paths))
    below = (folder for path in paths - set(files) if path == options.path for folder, *_ in os.walk(path))
    stamps = _stamps({*paths, *map(os.path.dirname, files), *below})
    folder = os.path.join(entry, _digest(request, [(path, stamps[path]) for path in files]))
    earlier = _manifest_in(folder)
    loss = earlier.loss if earlier else _convert(conversion, folder, files)
    # What changed while the plan was made may not be in it, so the next start plans again.
    trusted = {path: [] if stamp and stamp[-1] >= start else stamp for path, stamp in stamps.items()}
    written = [name for name in sorted(os.listdir(folder)) if name != _MANIFEST]
    manifest = _Manifest(request, files, written, trusted, loss)
    write_atomically(os.path.join(folder, _MANIFEST), json.dumps(dataclasses.asdict(manifest)))
    return folder, manifest


def _convert(conversion: Conversion, folder: str, files: list[str]) -> str:
    """Fills `folder`. Returns a sentence on what was left out, or nothing."""
    path, report = conversion.plan.options.path, conversion.report
    split = conversion.plan.options.split
    _LOG.info(
        "Converting %s into %s.", f"the split {split} of {path}" if split else path, local_cache_folder()
    )
    shutil.rmtree(folder, ignore_errors=True)  # What a killed run has left.
    os.mkdir(folder)
    narrow(folder, rights_of(files))
    conversion.write(os.path.join(folder, _PREFIX))
    write_atomically(os.path.join(folder, _READERS), "")
    if report.lost:
        unit, count = report.lost.most_common(1)[0]
        lost = counted(count, conversion.plan.noun if unit == "example" else unit)
        first = report.first_lost[unit].text()
        return f"Left out {lost} of {path}. `official-inputs check` lists all. The first: {first}"
    # Such as the last rows, which don't fill a record.
    return " ".join(f"Left out of {path}: {each.text()}" for each in report.left_out if not each.place)


def _manifest_in(folder: str) -> _Manifest | None:
    """Returns None for a copy that is unfinished, or of which a file was deleted."""
    try:
        with open(os.path.join(folder, _MANIFEST), encoding="utf-8") as file:
            manifest = _Manifest(**json.load(file))
        return manifest if set(manifest.written) <= set(os.listdir(folder)) else None
    except (OSError, ValueError, TypeError):
        return None


def _remove_unless_read(folder: str) -> None:
    with contextlib.suppress(BlockingIOError), open(os.path.join(folder, _READERS), "a") as readers:
        fcntl.flock(readers, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with contextlib.suppress(FileNotFoundError):  # First, so that a kill leaves nothing that looks whole.
            os.remove(os.path.join(folder, _MANIFEST))
        shutil.rmtree(folder, ignore_errors=True)


def _stamps(paths: Iterable[str]) -> dict[str, Stamp | None]:
    return {path: stamp_of(path) if os.path.exists(path) else None for path in paths}


def _paths_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
