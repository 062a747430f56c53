"""`predict` and `export --format=model` for detection."""

import dataclasses
import json
import re

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.core import exp_factory, task_factory
from PIL import Image, ImageDraw
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import official_inputs as oi
from official_inputs.garden.experiments.small_retinanet import small_retinanet
from official_inputs.predicting import detection
from official_inputs.predicting.examples import Example
from tests.cli.support import run_here
from tests.image_files import write_files
from tests.predicting.support import untrained
from tests.support import encode, example

# By image id: its size, and the category and box of its one rectangle.
SCENES = {
    70: ((256, 128), 0, [40, 20, 100, 60]),
    9: ((64, 96), 1, [10, 30, 40, 50]),
    5: ((80, 80), None, None),
}


class Finder(tf_keras.Model):
    """Finds the box around red or green pixels, in the pixels of the image that it gets."""

    def __init__(self):
        super().__init__()
        self.least = tf.Variable(0.2)

    def call(self, images, anchor_boxes, image_shape, training):
        is_lit = tf.reduce_max(images[..., :2], -1) > self.least
        spans = [tf.cast(tf.reduce_any(is_lit, axis), tf.float32) for axis in (2, 1)]
        starts = tf.stack([tf.cast(tf.argmax(each, 1), tf.float32) for each in spans], 1)
        sizes = tf.stack([tf.reduce_sum(each, 1) for each in spans], 1)
        return {
            "detection_boxes": tf.concat([starts, starts + sizes], 1)[:, None],
            "detection_classes": 1 + tf.argmax(tf.reduce_max(images[..., :2], [1, 2]), 1)[:, None],
            "detection_scores": 0.9 * tf.ones_like(sizes[:, :1]),
            "detection_masks": tf.ones([tf.shape(images)[0], 1, 28, 28]),
            "num_detections": tf.sign(sizes[:, 0]),
        }


@dataclasses.dataclass
class FinderConfig(oi.garden.RetinaNetTaskConfig):
    pass


@task_factory.register_task_cls(FinderConfig)
class FinderTask(oi.garden.RetinaNetTask):
    def build_model(self):
        return Finder()


@exp_factory.register_config_factory("test_finder")
def finder():
    config = small_retinanet()
    config.task = FinderConfig(config.task.as_dict())
    config.task.model.num_classes = 3
    return config


def coco_file(ids):
    """`ids` are those of red and of green."""
    return {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": w, "height": h} for n, ((w, h), *_) in SCENES.items()
        ],
        "categories": [{"id": ids[0], "name": "red"}, {"id": ids[1], "name": "green"}],
        "annotations": [
            {"id": n, "image_id": n, "category_id": ids[kind], "bbox": box, "area": 2000, "iscrowd": 0}
            for n, (_, kind, box) in SCENES.items()
            if box
        ],
    }


def drawn(size, kind, box):
    image = Image.new("RGB", size)
    if box:
        ImageDraw.Draw(image).rectangle(
            [*box[:2], box[0] + box[2] - 1, box[1] + box[3] - 1], ("red", "lime")[kind]
        )
    return encode(image, "PNG")


def test_results_are_in_the_image_s_pixels_and_the_user_s_ids(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = {f"{n}.png": drawn(*scene) for n, scene in SCENES.items()}
    write_files(tmp_path / "photos", photos)
    write_files(
        tmp_path, {"train.json": json.dumps(coco_file([0, 1])), "test.json": json.dumps(coco_file([8, 3]))}
    )
    assert (
        run_here(capsys, "convert", "coco", "--annotations=train.json", "--images=photos", "--output=data/a")[
            0
        ]
        == 0
    )
    untrained("run", "test_finder", f"task.train_data.input_path={tmp_path}/data/a-*")

    def predict(truth, *arguments):
        status, out, err = run_here(capsys, "predict", *arguments, "--model_dir=run", "--output=found.json")
        assert status == 0, err
        scoring = COCOeval(truth := COCO(truth), truth.loadRes("found.json"), "bbox")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1)
        return json.loads((tmp_path / "found.json").read_text()), out

    found, out = predict("test.json", "test.json", "--images=photos", "--sheet=a.png")
    assert [(each["file_name"], each["category_name"]) for each in found] == [
        ("70.png", "red"),
        ("9.png", "green"),
    ]
    assert re.findall(r"^(\w+) +1 +1.0000 +1.0000$", out, re.MULTILINE) == ["red", "green"]
    assert "Found 2 objects, and none in 1 image" in out
    assert "The score is below" not in out
    assert found[0]["segmentation"]["size"] == [128, 256]
    np.testing.assert_allclose(rle.toBbox(found[0]["segmentation"]), SCENES[70][2], atol=4)

    write_files(tmp_path, {"blue.json": json.dumps(coco_file([8, 3])).replace("green", "blue")})
    common = "predict", "blue.json", "--images=photos", "--model_dir=run", "--output=found.json"
    out = run_here(capsys, *common)[1]
    assert re.findall(r"^(\w+) +(\d) +(\S+) +(\S+)$", out, re.MULTILINE) == [
        ("red", "1", "1.0000", "1.0000"),
        ("green", "0", "0.0000", "-"),
        ("blue", "1", "-", "0.0000"),
    ]
    assert "which is an input" in run_here(capsys, *common, "--sheet=photos/9.png", "--overwrite")[2]

    monkeypatch.setattr("official_inputs.predicting.detection._SURE", 0.95)
    found, out = predict("train.json", "photos")
    assert "The score is below 0.95 for 2 of them. Those are written, but not drawn." in out

    assert run_here(capsys, "export", "--format=model", "--model_dir=run", "--output=model")[0] == 0
    served = tf.saved_model.load("model").signatures["serving_default"](tf.constant(list(photos.values())))
    assert served["detection_classes"].numpy().tolist() == [[0], [1], [-1]]
    assert served["detection_class_names"].numpy().tolist() == [[b"red"], [b"green"], [b""]]
    for entry, (top, left, bottom, right) in zip(
        found, served["detection_boxes"][:2, 0].numpy(), strict=True
    ):
        assert entry["bbox"] == pytest.approx([left, top, right - left, bottom - top])


def test_crowds_and_difficult_objects_are_not_missed():
    edges = {f"image__object__bbox__{edge}": [0.5] * 3 for edge in ("xmin", "ymin", "xmax", "ymax")}
    marks = {"image__object__is_crowd": [1, 0, 0], "image__object__difficult": [0, 1, 0]}
    record = example(image__object__class__label=[1, 2, 3], **edges, **marks)
    truth = detection.truth_of(
        Example("a", 0, record, place=("a", 0)), np.array([10, 10]), lambda name, label: label
    )
    assert detection.paired(truth, np.zeros([0, 4]), []) == [(3, None)]


def test_detections_are_paired_with_objects_of_their_own_class_first():
    def boxes(*lefts):  # By columns, as indexing leaves them.
        return np.asfortranarray([[left, 0, 10, 10] for left in lefts], float).reshape(-1, 4)

    truth = detection.Truth(boxes(0, 20, 40, 60), [1, 2, 3, 1], [False, False, False, True])
    pairs = detection.paired(truth, boxes(0, 1, 20, 44, 60), [2, 1, 3, 3, 1])
    assert pairs == [(1, 1), (2, 3), (None, 2), (None, 3), (3, None)]
    assert detection.paired(truth, boxes(), []) == [(1, None), (2, None), (3, None)]
    assert detection.paired(detection.Truth(boxes(), [], []), boxes(0), [1]) == [(None, 1)]
