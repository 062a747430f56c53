"""The commands and data configs take a path in any format."""

import json
import pathlib
import re

import pyarrow as pa
import pytest
from pyarrow import parquet

from official_inputs.garden.configuration import Changes, asked_config
from official_inputs.garden.reading import like_training, source_of
from tests.cli.support import run_here
from tests.image_files import write_files
from tests.support import encode, picture


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"t.csv": "city,y\nOslo,a\nRome,b\nRome,c\n", "v.csv": "city,y\nRome,c\n"}
    files["yolo/data.yaml"] = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
    for number, split in enumerate(["train", "train", "val"]):
        files[f"yolo/images/{split}/{number}.jpg"] = encode(picture(number))
        files[f"yolo/labels/{split}/{number}.txt"] = f"{min(number, 1)} 0.5 0.5 0.2 0.2\n"
        files[f"photos/{split}/{'ab'[min(number, 1)]}/{number}.jpg"] = encode(picture(number))
    write_files(tmp_path, files)
    pathlib.Path("table").mkdir()
    for split, labels in (("train", ["a", "b"]), ("validation", ["b"])):
        images = [{"bytes": encode(picture(n)), "path": f"{n}.jpg"} for n in range(len(labels))]
        parquet.write_table(pa.table({"image": images, "label": labels}), f"table/{split}.parquet")


def sources(experiment, overrides="", convert=None, **paths):
    task = asked_config(experiment, Changes([], overrides, paths, convert or {})).task
    if experiment == "small_classifier":
        return source_of(task.train_data), source_of(like_training(task.validation_data, task.train_data))
    return source_of(task.train_data), source_of(task.validation_data)


@pytest.mark.parametrize(
    ("experiment", "path", "key", "expected"),
    [
        ("small_retinanet", "yolo/data.yaml", "image/object/class/label", ([1, 2], [2])),
        ("small_classifier", "table", "image/class/label", ([0, 1], [1])),
        ("small_classifier", "photos", "image/class/label", ([0, 1], [1])),
    ],
)
def test_one_path_gives_both_splits_with_the_same_ids(experiment, path, key, expected):
    assert tuple(sorted(each.column(key)) for each in sources(experiment, train_data=path)) == expected


def test_a_holdout_or_a_split_that_is_asked_for_stays():
    for change in ("holdout=0.5", "split=all"):
        changes = Changes([], f"task.train_data.{change}", {"train_data": "yolo/data.yaml"})
        assert not asked_config("small_retinanet", changes).task.validation_data.input_path


def test_validation_takes_the_training_datas_options_and_ids():
    options = {"label": "y", "categorical": ["city"]}
    _, held = sources("wide_and_deep", convert=options, train_data="t.csv", validation_data="v.csv")
    assert (held.column("y").tolist(), held.column("city").tolist()) == ([2], [1])


def test_check_names_rows_and_what_is_left_out(tmp_path, capsys):
    flags = "--convert=label=y", "--against=v.csv", "--json"
    (shared,) = json.loads(run_here(capsys, "check", "t.csv", *flags)[1])["shared"]["first"]
    assert (shared["file"], shared["same_as"]["file"]) == (
        f"{tmp_path}/t.csv, row 4",
        f"{tmp_path}/v.csv, row 2",
    )
    write_files(tmp_path, {"yolo/images/train/0.jpg": "no image"})
    status, out, _ = run_here(capsys, "check", "yolo/data.yaml", "--split=train")
    assert (status, "Left out: " in out.splitlines()[0], "Read 1 record" in out) == (1, True, True)


def test_preview_finds_the_parser(capsys):
    assert "Rome" in run_here(capsys, "preview", "t.csv", "--convert=label=y")[1]
    flags = "--split=val", "--params=output_size=16", "--global_batch_size=1"
    assert re.search(r"2\.jpg +dog", run_here(capsys, "preview", "yolo/data.yaml", *flags)[1])
    flags += "--output=yolo/../photos.png", "--overwrite"
    pathlib.Path("photos.png").hardlink_to("yolo/images/val/2.jpg")
    assert "which is an input" in run_here(capsys, "preview", "yolo/data.yaml", *flags)[2]


@pytest.mark.parametrize(
    ("options", "key"),
    [("tokenize=city", "targets"), ("tokenize=[city,y]", "targets"), ("tokenize=city,label=y", "label_ids")],
)
def test_preview_shows_tokenized_text_as_text(tmp_path, capsys, options, key):
    write_files(tmp_path, {"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\noslo\nrome\na\nb\nc\n"})
    out = run_here(capsys, "preview", "t.csv", f"--convert={options},tokenizer=vocab.txt")[1]
    assert (f"  {key} " in out, "rome" in out) == (True, True)


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("task.dtype=float16", "It has task.train_data.dtype, task.validation_data.dtype."),
        ("task.train_data.dtyp=float16", "Did you mean 'dtype'?"),
    ],
)
def test_an_unknown_key_is_told_its_place_or_its_spelling(override, hint):
    with pytest.raises(ValueError, match=re.escape(hint)):
        asked_config("small_classifier", Changes([], override, {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.csv --convert=lable=y", "lable= is no option of csv"),
        ("t.csv v.csv", "t.csv is csv, and one of 2 paths"),
        ("yolo/data.yaml", "as with --split=train"),
    ],
)
def test_mistakes(capsys, arguments, message):
    status, _, errors = run_here(capsys, "check", *arguments.split())
    assert (bool(status), message in errors) == (True, True)
