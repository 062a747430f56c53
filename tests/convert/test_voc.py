import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.formats import voc
from tests.cli.support import run_here
from tests.convert.support import boxes, decoded, stored, write_files
from tests.support import encode, picture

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
    out = run_here(capsys, *command, "--overwrite", "--max_left_out=1", f"--label_map={tmp_path}/map.csv")[1]
    assert "a.png: object 2: its class 'ant' is not in the label map" in out
    assert decoded(tmp_path / "out")[0]["groundtruth_classes"].tolist() == [5]


def xml(name="cat", filename="", more=""):
    box = "<bndbox><xmin>12</xmin><ymin>20</ymin><xmax>52</xmax><ymax>28</ymax></bndbox>"
    item = f"<object><name>{name}</name>{box}{more}</object>"
    return f"<annotation><filename>{filename}</filename>{item}</annotation>"


@pytest.fixture
def convert(tmp_path, capsys):
    """Writes an XML file and an image for each id in `classes`, and `files`, and converts."""

    def run(classes, *flags, files=None, split="train"):
        pairs = {f"Annotations/{key}.xml": xml(name) for key, name in classes.items()}
        pairs |= {f"JPEGImages/{key}.jpg": encode(picture(n)) for n, key in enumerate(classes)}
        for name, content in (pairs | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        places = f"--annotations={tmp_path}/Annotations", f"--images={tmp_path}/JPEGImages"
        return run_here(
            capsys, "convert", "voc", *places, f"--output={tmp_path}/out/{split}", "--overwrite", *flags
        )

    return run


def labels(tmp_path, split="train"):
    names, classes = (stored(f"{tmp_path}/out/{split}-*", key) for key in ("filename", "object/class/label"))
    return {name.decode(): label for (name,), (label,) in zip(names, classes, strict=True)}


def test_image_sets(tmp_path, convert):
    sets = {"train": "a\r\nb c\r\n", "val": "\ufeffd.jpg\n\nlost\n", "cat_train": "a -1\nb c  1\n"}
    files = {f"ImageSets/Main/{name}.txt": text for name, text in sets.items()}
    err = convert({"a": "ant", "b c": "cat", "d": "cat"}, files=files)[2]
    assert "it has the splits train, val. Take one, as with --split=train" in err
    convert({}, "--split=all")
    assert len(labels(tmp_path)) == 3
    convert({}, "--split=validation")
    assert labels(tmp_path) == {"d.jpg": 2}
    assert "Warning" not in convert({}, "--image_set=train")[2]
    assert "val.txt: no XML file" in convert({}, "--image_set=val", split="val")[1]
    assert (labels(tmp_path), labels(tmp_path, "val")) == ({"a.jpg": 1, "b c.jpg": 2}, {"d.jpg": 2})
    convert({}, f"--image_set={tmp_path}/ImageSets/Main/cat_train.txt")
    assert labels(tmp_path) == {"b c.jpg": 2}
    assert "Did you mean 'val'" in convert({}, "--image_set=vall")[2]


def test_files_in_subfolders_are_converted_or_listed(tmp_path, convert):
    files = {"Annotations/more/flat.xml": xml("dog"), "JPEGImages/flat.jpg": encode(picture(9))}
    files |= {"Annotations/backup/z.xml": xml("aphid"), "Annotations/more/settings.xml": "<project/>"}
    out = convert({"z": "ant", "cam2/z": "bee", "cam2/day 1/y": "cat", "val/v": "ant"}, files=files)[1]
    assert labels(tmp_path) == {"z.jpg": 1, "cam2/z.jpg": 2, "cam2/day 1/y.jpg": 3, "flat.jpg": 4}
    for cause in (
        "backup/z.xml: its only match",
        "settings.xml: it is not in VOC's",
        "val/v.xml: its",
    ):
        assert cause in out


def test_subfolders_that_are_splits_are_refused(tmp_path, convert):
    err = convert({"train/a": "ant", "valid/b": "bee"})[2]
    assert "it has the splits train, valid" in err
    convert({}, "--split=val")
    assert labels(tmp_path) == {"b.jpg": 1}


def test_a_stale_filename_takes_no_other_files_image(tmp_path, convert):
    files = {"Annotations/b.xml": xml("bee", "a.jpg"), "Annotations/c.xml": xml("cat", "C:\\x\\photo.jpg")}
    out = convert({"a": "ant"}, files=files | {"JPEGImages/photo.jpg": encode(picture(9))})[1]
    assert labels(tmp_path) == {"a.jpg": 1, "photo.jpg": 3}
    assert "b.xml: its only match" in out


def test_the_folder_of_a_filename_counts_and_two_files_may_name_one_image(tmp_path, convert):
    files = {
        f"JPEGImages/{name}": encode(picture(0)) for name in ("1.jpg", "cam2/1.jpg", "cam3/1.jpg", "c.npy")
    }
    files["Annotations/a.xml"] = files["Annotations/b.xml"] = xml("ant", "C:\\d\\cam2\\1.jpg")
    files["Annotations/c.xml"] = xml("bee", "1.jpg").replace("<filename>", "<folder>cam3</folder><filename>")
    err = convert({}, files=files, split="val")[2]
    assert stored(tmp_path / "out", "filename") == [[b"cam2/1.jpg"], [b"cam2/1.jpg"], [b"cam3/1.jpg"]]
    assert "listed more than once, with the same objects" in err


def test_a_split_that_lacks_a_class_has_the_ids_of_the_training_set(tmp_path, convert):
    convert({"a": "ant", "b": "cat"})
    (tmp_path / "Annotations/a.xml").unlink()
    convert({}, split="val")
    assert labels(tmp_path, "val") == {"b.jpg": 2}
    err = convert(dict.fromkeys("acd", "bee"), split="val")[2]
    assert "3 of its 4 objects can't be used" in err
    assert "'bee' is not in the label map" in err


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("VOC2012/Annotations", "VOC2012/JPEGImages"),
        ("annotations", "images"),
        ("{}", "{}"),
        ("{}/annotations", "{}/images"),
        ("annotations/{}", "images/{}"),
    ],
)
def test_a_dataset_is_read_from_its_root(tmp_path, capsys, annotations, images):
    files = {}
    for split, name in (("train", "ant"), ("val", "bee")):
        stem = "a" if "{}" in images else name
        files[f"{annotations.format(split)}/{stem}.xml"] = xml(name)
        files[f"{images.format(split)}/{stem}.jpg"] = encode(picture(len(split)))
        if "{}" not in images:
            files[f"{annotations}/../ImageSets/Main/{split}.txt"] = name
    write_files(root := tmp_path / "set", files)
    assert voc.splits(str(root)) == ["train", "validation"]
    command = "convert", str(root), f"--output={tmp_path}/out/a", "--overwrite"
    assert "it has the splits train, val" in run_here(capsys, *command)[2]
    for split, expected in (("validation", {"val": b"bee"}), ("all", {"train": b"ant", "val": b"bee"})):
        status, _, err = run_here(capsys, *command, f"--split={split}")
        assert status == 0, err
        assert stored(tmp_path / "out", "object/class/text") == [[name] for name in expected.values()]
        assert stored(tmp_path / "out", "encoded") == [[encode(picture(len(each)))] for each in expected]


@pytest.mark.parametrize("encoding", ["gb2312", "shift_jis", "utf-16"])
def test_xml_is_read_in_the_encoding_that_it_names(tmp_path, convert, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + xml("<!-- a cat -->猫")
    convert({"a": ""}, files={"Annotations/a.xml": text.encode(encoding)})
    assert stored(tmp_path / "out", "object/class/text") == [["猫".encode()]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (xml("狗").encode("gbk"), "is not in the encoding"),
        ('<?xml version="1.0" encoding="klingon"?><annotation/>', "klingon"),
        (xml()[:-5], "is not XML"),
        ("", "is not XML"),
        (xml().replace("bndbox", "polygon"), "1 of its 1 object can't be used"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(convert, content, message):
    status, _, err = convert({"a": ""}, files={"Annotations/a.xml": content})
    assert (status, message in err, "a.xml" in err) == (1, True, True), err


def test_a_turned_box_becomes_the_box_around_it(tmp_path, convert):
    rotation = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    assert "with a rotation" in convert({"a": ""}, files={"Annotations/a.xml": xml(more=rotation)})[2]
    assert boxes(decoded(tmp_path / "out")[0]) == [[28, 4, 8, 40]]
