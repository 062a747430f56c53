"""Folders and lists that would train quietly on something else than the user means."""

import numpy as np
import pytest
from PIL import Image

import official_inputs as oi
from official_inputs.errors import InputWarning
from tests.image_files import JPEG, write_files
from tests.support import encode

DARK, BRIGHT = (encode(Image.fromarray(np.full((8, 8), top, np.uint16)), "PNG") for top in (4095, 65535))


def folder(*names, content=JPEG):
    return {f"in/{name}": content for name in names}


def listed(header, *rows):
    return {"in": "\n".join([header, *rows])} | dict.fromkeys(["1.jpg", "2.jpg", "3.jpg"], JPEG)


SOUND = folder(*(f"{'ab'[n % 2]}/{n}.jpg" for n in range(20)))


@pytest.mark.parametrize(
    ("files", "message", "count"),
    [
        (SOUND | folder("a/x.jpg", "a/y.heic", "b/z.png", content=b"cut"), "3 of the 23 images", 20),
        (SOUND | folder("x.jpg", "y.jpg", "z.jpg"), "3 of the 23 images.* in no class's folder", 20),
        (SOUND | folder("c/x.jpg", content=b""), "No image of the class 'c'", 20),
        (listed("path,label", "1.jpg,a", "2.jpg,b", "8.jpg,a", "9.jpg,b"), "2 of the 4 images", 2),
        (listed("path,label", "1.jpg,b", "2.jpg,c", "9.jpg,a"), "No image of the class 'a'", 2),
        (folder("a/1.png", "b/2.png", content=DARK), "nearly black.*--bits=12", 2),
        (folder("a/train/1.jpg", "a/test/2.jpg", "b/train/3.jpg"), "the folders test and train", 3),
        (folder("pets/cat/1.jpg", "pets/dog/2.jpg"), "'pets' is the only class", 2),
        (folder("Cat/1.jpg", "cat/2.jpg"), "'Cat' and 'cat' are two classes", 2),
        (listed("path,label", "1.jpg,0", "2.jpg,1", "3.jpg,NaN"), "'NaN' is a class among numbers", 3),
        (listed("path,label", "1.jpg,a", "2.jpg,b", "3.jpg,a|b"), "looks like several labels", 3),
        (listed("path,label,split", "1.jpg,a,0", "2.jpg,b,1"), "a column for the split", 2),
        (listed("path,label,Usage", "1.jpg,a,Training", "2.jpg,b,PublicTest"), "a column for the split", 2),
        (listed("path,patient", "1.jpg,p", "2.jpg,q"), "each 'patient' is taken for a class", 2),
        (listed("path,label,size", '1.jpg,a,"5', '2.jpg,a,6"', "3.jpg,b,7"), "lines 2 to 3 are one row", 2),
    ],
)
def test_it_is_refused_unless_doubts_are_allowed(tmp_path, files, message, count):
    write_files(tmp_path, files)
    with pytest.raises(oi.DataError, match=f"{message}.* allow_doubts=True"):
        oi.Images(tmp_path / "in")
    with pytest.warns(InputWarning) as warned:
        assert len(oi.Images(tmp_path / "in", allow_doubts=True)) == count
    assert "allow_doubts" not in str(warned[0].message)


def test_a_class_on_a_missing_disk_does_not_shift_the_labels(tmp_path):
    write_files(tmp_path, folder("b/1.jpg", "c/2.jpg"))
    (tmp_path / "in/a").symlink_to(tmp_path / "not mounted")
    with pytest.raises(oi.DataError, match="in/a is a link that leads nowhere"):
        oi.Images(tmp_path / "in")


@pytest.mark.filterwarnings("ignore::official_inputs.errors.InputWarning")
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
