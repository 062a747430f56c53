import io
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools import mask as rle

import official_inputs as oi
from official_inputs.formats import yolo
from official_inputs.info.label_maps import read_label_map
from tests.cli.support import run_here
from tests.convert.support import features, records, write_files
from tests.support import encode, picture

PHOTO = encode(picture(0))  # 64 by 48.
BOXES = "0 0.25 0.5 0.25 0.5\n1 0.75 0.25 0.5 0.25\n"
# Each object's class, left, top, right and bottom.
OBJECTS = {"a.jpg": [[1, 0.125, 0.25, 0.375, 0.75], [2, 0.5, 0.125, 1, 0.375]], "b.jpg": []}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
NAMES = "names: [cat, dog]\n"


def split_at(images, labels):
    return {f"{images}/a.jpg": PHOTO, f"{images}/b.jpg": PHOTO, f"{labels}/a.txt": BOXES}


ULTRALYTICS = split_at("images/train", "labels/train") | {"images/val/c.jpg": PHOTO}
PLAIN = ULTRALYTICS | {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"}
ROBOFLOW = split_at("train/images", "train/labels") | {"valid/images/c.jpg": PHOTO}


@pytest.fixture
def convert(tmp_path, capsys):
    def run(files, *flags, given="data.yaml", split="train"):
        write_files(tmp_path / "set", files)
        places = f"--input={tmp_path}/set/{given}", f"--output={tmp_path}/out/train"
        return run_here(capsys, "convert", "yolo", *places, *[f"--split={split}"] * bool(split), *flags)

    return run


def objects(tmp_path):
    keys = ("class/label", "bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
    return {
        each["image/filename"][0].decode(): np.transpose(
            [each[f"image/object/{key}"] for key in keys]
        ).tolist()
        for each in features(tmp_path / "out")
    }


@pytest.mark.parametrize(
    ("files", "given", "split"),
    [
        (PLAIN, "data.yaml", "train"),
        (PLAIN, "", "train"),
        (
            ULTRALYTICS
            | {"d.yml": "path: ../datasets/pets\ntrain: images/train\ntest:\nnames:\n  1: dog\n  0: cat"},
            "d.yml",
            None,
        ),
        (ULTRALYTICS | {"cfg/d.yaml": f"path: ..\ntrain: [images/train]\n{NAMES}"}, "cfg/d.yaml", "train"),
        (ULTRALYTICS | {"d.yaml": f"\ufefftrain: C:\\me\\pets\\images\\train\r\n{NAMES}"}, "d.yaml", "train"),
        (
            ULTRALYTICS
            | {
                "d.yaml": f"train: t.txt\n{NAMES}",
                "t.txt": "./images/train/a.jpg\r\n\r\n./images/train/b.jpg",
            },
            "d.yaml",
            "train",
        ),
        (
            ROBOFLOW | {"d.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}"},
            "d.yaml",
            "train",
        ),
        (ROBOFLOW | {"d.yaml": f"train: /content/drive/pets/train/images\n{NAMES}"}, "d.yaml", "train"),
        (split_at("valid", "valid") | {"valid/_darknet.labels": "cat\ndog", "train/c.jpg": PHOTO}, "", "val"),
        (split_at("images", "labels") | {"classes.txt": "cat\r\ndog\r\n"}, "", None),
        (split_at("images", "labels") | {"classes.txt": "cat\ndog", "args.yaml": "val: true"}, "", None),
        (split_at(".", ".") | {"classes.txt": "cat\ndog\n"}, "", None),
        (
            split_at("obj_train_data", "obj_train_data")
            | {"obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n"}
            | {
                "obj.names": "cat\ndog\n",
                "train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg\n",
            },
            "obj.data",
            "train",
        ),
        (
            split_at("VOC/JPEGImages", "VOC/labels")
            | {
                "voc.names": "cat\ndog\n",
                "2007.txt": "/home/me/VOC/JPEGImages/a.jpg\n/home/me/VOC/JPEGImages/b.jpg",
            },
            "2007.txt",
            None,
        ),
    ],
)
def test_every_layout_gives_the_same(tmp_path, convert, files, given, split):
    status, out, errors = convert(files, given=given, split=split)
    assert (status, "Left out" in out, "Warning" in errors) == (0, False, False), errors
    assert objects(tmp_path) == OBJECTS
    assert read_label_map(tmp_path / "out/train_label_map.pbtxt") == {"cat": 1, "dog": 2}
    assert "1 image with no label file" in errors


def test_the_detection_parser_needs_no_option(tmp_path, convert):
    convert(PLAIN)
    parse = oi.make_parser("detection", {}, "eval").each
    seed, record_id = tf.constant([0, 0], tf.int64), tf.constant(0, tf.int64)
    first, second = (parse(tf.constant(each), seed, record_id)[1] for each in records(tmp_path / "out"))
    assert [each["classes"].numpy()[:3].tolist() for each in (first, second)] == [[1, 2, -1], [-1, -1, -1]]
    assert first["boxes"].numpy()[0].tolist() == [120, 80, 360, 240]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "\ufeff0\t0.25 0.5  0.25 0.5 \r\n\r\n1.0 7.5e-1 .25 0.5 0.25"},
        {"a.txt": BOXES.replace(".", ",").replace("\n", "\r")},
        {"a.txt": BOXES.replace(" ", ",")},
        {"a.txt": BOXES.replace(" ", ", ")},
        {"a.txt": BOXES + BOXES, "b.txt": "\n"},
        {"A.TXT": BOXES, "classes.txt": "cat\ndog\n"},
        {"a.jpg.txt": BOXES},
    ],
)
def test_label_files_as_tools_save_them(tmp_path, convert, files):
    others = {name: content for name, content in PLAIN.items() if not name.startswith("labels")}
    status, out, _ = convert(others | {f"labels/train/{name}": text for name, text in files.items()})
    assert (status, "Left out" in out, objects(tmp_path)) == (0, False, OBJECTS)


def test_polygons_give_pycocotools_masks_and_boxes(tmp_path, convert):
    triangle = [8, 6, 40, 12, 16, 36]
    line = " ".join(map(str, [1, *(np.reshape(triangle, (-1, 2)) / [64, 48]).ravel()]))
    _, out, errors = convert(PLAIN | {"labels/train/b.txt": line})
    first, second = features(tmp_path / "out")
    expected = rle.decode(rle.frPyObjects([triangle], 48, 64))[..., 0]
    np.testing.assert_array_equal(Image.open(io.BytesIO(second["image/object/mask"][0])), expected)
    assert objects(tmp_path) == OBJECTS | {"b.jpg": [[2, 8 / 64, 6 / 48, 40 / 64, 36 / 48]]}
    assert (first["image/object/area"], second["image/object/area"]) == ([384, 384], [expected.sum()])
    assert first["image/object/mask"] == [b"", b""]
    assert ("2 annotations with no polygon" in errors, "Left out" in out) == (True, False)


def test_keypoints_are_no_polygon(tmp_path, convert):
    poses = BOXES.replace("\n", " 0.1 0.1 0.9 0.9\n")
    _, _, errors = convert(
        PLAIN | {"data.yaml": PLAIN["data.yaml"] + "kpt_shape: [2, 2]", "labels/train/a.txt": poses}
    )
    assert (objects(tmp_path), "keypoints" in errors) == (OBJECTS, True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("names: [no, 007]", {"no": 1, "007": 2}),
        ("names: [crane, crane]", {"crane": 1, "crane (2)": 2}),
        ("names: cat, dog", {"cat": 1, "dog": 2}),
        ("names: cat", {"cat": 1}),
        ("nc: 3", {"0": 1, "1": 2, "2": 3}),
        ("", {"0": 1, "1": 2}),
    ],
)
def test_names(tmp_path, convert, names, expected):
    convert(PLAIN | {"data.yaml": f"train: images/train\n{names}"})
    assert read_label_map(tmp_path / "out/train_label_map.pbtxt") == expected


def test_flags_for_names_ids_and_labels(tmp_path, convert):
    files = split_at("photos", "notes") | {"n.txt": "tabby\npug\n", "map.csv": "7,pug\n9,tabby\n"}
    flags = (
        f"--{flag}={tmp_path}/set/{name}"
        for flag, name in (("classes", "n.txt"), ("label_map", "map.csv"), ("labels", "notes"))
    )
    assert convert(files, *flags, given="photos", split=None)[0] == 0
    assert [each[0] for each in objects(tmp_path)["a.jpg"]] == [9, 7]


def test_what_is_left_out_is_named(tmp_path, convert):
    lines = {
        "2 0.5 0.5 0.1 0.1": "no such class",
        "0 32 24 10 10": "Divide pixels",
        "0 0.5 0.5 0.1 0.1 0.93": "a score",
        "0 0.5 0.5 0.1 0.1 0.5 0.5 2": "kpt_shape",
        "cat 0.5 0.5 0.1 0.1": "not all numbers",
        "0.5 0.5 0.1 0.1 0": "no class's number",
        "0 nan 0.5 0.1 0.1": "fractions",
        "0 0.5 0.5 0 0.1": "empty",
        "0 .5 .5 .1 .1 1 .3 .3 .2 .2 0 .7 .7 .2 .2": "it holds 3 boxes",
        "0 .5 .5 .1 .1 1 .3 .3 .2 .2": "it holds 2 boxes",
    }
    files = PLAIN | {"labels/train/b.txt": "\n".join(lines), "labels/train/z.txt": BOXES}
    _, out, _ = convert(files, "--max_left_out=1")
    for number, cause in enumerate(lines.values(), 1):
        assert any(f"line {number}" in line and cause in line for line in out.splitlines()), cause
    assert "z.txt: no image has its name" in out
    assert objects(tmp_path) == OBJECTS


@pytest.mark.parametrize(
    ("files", "split", "message"),
    [
        ({}, None, "has the splits train, val. Take one, as with --split=train"),
        ({}, "test", "has no split 'test'"),
        ({}, "val", "No image in .* has a label file"),
        ({"data.yaml": f"train: images/train\nnc: 3\n{NAMES}"}, "train", "3 classes, but there are 2 names"),
        ({"data.yaml": "train: images/train\nnames: {0: a, 0: b}"}, "train", "'0' is given twice"),
        ({"data.yaml": "train: images/train\nnames: [a, b"}, "train", "not YAML.*line 2"),
        ({"data.yaml": "train: images/train\nnames: {1: a, 2: b}"}, "train", "Number the names from 0"),
        ({"data.yaml": f"val: /old/val/images\n{NAMES}"}, "val", "/old/val/images, which doesn't exist"),
        ({"data.yaml": f"train: ../labels\n{NAMES}", "../labels/x": ""}, "train", "may be .* or "),
        ({"data.yaml": "train: images/train\nkpt_shape: 17"}, "train", "17 is not two numbers"),
        ({"labels/train/a.txt": "1 .5 .5 .1 .1\n2 .5 .5 .2 .2"}, "train", "If they count from 1"),
        ({"labels/train/a.txt": "0 32 24 10 10"}, "train", "1 of its 1 object.*Divide pixels"),
        ({"labels/train/a.txt": BOXES.encode("utf-16")}, "train", "a.txt is not UTF-8"),
        ({"data.yaml": '{"images": [{"id": 1}], "annotations": []}'}, "train", "convert coco"),
        ({"data.yaml": "train: images/train\nnc: 1000000000"}, "train", "more than 1,000,000 classes"),
        ({"data.yaml": "train: images/train\nnames: lost.names"}, "train", "lost.names, which doesn't exist"),
        ({"data.yaml": "train: images/train\nnames: " + "[" * 5000}, "train", "levels of nesting"),
        ({"data.yaml": f"train: images/train\n{ALIASES}"}, "train", "with its aliases written out"),
        ({"labels/train/classes.txt": "dog\ncat"}, "train", "otherwise than .*data.yaml. .* --classes"),
    ],
)
def test_refusals(tmp_path, convert, files, split, message):
    status, _, errors = convert(PLAIN | files, split=split)
    assert (status, bool(re.search(message, errors))) == (1, True), errors
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("files", "message", "flag"),
    [
        ({"labels/train/a.txt": "0 0.1 0.1 0.5 0.5"}, "if these are corners", "--trust_labels"),
        (
            {"labels/train/a.txt": "".join(f"0 .5 .5 .4 .4 .4{n} .4\n" for n in range(5))},
            "give kpt_shape",
            "--trust_labels",
        ),
        (
            {"labels/train/a.txt": "0 .5 .5 .1 .1 1 .9 .3 .3 .2 0 .7 .7 .2 .2"},
            "a.txt: line 1: it may be a polygon",
            "--trust_labels",
        ),
        (
            {f"images/train/{n}.jpg": PHOTO for n in range(8)},
            "9 images with no label file",
            "--max_unlabelled=0.9",
        ),
        ({f"labels/train/{n}.txt": BOXES for n in range(8)}, "8 of its 10 images", "--max_left_out=0.8"),
    ],
)
def test_a_doubt_stops_it_until_a_flag_settles_it(convert, files, message, flag):
    status, _, errors = convert(PLAIN | files)
    assert (status, message in errors, flag in errors) == (1, True, True), errors
    assert convert({}, flag)[0] == 0


def test_backgrounds_triangles_and_polygons_on_the_edge_are_ordinary(tmp_path, convert):
    files = {f"images/train/{n}.jpg": PHOTO for n in range(14)}
    files |= {f"labels/train/{n}.txt": f"0 .1 .1 .8 .2 .4 .9{n}" if n < 6 else "" for n in range(11)}
    assert convert(PLAIN | files | {"labels/train/a.txt": ""})[0] == 0
    convert({"labels/train/a.txt": "0 .9 .5 .9 .1 1 .9 .3 .3 .2 1 .7 .7 .2 .2"}, "--overwrite")
    assert sum(map(len, objects(tmp_path).values())) == 7


def test_an_image_listed_twice_counts_once_and_namesakes_get_no_objects(tmp_path, convert):
    errors = convert(PLAIN | {"data.yaml": f"train: [images/train, images/train/]\n{NAMES}"})[2]
    assert ("2 images listed more than once" in errors, objects(tmp_path)) == (True, OBJECTS)
    out = convert({"images/train/a.png": PHOTO}, "--overwrite")[1]
    assert (out.count("a.txt may be for its namesake"), objects(tmp_path)) == (2, {"b.jpg": []})


@pytest.mark.parametrize(
    "places",
    [
        "train: images/train\nval: ./images/train/",
        "train: images\nval: images/val",
        "train: t.txt\nval: v.txt",
    ],
)
def test_a_split_with_the_training_images_is_refused_and_not_offered(tmp_path, convert, places):
    files = (
        PLAIN | {"data.yaml": f"{places}\n{NAMES}"} | dict.fromkeys(["t.txt", "v.txt"], "images/train/a.jpg")
    )
    status, _, errors = convert(files, split="val")
    assert (status, "`val` has the images of `train`" in errors) == (1, True)
    assert yolo.splits(f"{tmp_path}/set/data.yaml") == ["train"]


def test_all_takes_the_splits_as_one(tmp_path, convert):
    convert(PLAIN, split="all")
    assert list(objects(tmp_path)) == ["train/a.jpg", "train/b.jpg", "val/c.jpg"]
    assert yolo.splits(f"{tmp_path}/set") == ["train", "validation"]


@pytest.mark.parametrize("described", [{}, {"data.yaml": "train: images\nnames: [cat, dog, fox]"}])
@pytest.mark.parametrize(
    ("own", "expected"), [("dog\ncat", [b"dog", b"cat"]), ("fox\ncat", [b"fox", b"cat"])]
)
def test_folders_whose_lists_differ_go_by_name(tmp_path, convert, described, own, expected):
    files = split_at("images/one", "labels/one") | split_at("images/two", "labels/two") | described
    convert(
        files | {"labels/one/classes.txt": "cat\ndog", "labels/two/classes.txt": own}, given="", split=None
    )
    found, ids = features(tmp_path / "out"), read_label_map(tmp_path / "out/train_label_map.pbtxt")
    assert [each["image/object/class/text"] for each in found] == [[b"cat", b"dog"], [], expected, []]
    assert found[2]["image/object/class/label"] == [ids[name.decode()] for name in expected]


@pytest.mark.parametrize("names", [NAMES, "names: [crane, crane]", ""])
def test_validation_has_its_own_numbers_beside_any_training_set(tmp_path, convert, names):
    files = {"data.yaml": f"train: images/train\nval: images/val\n{names}"}
    convert(PLAIN | files | {"labels/train/a.txt": "0 .5 .5 .1 .1", "labels/val/c.txt": "1 .5 .5 .1 .1"})
    assert "Like the training set" in convert({}, f"--output={tmp_path}/out/val", split="val")[2]
    assert features(f"{tmp_path}/out/val-*")[0]["image/object/class/label"] == [2]
    assert (tmp_path / "out/val_label_map.pbtxt").read_text().startswith("# Each id is one above")


def test_all_of_150_objects_are_kept(tmp_path, convert):
    out = convert(PLAIN | {"labels/train/b.txt": "".join(f"0 .5 .5 .2{n:03} .1\n" for n in range(150))})[1]
    assert (len(objects(tmp_path)["b.jpg"]), "max_num_instances=150" in out) == (150, True)


def test_a_list_of_images_is_no_other_split(convert):
    status, _, errors = convert(PLAIN | {"train.txt": "images/train/a.jpg"}, given="train.txt", split="val")
    assert (status, "Leave out --split" in errors) == (1, True)


def test_a_test_split_may_have_no_labels(tmp_path, convert):
    status, _, _ = convert(
        {"data.yaml": f"test: test/images\n{NAMES}", "test/images/a.jpg": PHOTO}, split="test"
    )
    assert (status, objects(tmp_path)) == (0, {"a.jpg": []})


@pytest.mark.parametrize(("flags", "size"), [((), [48, 64]), (("--noapply_exif",), [64, 48])])
def test_photos_are_turned_as_ultralytics_turns_them(tmp_path, convert, flags, size):
    (exif := Image.Exif())[274] = 6
    picture(0).save(file := io.BytesIO(), "JPEG", exif=exif)
    _, _, errors = convert(PLAIN | {"images/train/a.jpg": file.getvalue()}, *flags)
    first = features(tmp_path / "out")[0]
    assert (first["image/width"] + first["image/height"], objects(tmp_path)) == (size, OBJECTS)
    assert ("with --apply_exif" in errors) == (not flags)
