"""The commands take a folder or list of images wherever they take records."""

import json
from unittest import mock

import pytest
from official.core import task_factory
from official.vision.configs import image_classification as configs

from official_inputs.errors import InputWarning
from official_inputs.garden import configuration
from official_inputs.garden.reading import like_training, source_of
from official_inputs.inspection import previewing
from tests.cli.support import run_here
from tests.image_files import JPEG, features, write_files
from tests.support import encode, picture


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    files = {f"train/{('ant', 'bee', 'cow')[n % 3]}/{n}.jpg": encode(picture(n)) for n in range(12)}
    write_files(tmp_path, files | {"val/cow/a.jpg": JPEG})
    monkeypatch.chdir(tmp_path)


def prepared(train, validation="", overrides=""):
    config = configuration.load("small_classifier", [], overrides)
    config.task.train_data.input_path, config.task.validation_data.input_path = train, validation
    config.prepare("run")
    return config.task


def test_check_lists_what_is_left_out_and_names_images_by_their_paths(tmp_path, capsys):
    write_files(tmp_path, {"train/ant/cut.jpg": JPEG[:-200], "train/README.md": "Ants."})
    flags = "--parser=classification", "--params=num_classes=2,output_size=8", "--against=val"
    status, out, _ = run_here(capsys, "check", "train", *flags, "--json")
    found = json.loads(out)
    assert (status, found["records"], found["files"]) == (1, 12, 12)
    assert sorted((each["kind"], each["file"], each["record"]) for each in found["damage"]) == [
        ("left out", f"{tmp_path}/train/ant/cut.jpg", None),
        *(("parser", f"{tmp_path}/train/cow/{n}.jpg", None) for n in (11, 2, 5, 8)),
    ]
    assert [each["name"] for each in found["classes"]["counts"]] == ["ant", "bee", "cow"]
    out = run_here(capsys, "check", "train", "--against=val")[1]
    assert f"{tmp_path}/train/ant/0.jpg is the same as {tmp_path}/val/cow/a.jpg\n" in out


def test_preview_needs_no_parser_and_index_counts_the_images(tmp_path, capsys):
    out = run_here(capsys, "preview", "train", "--params=output_size=8", "--count=12")[1]
    rows = [line.split() for line in out.splitlines() if ".jpg" in line]
    assert len({row[1] for row in rows}) == 12
    assert all(row[1].split("/")[0] in row[2:] for row in rows)
    assert (tmp_path / "preview.png").exists()
    assert "Indexed 12 images" in run_here(capsys, "index", "train")[1]


@pytest.mark.parametrize(
    ("arguments", "mode", "params"),
    [
        (["train/ant"], "predict", {}),
        (
            ["t.csv", "--labels=several"],
            "train",
            {"is_multilabel": True, "num_classes": 2, "stored_one_hot": False},
        ),
    ],
)
def test_preview_takes_no_labels_or_several(tmp_path, capsys, monkeypatch, arguments, mode, params):
    write_files(tmp_path, {"t.csv": "path,labels\ntrain/ant/0.jpg,a b"})
    monkeypatch.setattr(previewing, "preview", show := mock.Mock(return_value=("", None)))
    assert run_here(capsys, "preview", *arguments)[0] == 0
    pipeline = show.call_args.args[0]
    assert (pipeline.input_fn.mode, pipeline.recipe.params) == (mode, params)


def test_small_classifier_gives_validation_the_labels_of_training():
    config = prepared("train", "val")
    assert (config.model.num_classes, list(config.train_data.classes)) == (3, ["ant", "bee", "cow"])
    source = task_factory.get_task(config).input_fn(config.validation_data).source
    assert source.column("image/class/label").tolist() == [2]


def test_so_does_model_gardens_config_also_after_converting(capsys):
    run_here(capsys, "convert", "images", "--input=train", "--output=out/train")
    validation = configs.DataConfig(input_path="val", is_training=False)
    for path in ("train", "out/train-*"):
        (record,) = source_of(like_training(validation, configs.DataConfig(input_path=path)))
        assert features(record)["image/class/label"] == [2]
    with pytest.raises(ValueError, match="Set task.validation_data.classes"):
        like_training(validation, configs.DataConfig(input_path="elsewhere"))


def test_small_classifier_takes_several_labels_and_refuses_none(tmp_path, capsys):
    write_files(tmp_path, {"t.csv": "path,labels\n" + "".join(f"train/ant/{n}.jpg,a b\n" for n in (0, 3))})
    assert prepared("t.csv", "t.csv", "task.train_data.is_multilabel=true").model.num_classes == 2
    run_here(capsys, "convert", "images", "--input=t.csv", "--output=out/train", "--labels=several")
    config = prepared("out", "t.csv")
    assert (config.model.num_classes, config.train_data.is_multilabel) == (2, True)
    with pytest.raises(ValueError, match="have no labels to learn"):
        prepared("train/ant", "val")


def test_a_lists_options_are_flags_and_fields_and_remarks_come_once(tmp_path, capsys, recwarn):
    rows = [f"{n}.jpg,{('ant', 'bee', 'cow')[n % 3]},{n // 2}" for n in range(13)]
    write_files(tmp_path, {"lists/t.csv": "\n".join(["path,kind,patient", *rows])})
    assert "with --label_column" in run_here(capsys, "check", "lists/t.csv")[2]
    out = run_here(capsys, "check", "lists/t.csv", "--images=train", "--label_column=kind")[1]
    assert ("line 14: there is no file" in out, "Read 12 records" in out) == (True, True)

    fields = "images=train", "label_column=kind", "holdout=0.5", "group=patient"
    config = prepared("lists/t.csv", overrides=",".join(f"task.train_data.{each}" for each in fields))
    task = task_factory.get_task(config)
    rest, held = (
        task.input_fn(data).source.column("patient") for data in (config.train_data, config.validation_data)
    )
    assert (len(rest) + len(held), set(rest) & set(held)) == (12, set())
    assert [str(each.message)[:16] for each in recwarn.list if each.category is InputWarning] == [
        "Left out 1 image"
    ]
