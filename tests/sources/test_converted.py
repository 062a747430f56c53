"""`oi.Converted` gives what `convert` writes, and converts only when it has to."""

import concurrent.futures
import os
import pathlib
import stat
import time

import pyarrow as pa
import pytest
from pyarrow import parquet

import official_inputs as oi
from official_inputs.errors import InputWarning
from official_inputs.prepare import cache
from official_inputs.prepare.conversion import Conversion
from tests.cli.support import run_here
from tests.image_files import JPEG, write_files

TRAIN = "city,age,bought\nOslo,30,yes\nRome,40,no\nRome,50,maybe\nRome,60,no\n"
OPTIONS = {"label": "bought", "categorical": ["city"]}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The plans and the conversions so far."""
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_held", {})
    monkeypatch.setattr(cache, "_CLOCK_TICK_NS", 0)
    write_files(tmp_path / "in", {"train.csv": TRAIN, "val.csv": "city,age,bought\nOslo,20,yes\n"})
    monkeypatch.chdir(tmp_path / "in")
    time.sleep(0.01)  # So that a later change has another time.
    done, plan, write = [], Conversion.__init__, Conversion.write
    monkeypatch.setattr(Conversion, "__init__", lambda *given: done.append("plan") or plan(*given))
    monkeypatch.setattr(Conversion, "write", lambda *a, **k: done.append("write") or write(*a, **k))
    return done


def copies():
    return sorted(pathlib.Path("../cache/converted").glob("*/*/"))


def end_process():
    while cache._held:
        cache._held.popitem()[1].close()


def test_it_gives_the_converters_records_and_the_training_ids(capsys):
    run_here(capsys, "convert", "train.csv", "--output=../out/train", "--label=bought", "--categorical=city")
    train = oi.Converted("train.csv", **OPTIONS)
    assert list(train) == list(oi.TFRecords("../out/train-*"))
    for like in (train, oi.TFRecords("../out/train-*"), train.info):
        validation = oi.Converted("val.csv", like=like)
        assert (validation.column("bought").tolist(), validation.column("city").tolist()) == ([2], [2])


def test_only_a_change_of_what_is_read_converts_again(work, tmp_path, monkeypatch):
    oi.Converted("train.csv")
    monkeypatch.chdir(tmp_path)
    oi.Converted("in/train.csv")
    assert work == ["plan", "write"]
    write_files(tmp_path, {"in/notes.txt": "beside it"})
    oi.Converted("in/train.csv")
    assert work[2:] == ["plan"]
    before = os.stat("in/train.csv")
    write_files(tmp_path, {"in/train.csv": TRAIN.replace("30", "31")})
    os.utime("in/train.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert oi.Converted("in/train.csv").column("age")[0] == 31
    assert oi.Converted("in/train.csv", text=["age"]).column("age")[0] == b"31"


@pytest.mark.parametrize("path", ["parts", "parts/*/*.csv"])
def test_a_new_file_is_noticed(path):
    write_files(pathlib.Path("parts"), {"a/1.csv": TRAIN, "b/.keep": ""})
    time.sleep(0.01)
    assert len(oi.Converted(path)) == 4
    write_files(pathlib.Path("parts"), {"b/2.csv": TRAIN})
    assert len(oi.Converted(path)) == 8


def test_validation_follows_its_training_set_and_old_records_go_when_none_reads_them():
    first = oi.Converted("val.csv", like=oi.Converted("train.csv", **OPTIONS))
    pathlib.Path("train.csv").write_text(TRAIN + "Rome,1,always\n")
    second = oi.Converted("val.csv", like=oi.Converted("train.csv", **OPTIONS))
    assert [each.column("bought").tolist() for each in (first, second)] == [[2], [3]]
    assert len(copies()) == 4
    end_process()
    oi.Converted("val.csv", like=oi.Converted("train.csv", **OPTIONS))
    assert len(copies()) == 2


@pytest.mark.parametrize("lost", ["manifest.json", "data-*", "data_vocabulary.json"])
def test_a_copy_that_lacks_a_file_is_made_again(work, lost):
    expected = list(oi.Converted("train.csv"))
    next(copies()[0].glob(lost)).unlink()
    assert (list(oi.Converted("train.csv")), work.count("write")) == (expected, 2)


def test_those_who_start_together_convert_once(work):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(map(len, pool.map(oi.Converted, ["train.csv"] * 3))) == [4] * 3
    assert work.count("write") == 1


def test_private_data_stays_private():
    os.chmod("train.csv", 0o600)
    oi.Converted("train.csv")
    (copy,) = copies()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (copy, *copy.iterdir())} == {0}


def test_rows_per_record_reaches_the_source_and_each_run_hears_of_losses():
    for _ in range(2):
        with pytest.warns(InputWarning, match="the last 1 row"):
            source = oi.Converted("train.csv", rows_per_record=3)
        end_process()
    assert (len(source), oi.InputFn(source, None, "eval", 3).num_examples) == (1, 3)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("none.csv", {}, "No file matches"),
        (["train.csv"], {}, "must be one file"),
        ("train.csv", {"format": "cvs"}, "csv"),
        ("train.csv", {"lable": "x"}, "lable= is no option of csv"),
        ("train.csv", {"like": "val.csv"}, "must be the training source"),
        (".", {}, "several splits"),
    ],
)
def test_mistakes(path, options, message):
    with pytest.raises(ValueError, match=message):
        oi.Converted(path, **options)


@pytest.mark.parametrize("path", ["train.csv", "a.parquet", "a.jsonl", "photos"])
def test_a_bare_path_is_told_its_source(path):
    parquet.write_table(pa.table({"a": [1]}), "a.parquet")
    write_files(pathlib.Path(), {"a.jsonl": '{"a": 1}\n', "photos/cat/a.jpg": JPEG})
    with pytest.raises(oi.DataError, match=rf"Pass oi\.{'Images' if path == 'photos' else 'Converted'}\("):
        oi.InputFn(path, None, "eval", 1)
