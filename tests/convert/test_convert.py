import json
import os
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import official_inputs as oi
from official_inputs.parsers.vision.label_maps import read_label_map
from tests.cli.support import run_here
from tests.support import joined, picture, steps

SQUARE = np.zeros((48, 64), np.uint8, order="F")
SQUARE[10:20, 5:25] = 1


@pytest.fixture
def coco(tmp_path):
    """Five images, of which the last has no object, with each form of mask."""
    runs = rle.encode(SQUARE)
    masks = [
        [[5, 10, 25, 10, 25, 20, 5, 20]],
        runs | {"counts": runs["counts"].decode()},
        {"size": [48, 64], "counts": [250, *[10, 38] * 19, 10, 1900]},
    ]
    document = {
        "info": {},
        "categories": [{"id": 1, "name": "cat"}, {"id": 4, "name": 'é "x"'}],
        "images": [],
        "annotations": [],
    }
    for n in range(5):
        picture(n).save(tmp_path / f"{n}.jpg")
        document["images"].append({"id": 10 * n + 3, "file_name": f"{n}.jpg", "height": 48, "width": 64})
    for n in range(7):
        entry = {
            "id": n + 1,
            "image_id": 10 * (n % 4) + 3,
            "category_id": 1 + 3 * (n // 4),
            "bbox": [5, 10, 20, 10 + n],
        }
        document["annotations"].append(
            entry | {"area": 200, "iscrowd": int(n == 2), "segmentation": masks[n % 3]}
        )
    return document


@pytest.fixture
def convert(tmp_path, capsys):
    def run(document, *flags, encoding="utf-8"):
        (tmp_path / "a.json").write_text(json.dumps(document, ensure_ascii=False), encoding)
        places = f"--annotations={tmp_path}/a.json", f"--images={tmp_path}", f"--output={tmp_path}/out/train"
        return run_here(capsys, "convert", "coco", *places, *flags)

    return run


def decoded(folder, **options):
    return [
        tf.nest.map_structure(np.asarray, TfExampleDecoder(**options).decode(record))
        for record in oi.TFRecords(folder)
    ]


def test_model_garden_reads_the_result(tmp_path, coco, convert):
    status, out, _ = convert(coco, "--num_shards=2")
    assert (status, "Wrote 5 images with 7 objects" in out, "num_classes=5" in out) == (0, True, True)
    assert read_label_map(tmp_path / "out/train_label_map.pbtxt") == {"cat": 1, 'é "x"': 4}
    records = decoded(f"{tmp_path}/out/train@2", include_mask=True)
    assert [each["groundtruth_classes"].tolist() for each in records] == [[1, 4]] * 3 + [[1], []]
    assert records[2]["groundtruth_is_crowd"].tolist() == [True, False]
    np.testing.assert_allclose(
        records[0]["groundtruth_boxes"][0] * [48, 64, 48, 64], [10, 5, 20, 25], atol=1e-4
    )
    assert all((mask == SQUARE).all() for each in records for mask in each["groundtruth_instance_masks"])


@pytest.mark.parametrize("hosts", [1, 3])
def test_ground_truth_as_predictions_scores_1(tmp_path, coco, convert, hosts):
    convert(coco)
    fn = oi.InputFn(
        tmp_path / "out", "detection", "eval", 6, params={"output_size": 100, "box_format": "xywh"}
    )
    labels = joined([joined(step) for step in steps(fn, hosts)])[1]
    results = [
        {"image_id": int(labels["source_id"][n]), "category_id": int(labels["classes"][n, k]), "score": 1.0}
        | {"bbox": (labels["boxes"][n, k] / np.tile(labels["image_info"][n, 2, ::-1], 2)).tolist()}
        for n, k in np.argwhere(labels["classes"] > 0)
    ]
    truth = COCO(tmp_path / "a.json")
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_other_tools_forms_give_the_same_records(tmp_path, coco, convert):
    convert(coco)
    expected = list(oi.TFRecords(tmp_path / "out"))
    for entry in coco["categories"]:
        entry["id"] -= 1
        entry["name"] = unicodedata.normalize("NFD", entry["name"]).replace(" ", "\xa0") + " "
    for entry in coco["annotations"]:
        entry |= {
            "category_id": str(entry["category_id"] - 1),
            "image_id": float(entry["image_id"]),
            "bbox": list(map(str, entry["bbox"])),
        }
    assert convert(coco, "--overwrite", encoding="utf-16")[0] == 0
    assert list(oi.TFRecords(tmp_path / "out")) == expected


def test_what_is_left_out_is_listed_by_file(tmp_path, coco, convert):
    os.remove(tmp_path / "3.jpg")
    coco["annotations"][0]["bbox"][2] = 0
    coco["annotations"][1]["category_id"] = 2
    coco["annotations"][2]["image_id"] = 99
    coco["annotations"][4]["segmentation"] = []
    coco["annotations"][5]["segmentation"] = [[0, 0, 1e12, 0, 5, float("nan")]]
    coco["images"][4]["width"] = 640
    lines = convert(coco)[1]
    for expected in (
        "0.jpg: annotation 1: its box is empty",
        "1.jpg: annotation 2: no category has the id 2",
        "a.json: annotation 3: no image has the id 99",
        "3.jpg: annotation 4: [Errno 2]",
        "0.jpg: the mask of annotation 5",
        "1.jpg: the mask of annotation 6: its polygon has a point that is NaN",
        "4.jpg: the image: the annotations are for a size of (640, 48)",
        "Wrote 3 images with 3 objects",
    ):
        assert expected in lines


def test_a_turned_photo_is_stored_as_it_was_annotated(tmp_path, coco, convert):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0).rotate(90, expand=True).save(tmp_path / "0.jpg", exif=exif, quality=98)
    convert(coco)
    assert np.abs(decoded(tmp_path / "out")[0]["image"] - np.asarray(picture(0), int)).mean() < 3


def test_output_is_whole_and_is_replaced_only_when_asked(tmp_path, coco, convert):
    convert(coco, "--num_shards=3")
    before = sorted(os.listdir(tmp_path / "out"))
    assert "Pass --overwrite" in convert(coco)[2]
    broken = coco | {"images": [{"id": 3, "file_name": "none.jpg"}]}
    assert "No image could be converted" in convert(broken, "--overwrite")[2]
    assert sorted(os.listdir(tmp_path / "out")) == before
    convert(coco, "--overwrite")
    assert sorted(os.listdir(tmp_path / "out")) == ["train-00000-of-00001.tfrecord", "train_label_map.pbtxt"]


VOC = """<annotation><filename>old name.jpg</filename><size><width>{}</width><height>48</height></size>
<object><name> zebra </name><difficult>1</difficult><part><name>head</name></part>
  <bndbox><xmin>16</xmin><ymin>12.0</ymin><xmax>70</xmax><ymax>24</ymax></bndbox></object>
<object><name>ant</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>32</xmax><ymax>48</ymax></bndbox></object>
<object><name>ant</name><bndbox><xmin>1,5</xmin></bndbox></object></annotation>"""


def test_voc(tmp_path, capsys):
    for name, width in (("a", 64), ("b", 0)):
        picture(0).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.xml").write_text(VOC.format(width), "utf-8-sig")
    command = [
        "convert",
        "voc",
        f"--annotations={tmp_path}",
        f"--images={tmp_path}",
        f"--output={tmp_path}/out/voc",
    ]
    assert "b.xml: object 3: its <xmin> is '1,5', which is no number" in run_here(capsys, *command)[1]
    for record in decoded(tmp_path / "out"):
        assert record["groundtruth_classes"].tolist() == [2, 1]
        assert record["groundtruth_boxes"].tolist() == [[0.25, 0.25, 0.5, 1], [0, 0, 1, 0.5]]
    features = tf.train.Example.FromString(oi.TFRecords(tmp_path / "out")[0]).features.feature
    assert features["image/object/difficult"].int64_list.value == [1, 0]

    (tmp_path / "map.csv").write_text("5,zebra\n")
    out = run_here(capsys, *command, "--overwrite", f"--label_map={tmp_path}/map.csv")[1]
    assert "a.xml: object 2: its class 'ant' is not in the label map" in out
    assert decoded(tmp_path / "out")[0]["groundtruth_classes"].tolist() == [5]


def test_boxes_in_other_units_are_not_kept_silently(coco, convert):
    coco["annotations"][0]["bbox"] = [20, 20, 300, 300]
    assert "annotation 1: its box is empty, inverted or outside the image" in convert(coco)[1]
    for entry in coco["annotations"]:
        entry["bbox"] = [0.1, 0.1, 0.5, 0.5]
    assert "they have to be in pixels" in convert(coco, "--overwrite")[2]


def test_a_name_that_two_categories_have_goes_to_the_one_in_use(tmp_path, coco, convert):
    coco["categories"] = [{"id": 0, "name": "fish"}, {"id": 1, "name": "fish"}, {"id": 4, "name": "crab"}]
    convert(coco)
    assert read_label_map(tmp_path / "out/train_label_map.pbtxt") == {"fish (1)": 1, "fish": 2, "crab": 5}
