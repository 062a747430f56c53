import concurrent.futures
import json
import os
import shutil
import threading
import time
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.files import framing, index, index_folder, workers
from official_inputs.files.index import FileIndex
from official_inputs.prepare.writing import record_of
from official_inputs.sources import columns
from official_inputs.sources.indexed import records_of
from tests.rewriting import rewrite_in_disguise
from tests.support import batches, numbered, write_numbered, write_records


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that have been scanned."""
    names, scan = [], framing.scan

    def spy(path, *arguments):
        names.append(os.path.basename(path))
        return scan(path, *arguments)

    monkeypatch.setattr(framing, "scan", spy)
    return names


@pytest.mark.parametrize("remote", [False, True])
def test_only_new_and_changed_files_are_scanned(tmp_path, scanned, remote, capsys):
    folder = write_numbered(f"ram://{tmp_path.name}" if remote else tmp_path, [2, 2, 2])
    oi.TFRecords(folder)
    assert len(scanned) == 3
    scanned.clear()
    assert len(oi.TFRecords(f"{folder}/part-00[01]")) == 4
    assert (scanned, capsys.readouterr().err) == ([], "")

    # One record takes the bytes of two, so the size doesn't tell.
    merged = b"x" * (len(numbered(2) + numbered(3)) + 16)
    tf.io.gfile.remove(f"{folder}/part-001")  # On ram://, writing to a file appends.
    write_records(f"{folder}/part-001", [merged])
    assert list(oi.TFRecords(folder))[2:4] == [merged, numbered(4)]
    assert scanned == ["part-001"]


def as_an_earlier_release_stored(entry):
    with zipfile.ZipFile(entry) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["header.json"])
    del header["changed"]
    with zipfile.ZipFile(entry, "w") as archive:
        for name, data in (members | {"header.json": json.dumps(header)}).items():
            archive.writestr(name, data)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_rewrite_that_keeps_size_and_time_is_noticed(tmp_path, monkeypatch, scanned, is_old):
    monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)
    labels, folder = [0] * 9, tmp_path / "index"
    path = write_records(tmp_path / "a", [record_of({"y": label}) for label in labels])
    os.utime(path, (1, 1))
    time.sleep(0.02)  # Times move in ticks.
    source = oi.TFRecords(path, index=folder)
    if is_old:
        as_an_earlier_release_stored(*folder.iterdir())
    assert (oi.TFRecords(path, index=folder).column("y").tolist(), scanned) == (labels, ["a"])

    labels[4] = 1
    rewrite_in_disguise(path, [record_of({"y": label}) for label in labels])
    assert oi.TFRecords(path, index=folder).column("y").tolist() == labels
    with pytest.raises(oi.DataError, match="a was changed after it was indexed"):
        source.column("y")


def test_records_that_moved_in_such_a_rewrite_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(index_folder, "_HELD_BYTES", 0)
    path, records = tmp_path / "a", [b"a", b"bbbb", b"cc", b"d"]
    assert list(oi.TFRecords(write_records(path, records))) == records
    records[1:3] = records[2], records[1]
    rewrite_in_disguise(path, records, by_renaming=True)
    assert list(oi.TFRecords(path)) == records


@pytest.mark.parametrize("is_read_only", [False, True])
def test_new_rights_or_a_hosts_own_copy_cost_one_scan(tmp_path, monkeypatch, scanned, is_read_only):
    def write(path, *rest, write=index_folder.write_atomically):
        if is_read_only and path.startswith(str(shared)):
            raise tf.errors.PermissionDeniedError(None, None, "read-only")
        write(path, *rest)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    path, shared = write_records(tmp_path / "a", [b"a", b"b"]), tmp_path / "shared"
    source = oi.TFRecords(path, index=shared)
    (entry,) = shared.iterdir()
    stored = entry.read_bytes()
    monkeypatch.setattr(index_folder, "write_atomically", write)
    time.sleep(0.02)
    os.chmod(path, 0o640)
    index_folder.refuse_changed(part.file for part in records_of(source).parts)
    assert (list(oi.TFRecords(path, index=shared)), len(scanned)) == ([b"a", b"b"], 2)
    os.replace(shutil.copy2(path, tmp_path / "copy"), path)
    assert [len(oi.TFRecords(path, index=shared)) for _ in range(3)] == [2, 2, 2]
    assert (len(scanned), entry.read_bytes()) == (3, stored)


def test_the_index_goes_where_it_is_told_and_not_beside_the_data(tmp_path, ten_records):
    oi.TFRecords(ten_records, index=tmp_path / "shared" / "index")
    assert len(os.listdir(tmp_path / "shared" / "index")) == len(os.listdir(ten_records)) == 3


def test_hosts_can_build_it_at_the_same_time(tmp_path, scanned):
    folder = write_numbered(tmp_path / "data", [500] * 12)
    with concurrent.futures.ThreadPoolExecutor(6) as hosts:
        lengths = list(hosts.map(lambda _: len(oi.TFRecords(folder, index=tmp_path / "index")), range(6)))
    assert lengths == [6000] * 6
    assert len(os.listdir(tmp_path / "index")) == 12
    scanned.clear()
    assert oi.TFRecords(folder, index=tmp_path / "index")[5999] == numbered(5999)
    assert scanned == []


def test_an_unwritable_folder_costs_one_warning(tmp_path, ten_records):
    (tmp_path / "a file").touch()
    with pytest.warns(UserWarning, match="can't be written to .*OFFICIAL_INPUTS_CACHE") as caught:
        assert len(oi.TFRecords(ten_records, index=tmp_path / "a file" / "index")) == 10
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.* was damaged")
def test_damage_anywhere_in_an_entry_is_never_believed(tmp_path):
    path = write_records(tmp_path / "a", map(numbered, range(50)))
    oi.TFRecords(path, index=tmp_path / "index")
    (entry,) = (tmp_path / "index").iterdir()
    sound = entry.read_bytes()
    for place in range(0, len(sound), 7):
        entry.write_bytes(sound[:place] + bytes([sound[place] ^ 0x10]) + sound[place + 1 :])
        assert list(oi.TFRecords(path, index=entry.parent)) == [numbered(n) for n in range(50)]
    entry.write_bytes(sound[:-30])
    with pytest.warns(UserWarning, match=f"{entry.name} of .*/a was damaged"):
        oi.TFRecords(path, index=entry.parent)


def test_a_newer_entry_is_left_alone(tmp_path, monkeypatch):
    path = write_records(tmp_path / "a", [b"a"])
    with monkeypatch.context() as future:
        future.setattr(index, "INDEX_VERSION", 2)
        oi.TFRecords(path, index=tmp_path / "index")
    (entry,) = (tmp_path / "index").iterdir()
    newer = entry.read_bytes()
    with pytest.warns(UserWarning, match="newer release: it has version 2"):
        assert list(oi.TFRecords(path, index=entry.parent)) == [b"a"]
    assert entry.read_bytes() == newer


@pytest.mark.parametrize(("seconds", "is_threaded"), [(0, False), (0.1, True)])
def test_threads_look_at_files_only_on_slow_storage(tmp_path, monkeypatch, seconds, is_threaded):
    folder, stamp_of, threads = write_numbered(tmp_path, range(1, 13)), index_folder.stamp_of, set()

    def slow_stamp(path):
        time.sleep(seconds)
        threads.add(threading.get_ident())
        return stamp_of(path)

    monkeypatch.setattr(index_folder, "stamp_of", slow_stamp)
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0.05 if seconds else 60)
    assert list(oi.TFRecords(folder)) == [numbered(n) for n in range(78)]
    assert (threads != {threading.get_ident()}) == is_threaded


def test_offsets_and_cuts_across_chunks_agree_with_numpy():
    rng, chunk = np.random.default_rng(0), index.CHUNK_RECORDS
    lengths = rng.integers(0, 50, 2 * chunk + 5)
    lengths[[7, chunk - 1, -1]] = 90_000
    built = FileIndex.build(
        "a", [], "", [(lengths[n : n + chunk], b"") for n in range(0, len(lengths), chunk)]
    )
    offsets = np.cumsum([0, *(lengths + 16)])
    rows = np.unique([0, chunk - 1, chunk, len(lengths), *rng.integers(0, len(lengths), 50)])
    np.testing.assert_array_equal(built.offsets(rows), offsets[rows])

    edges = np.array([*built.cuts(range(3, len(lengths)), 50_000), len(lengths)])
    assert edges[0] == 3
    assert all((np.diff(offsets[edges]) <= 50_000) | (np.diff(edges) == 1))
    assert all(offsets[edges[1:-1] + 1] - offsets[edges[:-2]] > 50_000)


@pytest.mark.parametrize("block_bytes", [100, 10**9])
def test_the_lengths_of_a_huge_source_stay_on_disk_and_a_start_reads_none(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(index_folder, "_HELD_BYTES", 0)
    folder, shared = write_numbered(tmp_path / "data", [40, 60]), tmp_path / "index"

    def start():
        return oi.InputFn(oi.TFRecords(folder, index=shared, block_bytes=block_bytes), None, "eval", 100)

    start()
    for table in shared.glob("*.table.*"):
        table.write_bytes(table.read_bytes()[:-9])
    start()
    with monkeypatch.context() as patch:
        patch.delattr(FileIndex, "_offsets_in")
        fn = start()
        assert batches(fn())[0].tolist() == [numbered(n) for n in range(100)]
    assert fn.source[57] == numbered(57)
    shutil.rmtree(shared)
    with pytest.raises(oi.DataError, match="of .*part-001 can no longer be used"):
        fn.source[57]
