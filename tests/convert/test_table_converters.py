"""`convert csv` and `convert criteo`."""

import gzip
import json
import math

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.preprocessing import StandardScaler

import official_inputs as oi
from official_inputs import limits
from official_inputs.formats import csv
from official_inputs.parsing.parser import for_sample
from official_inputs.prepare import learning
from tests.cli.support import run_here
from tests.convert.support import write_files

TABLE = 'id,city,price,note\n1,Zürich,12.5,"a, b"\n2,Paris,,NA\n-3,Paris,1e3,\n'
ROWS = {
    "id": [1, 2, -3],
    "city": ["Zürich".encode(), b"Paris", b"Paris"],
    "price": [12.5, 0, 1000],
    "price_is_blank": [0, 1, 0],
    "note": [b"a, b", b"NA", b""],
}


@pytest.fixture
def convert(tmp_path, capsys):
    """Runs a converter on a text, and returns all that it printed."""

    def run(text, *flags, kind="csv", split="train", status=0, suffix=".csv"):
        path = tmp_path / f"input{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        output = [f"--output={tmp_path}/{split}", "--overwrite"]
        result, out, err = run_here(capsys, "convert", kind, f"--input={path}", *output, *flags)
        assert result == status, err
        assert status == 0 or not list(tmp_path.glob(f"*{split}*"))
        return out + err

    return run


@pytest.fixture
def _small_chunks(monkeypatch):
    monkeypatch.setattr(csv, "_BLOCK", 4000)
    monkeypatch.setattr(csv, "_BLOCK_FOR_A_COLUMN", 1)
    monkeypatch.setattr(limits, "LINE", limits.LINE._replace(most=9000))
    monkeypatch.setattr(learning, "_ALWAYS_COUNTED", 15)


def parsed(folder, split, parser, params, rows=1, mode="eval"):
    paths = sorted(map(str, folder.glob(f"{split}-*")))
    records = [record for path in paths for record in tf.compat.v1.io.tf_record_iterator(path)]
    table = for_sample(oi.make_parser(parser, params, mode), lambda: records[:1], rows).batch(records)
    return tf.nest.map_structure(lambda column: column.numpy().tolist(), table)


def read(folder, split="train", rows=1):
    return parsed(folder, split, "features", {"schema": folder / f"{split}_schema.json"}, rows)


SEMICOLONS = TABLE.replace(",", ";").replace("a; b", "a, b")
FORMS = {
    "plain": (TABLE,),
    "semicolons": (SEMICOLONS,),
    "tabs": (SEMICOLONS.replace(";", "\t"),),
    "own separator": (SEMICOLONS.replace(";", ":"), "--separator=:"),
    "byte-order mark, Windows": ("\ufeff" + TABLE.replace("\n", "\r\n"),),
    "empty rows": ("\n" + TABLE.replace("\n2", "\n\n  \n,,,\n2") + ",,,\n\n",),
    "spaces, accents": (TABLE.replace("Paris,1e3", " Paris , 1e3").replace("ü", "u\u0308"),),
    "trailing separator": (TABLE.replace("\n", ",\n"),),
    "index": ("".join(f"{n or ''},{line}\n" for n, line in enumerate(TABLE.splitlines())),),
    "old Mac": (TABLE.replace("\n", "\r"),),
    "space after a quotation": (TABLE.replace('b"', 'b" '),),
    "space before a quotation": (TABLE.replace('"a', ' "a'),),
    "points": (TABLE.replace("\n2,", "\n2.0,"),),
    "title": ("Sales\n\n" + TABLE, "--skip_rows=1"),
    "no header": (TABLE.partition("\n")[2], "--header=id,city,price,note"),
    "decimal comma": (SEMICOLONS.replace(".", ","), "--decimal_comma"),
    "UTF-16": (TABLE.encode("utf-16"), "--encoding=utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(convert, tmp_path, form):
    assert "Blank numbers became 0: 1 in price." in convert(*FORMS[form])
    assert read(tmp_path) == ROWS


def test_gzip(convert, tmp_path):
    convert(gzip.compress(TABLE.encode()), suffix=".csv.gz")
    assert read(tmp_path) == ROWS
    assert "can't be read" in convert(b"plain", suffix=".csv.gz", split="other", status=1)


REFUSED = {
    "If it is a title, pass --skip_rows=2": ("Sales,,,\n\n" + TABLE,),
    "'12,5' is not a plain number. If that is a decimal comma": (SEMICOLONS.replace(".", ","),),
    "can't hold a point": ("a;b\n1,5;1.200\n2;3\n", "--decimal_comma"),
    "row 6, column id: 'two' is not a plain number": (TABLE.replace("\n2", "\n\n \n,,,\ntwo"),),
    "row 2, column a: '$5' is not": ("a,b\n$5,x\n$6,y\n",),
    "row 5: it has 2 cells, not 4": (TABLE + "4,Oslo\n",),
    "too large for int64": ("a\n9223372036854775808\n",),
    "too large for float32": ("a\n0.5\n1e39\n",),
    "is not text in utf-8": (TABLE.encode("cp1252"),),
    "pass its --encoding": (b"a,b\n" + b"1,x\n" * 5000 + b"2,\xe9\n",),
    "seems to have no header": ("5,x\n7,y\n",),
    "but --header names 1": ("5,x\n", "--header=a"),
    "two columns named 'a'": ("a,a\n1,2\n",),
    "column 1 has values, but no name": (",a\nx,2\n",),
    "is empty": ("",),
    "line 3: a quotation mark opens a cell": ('a\tb\n1\tx\n2\t"y\n3\tz\n4\tw\n5\tv\n',),
    "line 2: a quotation mark opens a cell": ('a\tb\n1\t"Well" he said\n2\tx\n',),
    "line 4: a quotation mark opens": ('a,b\n1,"x\ny"\n2,"z\n3,a "b" c\n',),
    "lines 3 to 6: they are one row": ('a,b\n1,x\n2,"y\n3,z\n4,w\n5,v"\n',),
    "lines 2 to 3: they are one row": ('a;b\n1;"Well; no\n2;5"\n',),
    "row 4: it begins with 'Total', as a sum does": ("a,b\nx,1\ny,2\nTotal,3\n",),
    "'Cat' and 'cat' would be two classes": ("a,y\n1,Cat\n2,cat\n", "--label=y"),
    "'NaN' would be a class": ("a,y\n1,cat\n2,dog\n3,NaN\n", "--label=y"),
    "column 'Split' tells several splits apart: test, train": ("a,Split\n1,train\n2,test\n",),
    "has no split 'dev', only test, train": ("a,set\n1,train\n2,test\n", "--split=dev"),
    "nor a column have the split 'test'": (TABLE, "--split=test"),
    "lines 2 to 4: they are one row by their quotation marks, but each": (
        'a\tb\n1\t"x\n2\ty\n3\t5"\n4\tz\n',
    ),
    "row 3: it repeats the columns' names": ("word,kind\nx,a\nword,kind\ny,b\n", "--label=kind"),
    "row 4: it repeats the columns' names": ('word,kind\nx,a\n\n\ufeff"Kind",Word\nb,y\n',),
    "row 1: it repeats the columns' names": ("a,b\nx,y\n", "--header=a,b"),
    "is a zip archive": (b"PK\x03\x04\x14\0\xff", "--encoding=latin-1"),
    "its format is parquet": (b"PAR1\x15\x04",),
    "is compressed": (gzip.compress(TABLE.encode()),),
    "Save it as CSV in UTF-8": (TABLE.encode("utf-16-le"),),
    "no row that can be used": ("a,b\n",),
    "it has no row": ("a,b\n", "--label=a"),
    "more than the 3 rows": (TABLE, "--rows_per_record=4"),
    "row 3, column price: '' is no label": (TABLE, "--label=price"),
    "Did you mean 'city'": (TABLE, "--categorical=cty"),
    "both --categorical and --text": (TABLE, "--categorical=id", "--text=id"),
    "two features would be named a_is_blank": ("a,a_is_blank\n1,0\n,1\n",),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_table_that_would_be_misread_is_refused(convert, message):
    assert message in convert(*REFUSED[message], status=1)


@pytest.mark.parametrize(
    "flags", ["--separator=ab", "--encoding=klingon", "--header=a,a", "--min_count=0", "--pack=8"]
)
def test_wrong_usage(convert, flags):
    assert flags.partition("=")[0] in convert(TABLE, *flags.split(), status=2)


def test_categories_that_may_be_one_are_pointed_out(convert):
    assert "'OSLO' and 'Oslo' look alike" in convert("a,b\nx,Oslo\ny,OSLO\n", "--categorical=b")


def test_ordinary_cells_of_several_lines_are_read_as_pandas_reads_them(convert, tmp_path):
    frame = pd.DataFrame({"note": ["Hi, you\nthere", 'a "b"\nc', "x\n\ny, z, w", "plain"], "n": range(4)})
    convert(frame.to_csv(index=False))
    assert read(tmp_path) == {"note": [each.encode() for each in frame["note"]], "n": [0, 1, 2, 3]}


def test_numbers_with_points_are_floats_unless_they_are_labels_or_long(convert, tmp_path):
    convert("x,y,id\n1.0,0.0,123456789.0\n2.0,1.0,123456788.0\n", "--label=y")
    schema = json.loads((tmp_path / "train_schema.json").read_text())["columns"]
    assert [each["type"] for each in schema.values()] == ["float32", "int64", "int64"]


@pytest.mark.parametrize(("split", "expected"), [("train", [1, 3]), ("validation", [2]), ("all", [1, 2, 3])])
@pytest.mark.parametrize(
    "text", ["n,split\n1,train\n2,val\n3,Train\n", "n,is_valid\n1,False\n2,True\n3,False\n"]
)
def test_a_split_is_picked_by_its_column(convert, tmp_path, text, split, expected):
    convert(text, f"--split={split}")
    assert read(tmp_path)["n"] == expected


@pytest.mark.parametrize("flags", [[], ["--categorical=city", "--scale=x", "--label=y"]])
def test_another_split_takes_the_ids_of_the_training_set_beside_it(convert, tmp_path, flags):
    convert(
        "city,x,y\nOslo,1,no\nOslo,1,no\nRome,3,yes\nBern,3,no\n",
        "--categorical=city",
        "--scale=x",
        "--label=y",
    )
    assert "train_vocabulary.json" in convert("city,x,y\nRome,4,yes\n", *flags, split="val")
    assert read(tmp_path, "val") == {"city": [3], "x": [2], "y": [1]}
    assert "that file decides" in convert("city,x,y\nRome,4,yes\n", "--scale=y", split="test", status=2)
    convert("city,x,y\nRome,4,yes\n", "--like=", split="test")
    assert read(tmp_path, "test") == {"city": [b"Rome"], "x": [4], "y": [b"yes"]}


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        (["train.csv", "valid.csv"], "", "several splits (train, valid)"),
        (["train/a.csv", "test/a.csv"], "*/a.csv", "several splits (test, train)"),
        (["t-00000-of-00002.csv", "t-00001-of-00002.csv", "t-00000-of-00001.csv"], "t-*", "two exports"),
        (["t-0-of-1-0123abcd.csv", "t-0-of-1-4567abcd.csv"], "", "two exports"),
        (["a/t-00000-of-00003.csv", "a/t-00002-of-00003.csv"], "", "t-00001-of-00003.csv is missing"),
        (["t-0-of-999999999.csv"], "", "more than 99,999 shards"),
    ],
)
def test_files_that_are_not_one_whole_set_are_refused(tmp_path, capsys, names, given, message):
    write_files(tmp_path / "in", dict.fromkeys(names, TABLE))
    status, _, err = run_here(capsys, "convert", "csv", f"{tmp_path}/in/{given}", f"--output={tmp_path}/out")
    assert (status, message in err) == (1, True), err


def test_quotation_marks_may_be_text_or_enclose_rows(convert, tmp_path):
    text = 'a\tb\n1\t"x\n2\ty\n3\t5"\n4\tsay "z"\n'
    convert(text, "--noquotes")
    assert read(tmp_path) == {"a": [1, 2, 3, 4], "b": [b'"x', b"y", b'5"', b'say "z"']}
    assert "Warning" not in convert(text, "--quotes")
    assert read(tmp_path) == {"a": [1, 4], "b": [b"x\n2\ty\n3\t5", b'say "z"']}
    assert "Warning" not in convert('a\tb\n1\t"two ""\n\nlines"\n')
    assert read(tmp_path)["b"] == [b'two "\n\nlines']


def test_where_two_separators_fit_it_says_which_it_took(convert, tmp_path):
    text = "price, net;weight, kg\n1,5;2,5\n"
    assert "If it is ';', pass --separator" in convert(text)
    convert(text, "--decimal_comma")
    assert read(tmp_path) == {"price, net": [1.5], "weight, kg": [2.5]}


def test_a_word_that_is_its_columns_name_is_kept(convert, tmp_path):
    assert "row 3 repeats the columns' names. It was kept" in convert("word\na\nword\n")
    assert read(tmp_path) == {"word": [b"a", b"word"]}


@pytest.mark.parametrize(
    "numbers", [["1700000000.5", "1700000010.5", "1700000020.5"], ["47.3769001", "47.3769002", "47.3769003"]]
)
def test_numbers_that_float32_makes_equal_are_refused_and_can_be_kept(convert, tmp_path, numbers):
    text = "my t\n" + "\n".join(numbers)
    printed = convert(text, status=1)
    assert f"{numbers[0]} and {numbers[1]} would become the same float32" in printed
    assert "--scale='my t'" in printed
    assert "Warning" not in convert(text, "--scale=my t")
    assert read(tmp_path)["my t"] == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=1e-6)
    convert(text, "--text=my t")
    assert read(tmp_path)["my t"] == [each.encode() for each in numbers]


def test_the_last_digits_of_measurements_are_lost_without_a_word(convert):
    numbers = np.random.default_rng(0).random(20_000)
    assert len(np.unique(numbers.astype(np.float32))) < len(numbers)
    assert "Warning" not in convert("x\n" + "\n".join(map(str, numbers)))


def test_large_numbers_and_codes_keep_every_digit(convert, tmp_path):
    convert("big,zip,2020,2021\n9223372036854775807,01234,1,2\n-9007199254740993,99999,3,4\n", "--text=2021")
    assert list(read(tmp_path).values()) == [
        [2**63 - 1, -(2**53) - 1],
        [b"01234", b"99999"],
        [1, 3],
        [b"2", b"4"],
    ]


def test_other_splits_use_what_was_learned_from_training(convert, tmp_path):
    flags = ["--categorical=city", "--scale=price", "--label=y", "--min_count=2"]
    convert("city,price,n,y\nOslo,1,1,no\nRome,3,2,yes\nRome,1,3,no\nOslo,3,4,no\nBern,,5,no\n", *flags)
    assert read(tmp_path)["city"] == [1, 2, 2, 1, 0]
    reuse = f"--vocabulary={tmp_path}/train_vocabulary.json"
    printed = convert("Y,extra,PRICE,n,city\nyes,x,12,1,Rome\nno,x,,2,Lima\n", reuse, split="dev")
    assert "Left out: the column extra" in printed
    assert "unknown categories became 0: 1 in city" in printed
    expected = {"city": [2, 0], "price": [10, 0], "price_is_blank": [0, 1], "n": [1, 2], "y": [1, 0]}
    assert read(tmp_path, "dev") == expected
    assert "no labels" in convert("city,price,n\nRome,1,1\n", reuse, split="test")
    assert "y" not in read(tmp_path, "test")
    for text, message in [
        ("city,price,n,y\nRome,1,1,maybe\n", "'maybe' is a label that the training data doesn't have"),
        ("city,price,n,y\nRome,1,1.5,no\n", "'1.5' is not a whole number"),
        ("town,price,n,y\nRome,1,1,no\n", "has no column 'city'"),
    ]:
        assert message in convert(text, reuse, split="bad", status=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"converter": "criteo"}, "not a vocabulary of this converter"),
        ({"columns": []}, "no columns"),
        ({"columns": [{"name": "id", "kind": "scaled", "scale": 0}]}, "scale=0 must be"),
        ({"columns": [{"name": "id", "kind": "category", "values": [1]}]}, "a list of texts"),
        ({"columns": [{"name": "id", "kind": "category", "values": ["1", "1"]}]}, "twice"),
    ],
)
def test_a_bad_vocabulary_is_named(convert, tmp_path, changes, message):
    stored = {"version": 1, "converter": "csv", "columns": [{"name": "id", "kind": "whole"}]}
    (tmp_path / "v.json").write_text(json.dumps(stored | changes))
    assert message in convert(TABLE, f"--vocabulary={tmp_path}/v.json", status=1)


def test_a_vocabulary_may_be_empty_or_edited(convert, tmp_path):
    columns = [
        {"name": "city", "kind": "category", "values": ["Oslo", "Zu\u0308rich "]},
        {"name": "note", "kind": "category", "values": []},
    ]
    (tmp_path / "v.json").write_text(json.dumps({"version": 1, "converter": "csv", "columns": columns}))
    convert(TABLE, f"--vocabulary={tmp_path}/v.json")
    assert read(tmp_path) == {"city": [2, 0, 0], "note": [0, 0, 0]}


@pytest.mark.usefixtures("_small_chunks")
def test_a_table_of_many_chunks(convert, tmp_path):
    random = np.random.default_rng(0)
    numbers, words = random.normal(1e9, 2, 1003), random.zipf(1.5, 1003)
    text = "n,x,word\n" + "".join(
        f"{n},{x},w{w}\n" for n, (x, w) in enumerate(zip(numbers, words, strict=True))
    )
    flags = [
        "--scale=x",
        "--categorical=word",
        "--max_vocabulary=3",
        "--rows_per_record=20",
        "--num_shards=3",
    ]
    assert "the last 3 rows, too few for a record. --rows_per_record=17 would keep all" in convert(
        text, *flags
    )
    table = read(tmp_path, rows=20)
    assert table["n"] == list(range(1000))
    np.testing.assert_allclose(
        table["x"], StandardScaler().fit_transform(numbers[:, None])[:1000, 0], atol=1e-5
    )
    assert table["word"] == np.where(words <= 3, words, 0)[:1000].tolist()
    assert len(list(tmp_path.glob("train-*-of-00003.tfrecord"))) == 3
    assert "row 1,005, column n" in convert(text + "x,1,w\n", split="bad", status=1)
    unclosed = text.replace("\n200,", '\n"200,')
    assert "line 202: a quotation mark opens" in convert(unclosed, split="bad", status=1)
    assert "9,000 characters in a line" in convert(text + "1,1," + "w" * 20_000, split="bad", status=1)


def click_rows(count):
    random = np.random.default_rng(0)
    counts, words = ["", "-2", "0", "7", "300"], ["", "0a1b", "00000012", "12345678", "1e5"]
    return [[str(n % 2), *random.choice(counts, 13), *random.choice(words, 26)] for n in range(count)]


def as_text(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


HEADER = ["Label", *(f"I{n + 1}" for n in range(13)), *(f"C{n + 1}" for n in range(26))]


def test_criteo(convert, tmp_path):
    rows = click_rows(60)
    printed = convert(as_text(rows), "--min_count=1", kind="criteo")
    assert f"num_ids={13 + 26 * 6}, vocab_sizes={[6] * 26}" in printed
    x, y = parsed(tmp_path, "train", "click_logs", {"num_ids": 13 + 26 * 6})
    stored = json.loads((tmp_path / "train_vocabulary.json").read_text())["columns"]
    scaled = {"": 0, "-2": -math.log(3, 301), "0": 0, "7": math.log(8, 301), "300": 1}
    for row, ids, values, label in zip(rows, x["feat_ids"], x["feat_vals"], y, strict=True):
        assert label == [int(row[0])]
        assert values == pytest.approx([scaled[cell] for cell in row[1:14]] + [1] * 26)
        assert ids[:13] == list(range(13))
        assert [stored[14 + n]["values"][each - 14 - 6 * n] for n, each in enumerate(ids[13:])] == row[14:]

    convert(
        as_text([HEADER, *rows], ","), "--min_count=1", "--rows_per_record=10", kind="criteo", split="ten"
    )
    assert parsed(tmp_path, "ten", "click_logs", {}, rows=10) == (x, y)

    reuse = f"--vocabulary={tmp_path}/train_vocabulary.json"
    convert(as_text([[*rows[0][1:-1], "new"]]), reuse, kind="criteo", split="test")
    ranking = parsed(
        tmp_path, "test", "click_logs", {"layout": "ranking", "vocab_sizes": [6] * 26}, mode="predict"
    )
    assert ranking["dense_features"] == [x["feat_vals"][0][:13]]
    assert (ranking["sparse_features"]["0"], ranking["sparse_features"]["25"]) == (
        [x["feat_ids"][0][13] - 13],
        [0],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: ["2", *row[1:]], "row 1, column label: '2' is not 0 or 1"),
        (lambda row: row[1:], "has no labels"),
        (lambda row: row[:5], "use `convert csv`"),
    ],
    ids=["label", "no labels", "narrow"],
)
def test_what_is_not_criteo_training_data(convert, change, message):
    assert message in convert(as_text(map(change, click_rows(3))), kind="criteo", status=1)
