import csv
import json

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.core import base_trainer, config_definitions
from official.vision.dataloaders.tfds_segmentation_decoders import CityScapesDecorder
from PIL import Image
from sklearn.metrics import jaccard_score, log_loss

import official_inputs as oi
from official_inputs.garden.experiments.small_segmentation import small_segmentation
from official_inputs.garden.segmentation import SegmentationTask, SegmentationTaskConfig
from official_inputs.predicting.examples import Example
from official_inputs.predicting.segmentation import mask_folder
from tests.cli.support import EAGER, run_here
from tests.image_files import write_files
from tests.masks import COLOURS, labels_of, mask_record, png
from tests.predicting.support import untrained
from tests.support import write_records

NAMES = ["ground", "red", "green", "blue"]


def by_colour(self):
    """In place of `build_model`: one that takes each pixel for the class with the nearest colour."""
    centres = (COLOURS - np.float32([123.675, 116.28, 103.53])) / np.float32([58.395, 57.12, 57.375])
    model = tf_keras.Sequential([tf_keras.layers.Conv2D(4, 1, input_shape=[None, None, 3])])
    model.set_weights([2 * centres.T[None, None], -(centres**2).sum(1)])
    return model


def test_evaluation_counts_every_pixel_once():
    # The images show other labels than the masks have, and none has blue.
    true, shown = (np.stack([labels_of(n + first, 6, 8) % 3 for n in range(5)]) for first in (0, 1))
    true[:, 0] = 255
    config = SegmentationTaskConfig()
    config.override({"model": {"num_classes": 4, "input_size": [6, 8, 3]}})
    task, model = SegmentationTask(config), by_colour(None)
    model.set_weights([each / 20 for each in model.get_weights()])
    parse = oi.make_parser("segmentation", task._options(config.validation_data), "eval").each
    rows = [parse(mask_record(true[n], image__encoded=png(COLOURS[shown[n]]))) for n in (0, 1, 2, 3, 4, 4)]
    images, labels = tf.nest.map_structure(lambda *each: tf.stack(each), *rows)
    padded = tf.data.Dataset.from_tensor_slices((images, labels, [1.0] * 5 + [0.0])).batch(3, True)
    task.build_inputs = lambda *_, **__: padded
    experiment = config_definitions.ExperimentConfig(task=config)
    experiment.trainer.eval_tf_function = False
    trainer = base_trainer.Trainer(experiment, task, model, tf_keras.optimizers.SGD(), train=False)
    first = trainer.evaluate(tf.constant(1))
    assert "image/validation_outputs/0" in first
    whole = trainer.evaluate(tf.constant(2))
    counted = true[:, 1:].ravel(), shown[:, 1:].ravel()
    assert whole["mean_iou"] == pytest.approx(jaccard_score(*counted, average="macro"))
    assert [whole[f"iou/{n}"] for n in range(3)] == pytest.approx(jaccard_score(*counted, average=None))
    assert "iou/3" not in whole
    chances = tf.nn.softmax(model(images[:5, 1:])).numpy().reshape(-1, 4)
    loss = log_loss(counted[0], chances, labels=range(4))
    assert float(whole["validation_loss"]) == pytest.approx(loss, rel=1e-4)


def test_cityscapes_of_tfds_gets_model_gardens_labels():
    ids = np.arange(34, dtype=np.uint8).reshape(2, 17, 1)
    theirs = CityScapesDecorder().decode(
        {"segmentation_label": tf.cast(ids, tf.uint8), "image_left": np.tile(ids, 3)}
    )
    config = SegmentationTaskConfig()
    config.override(
        {
            "model": {"num_classes": 19},
            "validation_data": {"tfds_name": "cityscapes/semantic_segmentation", "output_size": [2, 17]},
        }
    )
    parser = oi.make_parser("segmentation", SegmentationTask(config)._options(config.validation_data), "eval")
    _, labels = parser.each(mask_record(ids[..., 0]))
    np.testing.assert_array_equal(
        labels["masks"], tf.io.decode_png(theirs["image/segmentation/class/encoded"])
    )


def test_small_segmentation_finds_its_size_and_classes(tmp_path):
    masks = [np.full((300, 600), label, np.uint8) for label in (0, 255, 6)]
    config = small_segmentation()
    config.task.train_data.override(
        {"input_path": write_records(tmp_path / "a", map(mask_record, masks)), "holdout": 1}
    )
    config.prepare(str(tmp_path))
    assert (config.task.model.num_classes, config.task.model.input_size) == (7, [96, 176, 3])
    assert SegmentationTask(config.task).build_model().count_params() < 500_000


def test_a_folder_of_masks_is_scored_by_the_values_of_training(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SegmentationTask, "build_model", by_colour)
    # The new mask lacks the first colour, so by itself it would number its classes otherwise.
    for folder, mask in (("old", labels_of(0, 90, 200)), ("new", np.maximum(labels_of(1, 90, 200), 1))):
        reds = png(np.uint8((10 + 50 * mask)[..., None] * [1, 0, 0]))
        write_files(tmp_path / folder, {"images/a.png": png(COLOURS[mask]), "masks/a.png": reds})
    data = "task.train_data.input_path=old,task.validation_data.input_path=new"
    untrained("run", "small_segmentation", f"{data},task.model.num_classes={len(NAMES)}")
    status, out, err = run_here(capsys, "predict", "new", "--model_dir=run", "--output=out")
    assert status == 0, err
    assert float(out.partition("Pixel accuracy: ")[2].split()[0]) > 0.95


def test_from_records_to_masks_of_the_stored_size(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SegmentationTask, "build_model", by_colour)
    masks = [labels_of(n, *size) for n, size in enumerate([(90, 200), (150, 100), (33, 47)])]
    records = [mask_record(mask, image__filename=b"day/%d.jpg" % n) for n, mask in enumerate(masks)]
    write_records(tmp_path / "d-00000-of-00001", records)
    (tmp_path / "d_classes.txt").write_text("\n".join(NAMES))
    settings = "task.validation_data.centered_crop=true,task.train_data.global_batch_size=2"
    settings += ",task.validation_data.allow_overlap=true"
    override = f"--params_override={EAGER},trainer.train_steps=1,{settings}"
    data = ["--train_data=d-*", "--validation_data=d-*", "--model_dir=run", "--mode=train"]
    status, out, err = run_here(capsys, "train", "--experiment=small_segmentation", *data, override)
    assert status == 0, err
    assert json.loads((tmp_path / "run/model.json").read_text())["classes"]["2"] == "green"

    status, out, err = run_here(capsys, "predict", "d-*", "--model_dir=run", "--output=out", "--sheet=s.png")
    assert status == 0, err
    found = [np.asarray(Image.open(f"out/day/{n}.png")) for n in range(3)]
    assert [each.shape for each in found] == [each.shape for each in masks]
    iou = jaccard_score(
        *(np.concatenate([x.ravel() for x in each]) for each in (masks, found)), average="macro"
    )
    assert iou > 0.93
    assert f"Mean IoU: {iou:.4f}" in out

    # A killed run's scratch folder and lock are in the way of no rerun, and neither are earlier masks.
    leftover = f"out/.out.{'0' * 32}"
    others = {"e_classes.txt": "\n".join(NAMES[::-1]), f"{leftover}/new/a.png": "", f"{leftover}.lock": ""}
    write_files(tmp_path, others)
    write_records(tmp_path / "e-00000-of-00001", records[:1])
    out = run_here(capsys, "predict", "e-*", "--model_dir=run", "--output=out", "--sheet=out/s.png")[1]
    assert "No scores: label 0 is 'blue' in the input's masks, and 'ground' in the model" in out
    left = {path.name for path in (tmp_path / "out").rglob("*")}
    assert left == {"day", "0.png", "s.png", "masks.csv", "classes.csv"}

    assert run_here(capsys, "export", "--format=model", "--model_dir=run", "--output=served")[0] == 0
    served = tf.saved_model.load("served").signatures["serving_default"]
    answers = served(encoded=tf.constant([png(COLOURS[mask]) for mask in masks]))["mask_bytes"]
    np.testing.assert_equal([tf.io.decode_png(each).numpy()[..., 0] for each in answers], found)


def test_masks_get_names_of_their_own_inside_the_folder(tmp_path):
    names = {
        "in/a.jpg": "a.png",
        "in/A.webp": "A-2.png",
        "../../up.jpg": "up.png",
        "/top\\b.c.jpg": "top/b.c.png",
        "a.png/c": "a_png/c.png",
        "..": "5.png",
        "data/d, record 7": "d-7.png",
    }
    with mask_folder(str(tmp_path), {0: "ground"}, within="in/", scored=False) as add:
        for number, name in enumerate(names):
            add(Example(name, number, place=("data/d", 7)), b"mask")
    with open(tmp_path / "masks.csv", newline="") as file:
        assert dict(list(csv.reader(file))[1:]) == names
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {*names.values(), "masks.csv", "classes.csv"}
