"""`predict` and `export --format=model` for classification, and what all tasks share."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tf_keras
import yaml
from official.core import config_definitions, exp_factory, task_factory, train_utils
from official.modeling import optimization
from PIL import Image
from pyarrow import parquet
from scipy.special import expit, softmax
from sklearn import metrics

import official_inputs as oi
from official_inputs.garden import configuration
from official_inputs.ops.as_converted import stretched
from official_inputs.predicting import photos, running
from official_inputs.predicting.description import read_description
from official_inputs.predicting.model_folder import Weights, describe, open_model, refuse_other_classes
from official_inputs.predicting.outputs import csv_file
from official_inputs.predicting.request import Request
from official_inputs.prepare import probing
from official_inputs.problems import Report
from tests.cli.support import run_here
from tests.image_files import JPEG, turned, write_files
from tests.predicting.support import rows_of, untrained
from tests.processes import Process
from tests.support import encode, example, picture, write_records

CLASSES = ["=cat", "dog", "émeu"]
SERVE = """
import json, pathlib, sys
sys.modules.update(dict.fromkeys(["official_inputs", "official", "tf_keras"]))
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
found = model.signatures["serving_default"](tf.constant([pathlib.Path(p).read_bytes() for p in sys.argv[2:]]))
found["names"] = model.class_names
print(json.dumps({name: x.numpy().tolist() for name, x in found.items()}, default=bytes.decode))
"""


@dataclasses.dataclass
class LinearConfig(oi.garden.ClassificationTaskConfig):
    own_field: int = 0


@task_factory.register_task_cls(LinearConfig)
class Linear(oi.garden.ClassificationTask):
    def build_model(self):
        layers = tf_keras.layers
        return tf_keras.Sequential([tf_keras.Input([8, 8, 3]), layers.Flatten(), layers.Dense(3)])


@exp_factory.register_config_factory("test_linear")
def linear():
    task = LinearConfig({"model": {"num_classes": 3, "input_size": [8, 8, 3]}})
    task.override({"train_data": {"global_batch_size": 2}, "validation_data": {"aug_crop": False}})
    return config_definitions.ExperimentConfig(task=task)


def pixels(number):
    return np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)


def png(number):
    return encode(Image.fromarray(pixels(number)), "PNG")


def logits_of(model, numbers):
    """With NumPy alone."""
    images = (np.array(list(map(pixels, numbers))) - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    return images.reshape(len(images), -1) @ model.get_weights()[0]


def record(number, label, **others):
    return example(image__encoded=png(number), image__class__label=label, **others)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model folder whose training data is gone, and its model."""
    root = tmp_path_factory.mktemp("linear")
    files = write_records(
        root / "train", [record(n, n, image__class__text=name.encode()) for n, name in enumerate(CLASSES)]
    )
    _, model = untrained(root / "first", "test_linear", f"task.train_data.input_path={files}")
    (root / "train").unlink()
    return (root / "first").rename(root / "moved"), model


def predict(capsys, folder, output, *arguments):
    status, out, err = run_here(
        capsys, "predict", f"--model_dir={folder}", f"--output={output}", *map(str, arguments)
    )
    assert status == 0, err
    return rows_of(output), out, err


def test_a_labelled_folder_gives_results_scores_and_the_worst_images(trained, tmp_path, capsys, monkeypatch):
    (folder, model), numbers, drawn = trained, sorted(range(10, 40), key=lambda n: n % 3), []
    others = {
        "zebra/1.png": png(1),
        "zz.tif": encode(Image.fromarray(pixels(2)), "TIFF"),
        "zzz.jpg": JPEG[:-300],
    }
    write_files(
        tmp_path / "in", {f"{CLASSES[n % 3]}/{n}.png": png(n) for n in numbers} | others | {"a.txt": "notes"}
    )
    draw = running.contact_sheet
    monkeypatch.setattr(running, "contact_sheet", lambda tiles: drawn.extend(tiles) or draw(tiles))
    flags = "--top_k=2", f"--sheet={tmp_path}/a.png", "--count=3", "--batch_size=7"
    rows, out, _ = predict(capsys, folder, tmp_path / "a.csv", tmp_path / "in", *flags)

    shown, chances, true = (
        ["'=cat", "dog", "émeu"],
        softmax(logits_of(model, numbers), 1),
        np.array(numbers) % 3,
    )
    found, losses = chances.argmax(1), -np.log(chances[range(30), true])
    names = [f"{shown[n % 3]}/{n}.png" for n in numbers]
    assert [row["file"] for row in rows] == [*names[:20], *others, *names[20:]]
    zebra, tiff, cut = (rows.pop(20) for _ in others)
    assert [[row["class"], row["class_2"], row["true_class"]] for row in rows] == [
        [shown[first], shown[second], shown[label]]
        for (first, second, _), label in zip(np.argsort(-chances), true, strict=True)
    ]
    np.testing.assert_allclose([float(row["probability"]) for row in rows], chances.max(1), rtol=1e-4)
    np.testing.assert_allclose([float(row["loss"]) for row in rows], losses, atol=1e-4)

    assert (zebra["true_class"], zebra["loss"], tiff["true_class"]) == ("zebra", "", "")
    assert "The model lacks the class 'zebra', so it is wrong on 1 image." in out
    true, found = np.append(true, 3), np.append(found, logits_of(model, [1]).argmax())
    assert float(tiff["probability"]) == pytest.approx(softmax(logits_of(model, [2])).max(), rel=1e-4)
    assert set(cut.values()) == {"zzz.jpg", ""}
    assert "No result for zzz.jpg: it is damaged or cut short" in out

    for name, precision, recall, *_ in zip(
        CLASSES, *metrics.precision_recall_fscore_support(true, found, labels=range(3)), strict=True
    ):
        assert re.search(rf"^{name} +10 +{precision:.4f} +{recall:.4f}$", out, re.MULTILINE)
    confused = metrics.confusion_matrix(true, found) * (1 - np.eye(4, dtype=int))
    listed = re.findall(r"^(\S+) +(\S+) +(\d+)$", out, re.MULTILINE)
    assert {(a, b): int(n) for a, b, n in listed} == {
        ([*CLASSES, "zebra"][a], CLASSES[b]): confused[a, b] for a, b in np.argwhere(confused)
    }
    assert int(listed[0][2]) == confused.max()
    assert f"Accuracy: {np.mean(true == found):.4f}" in out
    np.testing.assert_equal(
        [tile.pixels for tile in drawn], [pixels(numbers[n]) for n in np.argsort(-losses)[:3]]
    )
    assert Image.open(tmp_path / "a.png").width > 600


def test_images_in_a_table_are_decoded_only_by_the_parser(trained, tmp_path, capsys, monkeypatch):
    (folder, model), files = trained, [png(0), JPEG[:-300], png(2)]
    images = [{"bytes": content, "path": f"{n}.png"} for n, content in enumerate(files)]
    parquet.write_table(pa.table({"image": images, "label": ["émeu", "dog", "dog"]}), tmp_path / "a.parquet")
    monkeypatch.setattr(probing, "_decoder", None)
    rows, out, _ = predict(capsys, folder, tmp_path / "a.csv", tmp_path / "a.parquet")
    assert [(row["file"], row["true_class"]) for row in rows] == [
        ("0.png", "émeu"),
        ("1.png", ""),
        ("2.png", "dog"),
    ]
    chances = softmax(logits_of(model, [0, 2]), 1).max(1)
    assert [float(row["probability"]) for row in rows[::2]] == pytest.approx(chances, rel=1e-4)
    assert "No result for 1.png: it is damaged or cut short" in out


def test_each_bad_record_keeps_its_row_and_labels_go_by_name(trained, tmp_path, capsys):
    (folder, model), path = trained, tmp_path / "records"
    records = [record(n, 0, image__class__text=b"dog", image__filename=b"@%d" % n) for n in range(6)]
    records[1:3] = example(image__encoded=b"no image"), b"\xff\xfe no example"
    write_records(path, records)
    path.write_bytes(path.read_bytes().replace(b"@4", b"#4"))
    rows, out, _ = predict(capsys, folder, tmp_path / "a.csv", path)
    lost = [f"{path}, record {n}" for n in (1, 2, 4)]
    assert [row["file"] for row in rows] == ["'@0", *lost[:2], "'@3", lost[2], "'@5"]
    assert re.findall("No result for (.*? \\d): ", out) == lost
    good = [row for row in rows if row["class"]]
    np.testing.assert_allclose(
        [float(row["loss"]) for row in good],
        -np.log(softmax(logits_of(model, [0, 3, 5]), 1)[:, 1]),
        atol=1e-4,
    )

    write_records(tmp_path / "bad", records[1:2])
    status, _, err = run_here(
        capsys, "predict", f"{tmp_path}/bad", f"--model_dir={folder}", f"--output={tmp_path}/a.csv"
    )
    assert (status, rows_of(tmp_path / "a.csv")) == (1, rows)
    assert "No example could be used" in err


def test_the_exported_model_needs_only_tensorflow_and_agrees_with_predict(trained, tmp_path, capsys):
    files = {f"{n}.jpg": turned(n) for n in range(1, 9)} | {"a.png": encode(picture(1), "PNG")}
    write_files(tmp_path, files | {"model/saved_model.pb": "someone's"})
    paths = [tmp_path / name for name in files]
    rows, *_ = predict(capsys, trained[0], tmp_path / "a.csv", *paths)
    flags = "--format=model", f"--model_dir={trained[0]}", f"--output={tmp_path}/model/"
    assert "holds a file, saved_model.pb, that export didn't" in run_here(capsys, "export", *flags)[2]
    assert run_here(capsys, "export", *flags, "--overwrite")[0] == 0
    assert run_here(capsys, "export", *flags)[0] == 0
    served = json.loads(Process("-c", SERVE, tmp_path / "model", *paths, grappler=False).output())
    assert served.pop("names") == CLASSES
    assert served.pop("class") == [row["class"].lstrip("'") for row in rows]
    chances = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(np.max(served.pop("probabilities"), 1), chances, rtol=1e-5)
    assert (served, len(set(chances))) == ({}, 9)


def test_twelve_bit_photos_are_stretched_as_in_training_or_refused(trained, tmp_path, capsys):
    (folder, model), grey = trained, pixels(1)[..., 0]
    deep = Image.fromarray(grey.astype(np.uint16) * 16)
    write_files(tmp_path / "in", {"a.png": encode(deep, "PNG"), "b.tif": encode(deep, "TIFF")})
    flags = f"{tmp_path}/in", f"--model_dir={folder}", f"--output={tmp_path}/a.csv"
    status, _, err = run_here(capsys, "predict", *flags)
    assert (status, "a.png has 16 bits and uses only the lower ones" in err) == (1, True)
    rows, *_ = predict(capsys, folder, tmp_path / "a.csv", tmp_path / "in", "--bits=12")
    image = (grey[..., None] - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    chance = softmax(image.ravel() @ model.get_weights()[0]).max()
    assert [float(row["probability"]) for row in rows] == pytest.approx([chance] * 2, rel=1e-4)

    # What an exported model does first.
    stretch, file = tf.function(stretched, autograph=False), tf.constant(encode(deep, "PNG"))
    np.testing.assert_array_equal(tf.io.decode_png(stretch(file, 12))[..., 0], grey)
    for bits, message in {None: "only the lower ones", 10: "more bits than --bits=10"}.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            stretch(file, bits)


def test_validation_follows_the_list_s_order(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{n}.png" for n in (5, 0, 7, 3, 1, 6, 2, 4)]
    rows = "".join(f"{name},c{n % 3}\n" for n, name in enumerate(names))
    files = {name: png(n) for n, name in enumerate(names)} | {"held.csv": f"path,label\n{rows}"}
    write_files(tmp_path, files)
    write_records(tmp_path / "train", [record(0, 0)])
    (tmp_path / "train_classes.txt").write_text("c0\nc1\nc2\n")
    untrained(
        "run", "test_linear", "task.train_data.input_path=train,task.validation_data.input_path=held.csv"
    )
    assert [row["file"] for row in predict(capsys, "run", "a.csv", "--validation")[0]] == names
    out = run_here(capsys, "check", "held.csv", "--parser=classification", "--params=num_classes=2")[1]
    assert re.findall(r"/(\d\.png): ", out) == names[2::3]
    out = run_here(capsys, "preview", "held.csv", "--mode=eval", "--params=output_size=8")[1]
    assert re.findall(r"/(\d\.png)", out) == names


def test_records_with_other_names_are_not_scored_by_their_numbers(trained, tmp_path, capsys):
    (folder, model), names = trained, ["Emu", "Hund", "Katze"]
    found = logits_of(model, range(9)).argmax(1)
    records = [
        record(n, 2 - label, image__class__text=names[2 - label].encode()) for n, label in enumerate(found)
    ]
    path = write_records(tmp_path / "records", records)
    rows, out, _ = predict(capsys, folder, tmp_path / "a.csv", path)
    assert [row["true_class"] for row in rows] == [names[2 - label] for label in found]
    assert ("No scores: the input has the classes 'Emu'" in out, "Accuracy" in out) == (True, False)

    # With the same file, the names of training still count too.
    (tmp_path / "names.txt").write_text("\n".join(names[::-1]))
    write_records(
        tmp_path / "records", [*records, record(0, 0, image__class__text=CLASSES[found[0]].encode())]
    )
    _, out, _ = predict(capsys, folder, tmp_path / "a.csv", path, f"--class_names={tmp_path}/names.txt")
    assert "Accuracy: 1.0000 (10 of 10)" in out


def test_no_output_replaces_what_the_run_or_the_command_reads(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"old/{n}.png": png(n) for n in range(3)} | {"new/a.png": png(4), "config.yaml": "{}"}
    files["list.csv"] = "path,label\n" + "".join(f"old/{n}.png,c{n}\n" for n in range(3))
    write_files(tmp_path, files | {"held_classes.txt": "c0"})
    write_records(tmp_path / "held-00000-of-00001", [record(0, 0)])
    untrained(
        "run", "test_linear", "task.train_data.input_path=list.csv,task.validation_data.input_path=held-*"
    )
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    experiment = "--experiment=test_linear --train_data=list.csv --config_file=config.yaml"
    for command in [
        *(
            f"predict new --model_dir=run --output={path}"
            for path in (
                "list.csv",
                "held-00000-of-00001",
                "held_classes.txt",
                "run/params.yaml",
                "new/a.png",
            )
        ),
        "predict new --model_dir=run --output=a.csv --sheet=old/1.png",
        "export --format=model --model_dir=run --output=old",
        "export held-* --parser=classification --output=held-00000-of-00001",
        "export held@1 --parser=classification --format=graphdef --output=held_classes.txt",
        f"export {experiment} --output=config.yaml",
        f"preview {experiment} --output=old/2.png",
        "preview list.csv --output=new/../old/0.png",
        "preview new --output=new/a.png",
    ]:
        status, _, err = run_here(capsys, *command.split(), "--overwrite")
        assert (status, "which is an input" in err) == (1, True), (command, err)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before

    for _ in range(2):
        rows, *_ = predict(capsys, "run", "new/results.csv", "new", "--sheet=new/sheet.png")
        assert [row["file"] for row in rows] == ["a.png"]


def test_several_labels_with_an_offset_and_no_names(tmp_path, capsys):
    labels = [[1, 3], [2], [3]]
    files = write_records(tmp_path / "a", map(record, range(3), labels))
    data = {"input_path": files, "allow_overlap": True, "is_multilabel": True, "params": {"label_offset": -1}}
    changes = json.dumps({"task": {"train_data": data, "validation_data": {"input_path": files}}})
    _, model = untrained(tmp_path / "run", "test_linear", changes)
    rows, *_ = predict(capsys, tmp_path / "run", tmp_path / "a.csv", "--validation")
    chances = expit(logits_of(model, range(3)))
    assert [row["true_class"] for row in rows] == ["1|3", "2", "3"]
    assert [set(row["classes"]) - {"|"} for row in rows] == [
        set(map(str, np.flatnonzero(each > 0.5) + 1)) for each in chances
    ]
    assert float(rows[0]["loss"]) == pytest.approx(
        metrics.log_loss([1, 0, 1], chances[0], normalize=False), rel=1e-4
    )


def test_a_folder_is_plain_yaml_and_an_earlier_release_s_has_class_numbers(trained, tmp_path):
    assert yaml.safe_load((trained[0] / "params.yaml").read_text())["task"]["model"]["num_classes"] == 3
    assert read_description(str(trained[0])).params["output_size"] == [8, 8]

    config = configuration.load("wide_and_deep", [], "task.model.num_ids=5,task.model.num_fields=2")
    for old, experiment in (("clicks", config), ("own", linear())):
        shutil.copytree(trained[0], tmp_path / old, ignore=shutil.ignore_patterns("model.json"))
        train_utils.serialize_config(experiment, str(tmp_path / old))
    assert "!!python/tuple" in (tmp_path / "own/params.yaml").read_text()
    with pytest.raises(ValueError, match="Pass the --experiment"):
        open_model(Request(model_dir=f"{tmp_path}/own", output=""))
    predictor, _ = open_model(Request(model_dir=f"{tmp_path}/own", output="", experiment="test_linear"))
    assert list(predictor.folder_classes()) == ["0", "1", "2"]
    predictor, weights = open_model(Request(model_dir=f"{tmp_path}/clicks", output=""))
    assert predictor.description.params == {"num_ids": 5, "num_fields": 2}
    with pytest.raises(oi.DataError, match="is of another model"):
        weights.restore()


def test_a_continued_run_keeps_its_names_and_refuses_new_ones(trained, tmp_path):
    folder = str(shutil.copytree(trained[0], tmp_path / "run"))

    def task_on(path):
        return Linear(linear().task.replace(train_data={"input_path": str(path)}))

    def names_after(task):
        describe(task, folder, "test_linear", [])
        return list(read_description(folder).classes.values())

    bare = task_on(write_records(tmp_path / "bare", [record(0, 0)]))
    refuse_other_classes(bare, folder)
    assert names_after(bare) == CLASSES
    twice = write_records(tmp_path / "b", [record(n, n, image__class__text=b"crane") for n in range(2)])
    with pytest.raises(ValueError, match="learned class 0 as '=cat', and it is now 'crane'"):
        refuse_other_classes(task_on(twice), folder)
    assert names_after(task_on(twice)) == ["crane", "crane (1)"]


def test_tfds_gives_its_class_names(tmp_path):
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=CLASSES)}
    )
    splits = {"train": [(n, {"image": pixels(n), "label": n}) for n in range(2)]}
    tfds.dataset_builders.store_as_tfds_dataset(
        "named_pets", "1.0.0", features, splits, data_dir=str(tmp_path), disable_shuffling=True
    )
    data = {"tfds_name": "named_pets", "tfds_split": "train", "tfds_data_dir": str(tmp_path)}
    describe(Linear(linear().task.replace(train_data=data)), f"{tmp_path}/run", "test_linear", [])
    assert read_description(f"{tmp_path}/run").classes == dict(enumerate(CLASSES))


def test_a_moving_average_takes_the_place_of_the_weights_as_in_validation(tmp_path):
    config = linear()
    config.trainer.optimizer_config.override({"ema": {"average_decay": 0.9}})
    model, fresh = (Linear(config.task).build_model() for _ in range(2))
    optimizer = optimization.ExponentialMovingAverage(tf_keras.optimizers.legacy.SGD())
    optimizer.shadow_copy(model)
    optimizer.get_slot(model.weights[1], "average").assign([1, 2, 3])
    path = tf.train.Checkpoint(model=model, optimizer=optimizer).write(f"{tmp_path}/best")
    Weights(fresh, config, path).restore()
    assert fresh.get_weights()[1].tolist() == [1, 2, 3]


def test_a_list_keeps_its_order_and_its_rows_need_no_label(tmp_path):
    write_files(
        tmp_path,
        {
            "c.jpg": JPEG,
            "b.jpg": JPEG,
            "a.jpg": JPEG,
            "l.csv": "path;label\nc.jpg;dog\nb.jpg;\nx.jpg;dog\na.jpg;cat\n",
        },
    )
    listed = photos.in_list(f"{tmp_path}/l.csv", ["cat", "dog"], report := Report())
    assert [(each.name, each.labels) for each in listed] == [
        ("c.jpg", ("dog",)),
        ("b.jpg", None),
        ("a.jpg", ("cat",)),
    ]
    assert ["line 4: there is no file" in each.text() for each in report.left_out] == [True]


@pytest.mark.parametrize(
    ("table", "trained_on", "expected"),
    [
        ("path,patient,age\na.jpg,P1,40", None, None),
        ("path,mask\na.jpg,a.png", None, None),
        ("path,label,kind\na.jpg,cat,dog", "kind", ("dog",)),
        ("path,label\na.jpg,cat", "kind", ("cat",)),
        ("path,patient,kind\na.jpg,P1,dog", None, "name the one that holds the labels with label_column="),
        ("path,label\na.jpg,cat\na.jpg,dog", None, "a.jpg has the labels 'cat'"),
    ],
)
def test_a_list_s_labels_are_never_dropped_quietly(tmp_path, table, trained_on, expected):
    write_files(tmp_path, {"a.jpg": JPEG, "l.csv": table})
    arguments = f"{tmp_path}/l.csv", ["cat", "dog"], Report()
    if isinstance(expected, str):
        with pytest.raises(oi.DataError, match=expected):
            photos.in_list(*arguments, trained_on=trained_on)
    else:
        assert photos.in_list(*arguments, trained_on=trained_on)[0].labels == expected


def test_only_the_columns_that_are_used_are_logged(tmp_path, caplog):
    write_files(tmp_path, {"a.jpg": JPEG, "l.csv": "path,label\na.jpg,cat"})
    with caplog.at_level("INFO", "official_inputs"):
        photos.in_list(f"{tmp_path}/l.csv", ["cat"], Report())
    assert caplog.messages == ["Taking the paths from the column 'path', and the labels from 'label'."]


def test_folders_that_are_no_classes_are_no_labels(tmp_path):
    write_files(tmp_path, {"train/a.jpg": JPEG, "test/2024/b.jpg": JPEG})
    listed = photos.in_folder(str(tmp_path), CLASSES, Report())
    assert [(each.name, each.labels) for each in listed] == [
        ("test/2024/b.jpg", None),
        ("train/a.jpg", None),
    ]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+a", "-1+2", "@a", "\t1", "\r=1", " =1")),
        ("-1", "-1"),
        ("a=\nb", "a=\nb"),
        ("\udcff", "\\udcff"),
    ],
)
def test_no_cell_is_a_formula(tmp_path, value, cell):
    with csv_file(f"{tmp_path}/a.csv", ["a"]) as add:
        add([value])
    assert rows_of(tmp_path / "a.csv") == [{"a": cell}]


@pytest.mark.parametrize(
    ("command", "changes", "message"),
    [
        ("predict --output=o", {}, "Name the input, or give --validation"),
        ("predict a.jpg --output=a.jpg --overwrite", {}, "which is an input"),
        ("predict *.jpg --output=a.jpg --overwrite", {}, "which is an input"),
        ("predict a.jpg --output=run/checkpoint", {}, "which is an input"),
        ("predict a.jpg --output=run", {}, "--output=run is a folder"),
        ("predict a.jpg --output=o --sheet=a.jpg", {}, "must end in .png"),
        ("predict a.jpg --output=o --top_k=4", {}, "more than the model's 3 classes"),
        ("predict a.jpg --output=o --min_score=0", {}, "--min_score would be ignored"),
        ("predict a.jpg --output=o --images=run", {}, "--images goes with a file that lists images"),
        (
            "predict a.jpg --output=o --class_names=names.txt",
            {},
            "names class 3, but the model's go from 0 to 2",
        ),
        ("predict a.jpg --output=o --checkpoint=none", {}, "There is no checkpoint at none"),
        ("predict --validation --output=o", {}, "finds no single source"),
        ("predict a.jpg --output=o", {"version": 3}, "has version 3"),
        ("predict a.jpg --output=o", {"classes": {"a": "b"}}, "remove it to predict with class numbers"),
        ("predict a.jpg --output=o", {"experiment": "mine"}, "It was trained with --import=mine.py"),
        ("predict a.jpg --output=o", {"parser": None}, "holds another kind of model"),
        ("predict a.jpg --output=names.txt", {}, "is a file that predict didn't write"),
        ("predict a.jpg --output=o.png --sheet=./o.png", {}, "takes the place of --output"),
        ("export --format=model --output=run --overwrite", {}, "which is an input"),
        ("export --format=model --output=. --overwrite", {}, "which is an input"),
        ("export --format=model --output=site", {}, "that export didn't write"),
        ("export --format=model --output=o --num_replicas=2", {}, "--num_replicas is for a pipeline"),
        ("export --output=o --checkpoint=a", {}, "--checkpoint goes with --format=model"),
    ],
)
def test_a_mistake_ends_in_one_message(trained, tmp_path, capsys, monkeypatch, command, changes, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained[0], "run")
    description = json.loads((tmp_path / "run/model.json").read_text()) | changes
    files = {"a.jpg": JPEG, "names.txt": "a\nb\nc\nd", "site/assets/a.css": ""}
    write_files(tmp_path, files | {"run/model.json": json.dumps(description)})
    status, out, err = run_here(capsys, *command.split(), "--model_dir=run")
    assert (bool(status), out, (tmp_path / "o").exists()) == (True, "", False)
    assert message in err.splitlines()[-1]
