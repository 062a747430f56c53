import io
import json
import os
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import official_inputs as oi
from official_inputs.formats import coco as coco_format
from official_inputs.formats import shapes as coco_shapes
from official_inputs.garden import coco_truth
from official_inputs.info.label_maps import read_label_map
from tests.cli.support import run_here
from tests.convert.support import boxes, decoded, stored, write_files
from tests.support import encode, joined, picture, steps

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


def test_model_garden_reads_the_result(tmp_path, coco, convert):
    status, out, _ = convert(coco, "--num_shards=2")
    assert (status, "Wrote 5 images" in out, "7 objects" in out, "num_classes=5" in out) == (0, *[True] * 3)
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
    assert "3 of its 6 objects can't be used" in convert(coco)[2]
    lines = "".join(convert(coco, "--max_left_out=1")[1:])
    for expected in (
        "0.jpg: annotation 1: its box is empty",
        "1.jpg: annotation 2: no category has the id 2",
        "a.json: annotation 3: no image has the id 99",
        "3.jpg: there is no file",
        "1 annotation with no polygon, such as in 0.jpg",
        "1.jpg: the mask of annotation 6: its polygon has a point that is NaN",
        "4.jpg: the annotations are for a size of (640, 48)",
        "Wrote 3 images",
        "They have 3 objects",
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
    assert "it has no image that can be used" in convert(broken, "--overwrite")[2]
    assert sorted(os.listdir(tmp_path / "out")) == before
    convert(coco, "--overwrite")
    assert sorted(os.listdir(tmp_path / "out")) == [
        "train-00000-of-00001.tfrecord",
        "train_info.json",
        "train_label_map.pbtxt",
    ]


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


def only(coco, *annotations, images=1):
    """`coco` with its first images, and with these annotations on the first."""
    entries = [{"id": n, "image_id": 3, "category_id": 1} | each for n, each in enumerate(annotations, 1)]
    return coco | {"images": coco["images"][:images], "annotations": entries}


BOX = {"bbox": [5, 10, 20, 10]}
POLYGON = [[5, 10, 25, 10, 25, 20, 5, 20]]


def test_masks_are_those_of_pycocotools():
    random = np.random.default_rng(0)
    for share in (0, 0.001, 0.03, 0.5, 0.999, 1):
        mask = np.asfortranarray(random.random((90, 70)) < share, np.uint8)
        runs = rle.encode(mask)
        runs["counts"] = runs["counts"].decode()
        np.testing.assert_array_equal(coco_shapes.mask_of(runs, 90, 70), mask)
        if mask.any():
            left, top, width, height = rle.toBbox(runs)
            assert coco_shapes.box_around(runs) == (left, top, left + width, top + height)


def test_runs_that_do_not_fill_the_image_are_named(tmp_path, coco, convert):
    short = rle.encode(SQUARE[:, :30])["counts"].decode()
    causes = {
        "its runs cover 8 pixels, and its size [48, 64] has 3,072": [5, 3],
        "its runs cover 1,440 pixels": short,
        "its runs cover 4,000 pixels": [4000],
        "one of its runs is negative": [3073, -1],
        "its counts hold '~'": "~",
        "its counts null is not a list": None,
    }
    masks = (BOX | {"segmentation": {"size": [48, 64], "counts": counts}} for counts in causes.values())
    out = convert(only(coco, *masks))[1]
    for number, cause in enumerate(causes, 1):
        assert f"the mask of annotation {number}: {cause}" in out
    assert stored(tmp_path / "out", "object/mask") == [[b""] * len(causes)]


def test_a_turned_box_becomes_the_box_around_it(tmp_path, coco, convert):
    picture(0, 100, 100).save(tmp_path / "0.jpg")
    coco["images"][0] |= {"height": 100, "width": 100}
    bar, outline = [10, 45, 80, 10], [[10, 45, 90, 45, 90, 55, 10, 55]]
    turned = [{"bbox": bar, "attributes": {"rotation": degrees}} for degrees in (90, "30", 180)]
    triangle = {"segmentation": [[10, 45, 90, 50, 30, 55]]}  # Already as it lies.
    document = only(
        coco,
        *turned,
        turned[0] | {"segmentation": outline},
        turned[1] | triangle,
        BOX | {"angle": 1, "attributes": {"rotation": "left"}},
    )
    assert "annotation 6: it has an angle of 1, whose unit isn't known" in convert(document)[2]
    err = convert(document, "--angles=ignore")[2]
    assert "3 annotations with a rotation got the upright box" in err
    expected = [[45, 10, 10, 80], [12.86, 25.67, 74.28, 48.66], bar, [45, 10, 10, 80], bar, BOX["bbox"]]
    np.testing.assert_allclose(boxes(decoded(tmp_path / "out")[0]), expected, atol=0.01)
    assert Image.open(io.BytesIO(stored(tmp_path / "out", "object/mask")[0][3])).getbbox() == (45, 10, 55, 90)
    truth = coco_truth.from_file(tmp_path / "a.json")["annotations"]
    np.testing.assert_allclose([each["bbox"] for each in truth], expected, atol=0.01)


@pytest.mark.parametrize(
    ("turn", "unit"), [({"rotation": 90}, "degrees"), ({"angle": -np.pi / 2}, "radians")]
)
def test_an_angle_in_a_given_unit_turns_the_box(tmp_path, coco, convert, turn, unit):
    convert(only(coco, BOX | turn), f"--angles={unit}")
    assert boxes(decoded(tmp_path / "out")[0]) == [[10, 5, 10, 20]]


def test_a_shape_with_no_box_gets_the_box_around_it(tmp_path, coco, convert):
    runs = coco["annotations"][1]["segmentation"]
    shapes = [{"segmentation": POLYGON}, {"segmentation": runs, "bbox": None}]
    shapes += [{"segmentation": POLYGON[0], "bbox": bbox} for bbox in ([], [0, 0, 0, 0])]
    assert "4 annotations with no bbox got" in convert(only(coco, *shapes))[2]
    assert boxes(decoded(tmp_path / "out")[0]) == [BOX["bbox"]] * 4


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"file_name": "0.png", "segments_info": [BOX]}, "is a panoptic file"),
        ({"caption": "A cat."}, "1 of its 1 object can't be used"),
        ({"bbox": None}, "annotation 1: its bbox is null"),
        ({"bbox": [1, None, 3, 4]}, "its bbox [1, null, 3, 4] is not a list of numbers"),
        ({"bbox": [500, 500, 9, 9]}, "1 of its 1 object can't be used"),
        (BOX | {"category_id": [1]}, "[1] is not a whole number"),
    ],
)
def test_a_file_with_no_usable_annotation_fails(tmp_path, coco, convert, annotation, message):
    status, _, err = convert(only(coco, annotation))
    assert (status, message in err, list(tmp_path.glob("out/*"))) == (1, True, []), err


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"file_name": None}, "its file_name is null"),
        ("images", {"file_name": 7}, "its file_name is no text"),
        ("images", {"width": "wide"}, '"wide" is not a whole number'),
        ("categories", {"id": None}, "its id is null"),
        ("categories", {"id": float("inf")}, "Infinity is not a whole number"),
    ],
)
def test_a_broken_entry_is_named(coco, convert, section, change, message):
    coco[section][1] |= change
    err = convert(coco)[2]
    assert f"entry 2 of its {section}" in err
    assert message in err


def test_only_classes_that_the_parsers_take_are_written(tmp_path, coco, convert):
    coco["categories"] = [{"id": -1, "name": "other"}, {"id": 1, "name": " "}, {"id": 2, "name": None}]
    coco["categories"].append({"id": 2**40, "name": "hashed"})
    _, out, err = convert(only(coco, *(BOX | {"category_id": each["id"]} for each in coco["categories"])))
    assert "annotation 1: its category has the id -1" in out
    assert f"annotation 4: its category has the id {2**40}" in out
    assert "The category 1 has no name" in err
    assert read_label_map(tmp_path / "out/train_label_map.pbtxt") == {"1": 1, "2": 2}
    assert stored(tmp_path / "out", "object/class/label") == [[1, 2]]


def test_a_split_with_other_ids_takes_those_of_the_training_set(tmp_path, coco, convert):
    coco["categories"].append({"id": 0, "name": "ant"})
    convert(coco)
    del coco["categories"][-1]
    assert "Like the training set" in convert(coco, f"--output={tmp_path}/out/val")[2]
    train_map, val_map = (tmp_path / f"out/{name}_label_map.pbtxt" for name in ("train", "val"))
    assert val_map.read_text() == train_map.read_text()
    train, val = (stored(f"{tmp_path}/out/{name}-*", "object/class/label") for name in ("train", "val"))
    assert train == val == [[2, 5]] * 3 + [[2], []]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([r"C:\d\0001.jpg", r"C:\d\cam2\0001.jpg"], ["0001.jpg", "cam2/0001.jpg"]),
        (["/home/x/cam3/b.jpg", "old/cam4/b.jpg"], ["more/cam3/b.jpg", "more/cam4/b.jpg"]),
        ([r"..\..\upload\4\a.jpg", "CAM2/0001.JPEG"], ["more/a.jpg", "cam2/0001.jpg"]),
        ([r"C:\d\cam2\0001.jpg", r"C:\d\cam2\1.jpg"], ["cam2/0001.jpg"]),
        (["0001.jpg", r"C:\d\cam9\0001.jpg"], ["0001.jpg"]),
    ],
)
def test_each_entry_gets_its_own_image_or_none(tmp_path, coco, convert, names, expected):
    for seed, name in enumerate(
        ["0001.jpg", "cam2/0001.jpg", "more/a.jpg", "more/cam4/b.jpg", "more/cam3/b.jpg"]
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture(9 + seed).save(tmp_path / name)
    for image, name in zip(coco["images"], names, strict=False):
        image["file_name"] = name
    _, out, err = convert(only(coco, BOX, images=2))
    assert stored(tmp_path / "out", "encoded") == [[(tmp_path / name).read_bytes()] for name in expected]
    assert out.count("Left out") == 2 - len(expected)
    assert ("under another name or folder" in err) == (expected != ["0001.jpg"])


def test_two_entries_that_give_one_image_different_objects_are_left_out(tmp_path, coco, convert):
    coco["images"][1]["file_name"] = "./0.jpg"
    assert "0.jpg: it has different objects under the ids 3 and 13" in convert(coco)[1]
    assert stored(tmp_path / "out", "source_id") == [[b"23"], [b"33"], [b"43"]]


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
        ("{}.json", "images/{}"),
    ],
)
def test_a_folder_gives_its_splits_and_their_images(tmp_path, coco, capsys, annotations, images):
    root, photos = tmp_path / "set", [encode(picture(n)) for n in range(2)]
    for split, photo, order in zip(("train", "val"), photos, (1, -1), strict=True):
        names = [{"id": n, "name": name} for n, name in enumerate(["cat", "dog"][::order], 1)]
        document = json.dumps(only(coco, BOX) | {"categories": names})
        write_files(root, {annotations.format(split): document, f"{images.format(split)}/0.jpg": photo})
    assert coco_format.splits(str(root)) == ["train", "validation"]

    def convert(path, *flags):
        run = run_here(capsys, "convert", str(path), f"--output={tmp_path}/out/a", "--overwrite", *flags)
        return (
            run[2] if run[0] else [stored(tmp_path / "out", key) for key in ("encoded", "object/class/text")]
        )

    assert "it has the splits train" in convert(root)
    assert convert(root, "--split=validation") == [[[photos[1]]], [[b"dog"]]]
    assert convert(root / annotations.format("train")) == [[[photos[0]]], [[b"cat"]]]
    assert convert(root, "--split=all") == [[[photos[0]], [photos[1]]], [[b"cat"], [b"dog"]]]
    assert stored(tmp_path / "out", "object/class/label") == [[1], [2]]
    assert stored(tmp_path / "out", "source_id") == [[b"1"], [b"2"]]


def test_deep_json_is_refused(tmp_path, capsys):
    (tmp_path / "a.json").write_text('{"images": [{"id": ' + "[" * 200_000)
    status, _, err = run_here(capsys, "convert", "coco", f"{tmp_path}/a.json", f"--output={tmp_path}/out")
    assert (status, "levels of nesting" in err) == (1, True)


def save_turned(path, shown, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    shown.rotate({3: 180, 6: 90}[orientation], expand=True).save(path, exif=exif, quality=98)


@pytest.mark.parametrize(
    ("size", "orientation", "is_given"), [((48, 48), 6, True), ((48, 64), 6, False), ((48, 64), 3, True)]
)
def test_a_turn_that_the_size_does_not_show(tmp_path, coco, convert, size, orientation, is_given):
    save_turned(tmp_path / "0.jpg", picture(0, *size), orientation)
    coco["images"][0] |= {"height": size[0] * is_given, "width": size[1] * is_given}
    photo = Image.open(tmp_path / "0.jpg")

    def check(expected, warning, *flags):
        err = convert(only(coco, BOX, images=2), "--overwrite", *flags)[2]
        assert warning in err if warning else "EXIF data" not in err
        (example, _) = decoded(tmp_path / "out")
        assert np.abs(example["image"] - np.asarray(expected, int)).mean() < 3
        assert boxes(example) == [BOX["bbox"]]

    assert "no size shows which way it was annotated" in convert(only(coco, BOX, images=2))[2]
    check(ImageOps.exif_transpose(photo), "", "--apply_exif")
    save_turned(tmp_path / "1.jpg", picture(1), 6)
    check(ImageOps.exif_transpose(photo), "as turned, as the sizes of some show")
    check(photo, "", "--noapply_exif")


def test_annotated_images_of_12_bits_can_be_kept(tmp_path, coco, convert):
    grey = np.asarray(picture(0).convert("L"), np.uint16)
    Image.fromarray(grey << 4).save(tmp_path / "0.jpg", "PNG")
    assert "pass --bits=12" in convert(coco)[2]
    convert(coco, "--bits=12", "--overwrite")
    np.testing.assert_array_equal(decoded(tmp_path / "out")[0]["image"][..., 0], grey)
