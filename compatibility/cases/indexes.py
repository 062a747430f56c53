"""The index and the seek tables that a release wrote are used as they are, and are written alike today."""

import json
import zipfile
import zlib

import numpy as np

import official_inputs as oi
from compatibility.case import case
from compatibility.data import numbered
from compatibility.observing import command, digest, host, run, user_warnings


def _files():
    return [numbered.small(), numbered.gzipped(), numbered.deflated(), f"{numbered.many()}/part-002"]


def _versions(folder):
    """Changes when any file is added, removed or written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


def _use(folder, files, **options):
    before = _versions(folder)
    with user_warnings() as warned:
        source = oi.TFRecords(files, index=folder, **options)
    seen = run(oi.InputFn(source, numbered.traced, "train", 12, start_step=900), host(1, 2))
    changed = {name for name, _ in before.items() ^ _versions(folder).items()}
    return seen | {"warnings": warned, "written again": sorted(changed)}


def _entry(path):
    with zipfile.ZipFile(path) as archive:
        chunks = [name for name in archive.namelist() if name.startswith("lengths/")]
        lengths = {name: digest(zlib.decompress(archive.read(name))) for name in chunks}
        return {"header": json.loads(archive.read("header.json")), **lengths}


def _tables(folder):
    return {path.name: digest(np.load(path)["table"].tobytes()) for path in folder.glob("*.table.oi-index")}


def _write_index(folder):
    command("index", *_files(), f"--index={folder}")


@case(files=_write_index)
def entries(folder):
    _write_index(anew := folder.with_name("anew"))
    return _use(folder, _files()) | {"written anew": {path.name: _entry(path) for path in anew.iterdir()}}


def _write_tables(folder):
    command("index", numbered.huge(), f"--index={folder}")
    assert _tables(folder), "The source is too small to get seek tables."


@case(files=_write_tables)
def seek_tables(folder):
    seen = _use(folder, numbered.huge())
    for table in folder.glob("*.table.oi-index"):
        table.unlink()
    _write_tables(folder)
    return seen | {"written anew": _tables(folder)}
