"""`official-inputs cache` finds what the package has written, and nothing else."""

import io
import re
import subprocess
import sys

import pytest
from PIL import Image

import official_inputs as oi
from official_inputs.files.outputs import Destination
from official_inputs.prepare import cache
from official_inputs.sources import columns
from tests.cli.support import run_here
from tests.image_files import JPEG, write_files

KEY, SHORT_KEY = "0123456789abcdef" * 2, "0123456789ab" * 2
# Each lies where one of ours could, or has a name that is nearly one of ours.
OTHERS = {
    "notes.txt": "a",
    "mine.oi-index": "a",
    KEY: "a",
    "images/cat.jpg": JPEG,
    "images/01/cat.jpg": JPEG,
    f"outputs/{KEY}.json": '[["a", "b"]]',
    "converted/train/data-00000-of-00001.tfrecord": "a",
    f"converted/{SHORT_KEY}/notes.txt": "a",
    f"decoded/{KEY}/about.json": '{"version": 1}',
    f"decoded/{KEY}/0/pixels": "a",
    "file/report": "a",
    "file/.report.json": '{"version": 1, "path": "/report"}',
}


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def end_reading():
    while cache._held:
        cache._held.popitem()[1].close()


def kinds_in(listing):
    return re.findall(r"^([a-z]+) ", listing, re.MULTILINE)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", str(folder := tmp_path / "cache"))
    monkeypatch.setattr(cache, "_held", {})
    monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"in/train.csv": "age,bought\n30,yes\n40,no\n"})
    write_files(folder, OTHERS)
    return folder


def fill(folder):
    """Has the package write each kind."""
    Image.new("RGB", (4, 4)).save(tiff := io.BytesIO(), "TIFF")
    write_files(folder.parent / "photos", {"cat/a.jpg": JPEG, "dog/b.tiff": tiff.getvalue()})
    assert len(oi.Images("photos")) == len(oi.Converted("in/train.csv", label="bought")) == 2
    records = oi.write(({"x": number} for number in range(4)), "records/train", overwrite=True)
    assert oi.TFRecords(records, local_copy=folder).column("x").size == 4
    Destination("answers.csv", "predict", overwrite=True).write("a")
    end_reading()


def test_it_lists_each_kind_and_clears_only_our_files(folder, capsys):
    others = files_in(folder)
    assert run_here(capsys, "cache")[:2] == (0, f"Nothing is kept in {folder}\n")
    fill(folder)
    (copy,) = folder.glob("converted/*/*/manifest.json")
    write_files(copy.parent, {"data_notes.txt": "a"})
    (link := folder / f"{KEY}.oi-index").symlink_to(folder / "notes.txt")
    others |= {copy.with_name("data_notes.txt"), link}
    everything = files_in(folder)

    status, out, _ = run_here(capsys, "cache")
    assert (status, files_in(folder)) == (0, everything)
    assert kinds_in(out) == ["converted", "copies", "images", "indexes", "columns", "receipts"]
    assert all(f"  {folder.parent}/{source}\n" in out for source in ("in/train.csv", "photos", "records"))
    size = sum(path.stat().st_size for path in everything - others)
    assert float(out.partition("kB")[0]) == pytest.approx(size / 1000, rel=0.01)

    assert run_here(capsys, "cache", "--clear=images,columns")[0] == 0
    assert kinds_in(run_here(capsys, "cache")[1]) == ["converted", "copies", "indexes", "receipts"]
    assert run_here(capsys, "cache", "--clear=all")[0] == 0
    assert files_in(folder) == others
    assert [path for path in folder.glob("*/**/") if not files_in(path)] == []
    fill(folder)


def test_converted_data_stays_while_it_is_read(folder, capsys):
    source = oi.Converted("in/train.csv", label="bought")
    assert len(source) == 2
    before = files_in(folder)
    status, _, errors = run_here(capsys, "cache", "--clear=converted")
    assert (status, files_in(folder)) == (1, before)
    assert "train.csv is in use" in errors
    end_reading()
    assert run_here(capsys, "cache", "--clear=converted")[0] == 0


def test_a_named_folder_is_cleared_without_tensorflow(folder, ten_records):
    assert len(oi.TFRecords(ten_records, index="index")) == 10
    write_files(index := folder.with_name("index"), {f".{KEY}.oi-index.{KEY}": "Left by a kill"})
    program = "import sys; from official_inputs.cli.main import run; "
    program += "sys.exit(run(['cache', 'index', '--clear=all']) or 'tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert list(index.iterdir()) == []


def test_with_a_remote_index_it_takes_the_folder_of_this_machine(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", "ram://index")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    status, out, errors = run_here(capsys, "cache")
    assert (status, out) == (0, f"Nothing is kept in {tmp_path}/official_inputs\n")
    assert "ram://index are left out" in errors


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--clear=all,index"], 2, "Did you mean 'indexes'"),
        (["--clear="], 2, "--clear needs kinds"),
        (["a", "b"], 2, "one folder at most"),
        (["none", "--clear=all"], 1, "none is no folder on this machine"),
        (["", "--clear=all"], 1, "is no folder on this machine"),
        (["ram://index"], 1, "is no folder on this machine"),
    ],
)
def test_wrong_usage(folder, capsys, arguments, status, expected):
    found, _, errors = run_here(capsys, "cache", *arguments)
    assert found == status
    assert expected in errors
