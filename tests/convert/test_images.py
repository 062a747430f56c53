import io
import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders.classification_input import Decoder
from PIL import Image, ImageOps

import official_inputs as oi
from official_inputs.files import workers
from official_inputs.info.class_lists import several_labels
from official_inputs.problems import Report
from tests.cli.support import run_here
from tests.image_files import JPEG, features, turned, write_files
from tests.support import encode, picture


@pytest.fixture
def convert(tmp_path, capsys):
    """Writes `files`, and converts."""

    def run(files, *flags, source="in", output="out/train"):
        write_files(tmp_path, files)
        places = f"--input={tmp_path}/{source}", f"--output={tmp_path}/{output}"
        return run_here(capsys, "convert", "images", *places, *flags)

    return run


def written(tmp_path, prefix="train"):
    """Each record's values by their short keys, under its file's name."""
    found = {}
    for record in oi.TFRecords(f"{tmp_path}/out/{prefix}-*"):
        values = {key.split("/")[-1]: each[0] for key, each in features(record).items()}
        found[os.fsdecode(values["filename"])] = values
    return found


def labels(tmp_path, prefix="train"):
    return {name: (each["label"], each["text"].decode()) for name, each in written(tmp_path, prefix).items()}


def difference(record, expected):
    image = tf.io.decode_image(record["encoded"], 3, expand_animations=False).numpy()
    assert image.shape[:2] == (record["height"], record["width"])
    assert Image.open(io.BytesIO(record["encoded"])).format.lower() == record["format"].decode()
    return np.abs(image.astype(int) - np.asarray(expected.convert("RGB"))).mean()


def test_folders_become_shuffled_shards_that_model_garden_reads(tmp_path, convert):
    names = [f"in/{kind}/{n}.jpg" for kind in ("ant", "bee") for n in range(20)]
    status, out, _ = convert(dict.fromkeys(names, JPEG), "--num_shards=2")
    assert (status, "Wrote 40 images" in out, "num_classes=2" in out) == (0, True, True)
    assert (tmp_path / "out/train_classes.txt").read_text() == "ant\nbee\n"
    for shard in (0, 1):
        examples = [Decoder().decode(each) for each in oi.TFRecords(f"{tmp_path}/out/train-0000{shard}-*")]
        assert len(examples) == 20
        assert 5 <= sum(int(each["image/class/label"]) for each in examples) <= 15
        assert all(each["image/encoded"] == JPEG for each in examples)


def test_only_what_tensorflow_would_get_wrong_is_encoded_anew(tmp_path, convert):
    colour, grey = picture(0), picture(0).convert("L")
    deep = Image.fromarray(np.asarray(grey, np.uint16) * 257)
    cut_out, on_white = colour.convert("RGBA"), colour.copy()
    cut_out.paste((0, 0, 0, 0), (0, 0, 30, 30))
    on_white.paste("white", (0, 0, 30, 30))
    png = encode(colour, "PNG")
    kept = {
        "png.jpg": (png, colour),
        "no extension": (JPEG, colour),
        "cmyk.jpg": (encode(colour.convert("CMYK"), quality=95), colour),
        "deep.png": (encode(deep, "PNG"), grey),
        "palette.png": (encode(colour.convert("P"), "PNG"), colour.convert("P")),
        "opaque.png": (encode(colour.convert("RGBA"), "PNG"), colour),
        "a.gif": (encode(colour.convert("P"), "GIF"), colour.convert("P")),
        "a.webp": (encode(colour, "WEBP", lossless=True), colour),
        "upright.jpg": (turned(1), colour),
    }
    new = {
        "a.tif": (encode(colour, "TIFF"), colour),
        "deep.tif": (encode(deep, "TIFF"), grey),
        "deep.pgm": (encode(deep, "PPM"), grey),
        "palette.bmp": (encode(colour.convert("P"), "BMP"), colour.convert("P")),
        "cut out.png": (encode(cut_out, "PNG"), on_white),
        "bad checksum.png": (png[:-16] + bytes(4) + png[-12:], colour),
        "turned.tif": (turned(6, "TIFF"), colour.rotate(-90, expand=True)),
        "turned.png": (turned(8, "PNG"), colour.rotate(90, expand=True)),
    }
    for n in range(2, 9):
        new[f"turned {n}.jpg"] = turned(n), ImageOps.exif_transpose(Image.open(io.BytesIO(turned(n))))
    out = convert({f"in/a/{name}": data for name, (data, _) in (kept | new).items()})[1]
    assert f"Encoded anew: {len(new)} images" in out
    records = written(tmp_path)
    for name, (data, expected) in (kept | new).items():
        record = records[f"a/{name}"]
        assert (record["encoded"] == data) == (name in kept), name
        assert difference(record, expected) <= (4 if record["format"] == b"jpeg" else 0), name
        assert Image.open(io.BytesIO(record["encoded"])).getexif().get(0x0112, 1) == 1


def test_short_side_shrinks_upright_and_never_enlarges(tmp_path, convert):
    small = encode(picture(1, 20, 30), "PNG")
    convert({"in/a/turned.png": turned(6, "PNG"), "in/b/small.png": small}, "--short_side=36")
    records = written(tmp_path)
    assert difference(records["a/turned.png"], picture(0).rotate(-90, expand=True).resize((36, 48))) < 8
    assert records["b/small.png"]["encoded"] == small


def test_what_is_left_out_is_listed_with_its_cause(tmp_path, convert):
    png = encode(picture(0), "PNG")
    header = b"IHDR" + struct.pack(">II", 20000, 10000) + png[24:29]
    causes = {
        "a/cut.jpg": (JPEG[:-200], "it is damaged or cut short"),
        "a/cut.png": (png[:-200], "it is damaged or cut short"),
        "a/empty.jpg": (b"", "it is empty"),
        "a/page.jpg": (b"<html>", "it is not an image: it begins with b'<html>'"),
        "a/phone.jpg": (b"\0\0\0\x18ftypheic", "it is a HEIC image"),
        "a/12.jpg": (JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "it is a 12-bit JPEG"),
        "a/scan": (bytes(128) + b"DICM", "it is a DICOM image"),
        "a/float.tif": (encode(picture(0).convert("F"), "TIFF"), "its pixels are signed or 32-bit"),
        "b/huge.png": (
            png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
            "it has 200,000,000 pixels, and the limit is 178,956,970",
        ),
        "loose.jpg": (JPEG, "it is in no class's folder"),
    }
    hidden = ["a/._x.jpg", "a/.DS_Store", "a/Thumbs.db", ".git/x.jpg", "__MACOSX/a/x.jpg", "a/.cache/x.jpg"]
    files = {name: data for name, (data, _) in causes.items()} | dict.fromkeys([*hidden, "a/x.jpg"], JPEG)
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/link.jpg").symlink_to("nowhere")
    (tmp_path / "in/a/loop").symlink_to("..")
    out = convert({f"in/{name}": data for name, data in files.items()}, "--max_left_out=1")[1]
    for name, (_, cause) in (causes | {"a/link.jpg": (None, "it is a broken link")}).items():
        assert f"Left out: {name}: {cause}" in out
    assert out.count("Left out") == len(causes) + 1
    assert (tmp_path / "out/train_classes.txt").read_text() == "a\nb\n"
    assert labels(tmp_path) == {"a/x.jpg": (0, "a")}


def test_names_with_accents_and_nested_folders(tmp_path, convert):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    names = [
        f"{decomposed}/a b.jpg",
        "crème brûlée/2020/[x].jpg",
        os.fsdecode(b"Tart/\xe9.jpg"),
        "tart/a.jpg",
    ]
    assert "'Tart' and 'tart' would be two classes" in convert({f"in/{name}": JPEG for name in names})[2]
    convert({"classes": "Tart\ncrème brûlée\ntart"}, f"--classes={tmp_path}/classes")
    assert labels(tmp_path) == dict(
        zip(names, [(1, "crème brûlée"), (1, "crème brûlée"), (0, "Tart"), (2, "tart")], strict=True)
    )


def test_a_split_that_lacks_a_class_takes_the_first_ones_list(tmp_path, convert):
    convert({f"in/{name}/x.jpg": JPEG for name in ("2", "10", "1")})
    classes = f"--classes={tmp_path}/out/train_classes.txt"
    validation = {"source": "val", "output": "out/val"}
    convert({"val/10/x.jpg": JPEG, "val/1/x.jpg": JPEG}, **validation)
    assert labels(tmp_path, "val") == {"10/x.jpg": (2, "10"), "1/x.jpg": (0, "1")}
    assert "num_classes=3" in convert({}, classes, "--overwrite", **validation)[1]
    assert labels(tmp_path, "val") == {"10/x.jpg": (2, "10"), "1/x.jpg": (0, "1")}
    assert (
        "'7' is not in the class list"
        in convert({"val/7/x.jpg": JPEG}, classes, "--overwrite", **validation)[2]
    )


TABLES = {
    "plain": "path,label\nimg/a.jpg,cat\nimg/é b.jpg,2\n",
    "no header": "img/a.jpg,cat\nimg/é b.jpg,2",
    "excel": "\ufeffMy photos;;\r\n;;\r\nClass;Note;File Name\r\n"
    " cat ;1,5;img\\a.jpg\r\n2.0;;img\\é b.jpg\r\n;;\r\n",
    "pandas": ',id,image_path,label\n0,7,"img/a.jpg",cat\n1,8,./img/e\u0301 b.jpg,2\n',
    "kaggle": "id,breed\nimg/a,cat\nimg/é b,2\n",
    "plurals": "Filenames,Size,Labels\nimg/a.jpg,3,cat\nimg/é b.jpg,4,2\n",
    "list": "img/a.jpg cat\r\nimg/é b.jpg  2\r\n",
    "list with a header": "path label\nimg/a.jpg cat\nimg/é b.jpg 2\n",
    "label first": "cat|img/a.jpg\r2|img/é b.jpg\r",
    "one-hot": "filename, 2, cat\nimg/a.jpg, 0, 1\nimg/é b.jpg, 1, 0\n",
    "one-hot floats": ",image,cat,2\n0,img/a,1.0,0.0\n1,img/é b,0.0,1.0\n",
    "stale folders": "path,label\n..\\..\\upload\\4\\A.JPEG,cat\n/mnt/img/%C3%A9%20b.jpg,2\n",
    "tabs": "label\tpicture\ncat\timg/a.jpg\n2E+00\timg/é\xa0b.jpg\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(tmp_path, convert, form):
    out = convert({"img/a.jpg": JPEG, "img/é b.jpg": JPEG, "t.csv": TABLES[form]}, source="t.csv")[1]
    assert "Left out" not in out
    assert labels(tmp_path) == {"img/a.jpg": (1, "cat"), "img/é b.jpg": (0, "2")}


def test_rows_that_are_left_out_make_no_class(tmp_path, convert):
    table = "path,label,split\na.jpg,cat,train\nnone.jpg,dog,val\nb.jpg,\na.jpg,cat\nb.jpg,x,y,z\nb,cow\n"
    files = dict.fromkeys(["img/a.jpg", "img/b.jpg", "img/b.png"], JPEG) | {"t.csv": table}
    out = convert(files, f"--images={tmp_path}/img", "--split=all", "--max_left_out=1", source="t.csv")[1]
    for expected in (
        "3: there is no file",
        "4: it has no label",
        "5: it repeats line 2",
        "6: it has over 3",
        "7: b may",
    ):
        assert f"t.csv, line {expected}" in out
    assert (tmp_path / "out/train_classes.txt").read_text() == "cat\n"


@pytest.mark.parametrize(
    ("table", "flags", "column"),
    [
        ("id,img,label\n1,2.jpg,two\n2,1.jpg,one\n", [], "img"),
        ("image_id,photos,label\n1,2.jpg,two\n2,1.jpg,one\n", [], "photos"),
        ("idx,img_id,label\n1,2,two\n2,1,one\n", [], "img_id"),
        ("id,age,label\n1,2,one\n2,2,two\n", [], "id"),
        ("id,mask_path,label\n1,2.jpg,one\n2,1.jpg,two\n", [], "id"),
        ("id,source,label\n1,http://a/x.jpg,one\n2,http://a/y.jpg,two\n", [], "id"),
        ("id,foto,label\n7,2.jpg,two\n8,1.jpg,one\n", [], "foto"),
        ("id,foto,Tier\n1,2.jpg,two\n2,1.jpg,one\n", ["--path_column=foto", "--label_column=tier"], "foto"),
    ],
)
def test_the_column_that_holds_the_paths_is_taken_and_named(tmp_path, convert, table, flags, column):
    err = convert({"1.jpg": JPEG, "2.jpg": JPEG, "in": table}, *flags)[2]
    assert labels(tmp_path) == {"1.jpg": (0, "one"), "2.jpg": (1, "two")}
    assert f"--path_column={column}" in (flags or err)


def test_no_row_gets_a_file_that_only_has_its_name(tmp_path, convert):
    rows = [
        "cat/0.jpg,cat",
        "cat/1.jpg,cat",
        "val/2.jpg,cat",
        "3.jpg,cat",
        "x/4.jpg,a",
        "y/4.jpg,b",
        "5.jpg,a",
    ]
    there = ["cat/0.jpg", "dog/1.jpg", "train/2.jpg", "masks/3.jpg", "4.jpg", "a/5.jpg", "b/5.jpg"]
    out = convert(
        dict.fromkeys(there, JPEG) | {"in": "\n".join(["path,label", *rows, "Path,Label"])},
        "--max_left_out=1",
    )[1]
    assert labels(tmp_path) == {"cat/0.jpg": (0, "cat")}
    causes = [*["there is no file"] * 3, *["its only match is"] * 2, "5.jpg may be", "it repeats the header"]
    for line, cause in enumerate(causes, 3):
        assert f"line {line}: {cause}" in out


@pytest.mark.parametrize(
    ("names", "there", "expected"),
    [
        ("cat/1 cat/2", "train/cat/2 train/dog/1", "train/cat/2"),
        ("cat/1 dog/2", "train/dog/2 train/dog/1", "train/dog/2"),
        ("1 2 3", "train/1 test/2 train/3", "train/1 train/3"),
        ("1 2 3", "1 thumbs/2 3", "1 3"),
        ("1 2", "with_mask/1 without_mask/2", "with_mask/1 without_mask/2"),
        ("train/1 2", "1 2", "2"),
        ("C:/images/1", "1 images/2", "1"),
        (" ".join(f"v{n}/1" for n in range(30)), *[" ".join(f"frames/v{n}/1" for n in range(30))] * 2),
    ],
    ids=range(8),
)
def test_an_image_is_taken_from_elsewhere_only_if_the_others_agree(tmp_path, convert, names, there, expected):
    files = {f"val/{name}.jpg": JPEG for name in there.split()}
    files["in"] = "path,label\n" + "".join(f"{name}.jpg,a\n" for name in names.split())
    out = convert(files, f"--images={tmp_path}/val", "--max_left_out=1")[1]
    assert set(labels(tmp_path)) == {f"{name}.jpg" for name in expected.split()}
    assert out.count("Left out") == len(names.split()) - len(expected.split())


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("filename,ID,decoy,target\n1,1,0,0\n2,0,1,0\n3,0,0,1", ["ID", "decoy", "target"]),
        ("1,photo\n2,drawing\n3,label", ["photo", "drawing", "label"]),
    ],
)
def test_a_class_may_be_called_like_a_column(tmp_path, convert, table, expected):
    convert({f"{n}.jpg": JPEG for n in (1, 2, 3)} | {"in": table})
    assert [labels(tmp_path)[f"{n}.jpg"][1] for n in (1, 2, 3)] == expected


def test_one_hot_rows_need_one_label_and_all_columns_are_classes(tmp_path, convert):
    table = "filename,ant,bee,cow\na,0,0,1\nb,0,0,1\nc,1,1,0\nd,0,0,0\n"
    out = convert({f"{name}.jpg": JPEG for name in "abcd"} | {"in": table})[1]
    assert labels(tmp_path) == {"a.jpg": (2, "cow"), "b.jpg": (2, "cow")}
    assert "line 4: it has the labels 'ant' and 'bee'. If images have several, pass --labels=several" in out
    assert "line 5: it has no label" in out


def test_classes_that_only_sound_like_a_layout_are_classes(tmp_path, convert):
    names = ["bullet train", "freight train", "mask", "no mask", "test tube"]
    assert "Warning" not in convert({f"in/{name}/x.jpg": JPEG for name in names})[2]
    assert sorted(labels(tmp_path).values()) == list(enumerate(names))
    files = {"other/train/x.jpg": JPEG, "other/test/x.jpg": JPEG, "list": "train\ntest"}
    convert(files, f"--classes={tmp_path}/list", "--overwrite", source="other")
    assert sorted(labels(tmp_path).values()) == [(0, "train"), (1, "test")]


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"in/a/train/x.jpg": JPEG, "in/b/val/x.jpg": JPEG}, "several splits (train, val)"),
        (
            {"a": JPEG, "b": JPEG, "in": "path;label;kg\na;x;1,5\nb;y;2"},
            "'kg' is kept as text: '1,5' is not",
        ),
        (
            {"a": JPEG, "b": JPEG, "in": "path;label;kg;no\na;x;1,5;1.021\nb;y;2;998"},
            "'no' is kept as text: beside decimal commas",
        ),
        ({"a": JPEG, "b": JPEG, "in": "path,PatientID\na,1\nb,2"}, "each 'PatientID' would be a class"),
        (dict.fromkeys("abc", JPEG) | {"in": "a,x\nb,y\nc,x y"}, "'x y' looks like several labels"),
    ],
)
def test_what_may_be_a_leak_or_a_list_is_pointed_out(convert, files, warning):
    assert warning in convert(files)[2]


@pytest.mark.parametrize(("kind", "bits"), [("PNG", 12), ("TIFF", 10), ("colour", 12), ("colour", 8)])
def test_16_bit_images_that_use_fewer_are_pointed_out_and_can_be_kept(tmp_path, convert, kind, bits):
    shown = picture(0) if kind == "colour" else picture(0).convert("L")
    samples = np.asarray(shown, np.uint16) << (bits - 8) | (bits > 8)
    data = tf.io.encode_png(samples).numpy() if kind == "colour" else encode(Image.fromarray(samples), kind)
    assert f"pass --bits={bits}" in convert({"in/a/x": data, "in/b/x": JPEG})[2]
    assert "Warning" not in convert({}, f"--bits={bits}", "--overwrite")[2]
    records = written(tmp_path)
    assert (difference(records["a/x"], shown), records["b/x"]["encoded"]) == (0, JPEG)
    kept = tf.io.decode_png(records["a/x"]["encoded"], dtype=tf.uint16).numpy().squeeze()
    np.testing.assert_array_equal(kept >> (16 - bits), samples)
    assert (
        f"a/x: it uses {bits} bits, more than --bits=7"
        in convert({}, "--bits=7", "--overwrite", "--max_left_out=1")[1]
    )


def test_processes_write_what_threads_do(tmp_path, convert, monkeypatch):
    png = encode(picture(0), "PNG")
    files = {f"in/{n % 3}/{n}": encode(picture(n)) for n in range(20)}
    by_threads = convert(files | {"in/0/cut": JPEG[:-200], "in/0/checksum": png[:-16] + bytes(4) + png[-12:]})
    expected = list(oi.TFRecords(tmp_path / "out"))
    monkeypatch.setattr(workers, "_ITEMS_FOR_PROCESSES", 1)
    monkeypatch.setattr(workers, "_CHUNK_ITEMS", 3)
    assert convert({}, "--overwrite")[:2] == by_threads[:2]
    assert (list(oi.TFRecords(tmp_path / "out")), len(expected)) == (expected, 21)


def test_a_word_among_numbers_is_pointed_out(convert):
    files = dict.fromkeys("abc", JPEG) | {"in": "a,0\nb,NaN\nc,1"}
    assert "Left out: b: it has no label" in convert(files)[1]


def by_name(tmp_path):
    return {
        each["image/filename"][0].decode(): each for each in map(features, oi.TFRecords(tmp_path / "out"))
    }


UNLABELLED = {
    "a folder": (None, []),
    "bare paths": ("a.jpg\r\nb c.jpg\r\n", []),
    "names with spaces": ("b c.jpg\n", []),
    "one column": ('My photos;\nFile Name;\na.jpg;\n"b c.jpg";\n', []),
    "ids": ("id\na\nb c", []),
    "a blank column": ("path,label\na.jpg,\nb c.jpg,", []),
    "other columns": ("path,patient\na.jpg,1\nb c.jpg,2", ["--labels=none"]),
}


@pytest.mark.parametrize("form", UNLABELLED)
def test_unlabelled_images(tmp_path, convert, form):
    table, flags = UNLABELLED[form]
    files = {"in/a.jpg": JPEG, "in/b c.jpg": JPEG} | ({"in/t.csv": table} if table else {})
    out = convert(files, *flags, source="in/t.csv" if table else "in")[1]
    assert ("have no labels" in out, "Left out" in out) == (True, False)
    found = by_name(tmp_path)
    assert set(found) == {"b c.jpg", "b c.jpg" if form == "names with spaces" else "a.jpg"}
    assert not [key for each in found.values() for key in each if "class" in key]
    assert not (tmp_path / "out/train_classes.txt").exists()


def test_folders_that_are_no_classes_and_a_list_that_is_passed_over(tmp_path, convert):
    convert({"in/2020/a.jpg": JPEG, "in/b.jpg": JPEG}, "--labels=none")
    assert set(by_name(tmp_path)) == {"2020/a.jpg", "b.jpg"}
    assert (
        "t.csv has the images' labels"
        in convert({"in/2020/t.csv": "a.jpg,x"}, "--overwrite", source="in/2020")[2]
    )


SEVERAL = {
    "spaces": "path,labels\na.jpg,é cat\nb.jpg,cat\nc.jpg,",
    "bars": "path,labels\na.jpg,é | cat\nb.jpg,cat|cat\nc.jpg,",
    "commas": 'path,labels\na.jpg,"cat, é"\nb.jpg,cat\nc.jpg,',
    "Python": "path,labels\na.jpg,\"['cat', 'é']\"\nb.jpg,[np.str_('cat')]\nc.jpg,[]",
    "NumPy": "path,labels\na.jpg,['cat' 'é']\nb.jpg,['cat']\nc.jpg,[]",
    "JSON": 'path;labels\na.jpg;["cat","\\u00e9"]\nb.jpg;["cat"]\nc.jpg;[]',
    "a row for each": "path,label\na.jpg,é\nb.jpg,cat\na.jpg,cat\nc.jpg,",
    "0 and 1": "path,é,age,cat\na.jpg,1,30,1\nb.jpg,0,1,1.0\nc.jpg,0,0,",
    "a list": "a.jpg cat é\nb.jpg cat\nc.jpg",
}


@pytest.mark.parametrize("form", SEVERAL)
def test_several_labels(tmp_path, convert, form):
    out = convert({f"{name}.jpg": JPEG for name in "abc"} | {"in": SEVERAL[form]}, "--labels=several")[1]
    assert "num_classes=2 and is_multilabel=true" in out
    found = {
        name: (each["image/class/label"], each["image/class/text"])
        for name, each in by_name(tmp_path).items()
    }
    assert found == {"a.jpg": ([0, 1], [b"cat", "é".encode()]), "b.jpg": ([0], [b"cat"]), "c.jpg": ([], [])}


@pytest.mark.parametrize(
    ("cells", "known", "expected"),
    [
        (["No Finding", "Mass|tench, Tinca"], [], [("No Finding",), ("Mass", "tench, Tinca")]),
        (["No Finding", "Mass Nodule"], ["No Finding"], [("No Finding",), ("Mass", "Nodule")]),
        (["3 10.0", "[3. 4.]", "(3, 4)"], [], [("10", "3"), ("3", "4"), ("3", "4")]),
    ],
)
def test_where_labels_are_parted(cells, known, expected):
    assert list(map(several_labels("", set(cells), known, Report()).get, cells)) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["17", "-3", ""], [[17], [-3], None]),
        (["0.5", "2", "NA"], [[0.5], [2.0], None]),
        (["007", "12", "NA"], [[b"007"], [b"12"], [b"NA"]]),
        (["12345678901.0", "12345678902.0", ""], [[12345678901], [12345678902], None]),
        (["1" * 20, "2", "3"], [[b"1" * 20], [b"2"], [b"3"]]),
        (["1E5", "2E5", "3"], [[b"1E5"], [b"2E5"], [b"3"]]),
    ],
)
@pytest.mark.parametrize("labels", [("label", "x", "y", "x"), ("x,y", "1,0", "0,1", "1,0")])
def test_other_columns_are_kept(tmp_path, convert, labels, cells, expected):
    rows = zip(["", "0", "1", "2"], ["path", *"abc"], labels, ["Patient ID", *cells], strict=True)
    convert(dict.fromkeys("abc", JPEG) | {"in": "\n".join(map(",".join, rows))})
    found = by_name(tmp_path)
    assert repr([found[name].get("Patient ID") for name in "abc"]) == repr(expected)
    assert {key for key in found["a"] if not key.startswith("image/")} == {"Patient ID"}
    assert [found[name]["image/class/label"] for name in "abc"] == [[0], [1], [0]]


def test_what_cant_be_kept_of_a_column_is_pointed_out(tmp_path, convert):
    table = "path,label,score,image/width\na,x,1,7\na,y,2,7"
    err = convert({"a": JPEG, "in": table}, "--labels=several")[2]
    assert ("differ in 'score'" in err, "its name 'image/width' is taken" in err) == (
        True,
        True,
    )
    assert by_name(tmp_path)["a"].items() >= {"score": [1], "image/width": [64]}.items()


MISTAKES = {
    "If each column of 0 and 1 is a class, pass --labels=several": {
        "in": "path,a,b\nx.jpg,1,1",
        "x.jpg": JPEG,
    },
    "No file matches": {},
    "several splits (train, val)": {"in/train/a/x.jpg": JPEG, "in/val/a/x.jpg": JPEG},
    "several splits (test_images, train_images)": {
        "in/train_images/x.jpg": JPEG,
        "in/test_images/x.jpg": JPEG,
    },
    "several splits (Train2017, val-set)": {"in/Train2017/x.jpg": JPEG, "in/val-set/x.jpg": JPEG},
    "images and masks are": {"in/images/x.jpg": JPEG, "in/masks/x.png": JPEG},
    "JPEGImages and SegmentationClass are": {"in/JPEGImages/x.jpg": JPEG, "in/SegmentationClass/x": JPEG},
    "train and train_masks are": {"in/train/x.jpg": JPEG, "in/train_masks/x": JPEG},
    "imagesTr and labelsTr are": {"in/imagesTr/x.jpg": JPEG, "in/labelsTr/x": JPEG},
    "frames and ground_truth are": {"in/frames/x.jpg": JPEG, "in/ground_truth/x": JPEG},
    "several splits (test_a, train_v2)": {"in/train_v2/x.jpg": JPEG, "in/test_a/x": JPEG},
    "names images above its header": {"in": "x.jpg,a\npath,label\ny.jpg,b"},
    "--path_column=id or --path_column=name": {
        "in": "id,name,label\n1,2,a\n2,1,b",
        "1.jpg": JPEG,
        "2.jpg": JPEG,
    },
    "has no column called label": {"in": "id,img\n1,x.jpg\n2,y.jpg", "x.jpg": JPEG},
    "is a zip archive": {"in": b"PK\x03\x04"},
    "with --label_column. The choices are: age, breed": {"in": "path,age,breed\nx.jpg,3,a", "x.jpg": JPEG},
    "Pass --path_column=id or --path_column=foto": {
        "in": "id,foto,label\n1,2.jpg,a",
        "1.jpg": JPEG,
        "2.jpg": JPEG,
    },
    "are names of images": {"in": "image,mask\nx.jpg,x.png", "x.jpg": JPEG},
    "has several numbers after its path": {"in": "x.jpg 1,2,30,40,cat", "x.jpg": JPEG},
    "line 3: it is the header again, in another order": {"in": "path,label\nx.jpg,a\nlabel,path\nb,y.jpg"},
    "no image that can be used": {"in/a/x.jpg": b""},
    "is blank or not UTF-8": {os.fsdecode(b"in/\xe9/x.jpg"): JPEG},
    "Give --images the folder": {"in": "path,label\nx.jpg,a"},
    "its columns can't be told": {"in": "a,b,c\nx.jpg,1,2"},
    "the labels 'a' (line 1) and 'b'": {"in": "x.jpg,a\nx.jpg,b", "x.jpg": JPEG},
    "line 2: a quotation mark opens": {"in": 'path,label\nx.jpg,"a\ny.jpg,b'},
    "is not text in utf-8": {"in": "x.jpg,é".encode("cp1252")},
    "pass its --encoding": {"in": "x.jpg,a".encode("utf-16-le")},
    "line 2 is blank": {"in/a/x.jpg": JPEG, "classes": "a\n\nb\n"},
    "has 'a' on lines 1 and 3": {"in/a/x.jpg": JPEG, "classes": "a\nb\na\n"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(tmp_path, convert, message):
    flags = [f"--classes={tmp_path}/classes"] if "classes" in MISTAKES[message] else []
    status, _, err = convert(MISTAKES[message], *flags)
    assert (status, message in err) == (1, True), err
    assert not list(tmp_path.glob("out/*"))
