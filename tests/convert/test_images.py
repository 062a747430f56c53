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
from tests.cli.support import run_here
from tests.support import encode, picture

JPEG = encode(picture(0))


@pytest.fixture
def convert(tmp_path, capsys):
    """Writes `files`, and converts."""

    def run(files, *flags, source="in", output="out/train"):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        places = f"--input={tmp_path}/{source}", f"--output={tmp_path}/{output}"
        return run_here(capsys, "convert", "images", *places, *flags)

    return run


def written(tmp_path, prefix="train"):
    """Each record's values by their short keys, under its file's name."""
    found = {}
    for record in oi.TFRecords(f"{tmp_path}/out/{prefix}-*"):
        features = tf.train.Example.FromString(record).features.feature.items()
        values = {
            key.split("/")[-1]: getattr(each, each.WhichOneof("kind")).value[0] for key, each in features
        }
        found[os.fsdecode(values["filename"])] = values
    return found


def labels(tmp_path, prefix="train"):
    return {name: (each["label"], each["text"].decode()) for name, each in written(tmp_path, prefix).items()}


def difference(record, expected):
    image = tf.io.decode_image(record["encoded"], 3, expand_animations=False).numpy()
    assert image.shape[:2] == (record["height"], record["width"])
    assert Image.open(io.BytesIO(record["encoded"])).format.lower() == record["format"].decode()
    return np.abs(image.astype(int) - np.asarray(expected.convert("RGB"))).mean()


def turned(orientation, image_format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(0), image_format, exif=exif)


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
    assert f"{len(new)} encoded anew" in out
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
    _, out, err = convert({f"in/{name}": data for name, data in files.items()})
    for name, (_, cause) in (causes | {"a/link.jpg": (None, "it is a broken link")}).items():
        assert f"Left out: {name}: {cause}" in out
    assert out.count("Left out") == len(causes) + 1
    assert "No image is left for the class 'b'" in err
    assert labels(tmp_path) == {"a/x.jpg": (0, "a")}


def test_names_with_accents_and_nested_folders(tmp_path, convert):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    names = [
        f"{decomposed}/a b.jpg",
        "crème brûlée/2020/[x].jpg",
        os.fsdecode(b"Tart/\xe9.jpg"),
        "tart/a.jpg",
    ]
    err = convert({f"in/{name}": JPEG for name in names})[2]
    assert labels(tmp_path) == dict(
        zip(names, [(1, "crème brûlée"), (1, "crème brûlée"), (0, "Tart"), (2, "tart")], strict=True)
    )
    assert "'Tart' and 'tart' are two classes" in err


def test_a_split_that_lacks_a_class_takes_the_first_ones_list(tmp_path, convert):
    convert({f"in/{name}/x.jpg": JPEG for name in ("2", "10", "1")})
    classes = f"--classes={tmp_path}/out/train_classes.txt"
    validation = {"source": "val", "output": "out/val"}
    assert f"pass {classes}" in convert({"val/10/x.jpg": JPEG, "val/1/x.jpg": JPEG}, **validation)[2]
    assert "num_classes=3" in convert({}, classes, "--overwrite", **validation)[1]
    assert labels(tmp_path, "val") == {"10/x.jpg": (2, "10"), "1/x.jpg": (0, "1")}
    assert (
        "has the class '7', which" in convert({"val/7/x.jpg": JPEG}, classes, "--overwrite", **validation)[2]
    )


TABLES = {
    "plain": "path,label\nimg/a.jpg,cat\nimg/é b.jpg,2\n",
    "no header": "img/a.jpg,cat\nimg/é b.jpg,2",
    "excel": "\ufeffMy photos;;\r\n;;\r\nClass;Note;File Name\r\n"
    " cat ;1,5;img\\a.jpg\r\n2.0;;img\\é b.jpg\r\n;;\r\n",
    "pandas": ',id,image_path,label\n0,7,"img/a.jpg",cat\n1,8,./img/e\u0301 b.jpg,2\n',
    "kaggle": "id,breed\nimg/a,cat\nimg/é b,2\n",
    "tabs": "label\tpicture\ncat\timg/a.jpg\n2E+00\timg/é\xa0b.jpg\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(tmp_path, convert, form):
    out = convert({"img/a.jpg": JPEG, "img/é b.jpg": JPEG, "t.csv": TABLES[form]}, source="t.csv")[1]
    assert "Left out" not in out
    assert labels(tmp_path) == {"img/a.jpg": (1, "cat"), "img/é b.jpg": (0, "2")}


def test_rows_that_are_left_out_make_no_class(tmp_path, convert):
    table = "path,label,split\na.jpg,cat\nnone.jpg,dog\nb.jpg,\na.jpg,cat\nb.jpg,x,y,z\nb,cow\n"
    files = dict.fromkeys(["img/a.jpg", "img/b.jpg", "img/b.png"], JPEG) | {"t.csv": table}
    _, out, err = convert(files, f"--images={tmp_path}/img", source="t.csv")
    for expected in (
        "3: there is no file",
        "4: it has no label",
        "5: it repeats line 2",
        "6: it has over 3",
        "7: b may",
    ):
        assert f"t.csv, line {expected}" in out
    assert "a column for the split" in err
    assert (tmp_path / "out/train_classes.txt").read_text() == "cat\n"


def test_a_word_among_numbers_is_pointed_out(convert):
    files = dict.fromkeys("abc", JPEG) | {"in": "a,0\nb,NaN\nc,1"}
    assert "'NaN' is a class among numbers" in convert(files)[2]


MISTAKES = {
    "doesn't exist": {},
    "holds no folder": {"in/x.jpg": JPEG},
    "are splits (train, val), not classes": {"in/train/a/x.jpg": JPEG, "in/val/a/x.jpg": JPEG},
    "No image could be converted": {"in/a/x.jpg": b""},
    "is blank or not UTF-8": {os.fsdecode(b"in/\xe9/x.jpg"): JPEG},
    "Give --images the folder": {"in": "path,label\nx.jpg,a"},
    "its columns can't be told": {"in": "a,b,c\nx.jpg,1,2"},
    "the labels 'a' (line 1) and 'b' (line 2)": {"in": "x.jpg,a\nx.jpg,b", "x.jpg": JPEG},
    "line 2: unexpected end of data": {"in": 'path,label\nx.jpg,"a\ny.jpg,b'},
    "is not UTF-8 text (": {"in": "x.jpg,é".encode("cp1252")},
    "as UTF-16 does": {"in": "x.jpg,a".encode("utf-16-le")},
    "line 2 is blank": {"in/a/x.jpg": JPEG, "classes": "a\n\nb\n"},
    "has 'a' on lines 1 and 3": {"in/a/x.jpg": JPEG, "classes": "a\nb\na\n"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(tmp_path, convert, message):
    flags = [f"--classes={tmp_path}/classes"] if "classes" in MISTAKES[message] else []
    status, _, err = convert(MISTAKES[message], *flags)
    assert (status, message in err) == (1, True), err
    assert not list(tmp_path.glob("out/*"))
