import os
import shutil
import time

import fsspec
import fsspec.implementations.memory
import numpy as np
import pytest

import official_inputs as oi
from official_inputs.files import local_copies
from tests.processes import Process
from tests.rewriting import rewrite_in_disguise
from tests.support import numbered, write_numbered, write_records


@pytest.fixture
def files(bucket, remote, tmp_path):
    write_numbered(tmp_path / "data", [300, 0, 200])
    return bucket.put_folder(tmp_path / "data", remote) + "/part-*"


@pytest.fixture
def large(bucket, remote, tmp_path):
    """The records of one object that takes four fetches."""
    records = [np.random.default_rng(n).bytes(100_000) for n in range(40)]
    write_records(tmp_path / "data/large", records)
    bucket.put_folder(tmp_path / "data", remote)
    return records


def test_it_gives_what_a_local_source_would_and_fetches_once(bucket, files, tmp_path, capsys):
    local, copied = oi.TFRecords(tmp_path / "data"), oi.TFRecords(files, local_copy=tmp_path / "copy")
    assert bucket.fetched_bytes
    assert (list(copied), copied.block_bytes) == (list(local), local.block_bytes)
    assert len({oi.InputFn(each, None, "train", 10).fingerprint for each in (local, copied)}) == 1
    bucket.reset()
    assert len(oi.TFRecords(files, local_copy=tmp_path / "copy")) == 500
    assert (bucket.fetched_bytes, capsys.readouterr().err) == (0, "")


def test_only_a_changed_object_or_a_spoilt_copy_is_fetched_again(bucket, remote, files, tmp_path):
    oi.TFRecords(files, local_copy=tmp_path / "copy")
    changed = [b"x", *map(numbered, range(1, 300))]
    write_records(tmp_path / "new/part-000", changed)
    bucket.rewrite(f"{remote}/part-000", (tmp_path / "new/part-000").read_bytes())
    for expected in ("part-000", "part-002"):
        bucket.reset()
        assert list(oi.TFRecords(files, local_copy=tmp_path / "copy"))[:300] == changed
        assert {request.path for request in bucket.requests if request.kind == "read"} == {
            f"{remote}/{expected}"
        }
        next(tmp_path.glob("copy/**/part-002")).write_bytes(b"cut")


def test_a_mounted_file_is_fetched_again_for_new_bytes_and_not_for_new_rights(tmp_path):
    path = write_records(tmp_path / "data/a", [b"a", b"b", b"c"])
    (copy,) = local_copies.local_copies([path], tmp_path / "copy")
    written = os.stat(copy).st_mtime_ns
    time.sleep(0.02)  # Times move in ticks.
    os.chmod(path, 0o600)
    assert list(oi.TFRecords(path, local_copy=tmp_path / "copy")) == [b"a", b"b", b"c"]
    assert os.stat(copy).st_mtime_ns == written
    rewrite_in_disguise(path, [b"a", b"x", b"c"])
    assert list(oi.TFRecords(path, local_copy=tmp_path / "copy")) == [b"a", b"x", b"c"]


@pytest.mark.parametrize(
    ("written", "read"),
    [("etag", "last_accessed_on"), ("last_modified", "last_accessed_on"), ("modificationTime", "accessTime")],
)
def test_reading_an_object_is_no_change(tmp_path, monkeypatch, written, read):
    details = {"etag": "1"} if written == "last_modified" else {}
    details[written] = 1

    class Blobs(fsspec.implementations.memory.MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("az:/")

        def info(self, path, **_):
            return {"name": path, "type": "file", "size": 3, read: time.time_ns(), **details}

    def copied(content):
        blobs.pipe_file(path, content)
        (copy,) = local_copies.local_copies([path], tmp_path)
        with open(copy, "rb") as file:
            return file.read()

    blobs, path = Blobs(), f"az://box/{written}"
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda *_, **__: (blobs, None))
    assert (copied(b"old"), copied(b"new")) == (b"old", b"old")
    details[written] = 2
    assert copied(b"new") == b"new"


def test_a_killed_copy_continues(bucket, remote, large, tmp_path):
    def kill(request):
        if request.start > 2**21:
            process.kill()
            process.wait()

    bucket.reset(kill)
    program = "import sys, official_inputs as oi; oi.TFRecords(sys.argv[1], local_copy=sys.argv[2])"
    process = Process("-c", program, remote, tmp_path / "copy")
    assert process.wait() != 0
    bucket.reset()
    assert list(oi.TFRecords(remote, local_copy=tmp_path / "copy")) == large
    assert 0 < bucket.fetched_bytes < 2.5 * 2**20


def test_an_object_that_changes_in_the_middle_is_never_mixed(bucket, remote, large, tmp_path, monkeypatch):
    path = f"{remote}/large"
    bucket.reset(lambda request: 403 if request.start else None)
    with pytest.raises(oi.DataError, match="large can't be read: .*403"):
        oi.TFRecords(path, local_copy=tmp_path / "copy")
    old = bucket.objects[path]
    write_records(tmp_path / "new", large[::-1])
    bucket.reset()
    bucket.rewrite(path, (tmp_path / "new").read_bytes())
    assert list(oi.TFRecords(path, local_copy=tmp_path / "copy")) == large[::-1]
    monkeypatch.setattr(os, "fsync", lambda _: bucket.rewrite(path, old))
    with pytest.raises(oi.DataError, match="large changed while it was being copied"):
        oi.TFRecords(path, local_copy=tmp_path / "another")


def test_several_processes_share_the_folder_and_the_work(bucket, remote, large, files, tmp_path):
    program = (
        "import sys, official_inputs as oi; print(len(oi.TFRecords(sys.argv[1], local_copy=sys.argv[2])))"
    )
    processes = [Process("-c", program, remote, tmp_path / "copy") for _ in range(3)]
    assert [process.output() for process in processes] == ["540\n"] * 3
    assert bucket.fetched_bytes == sum(path.stat().st_size for path in (tmp_path / "data").iterdir())


def test_too_little_disk_is_refused_before_the_start(bucket, remote, large, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=3_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(oi.DataError, match="needs 4.00MB more for 1 file, and its disk has 3.00MB free"):
        oi.TFRecords(remote, local_copy=tmp_path / "copy")
    assert bucket.fetched_bytes == 0


def test_folders_that_will_not_do(files, tmp_path):
    for folder in ("gs://elsewhere", True, ""):
        with pytest.raises(ValueError, match="must be a folder on this machine"):
            oi.TFRecords(files, local_copy=folder)
    with pytest.raises(oi.DataError, match="local_copy=.* can't be written"):
        oi.TFRecords(files, local_copy=tmp_path / "data/part-000")


def test_odd_names_stay_apart_and_inside_the_folder(tmp_path):
    names = [
        "gs://b/a/b",
        "gs://b/a//b",
        "gs://b/a/../b",
        "gs://b/a/%../b",
        "gs://b/../../../b",
        "s3://b/a/b",
        "/b/a/b",
    ]
    paths = {(tmp_path / local_copies.copy_path(name, tmp_path)).resolve() for name in names}
    assert len(paths) == len(names)
    assert all(tmp_path in path.parents for path in paths)


def test_other_schemes_point_to_it(tmp_path):
    for source in (oi.TFRecords, oi.Stream):
        with pytest.raises(oi.DataError, match="TensorFlow lacks s3://. Pass local_copy="):
            source("s3://bucket/train-*")
    with pytest.raises(oi.DataError, match="nothing://a/b can't be read: Protocol not known"):
        oi.TFRecords("nothing://a/b", local_copy=tmp_path)


def test_from_an_s3_server(tmp_path, monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    for name, value in {
        **settings,
        "ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    try:
        s3 = fsspec.filesystem("s3")
        s3.mkdir("data")
        s3.put(write_numbered(tmp_path / "old", [30, 20]), "data/days/1", recursive=True)
        s3.put(write_numbered(tmp_path / "new", [30], first=50), "data/days/2", recursive=True)
        s3.pipe({"data/days/1/._part-000": b"hidden"})

        def copied(files="s3://data/days/*/part-*"):
            return list(oi.TFRecords(files, local_copy=tmp_path / "copy"))

        assert copied() == [numbered(n) for n in range(80)]
        assert copied("s3://data/days/1") == [numbered(n) for n in range(50)]
        s3.put(write_numbered(tmp_path / "new", [30], first=60) + "/part-000", "data/days/2/part-000")
        assert copied()[50:] == [numbered(n) for n in range(60, 90)]
        with pytest.raises(
            oi.DataError, match="No file matches 's3://data/days/1/tarin.*holds: part-000, part-001"
        ):
            copied("s3://data/days/1/tarin*")
    finally:
        server.stop()
