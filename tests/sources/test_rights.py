"""No copy of the user's data has wider rights than its original."""

import os
import pathlib
import stat
import tempfile

import pytest

import official_inputs as oi
from official_inputs.prepare.writing import record_of
from official_inputs.sources import columns
from tests.image_files import JPEG, turned, write_files
from tests.support import write_records


@pytest.fixture
def public(monkeypatch):
    """A folder that anyone may enter, unlike pytest's own."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", f"{folder}/kept/index")
        monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)
        yield pathlib.Path(folder)
    os.umask(before)


def modes(folder):
    """Of the files that hold something."""
    found = (path.stat() for path in folder.rglob("*") if path.is_file())
    return [stat.S_IMODE(each.st_mode) for each in found if each.st_size]


@pytest.mark.parametrize("was_public", [False, True])
@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "expected"),
    [(0o644, 0o755, 0o644), (0o600, 0o755, 0o600), (0o640, 0o755, 0o640), (0o644, 0o700, 0o600)],
)
def test_copies_of_images_and_records(public, file_mode, folder_mode, expected, was_public):
    def use():
        oi.Images(public / "data/photos")
        assert oi.TFRecords(records, local_copy=public / "kept/copy").column("patient").tolist() == [7]

    write_files(public / "data/photos", {"a/1.jpg": turned(6), "b/2.jpg": JPEG})
    records = write_records(public / "data/records", [record_of({"patient": 7})])
    if was_public:
        use()
    for path in (records, public / "data/photos/a/1.jpg"):
        os.chmod(path, file_mode)
    os.chmod(public / "data", folder_mode)
    use()
    # The images' index and the upright photo. The records' copy, its note, its index and the column.
    assert modes(public / "kept") == [expected] * 6


def test_the_copy_of_an_object_is_its_owners(public, bucket, remote):
    bucket.put(f"{remote}/a", pathlib.Path(write_records(public / "a", [b"a"])).read_bytes())
    oi.TFRecords(f"{remote}/a", local_copy=public / "kept/copy")
    assert set(modes(public / "kept")) == {0o600}


def test_the_default_folder_is_its_owners(public, monkeypatch):
    monkeypatch.delenv("OFFICIAL_INPUTS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(public))
    (public / "official_inputs").mkdir()
    oi.TFRecords(write_records(public / "a", [b"a"]))
    assert stat.S_IMODE((public / "official_inputs").stat().st_mode) == 0o700
