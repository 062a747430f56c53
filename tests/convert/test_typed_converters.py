"""`convert parquet` and `convert jsonl`, on files that pyarrow, pandas and `json` wrote."""

import datetime
import decimal
import gzip
import io
import json
import pathlib
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sentencepiece
import tensorflow as tf
from PIL import Image
from pyarrow import feather, parquet

import official_inputs as oi
from official_inputs import limits
from official_inputs.formats import typed_tables
from official_inputs.formats.registry import format_named
from official_inputs.parsers.tables.features import features as features_parser
from tests.cli.support import run_here
from tests.convert.support import features, records
from tests.sentences import pairs, write_model
from tests.support import batches, encode, picture

ROWS = [
    {
        "id": 2**53 + 1,
        "x": 1,
        "text": " a\u0301\n",
        "tags": ["a", ""],
        "at": {"day": "2020-01-31"},
        "ok": True,
    },
    {"id": -1, "x": None, "text": "", "tags": [], "at": {"day": "2021-02-03"}, "ok": False},
    {"id": 0, "x": 2.5, "text": None, "tags": None, "at": {"day": "1999-12-31"}, "ok": True},
]
STORED = {
    "id": [[2**53 + 1], [-1], [0]],
    "x": [[1], [0], [2.5]],
    "x_is_blank": [[0], [1], [0]],
    "text": [[b" a\xcc\x81\n"], [b""], [b""]],
    "text_is_blank": [[0], [0], [1]],
    "tags": [[b"a", b""], [], []],
    "at/day": [[b"2020-01-31"], [b"2021-02-03"], [b"1999-12-31"]],
    "ok": [[1], [0], [1]],
}
JPEG, PNG = encode(picture(0)), encode(picture(1), "PNG")
either = pytest.mark.parametrize("kind", ["parquet", "jsonl"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typed_tables, "BATCH_ROWS", 2)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(path, content, **described):
    """Rows, a table or the file's content. `described` is Hugging Face's metadata."""
    if isinstance(content, list):
        content = lines(content) if path.endswith("jsonl") else pa.Table.from_pylist(content)
    if isinstance(content, pa.Table):
        metadata = {"huggingface": json.dumps({"info": {"features": described}})} if described else None
        parquet.write_table(content.replace_schema_metadata(metadata), path)
    else:
        with open(path, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def convert(capsys):
    def run(kind, content, *flags, name="train", status=0, given=None, **described):
        given = given or save(f"{name}.{kind}", content, **described)
        found, out, err = run_here(
            capsys, "convert", kind, f"--input={given}", f"--output=out/{name}", *flags
        )
        assert found == status, err
        return out + err

    return run


def columns(name="train"):
    examples = features(f"out/{name}-*")
    return {key: [each.get(key) for each in examples] for key in examples[0]}


def parsed(name="train", **params):
    stored = records(f"out/{name}-*")
    return features_parser(params, oi.Mode.EVAL, stored).batch(tf.constant(stored))


def classes(*names):
    return {"_type": "ClassLabel", "names": list(names)}


@either
def test_every_value_arrives_and_the_features_parser_needs_no_option(convert, kind):
    assert "Blank numbers became 0: 1 in x" in convert(kind, ROWS, "--num_shards=2")
    assert columns() == STORED
    for params in ({}, {"schema": "out/train_schema.json"}):
        batch = parsed(**params)
        assert batch.keys() == STORED.keys()
        assert batch["x"].dtype == tf.float32
        assert batch["tags"].numpy().tolist() == [[b"a", b""], [b"", b""], [b"", b""]]


@either
def test_lists_keep_their_shapes(convert, kind):
    rows = [
        {
            "grid": [[1, 2], [3, 4]],
            "objects": [{"box": [0.5, 1], "id": 7}],
            "runs": [[1], [2, 3]],
            "w": [None],
        },
        {"grid": [[5, 6], [7, 8]], "objects": [], "runs": [], "w": []},
        {"grid": [[0, 0], [0, 9]], "objects": [{"box": [2, 3], "id": 8}] * 2, "runs": [[], [4]], "w": [0.5]},
    ]
    convert(kind, rows)
    batch = {key: each.numpy().tolist() for key, each in parsed(schema="out/train_schema.json").items()}
    assert batch == {
        "grid": [row["grid"] for row in rows],
        "objects/box": [[[0.5, 1], [0, 0]], [[0, 0], [0, 0]], [[2, 3], [2, 3]]],
        "objects/id": [[7, 0], [0, 0], [8, 8]],
        "runs": [[1, 2, 3], [0, 0, 0], [4, 0, 0]],
        "runs_lengths": [[1, 2], [0, 0], [0, 1]],
        "w": [[0], [0], [0.5]],
        "w_is_blank": [[1], [0], [0]],
    }


def test_the_types_that_only_parquet_has(convert):
    noon = datetime.datetime(2020, 1, 31, 12, tzinfo=datetime.timezone.utc)
    cases = {
        "half": (pa.array(np.array([0.5], np.float16)), [0.5]),
        "infinite": (pa.array([-np.inf]), [-np.inf]),
        "unsigned": (pa.array([2**63 - 1], pa.uint64()), [2**63 - 1]),
        "price": (pa.array([decimal.Decimal("1.25")]), [1.25]),
        "bytes": (pa.array([b"\xff\0"], pa.binary(2)), [b"\xff\0"]),
        "view": (pa.array(["é"], pa.string_view()), [b"\xc3\xa9"]),
        "coded": (pa.array(["a"]).dictionary_encode(), [b"a"]),
        "day": (pa.array([noon.date()]), [b"2020-01-31"]),
        "time": (pa.array([noon], pa.timestamp("ms", "Europe/Oslo")), [b"2020-01-31 12:00:00.000Z"]),
        "wait": (pa.array([5], pa.duration("s")), [5]),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)), [0, 1, 2, 3]),
    }
    others = {"map": pa.array([[("k", 3)]], pa.map_(pa.string(), pa.int8())), "nan": [np.nan]}
    table = pa.table(
        {name: given for name, (given, _) in cases.items()} | others | {"__index_level_0__": [4]}
    )
    assert "which is pandas' index" in convert("parquet", table)
    expected = {name: stored for name, (_, stored) in cases.items()}
    expected |= {"map/key": [b"k"], "map/value": [3], "nan": [0], "nan_is_blank": [1]}
    assert features("out/train-*") == [expected]
    assert parsed(schema="out/train_schema.json")["tensor"].shape == (1, 2, 2)


@either
def test_flags_give_the_records_that_convert_csv_gives(convert, kind):
    rows = [("Oslo", 54.5, "yes", 12), ("Rome", 80, "no", 7), ("Oslo", None, "no", 7), ("Bern", 61, "yes", 1)]
    names = ["city", "size", "sold", "zip"]
    flags = "--label=sold", "--categorical=city", "--scale=size", "--text=zip", "--rows_per_record=2"
    text = "".join(",".join(str(cell or "") for cell in row) + "\n" for row in [names, *rows])
    convert("csv", text, *flags, name="csv")
    convert(kind, [dict(zip(names, row, strict=True)) for row in rows], *flags)
    assert columns() == columns("csv")
    with open("out/train_classes.txt") as file:
        assert file.read() == "no\nyes\n"


@either
def test_another_split_is_stored_as_the_training_data_is(convert, kind):
    train = [
        {"x": 0.5, "tags": ["b", "a", "b"], "note": "n", "y": 1},
        {"x": 1, "tags": [], "note": None, "y": 0},
    ]
    convert("jsonl", train, "--categorical=tags", "--label=y")
    other = [{"x": 3, "tags": ["a", "c"], "more": 1}]
    said = convert(kind, other, "--vocabulary=out/train_vocabulary.json", name="test")
    assert features("out/test-*") == [{"x": [3], "tags": [2, 0], "note": [b""], "note_is_blank": [1]}]
    assert parsed("test", schema="out/test_schema.json")["x"].dtype == tf.float32
    assert "Left out: the column more" in said
    assert "There is no column y" in said
    convert(kind, other, name="validation")
    assert columns("validation") == columns("test")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"v": [1, 2, 3], "n": 1}, "line 1, column v: a list has the length 3, not 2"),
        ({"v": 1, "n": 1}, "column v: it holds single values, and elsewhere lists"),
        ({"v": [1, 2], "n": 1.5}, "line 1, column n: '1.5' is not a whole number"),
        ({"v": [1, 2], "n": "many"}, "line 1, column n: 'many' is not a plain number"),
        ({"v": [1, 2]}, "has no column 'n'"),
    ],
)
def test_a_split_that_does_not_fit_is_refused(convert, row, message):
    convert("jsonl", [{"v": [1, 2], "n": 1}] * 2)
    assert message in convert(
        "jsonl", [row] * 2, "--vocabulary=out/train_vocabulary.json", name="b", status=1
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff" + lines(ROWS).replace("\n", " \r\n\r\n").rstrip()),
        ("a.jsonl", lines(ROWS).replace("\n", "\r")),
        ("a.jsonl", lines({key: row[key] for key in reversed(row) if row[key] is not None} for row in ROWS)),
        ("a.jsonl", lines(ROWS).replace('"x": null', '"x": NaN').replace('"text": null', '"text": NaN')),
        ("a.jsonl.gz", gzip.compress(lines(ROWS).encode())),
        ("a.json", json.dumps(ROWS, indent=2)),
    ],
    ids=["windows", "old mac", "keys left out", "NaN", "gzip", "array"],
)
def test_json_as_people_save_it(convert, name, content):
    convert("jsonl", None, given=save(name, content))
    assert columns() == STORED


@pytest.mark.parametrize("first", [[], [{"id": 1}]], ids=["in one chunk", "across chunks"])
def test_a_key_of_several_types_is_named_and_can_be_text_or_dropped(convert, first):
    rows = [{"n": 1} | row for row in [*first, {"id": 2**63 - 1}, {"id": "a"}]]
    assert f"line {len(rows)}: id is of the type string here" in convert("jsonl", rows, status=1)
    convert("jsonl", rows, "--text=id")
    assert columns()["id"][-2:] == [[b"9223372036854775807"], [b"a"]]
    convert("jsonl", rows, "--drop=id", "--overwrite")
    convert("jsonl", rows, "--vocabulary=out/train_vocabulary.json", name="test")
    assert columns() == columns("test") == {"n": [[1]] * len(rows)}


WHOLE = io.BytesIO()
parquet.write_table(pa.table({"a": range(100)}), WHOLE)
REFUSED = {
    "line 3: it is not JSON: it has \"'b': 1}\"": ("jsonl", "{\"a\": 1}\n\n{'b': 1}\n"),
    "line 2: the object doesn't end on this line": ("jsonl", '{"a": 1}\n{"a": '),
    "line 1: it ends in a comma": ("jsonl", '{"a": 1},\n{"a": 2}\n'),
    "line 2: 'null' is not a JSON object": ("jsonl", '{"a": 1}\nnull\n'),
    "line 1: it is not JSON: it has '{": ("jsonl", '{"a": 1}{"a": 2}\n'),
    "line 2: 'a' is given twice": ("jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n'),
    "line 2: a is 9223372036854775808, too large for int64": ("jsonl", [{"a": 1}, {"a": 2**63}]),
    "line 2: a is 36893488147419103232, too large for int64": ("jsonl", [{"a": 1}, {"a": 2**65}]),
    "line 2: ": ("jsonl", '{"a": "x"}\n{"a": "\\ud800"}\n'),
    "holds a whole table as one object": ("jsonl", pd.DataFrame({"a": [1, 2]}).to_json()),
    "a whole table": ("jsonl", pd.DataFrame({"a": [1], "b": ["x"]}).to_json(orient="split")),
    "line 2: a is infinite": ("jsonl", [{"a": 1.5}, {"a": -np.inf}]),
    "sentences are for `convert text`": ("jsonl", "A line.\n"),
    "`official-inputs convert csv --input": ("parquet", "a,b\n1,2\n"),
    "without labels pass --drop=y": ("parquet", [{"x": 1, "y": None}], "--label=y"),
    "is neither one JSON array": ("jsonl", "[1]\n[2]\n"),
    "is not UTF-8 text": ("jsonl", lines(ROWS).encode("utf-16")),
    "has no rows": ("jsonl", "\n"),
    "two columns named 'a/b'": ("jsonl", [{"a/b": 1, "a": {"b": 2}}] * 2),
    "two features would be named a_is_blank": ("jsonl", [{"a": 1, "a_is_blank": 1}, {"a_is_blank": 1}]),
    "Did you mean 'tags'": ("jsonl", ROWS, "--columns=tag"),
    "Did you mean 'text'": ("jsonl", ROWS, "--tokenize=txt"),
    "column tags: --tokenize takes one text for each row": ("jsonl", ROWS, "--tokenize=tags"),
    "line 2, column x: '' is no label": ("jsonl", ROWS, "--label=x"),
    "those of tags differ": ("parquet", ROWS, "--rows_per_record=3"),
    "no column of images named 'photo'": ("parquet", ROWS, "--image=photo"),
    "row 3, column a: '1e+39' is too large": ("parquet", [{"a": [1.0]}, {"a": []}, {"a": [2, 1e39]}]),
    "is too large for int64": ("parquet", pa.table({"a": pa.array([2**63], pa.uint64())})),
    "holds bytes that are not text": ("parquet", [{"a": b"\xff"}], "--categorical=a"),
    "is damaged or cut short": ("parquet", WHOLE.getvalue()[:-20]),
    "is not a Parquet file: it is empty": ("parquet", b""),
    "Git LFS's pointer": ("parquet", "version https://git-lfs.example\n"),
    "no row that can be used": ("jsonl", [{"file_name": "gone.jpg"}] * 2),
    "label and class could each be": ("parquet", [{"image": JPEG, "label": 1, "class": 2}]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_named_and_nothing_is_written(convert, tmp_path, message):
    assert message in convert(*REFUSED[message], status=1)
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pack=8"], "--pack is for text"),
        (["--tokenize=text", "--scale=ok"], "--scale is for a table's columns"),
        (["--ids=tags", "--label=ok"], "--label has no use with --ids"),
        (["--ids=tags", "--tokenize=text"], "Choose one"),
        (["--ids=tags", "--end_token=</s>"], "--end_token is an id"),
        (["--tokenize=text", "--label=ok", "--pack=8"], "--label needs a record for each example"),
        (["--tokenize=text,id,x"], "--tokenize takes one column"),
        (["--short_side=8"], "--short_side is for images"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(convert, flags, message):
    assert message in convert("parquet", ROWS, *flags, status=2)


def test_a_folder_of_partitions_and_one_of_arrow_files(convert, tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2023, 2024, 2024], "city": ["a/b", "a/b", "c"]})
    expected = {"n": [[1], [2], [3]], "year": [[2023], [2024], [2024]], "city": [[b"a/b"], [b"a/b"], [b"c"]]}
    parquet.write_to_dataset(table, "parts", partition_cols=["year", "city"])
    (tmp_path / "parts/_SUCCESS").touch()
    (tmp_path / "disk").mkdir()
    for name in ("data-0.arrow", "cache-1a.arrow"):
        with pa.ipc.new_stream(f"disk/{name}", table.schema) as stream:
            stream.write(table[:2])
    feather.write_feather(table[2:], "disk/data-1.feather")
    for folder in ("parts", "disk"):
        convert("parquet", None, given=folder, name=folder)
        assert columns(folder) == expected


def test_an_index_that_pandas_stores_as_a_range_is_a_column(convert):
    pd.DataFrame({"x": [7, 8, 9]}, pd.RangeIndex(10, 16, 2, name="id")).to_parquet("a.parquet")
    convert("parquet", None, given="a.parquet")
    assert columns() == {"id": [[10], [12], [14]], "x": [[7], [8], [9]]}
    convert("parquet", None, "--columns=id", given="a.parquet", name="ids")
    assert columns("ids") == {"id": [[10], [12], [14]]}


def test_categories_as_polars_stores_them(convert):
    coded = pa.DictionaryArray.from_arrays([1, None, 0], pa.array(["a", "b"], pa.string_view()))
    feather.write_feather(pa.table({"c": coded}), "a.arrow")
    convert("parquet", None, given="a.arrow")
    assert columns() == {"c": [[b"b"], [b""], [b"a"]], "c_is_blank": [[0], [1], [0]]}


def test_a_table_that_keeps_its_old_versions_is_refused(convert, tmp_path):
    (tmp_path / "in/_delta_log").mkdir(parents=True)
    save("in/part-0.parquet", ROWS)
    assert "in is a table of Delta Lake" in convert("parquet", None, given="in", status=1)


def test_files_that_do_not_belong_together_are_refused(convert, tmp_path):
    (tmp_path / "in").mkdir()
    save("in/test-00000-of-00001.parquet", [{"a": "x", "y": 0}], y=classes("p", "q"))
    save("in/train-00000-of-00001.parquet", [{"a": 1, "y": 0}], y=classes("q", "p"))
    assert "as with --split=train" in convert("parquet", None, given="in", status=1)
    assert "column a: it is text" in convert("parquet", None, "--split=all", "--drop=y", given="in", status=1)
    assert "give y different classes" in convert("parquet", None, "--split=all", given="in/*", status=1)
    convert("parquet", None, "--drop=a", given="in/train*")
    flag = "--vocabulary=out/train_vocabulary.json"
    assert "other classes" in convert("parquet", None, flag, given="in/test*", name="test", status=1)


def test_hugging_faces_images_are_read_by_the_classification_parser(convert, tmp_path):
    (tmp_path / "beside.png").write_bytes(PNG)
    images = [(JPEG, "a.jpg"), (b"junk", "b.jpg"), (None, "beside.png"), (encode(picture(2), "TIFF"), None)]
    rows = [
        {"img": {"bytes": encoded, "path": path}, "bird": n % 3, "age": 20 + n, "seen": [0.5] * n}
        for n, (encoded, path) in enumerate(images)
    ]
    said = convert("parquet", rows, img={"_type": "Image"}, bird=classes("crane", "hen", "crane"))
    assert "train.parquet, row 2 (b.jpg): it is not an image" in said
    assert (tmp_path / "out/train_classes.txt").read_text() == "crane\nhen\ncrane (2)\n"
    stored = columns()
    (first,), (second,), (third,) = stored.pop("image/encoded")
    assert (first, second) == (JPEG, PNG)
    np.testing.assert_array_equal(Image.open(io.BytesIO(third)), picture(2))
    assert stored == {
        "image/format": [[b"jpeg"], [b"png"], [b"png"]],
        "image/filename": [[b"a.jpg"], [b"beside.png"], [b""]],
        "image/width": [[64]] * 3,
        "image/height": [[48]] * 3,
        "image/class/label": [[0], [2], [0]],
        "image/class/text": [[b"crane"], [b"crane (2)"], [b"crane"]],
        "age": [[20], [22], [23]],
        "seen": [[], [0.5] * 2, [0.5] * 3],
    }
    ((pixels, labels),) = batches(oi.InputFn("out/train-*", "classification", "eval", 3)())
    assert (pixels.shape, labels.tolist()) == ((3, 224, 224, 3), [0, 2, 0])
    assert parsed(schema="out/train_schema.json")["age"].numpy().tolist() == [20, 22, 23]


@pytest.mark.parametrize(
    ("labels", "described", "stored", "message"),
    [
        ([-1, -1], classes("a", "b"), None, "The records have no labels"),
        ([None, None], {"_type": "Value"}, None, "The records have no labels"),
        ([[1, 0], []], {"_type": "List", "feature": classes("a", "b")}, [[1, 0], []], "is_multilabel=true"),
        (["hen", "cat"], {"_type": "Value"}, [[1], [0]], "num_classes=2"),
        ([5, 3], {"_type": "Value"}, [[5], [3]], "image/class/label"),
        ([3, 1, 5, 2, 4], {"_type": "Value"}, [[2], [0], [4], [1], [3]], "num_classes=5"),
        ([1.0, 0.0], {"_type": "Value"}, [[1], [0]], "num_classes=2"),
        ([11.42, 3.0], {"_type": "Value"}, None, "numbers to predict"),
        ([[0, 0, 1, 0], [1, 0, 0, 0]], {"_type": "Value"}, [[2], [0]], "num_classes=4."),
        ([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]], {"_type": "Value"}, [[1, 2], [0]], "3 and is_multilabel"),
        ([[1, 0]] * 2, {"_type": "List", "feature": classes("a", "b", "c")}, [[1, 0]] * 2, "is_multilabel"),
    ],
)
def test_labels_of_images(convert, labels, described, stored, message):
    assert message in convert("parquet", [{"photo": JPEG, "label": each} for each in labels], label=described)
    assert columns().get("image/class/label") == stored


def test_reading_tables_loads_no_tensorflow():
    program = f"import sys, {typed_tables.__name__}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_shrinking_says_that_boxes_stay_as_they_are(convert):
    said = convert("parquet", [{"image": JPEG, "box": [0, 0, 64, 48]}], "--short_side=24")
    assert "no coordinates in box" in said
    assert (columns()["image/width"], columns()["box"]) == ([[32]], [[0, 0, 64, 48]])


def test_the_images_that_a_metadata_file_names(convert, tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    (tmp_path / "in/a/1.jpg").write_bytes(JPEG)
    save("in/metadata.jsonl", [{"file_name": name, "text": "a hen"} for name in ("a/1.jpg", "a\\1.jpg")])
    assert "The images have no labels" in convert("jsonl", None, "--short_side=24", given="in")
    assert (columns()["image/width"], columns()["text"]) == ([[32]] * 2, [[b"a hen"]] * 2)
    convert("jsonl", None, "--image=", "--overwrite", given="in")
    assert columns().keys() == {"file_name", "text"}


@either
def test_tokenize_writes_what_convert_text_writes(convert, tmp_path, kind):
    write_model(tmp_path)
    examples, flag = pairs(5), "--tokenizer=given.model"
    rows = [{"translation": {"de": de, "en": en}} for en, de in [*examples[:2], ("x", None), *examples[2:]]]
    said = convert(kind, rows, flag, "--tokenize=translation/en,translation/de")
    assert re.search(rf"Left out: .*train.{kind}, \w+ 3: it has a blank side", said)
    english, german = ("\n".join(side) for side in zip(*examples, strict=True))
    convert("text", english, flag, f"--target={save('de.txt', german)}", name="text")
    assert records("out/train-*") == records("out/text-*")
    model = sentencepiece.SentencePieceProcessor("given.model")
    assert columns()["targets"] == [model.Encode(de, add_eos=True) for _, de in examples]


def lay_out(kind, files):
    for name, rows in files.items():
        pathlib.Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        save(f"in/{name}.{kind}", rows)


ONE, TWO = [{"n": 1}], [{"n": 2}]


@either
@pytest.mark.parametrize(
    "files",
    [
        {"train": ONE, "valid": TWO},
        {"train/0": ONE, "validation/0": TWO},
        {"all": [{"n": 1, "split": "train"}, {"n": 2, "split": "val"}]},
        {"all": [{"n": 1, "is_valid": False}, {"n": 2, "is_valid": True}]},
    ],
    ids=["files", "folders", "column", "mark"],
)
def test_one_split_is_read_at_a_time(convert, kind, files):
    lay_out(kind, files)
    assert "--split=all" in convert(kind, None, "--columns=n", given="in", status=1)
    for split, expected in {"train": [[1]], "validation": [[2]], "all": [[1], [2]]}.items():
        convert(kind, None, "--columns=n", f"--split={split}", given="in", name=split)
        assert columns(split) == {"n": expected}


@either
def test_the_splits_of_a_folder_from_the_hub(kind):
    lay_out(kind, {"data/train-00000-of-00001": ONE, "data/dev-00000-of-00001": TWO})
    assert format_named(kind).splits("in") == ["train", "validation"]
    assert format_named(kind).splits("gone") == []


@either
@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a-00000-of-00002", "a-00001-of-00002", "a-00000-of-00001"], "are of two exports"),
        (["a-00000-of-00003", "a-00002-of-00003"], "a-00001-of-00003"),
    ],
)
def test_a_folder_holds_one_whole_export(convert, kind, names, message):
    lay_out(kind, dict.fromkeys(names, ONE))
    assert message in convert(kind, None, given="in", status=1)


def test_missing_images_count_only_in_their_own_split(convert, tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEG)
    rows = [{"file_name": "a.jpg", "split": "train"}] + [{"file_name": "gone.jpg", "split": "test"}] * 5
    assert "Left out" not in convert("jsonl", rows, "--split=train")
    assert "5 of its 6 rows can't be used" in convert("jsonl", rows, "--split=all", name="all", status=1)


def test_another_splits_labels_are_the_training_sets(convert):
    def photos(*labels):
        return [{"image": JPEG, "label": each} for each in labels]

    convert("parquet", photos(0, 1), label=classes("cat", "dog"))
    convert("parquet", photos(0, 0), name="validation", label=classes("dog", "cat"))
    assert columns("validation")["image/class/label"] == [[1], [1]]
    convert("parquet", [{"image": JPEG}], name="test")
    assert "image/class/label" not in columns("test")
    # Earlier releases kept the numbers from 1, and named no classes.
    stored = [{"name": "image", "kind": "image"}, {"name": "label", "kind": "whole", "label": True}]
    save("old.json", json.dumps({"version": 1, "converter": "parquet", "columns": stored}))
    convert("parquet", photos(1, 2), "--vocabulary=old.json", name="old")
    assert columns("old")["image/class/label"] == [[1], [2]]


@either
@pytest.mark.parametrize("form", [float, lambda time: [time, time + 0.25]], ids=["single", "lists"])
def test_timestamps_as_floats_are_kept_or_refused(convert, monkeypatch, kind, form):
    monkeypatch.setattr(typed_tables, "BATCH_ROWS", 100)
    rows = [{"at": form(1.7e9 + n + 0.5)} for n in range(100)]
    assert "would become the same float32" in convert(kind, rows, status=1)
    convert(kind, rows, "--text=at")
    assert [list(map(float, each)) for each in columns()["at"]] == [np.ravel(r["at"]).tolist() for r in rows]


def test_sparks_times_beyond_the_range_of_nanoseconds(convert):
    times = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1, 0, 0, 0, 5), None])
    table = pa.table(
        {
            "end": times,
            "in": pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 2, 2, 2], times)], ["list"]),
            "fine": pa.array([10**18 + 1] * 3, pa.timestamp("ns")),
        }
    )
    parquet.write_table(table, "a.parquet", flavor="spark", store_schema=False)
    convert("parquet", None, given="a.parquet")
    last, first = b"9999-12-31 00:00:00.000000000", b"0001-01-01 00:00:00.000005000"
    assert columns() == {
        "end": [[last], [first], [b""]],
        "end_is_blank": [[0], [0], [1]],
        "in/list": [[last, first], [], []],
        "fine": [[b"2001-09-09 01:46:40.000000001"]] * 3,
    }


def test_a_footer_that_counts_no_rows(convert):
    # In Thrift, the count of 100 stands before the list of one row group.
    stored = WHOLE.getvalue().replace(b"\x16\xc8\x01\x19\x1c", b"\x16\x80\x00\x19\x1c")
    assert parquet.read_metadata(io.BytesIO(stored)).num_rows == 0
    convert("parquet", stored)
    assert columns() == {"a": [[n] for n in range(100)]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a": ' + "[" * 65 + "]" * 65 + "}", "line 1: it has more than 64 levels"),
        ("a.jsonl", '{"b": 1}\n' + '{"a":' * 10**5 + "1" + "}" * 10**5, "line 2: it has more than 64 levels"),
        ("a.json", "[" * 10**5, "item 1: it has more than 64 levels"),
        ("a.json", json.dumps({"data": ROWS}), "a whole table as one object"),
        ("a.json", json.dumps(ROWS)[:-9], "item 3 is faulty"),
        ("a.jsonl", lines({f"k{n}": n} for n in range(3000)), "more than 1,000 keys"),
        ("a.jsonl.gz", gzip.compress(b'{"a": "' + b"x" * 2**21), "more than 1,048,576 characters"),
        ("a.json.gz", gzip.compress(b'[{"a": "' + b"x" * 2**21), "over 1,048,576 characters"),
    ],
    ids=["lists", "objects", "array", "document", "cut short", "keys", "line", "item"],
)
def test_json_past_a_limit_is_refused(convert, monkeypatch, name, content, message):
    monkeypatch.setattr(typed_tables, "BATCH_ROWS", 500)
    monkeypatch.setattr(limits, "LINE", limits.LINE._replace(most=2**20))
    assert message in convert("jsonl", None, given=save(name, content), status=1)


def test_an_object_of_ever_new_keys_can_be_text(convert, monkeypatch):
    monkeypatch.setattr(typed_tables, "BATCH_ROWS", 5000)
    rows = [{"code": '\\"' + "[{" * 50, "votes": {f"user {n}": 1}} for n in range(1100)]
    assert "--text or --drop" in convert("jsonl", rows, status=1)
    convert("jsonl", rows, "--text=votes")
    assert features("out/train-*")[7] == {"code": [rows[7]["code"].encode()], "votes": [b'{"user 7": 1}']}


@pytest.mark.parametrize("text", ["word " * 300_000, "語" * 400_000], ids=["ascii", "wide"])
def test_a_line_of_over_a_megabyte(convert, text):
    rows = [ROWS[0] | {"text": text}, *ROWS[1:]]
    convert("jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    assert columns() == STORED | {"text": [[text.encode()], [b""], [b""]]}
    assert "line 2: a value doesn't fit" in convert("jsonl", [rows[0], {"id": "a"}], name="b", status=1)
