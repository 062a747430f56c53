"""An input that is given to the wrong converter is told the right one."""

import gzip
import io
import json
import sys
import tarfile

import pyarrow as pa
import pytest
from pyarrow import parquet

import official_inputs as oi
from official_inputs.cli.convert import SUBCOMMANDS
from official_inputs.convert.wrong_command import refuse_other_input
from tests.cli.support import run_here
from tests.sentences import write_model
from tests.support import encode, picture

JPEG, LINES = encode(picture(0)), b'{"text": "a"}\n{"text": "b"}\n'
COCO = {"info": {}, "images": [{"id": 1}], "annotations": [], "categories": []}
PARQUET, TAR = io.BytesIO(), io.BytesIO()
parquet.write_table(pa.table({"a": [1]}), PARQUET)
with tarfile.open(fileobj=TAR, mode="w:gz") as archive:
    archive.addfile(tarfile.TarInfo("a.jpg"))


@pytest.fixture
def make(tmp_path, monkeypatch):
    def files(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)

    monkeypatch.chdir(tmp_path)
    return files


@pytest.mark.parametrize(
    ("given", "contents", "right"),
    [
        ("a.bin", {"a.bin": PARQUET.getvalue()}, "parquet --input=a.bin"),
        ("d", {"d/README.md": b"#", "d/data/a.parquet": PARQUET.getvalue()}, "parquet --input=d"),
        ("a", {"a": b"\xef\xbb\xbf" + LINES}, "jsonl --input=a"),
        ("a*", {"a1.gz": gzip.compress(LINES), "a2.jsonl": LINES[:14]}, "jsonl --input='a*'"),
        ("a.json", {"a.json": b'[\n {"a": 1}\n]'}, "jsonl --input=a.json"),
        ("a.json", {"a.json": json.dumps(COCO).encode()}, "coco --annotations=a.json"),
        ("a.json", {"a.json": json.dumps(COCO, indent=1).encode()}, "coco --annotations=a.json"),
        ("d/a.xml", {"d/a.xml": b'<?xml version="1.0"?>\n<annotation>'}, "voc --annotations=d"),
        ("a.tgz", {"a.tgz": TAR.getvalue()}, "webdataset --input=a.tgz"),
        ("d", {"d/data.yaml": b"train: a\nnames: [b]\n"}, "yolo --input=d/data.yaml"),
        ("a.data", {"a.data": b"classes = 2\ntrain = a.txt\n"}, "yolo --input=a.data"),
        ("d", {"d/images/a.jpg": JPEG, "d/labels/a.txt": b"0 1 1 1 1"}, "yolo --input=d"),
        (
            "d",
            {"d/images/a.jpg": JPEG, "d/masks/a.png": b""},
            "segmentation --images=d/images --masks=d/masks",
        ),
        ("d", {"d/cat/a.jpg": JPEG, "d/dog/b.JPG": JPEG}, "images --input=d"),
    ],
)
def test_each_kind_is_told_its_command_which_takes_it(make, given, contents, right):
    make(contents)
    with pytest.raises(oi.DataError) as refused:
        refuse_other_input("csv", given)
    assert f"`official-inputs convert {right}" in str(refused.value)
    refuse_other_input(right.split()[0], given)


def test_a_folder_of_records_is_known_among_its_companions(make):
    make({"d/train_classes.txt": b"a\n", "d/label_map.pbtxt": b"item {}"})
    oi.write([{"a": 1}], "d/train")
    with pytest.raises(oi.DataError, match="convert records --input=d"):
        refuse_other_input("jsonl", "d")


def test_convert_images_names_the_command_for_a_metadata_file(make):
    make({"d/train/a.jpg": JPEG, "d/train/metadata.jsonl": b'{"file_name": "a.jpg", "label": 1}\n'})
    with pytest.warns(UserWarning, match="convert jsonl --input=d/train/metadata.jsonl"):
        refuse_other_input("images", "d")


def test_packed_files_need_no_pyarrow(make, monkeypatch):
    make({"a.tgz": TAR.getvalue(), "a.tar.bz2": b"BZh", "cut.gz": b"\x1f\x8bjunk"})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(oi.DataError, match="convert webdataset"):
        refuse_other_input("images", "a.tgz")
    for in_doubt in ("a.tar.bz2", "cut.gz"):
        refuse_other_input("webdataset", in_doubt)


@pytest.mark.parametrize("command", SUBCOMMANDS)
def test_every_converter_asks(make, capsys, command):
    make({"a.parquet": PARQUET.getvalue(), "images/a.jpg": JPEG})
    (path,) = oi.write([{"a": 1}], "a")
    given, right = ("a.parquet", "parquet") if command == "records" else (path, "records")
    flag = {"coco": "annotations", "voc": "annotations", "segmentation": "masks"}.get(command, "input")
    flags = [f"--{flag}={given}", "--output=out", *["--images=images"] * (flag != "input")]
    status, _, errors = run_here(capsys, "convert", command, *flags)
    assert (status, f"`official-inputs convert {right} --input=" in errors) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "status", "advice"),
    [
        ("a.jsonl", LINES, 1, "convert jsonl"),
        ("a.txt", LINES, 1, "convert jsonl"),
        ("a.csv", b"text,label\na,1\n", 1, "convert csv"),
        ("a.en", b'{"a": 1}\nis an object.\n', 0, None),
    ],
)
def test_convert_text_tokenizes_no_syntax_without_a_word(
    make, capsys, tmp_path, name, content, status, advice
):
    make({name: content})
    write_model(tmp_path)
    flags = f"--input={name}", "--output=train", "--tokenizer=given.model"
    found, _, errors = run_here(capsys, "convert", "text", *flags)
    assert found == status
    assert advice in errors if advice else not errors
