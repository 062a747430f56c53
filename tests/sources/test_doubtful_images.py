"""Folders and lists that would train quietly on something else than the user means."""

import io

import numpy as np
import pytest
from PIL import Image

import official_inputs as oi
from official_inputs.errors import InputWarning
from tests.image_files import JPEG, features, write_files
from tests.support import batches, encode

pytestmark = pytest.mark.filterwarnings("ignore::official_inputs.errors.InputWarning")
DARK, BRIGHT = (encode(Image.fromarray(np.full((8, 8), top, np.uint16)), "PNG") for top in (4095, 65535))


def folder(*names, content=JPEG):
    return {f"in/{name}": content for name in names}


def listed(header, *rows):
    return {"in": "\n".join([header, *rows])} | dict.fromkeys(["1.jpg", "2.jpg", "3.jpg"], JPEG)


SOUND = folder(*(f"{'ab'[n % 2]}/{n}.jpg" for n in range(20)))


ANY_LOSS, ALL_SPLITS = {"max_left_out": 1}, {"split": "all"}


@pytest.mark.parametrize(
    ("files", "message", "way_out", "count"),
    [
        (SOUND | folder("a/x.jpg", "a/y.heic", "b/z.png", content=b"cut"), "3 of its 23", ANY_LOSS, 20),
        (SOUND | folder("x.jpg", "y.jpg", "z.jpg"), "3 of its 23.* in no class's folder", ANY_LOSS, 20),
        (SOUND | folder("c/x.jpg", content=b""), "no image of the class 'c'", ANY_LOSS, 20),
        (listed("path,label", *(f"{n}.jpg,{n % 2}" for n in range(2, 102))), "98 of its 100", ANY_LOSS, 2),
        (listed("path,label", "1.jpg,b", "2.jpg,c", "9.jpg,a"), "no image of the class 'a'", ANY_LOSS, 2),
        (folder("a/1.png", "b/2.png", content=DARK), "nearly black.*bits=12", {"bits": 16}, 2),
        (folder("a/train/1.jpg", "a/test/2.jpg", "b/train/3.jpg"), "several splits", ALL_SPLITS, 3),
        (folder("pets/cat/1.jpg", "pets/dog/2.jpg"), "'pets' is the only class", {"classes": ["pets"]}, 2),
        (folder("Cat/1.jpg", "cat/2.jpg"), "'Cat' and 'cat'", {"classes": ["Cat", "cat"]}, 2),
        (folder("0/1.jpg", "1/2.jpg", "nan/3.jpg"), "'nan' would be", {"classes": [0, 1, "nan"]}, 3),
        (listed("path,label", "1.jpg,a", "2.jpg,b", "3.jpg,NaN"), "'NaN'", {"classes": ["NaN", "a", "b"]}, 3),
        (listed("path,label", "1.jpg,a", "2.jpg,b", "3.jpg,a|b"), "like several", {"labels": "several"}, 3),
        (listed("path,label,split", "1.jpg,a,0", "2.jpg,b,1"), "tells several splits", ALL_SPLITS, 2),
        (
            listed("path,label,Usage", "1.jpg,a,Training", "2.jpg,b,PublicTest"),
            "'Usage'",
            {"split": "test"},
            1,
        ),
        (listed("path,patient", "1.jpg,p", "2.jpg,q"), "each 'patient'", {"label_column": "patient"}, 2),
        (listed("path,label,size", '1.jpg,a,"5', '2.jpg,a,6"', "3.jpg,b,7"), "2 to 3", {"quotes": True}, 2),
        (listed("path,label,size", '1.jpg,a,"5', "2.jpg,a,6", "3.jpg,b,7"), "line 2", {"quotes": False}, 3),
        (listed("") | {"in": "1.jpg,é\n2.jpg,a".encode("cp1252")}, "not text", {"encoding": "cp1252"}, 2),
        (
            listed("path,a,b,c", *(f"{n}.jpg,1,0,-1.0" for n in "456"), "1.jpg,1,0,1", "2.jpg,0,1,0"),
            "3 of its 5.*the class 'c' has '-1.0'",
            ANY_LOSS,
            2,
        ),
    ],
)
def test_it_is_refused_with_the_argument_that_settles_it(tmp_path, files, message, way_out, count):
    write_files(tmp_path, files)
    options = {"labels": "several"} if "-1.0" in message else {}
    with pytest.raises(oi.DataError, match=message) as raised:
        oi.Images(tmp_path / "in", **options)
    assert f"{next(iter(way_out))}=" in str(raised.value)
    assert len(oi.Images(tmp_path / "in", **options, **way_out)) == count


def labels_in(tmp_path, files, **options):
    """Each image's classes by its name, as its record has them."""
    write_files(tmp_path, files)
    source = oi.Images(tmp_path / "in", **options)
    return {
        each["image/filename"][0].decode(): "+".join(source.class_names[n] for n in each["image/class/label"])
        for each in map(features, source)
    }


def of_cells(*cells):
    return listed("path,label", *(f'{n}.jpg,"{cell}"' for n, cell in enumerate(cells, 1)))


SEVERAL, NAMES = {"labels": "several"}, {"classes": ["ant", "bee", "cow"]}


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (of_cells("polar bear", "cat"), SEVERAL, ["polar bear", "cat"]),
        (of_cells("polar bear", "brown bear", "cat"), SEVERAL, ["polar bear", "brown bear", "cat"]),
        (of_cells("haze primary", "clear primary water"), SEVERAL, ["haze+primary", "clear+primary+water"]),
        (listed("path,label", "1.jpg,hot dog", "1.jpg,dog", "2.jpg,dog"), SEVERAL, ["dog+hot dog", "dog"]),
        (of_cells("[0, 0, 1, 0]", "[1, 0, 0, 0]"), {}, ["2", "0"]),
        (of_cells("[0. 1. 1.]", "[0. 0. 0.]"), SEVERAL | NAMES, ["bee+cow", ""]),
        (listed("1.jpg 0 0 1", "2.jpg 0 1 0"), NAMES, ["cow", "bee"]),
        (listed("path,bald,young", "1.jpg,-1,1", "2.jpg,1,1"), SEVERAL, ["young", "bald+young"]),
        (listed("1.jpg 2", "2.jpg 0"), NAMES, ["cow", "ant"]),
        (of_cells("1.0", "bee"), NAMES, ["bee", "bee"]),
        (of_cells("0", "NaN", "1"), {"classes": ["0", "1", "NaN"]}, ["0", "NaN", "1"]),
    ],
)
def test_what_cells_stand_for(tmp_path, files, options, expected):
    assert list(labels_in(tmp_path, files, **options).values()) == expected


def test_labels_with_fractions_are_numbers_to_predict(tmp_path):
    write_files(tmp_path, listed("path,age", "1.jpg,11.42", "2.jpg,3", "3.jpg,0.5"))
    source = oi.Images(tmp_path / "in")
    ((_, ages),) = batches(oi.InputFn(source, "classification", "eval", 3, params={"output_size": 8})())
    assert (source.class_names, ages.tolist()) == ([], pytest.approx([11.42, 3, 0.5]))
    with pytest.raises(ValueError, match="stored as float_list"):
        oi.InputFn(source, "classification", "eval", 3, params={"num_classes": 59})


BATCHES, PETS = folder("batch0/1.jpg", "batch0/2.jpg", "batch1/3.jpg"), folder("cat/1.jpg", "dog/2.jpg")
SPLITS = folder("train/a/1.jpg", "train/b/2.jpg", "valid/b/3.jpg")
KAGGLE = folder("train/1.jpg", "train/2.jpg", "test/1.jpg") | {"in/train.csv": "id,breed\n1,x\n2,y"}


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (
            BATCHES | {"in/metadata.csv": "file_name,label\nbatch0/1.jpg,x\nbatch0/2.jpg,y\nbatch1/3.jpg,x"},
            {},
            {"batch0/1.jpg": "x", "batch0/2.jpg": "y", "batch1/3.jpg": "x"},
        ),
        (folder("1.jpg") | {"in/_classes.csv": "filename,x,y\n1.jpg,0,1"}, {}, {"1.jpg": "y"}),
        (
            PETS | {"in/labels.csv": "path,label\ncat/1.jpg,1\ndog/2.jpg,0"},
            {},
            {"cat/1.jpg": "cat", "dog/2.jpg": "dog"},
        ),
        (
            folder("part_1/1.jpg", "part_2/2.jpg") | {"in/metadata.csv": "file_name,breed\n1.jpg,y\n2.jpg,x"},
            {},
            {"part_1/1.jpg": "y", "part_2/2.jpg": "x"},
        ),
        (
            folder("0/1.jpg", "0/2.jpg", "1/3.jpg") | {"in/metadata.csv": "file_name,by\n1.jpg,p\n2.jpg,q"},
            {},
            {"0/1.jpg": "0", "0/2.jpg": "0", "1/3.jpg": "1"},
        ),
        (SPLITS, {"split": "val"}, {"b/3.jpg": "b"}),
        (SPLITS, ALL_SPLITS, {"train/a/1.jpg": "a", "train/b/2.jpg": "b", "valid/b/3.jpg": "b"}),
        (folder("a/train/1.jpg", "a/test/2.jpg", "b/train/3.jpg"), {"split": "test"}, {"a/test/2.jpg": "a"}),
        (KAGGLE, {"split": "train"}, {"1.jpg": "x", "2.jpg": "y"}),
        (listed("path,label,split", "1.jpg,a,train", "9.jpg,,test"), {"split": "train"}, {"1.jpg": "a"}),
    ],
)
def test_where_labels_and_splits_come_from(tmp_path, files, options, expected):
    assert labels_in(tmp_path, files, **options) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"in/index.csv": "path,label\nbatch0/1.jpg,x\nbatch0/2.jpg,y"},
        {"in/batch0/metadata.csv": "file_name,label\n1.jpg,x\n2.jpg,y"},
        {"in/metadata.jsonl": '{"file_name": "batch0/1.jpg", "label": "x"}'},
    ],
)
def test_batches_are_not_taken_for_classes_beside_other_labels(tmp_path, files):
    with pytest.raises(oi.DataError, match="labels.* If the folders are the classes"):
        labels_in(tmp_path, BATCHES | files)
    assert labels_in(tmp_path, {}, classes=["batch0", "batch1"])["batch1/3.jpg"] == "batch1"


def test_bits_are_stretched_in_copies(tmp_path):
    write_files(tmp_path, folder("a/1.png", content=DARK))
    sources = [oi.Images(tmp_path / "in", bits=bits) for bits in (12, 16)]
    images = (Image.open(io.BytesIO(features(each[0])["image/encoded"][0])) for each in sources)
    assert [each.getpixel((0, 0)) for each in images] == [4095 * 16, 4095]
    assert len({oi.InputFn(each, None, "eval", 1).fingerprint for each in sources}) == 2


def test_a_class_on_a_missing_disk_does_not_shift_the_labels(tmp_path):
    write_files(tmp_path, folder("b/1.jpg", "c/2.jpg"))
    (tmp_path / "in/a").symlink_to(tmp_path / "not mounted")
    with pytest.raises(oi.DataError, match="in/a: it is a link that leads nowhere"):
        oi.Images(tmp_path / "in")
    with pytest.warns(InputWarning, match="a: it is in no class"):
        assert oi.Images(tmp_path / "in", max_left_out=1).class_names == ["b", "c"]


@pytest.mark.parametrize(
    ("files", "options", "count"),
    [
        (SOUND | folder("a/x.jpg", "b/y.jpg", content=b"cut"), {}, 20),
        (SOUND | folder("a/0.npy", "a/2.npy", "b/1.npy", content=b"side"), {}, 20),
        (folder("a/1.png", "b/2.png", content=BRIGHT) | folder("a/night.png", content=DARK), {}, 3),
        (folder("A/1.jpg", "a/2.jpg"), {"classes": ["A", "a"]}, 2),
        (folder("0/1.jpg", "1/2.jpg", "plus/3.jpg"), {}, 3),
        (listed("path,label", "1.jpg,a", "2.jpg,b", "1.jpg,a", "2.jpg,b", "3.jpg,", "4.jpg,"), {}, 2),
        (listed("path,label,dataset", "1.jpg,a,vienna", "2.jpg,b,sydney"), {}, 2),
        (listed("path,person", "1.jpg,p", "2.jpg,q"), {"label_column": "person"}, 2),
    ],
)
def test_an_ordinary_set_is_read(tmp_path, files, options, count):
    write_files(tmp_path, files)
    assert len(oi.Images(tmp_path / "in", **options)) == count
