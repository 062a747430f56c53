"""An input that is given to the wrong converter is told the right one."""

import gzip
import io
import json
import tarfile

import pyarrow as pa
import pytest
from pyarrow import parquet

import official_inputs as oi
from official_inputs.cli.convert import SUBCOMMANDS
from official_inputs.formats.registry import recognised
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
        ("a.bin", {"a.bin": PARQUET.getvalue()}, "parquet"),
        ("d", {"d/README.md": b"#", "d/data/a.parquet": PARQUET.getvalue()}, "parquet"),
        ("a", {"a": b"\xef\xbb\xbf" + LINES}, "jsonl"),
        ("a*", {"a1.gz": gzip.compress(LINES), "a2.jsonl": LINES[:14]}, "jsonl"),
        ("a.json", {"a.json": b'[\n {"a": 1}\n]'}, "jsonl"),
        ("a.json", {"a.json": json.dumps(COCO).encode()}, "coco"),
        ("a.json", {"a.json": json.dumps(COCO, indent=1).encode()}, "coco"),
        ("d/a.xml", {"d/a.xml": b'<?xml version="1.0"?>\n<annotation>'}, "voc"),
        ("a.tgz", {"a.tgz": TAR.getvalue()}, "webdataset"),
        ("d", {"d/data.yaml": b"train: a\nnames: [b]\n"}, "yolo"),
        ("a.data", {"a.data": b"classes = 2\ntrain = a.txt\n"}, "yolo"),
        ("d", {"d/images/a.jpg": JPEG, "d/labels/a.txt": b"0 1 1 1 1"}, "yolo"),
        (
            "d",
            {"d/images/a.jpg": JPEG, "d/masks/a.png": b""},
            "segmentation",
        ),
        ("d", {"d/cat/a.jpg": JPEG, "d/dog/b.JPG": JPEG}, "images"),
    ],
)
def test_each_kind_is_recognised_and_told_its_command(make, capsys, given, contents, right):
    make(contents)
    assert recognised(given) == right
    wrong = "records" if right == "images" else "csv"
    status, _, errors = run_here(capsys, "convert", wrong, f"--input={given}", "--output=out")
    assert (status, f"`official-inputs convert {right} --input=" in errors) == (1, True)


def test_a_folder_of_records_is_known_among_its_companions(make):
    make({"d/train_classes.txt": b"a\n", "d/label_map.pbtxt": b"item {}"})
    oi.write([{"a": 1}], "d/train")
    assert recognised("d") == "records"


def test_convert_images_names_the_command_for_a_metadata_file(make, capsys):
    make({"d/train/a.jpg": JPEG, "d/train/metadata.jsonl": b'{"file_name": "a.jpg", "label": 1}\n'})
    assert "convert jsonl" in run_here(capsys, "convert", "images", "--input=d", "--output=out")[2]


@pytest.mark.parametrize("name", ["a.tar.bz2", "cut.gz"])
def test_recognising_a_damaged_file_raises_nothing(make, name):
    make({"a.tar.bz2": b"BZh", "cut.gz": b"\x1f\x8bjunk"})
    assert recognised(name) in (None, "webdataset")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.parquet --output=out", 0, ""),
        ("--output out a.parquet", 0, ""),
        ("--output=out --input=a.parquet", 0, ""),
        ("--output=out --input a.parquet", 0, ""),
        ("parqet a.parquet --output=out", 2, "Did you mean"),
        ("b.parquet --output=out", 1, "No file matches"),
        ("a.bin --output=out", 1, "Put one before it: records, parquet"),
    ],
)
def test_convert_finds_the_format_of_a_path(make, capsys, arguments, status, message):
    make({"a.parquet": PARQUET.getvalue(), "a.bin": bytes(range(256))})
    found, _, errors = run_here(capsys, "convert", *arguments.split())
    assert (found, message in errors) == (status, True)
    if not status:
        assert oi.TFRecords("out-*").column("a").tolist() == [1]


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
    assert advice in errors if advice else "convert" not in errors
