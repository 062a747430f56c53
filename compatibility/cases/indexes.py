"""Indexes, seek tables, columns and local copies that a release wrote are used as they are."""

import contextlib
import json
import os
import zipfile
import zlib
from unittest import mock

import numpy as np

import official_inputs as oi
from compatibility.case import case
from compatibility.data import image_files, numbered
from compatibility.observing import command, digest, file_versions, host, run, user_warnings


def _files():
    return [numbered.small(), numbered.gzipped(), numbered.deflated(), f"{numbered.many()}/part-002"]


@contextlib.contextmanager
def _watching(folder):
    """Gives a dict, which at the end says what was warned of, and which files in `folder` were written."""
    before, seen = file_versions(folder), {}
    with user_warnings() as warned:
        yield seen
    changed = {name for name, _ in before.items() ^ file_versions(folder).items()}
    seen |= {"warnings": warned, "written again": sorted(changed)}


def _use(folder, files, **options):
    with _watching(folder) as seen:
        source = oi.TFRecords(files, **{"index": folder} | options)
        seen |= run(oi.InputFn(source, numbered.traced, "train", 12, start_step=900), host(1, 2))
    return seen


def _entry(path):
    with zipfile.ZipFile(path) as archive:
        chunks = [name for name in archive.namelist() if name.startswith("lengths/")]
        lengths = {name: digest(zlib.decompress(archive.read(name))) for name in chunks}
        return {"header": json.loads(archive.read("header.json")), **lengths}


def _tables(folder):
    return {path.name: digest(np.load(path)["table"].tobytes()) for path in folder.glob("*.table.oi-index")}


def _write_index(folder):
    command("index", *_files(), f"--index={folder}")


@case(files=_write_index, may_grow=True)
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


def _columns(folder):
    source = oi.TFRecords(numbered.patients(), index=folder)
    columns = {key: repr(source.column(key).tolist()) for key in ("patient", "label")}
    assert any(folder.glob("*.column.oi-index")), "The source is too small for its columns to be stored."
    return columns


@case(files=_columns, after="3cec985")
def columns(folder):
    with _watching(folder) as seen:
        seen |= _columns(folder)
    return seen


@case(files=lambda folder: oi.TFRecords(numbered.small(), local_copy=folder), after="3cec985")
def local_copy(folder):
    return _use(folder, numbered.small(), index=None, local_copy=folder)


def _images(folder):
    with mock.patch.dict(os.environ, OFFICIAL_INPUTS_CACHE=str(folder)):
        kinds = oi.Images(image_files.kinds(), classes=["any"])  # Else bf81cc3 warns of a single class.
        sources = kinds, oi.Images(f"{image_files.visits()}/list.csv")
    fns = (oi.InputFn(source, image_files.image_number, "train", 4) for source in sources)
    return {"records": [sorted(map(digest, source)) for source in sources], "runs": list(map(run, fns))}


@case(files=_images, after="3cec985")
def images(folder):
    """The first use may migrate the index, since bf81cc3's could hold a false verdict."""
    first = _images(folder)
    with _watching(folder) as second:
        second |= _images(folder)
    return [first, second]
