"""The tokenizers that people use, and documents and ids from tables."""

import csv
import itertools
import json
import pathlib
import subprocess
import sys

import pyarrow as pa
import pytest
import sentencepiece
import tokenizers
from pyarrow import parquet

import official_inputs as oi
from official_inputs.files.access import write_atomically
from official_inputs.garden.translation import ModelTokenizer
from official_inputs.prepare import tokens
from official_inputs.tokens import tokenizer as tokenizer_module
from official_inputs.tokens.tokenizer_files import read_tokenizer
from tests.cli.support import run_here
from tests.convert.support import features, reviews
from tests.sentences import as_file, ids_of, pairs, write_model
from tests.small_tokenizers import (
    END,
    WORD_PIECES,
    library_ids,
    like_bert,
    like_gpt2,
    like_llama,
    write_tokenizer,
    write_vocab,
)

LINES = ["One two!", " one  twos ", "!", "Zwölf 猫 [SEP] <s>", *(english for english, _ in pairs(20))]
DOCUMENTS = ['One, "two"!\n\n  three \n', "zwo\u0308lf\r\nsix", "NA", "one"]
END_ID = 262


@pytest.fixture
def convert(tmp_path, capsys, monkeypatch):
    """Runs a converter in a folder that has gpt2.json. Returns the records and all that it said."""
    monkeypatch.chdir(tmp_path)
    write_tokenizer(tmp_path, like_gpt2(), "gpt2.json")
    (tmp_path / "in.text").write_bytes(as_file(LINES))

    def run(kind, *flags, fails=False):
        status, *said = run_here(
            capsys, "convert", kind, f"--input=in.{kind}", "--output=train", "--overwrite", *flags
        )
        assert bool(status) == fails, said
        return "".join(said) if fails else (features("train-*"), "".join(said))

    return run


def write_table(kind, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if kind == "parquet":
        parquet.write_table(pa.table(columns), "in.parquet")
    elif kind == "records":
        oi.write(rows, "written")
        next(pathlib.Path().glob("written-*")).rename("in.records")
    else:
        with open(f"in.{kind}", "w", newline="", encoding="utf-8") as file:
            if kind == "jsonl":
                file.writelines(json.dumps(row) + "\n" for row in rows)
            else:
                csv.writer(file).writerows([columns, *(row.values() for row in rows)])


def column(records, key="inputs"):
    return [record[key] for record in records]


@pytest.mark.parametrize(
    ("document", "special_ids"),
    [(like_gpt2(), [-1, -1]), (like_llama(), [57, -1]), (like_bert(), [0, 3])],
    ids=["gpt2", "llama", "bert"],
)
def test_ids_are_the_librarys(convert, tmp_path, monkeypatch, document, special_ids):
    monkeypatch.setattr(tokenizer_module, "_TEXTS_JOINED", 7)
    records, _ = convert("text", f"--tokenizer={write_tokenizer(tmp_path, document)}")
    assert column(records) == library_ids(document, LINES)
    assert (records[0]["text_format"][0], records[0]["text_special_ids"]) == (3, special_ids)
    assert json.loads((tmp_path / "train_tokenizer.json").read_bytes()) == document


def test_a_files_truncation_and_padding_are_left_to_the_parser(tmp_path):
    padding = {"strategy": {"Fixed": 30}, "direction": "Right", "pad_to_multiple_of": None, "pad_type_id": 0}
    document = like_bert(4) | {"padding": padding | {"pad_id": 1, "pad_token": "[UNK]"}}
    tokenizer = read_tokenizer(write_tokenizer(tmp_path, document))
    assert (tokenizer.encode(LINES), tokenizer.pad_id) == (library_ids(like_bert(), LINES), 1)


def test_a_vocab_txt_is_berts_tokenizer_and_lower_cases_unless_it_has_capitals(convert, tmp_path):
    expected, _ = convert("text", f"--tokenizer={write_tokenizer(tmp_path, like_bert())}")
    (tmp_path / "windows.txt").write_bytes(("\ufeff" + "\r\n".join(WORD_PIECES) + "\r\n\r\n").encode())
    (tmp_path / "mac.txt").write_bytes("\r".join(WORD_PIECES).encode())
    for path in (write_vocab(tmp_path), "windows.txt", "mac.txt", "train_tokenizer.json"):
        records, said = convert("text", f"--tokenizer={path}")
        assert (records, "lower-cased" in said) == (expected, path.endswith(".txt"))
    cased = read_tokenizer(write_vocab(tmp_path, [*WORD_PIECES, "One"]))
    assert cased.encode(["One Two"]) == [[2, len(WORD_PIECES), 1, 3]]


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_token_that_a_vocab_txt_repeats_cuts_no_text(convert, tmp_path, repeats):
    pieces = [*WORD_PIECES[:5], *[WORD_PIECES[4]] * repeats, *WORD_PIECES[5:]]
    document, lines = like_bert(), [*LINES, *(f"one {piece} two" for piece in WORD_PIECES)]
    document["model"]["vocab"] = {token: n for n, token in enumerate(pieces)}
    (tmp_path / "in.text").write_bytes(as_file(lines))
    expected = library_ids(document, lines)
    for path in (write_vocab(tmp_path, pieces), write_tokenizer(tmp_path, document)):
        assert column(convert("text", f"--tokenizer={path}")[0]) == expected
    rows = column(convert("text", "--tokenizer=vocab.txt", "--pack=64")[0])
    assert sorted(itertools.chain(*rows)) == sorted(itertools.chain(*expected))


def test_an_end_token_is_added_and_stays_with_the_stored_tokenizer(convert, tmp_path):
    assert f"name it with --end_token='{END}'" in convert("text", "--tokenizer=gpt2.json")[1]
    records, said = convert("text", "--tokenizer=gpt2.json", f"--end_token={END}")
    expected = [[*ids, END_ID] for ids in library_ids(like_gpt2(), LINES)]
    assert (column(records), records[2]["text_special_ids"]) == (expected, [END_ID, END_ID])
    assert "is train_tokenizer.json\n" in said
    convert("text", "--output=validation")
    assert features("validation-*") == records
    assert library_ids(json.loads((tmp_path / "train_tokenizer.json").read_bytes()), LINES) == expected
    assert convert("text", "--tokenizer=train_tokenizer.json")[0] == records

    for_model = ModelTokenizer("tokenizer", "train_tokenizer.json")
    fn = oi.InputFn("train-*", "language_model", "eval", 4, params=for_model.parser_options)
    assert [for_model.decode(ids) for ids in next(iter(fn()))["inputs"].numpy()] == LINES[:4]
    with pytest.raises(ValueError, match="adds no end token"):
        ModelTokenizer("tokenizer", "gpt2.json")


def test_a_file_of_the_newer_format_may_name_its_end_and_padding(tmp_path):
    document = json.loads(tokenizers.Tokenizer.from_str(json.dumps(like_llama())).to_str())
    document["role_to_token"] = {"eos_token": "</s>", "pad_token": "<s>"}
    tokenizer = read_tokenizer(write_tokenizer(tmp_path, document))
    expected = [[*ids, 56] for ids in library_ids(like_llama(), LINES)]
    assert (tokenizer.encode(LINES), tokenizer.pad_id) == (expected, 55)
    assert library_ids(json.loads(tokenizer.content), LINES) == expected


def test_a_sentencepiece_model_keeps_its_ids_and_its_own_padding(convert, tmp_path):
    records, _ = convert("text", f"--tokenizer={write_model(tmp_path)}")
    assert (column(records), records[0]["text_special_ids"]) == (ids_of(LINES), [0, 1])
    assert records[0]["text_format"][0] == 3
    other = write_model(tmp_path, unk_id=0, pad_id=2)
    assert convert("text", f"--tokenizer={other}")[0][0]["text_special_ids"] == [2, 1]
    endless = write_model(tmp_path, eos_id=-1, unk_id=1)
    assert convert("text", f"--tokenizer={endless}")[0][0]["text_special_ids"] == [0, -1]


@pytest.mark.parametrize("changes", [{}, {"split_by_whitespace": False}, {"add_dummy_prefix": False}])
def test_a_long_text_gets_sentencepieces_own_ids(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(tokenizer_module, "_LONG_TEXT", 9)
    monkeypatch.setattr(tokenizer_module, "_PART", 3)
    path, texts = write_model(tmp_path, **changes), [*LINES, ""]
    assert read_tokenizer(path).encode(texts) == sentencepiece.SentencePieceProcessor(path).Encode(
        texts, add_eos=True
    )


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (json.dumps(like_gpt2()), ["--end_token=<|endoftxt|>"], f"Did you mean '{END}'"),
        (json.dumps(like_bert()), ["--end_token=[CLS]"], "already ends each text with [SEP]"),
        ('{"!": 0, "a": 1}', [], "not its vocab.json"),
        (json.dumps(like_gpt2())[:-9], [], "copy it again"),
        ("<unk>\t0\n▁a\t-1\n", [], "since it lacks [UNK]"),
        ("version https://git-lfs.github.com/spec/v1\n", [], "git lfs pull"),
        ("\n\x09\n\x05<pad", [], "or is damaged"),
    ],
    ids=["misspelt", "two ends", "vocab.json", "cut", ".vocab", "pointer", "cut model"],
)
def test_a_wrong_tokenizer_is_named(convert, tmp_path, content, flags, message):
    (tmp_path / "given").write_bytes(content.encode())
    assert message in convert("text", "--tokenizer=given", *flags, fails=True)


def test_a_text_of_which_no_token_is_left_is_reported(convert, tmp_path):
    letters = like_llama() | {"post_processor": None, "pre_tokenizer": None}
    records, said = convert("text", f"--tokenizer={write_tokenizer(tmp_path, letters)}")
    assert column(records) == list(filter(None, library_ids(letters, LINES)))
    assert "in.text, line 3: the tokenizer keeps nothing of it" in said


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "records"])
def test_documents_come_from_a_column_exactly_as_they_are(convert, kind):
    write_table(kind, body=[*DOCUMENTS, " "], author=list("abcde"), other=range(5))
    records, said = convert(kind, "--tokenize=body", "--columns=author", "--tokenizer=gpt2.json")
    assert column(records) == library_ids(like_gpt2(), DOCUMENTS)
    assert column(records, "author") == [[b"a"], [b"b"], [b"c"], [b"d"]]
    assert ": it has no text" in said
    assert "Did you mean 'body'" in convert(kind, "--tokenize=bdy", "--tokenizer=gpt2.json", fails=True)


def test_kept_timestamps_are_not_rounded_to_one(convert):
    write_table("parquet", body=["one"] * 9, time=[1.7e9 + n / 2 for n in range(9)])
    flags = "--tokenize=body", "--columns=time", "--tokenizer=gpt2.json"
    assert "float32 would make 1700000000.0 and" in convert("parquet", *flags, fails=True)


def test_a_kept_column_of_a_csv_file_has_one_spelling(convert):
    write_table("csv", body=[" one", "two ", "six"], author=["Zoë", " Zoë ", "Zoe\u0308"])
    records, _ = convert("csv", "--tokenize=body", "--columns=author", "--tokenizer=gpt2.json")
    assert column(records, "author") == [["Zoë".encode()]] * 3
    assert column(records) == library_ids(like_gpt2(), [" one", "two ", "six"])


@pytest.mark.parametrize("classes", [["1.0", "2.0", "0.5"], ["01", "02", "10"], ["+1", "-1", "0"]])
def test_a_class_list_may_spell_its_numbers_as_the_cells_do(convert, tmp_path, classes):
    (tmp_path / "classes.txt").write_text("\n".join(classes))
    write_table("csv", body=["one", "two", "six"], y=classes)
    flags = "--tokenize=body", "--label=y", "--classes=classes.txt", "--tokenizer=gpt2.json"
    assert column(convert("csv", *flags)[0], "label") == [[0], [1], [2]]


def test_a_class_label_keeps_its_labels_whatever_its_names(convert, tmp_path):
    (tmp_path / "in.parquet").write_bytes(reviews(["crane", "two  words\n", "crane", ""], [0, 1, 2, 3]))
    flags = "--tokenize=text", "--label=label", "--tokenizer=gpt2.json"
    records, _ = convert("parquet", *flags)
    assert column(records, "label") == [[0], [1], [2], [3]]
    assert (tmp_path / "train_classes.txt").read_text() == "crane\ntwo words\ncrane (2)\n(3)\n"
    assert convert("parquet", *flags, "--classes=train_classes.txt")[0] == records


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "records"])
def test_ids_that_are_there_are_packed(convert, kind):
    write_table(kind, tokens=[[0, 0, 1], [7], [], [5, 0, 9, 9, 2, 3], [4, 0]])
    records, said = convert(kind, "--ids=tokens", "--pack=4")
    assert [(r["inputs"], r["inputs_segmentation"], r["inputs_position"]) for r in records] == [
        ([0, 0, 1, 7], [1, 1, 1, 2], [0, 1, 2, 0]),
        ([5, 0, 9, 9], [1, 1, 1, 1], [0, 1, 2, 3]),
        ([2, 3, 4, 0], [1, 1, 2, 2], [0, 1, 0, 1]),
    ]
    assert ": it has no ids" in said


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "records"])
def test_ids_lose_their_padding_and_may_gain_an_end(convert, kind):
    write_table(kind, input_ids=[[0, 5, 0], [0, 0, 9]], attention_mask=[[1, 1, 0], [0, 1, 1]])
    records, _ = convert(kind, "--ids=input_ids", "--end_token=9")
    assert (column(records), records[0]["text_special_ids"]) == ([[0, 5, 9], [0, 9]], [9, 9])


def test_a_pair_that_is_cut_keeps_its_last_id_only_if_that_is_the_end(convert):
    write_table("jsonl", a=[[5, 6, 7, 1]], b=[[3]])
    assert convert("jsonl", "--ids=a,b", "--pack=3")[0][0]["inputs"] == [5, 6, 7]
    assert convert("jsonl", "--ids=a,b", "--pack=3", "--end_token=1")[0][0]["inputs"] == [5, 6, 1]


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        ([[1], [2, -100]], [], "line 2, column x: the id -100 is outside"),
        ([[1], [263]], ["--tokenizer=gpt2.json"], "the id 263 is outside 0 to 262"),
        ([[1.5], [2]], [], "takes a list of whole numbers"),
        ([[1, None], [2]], [], "takes a list of whole numbers"),
        (["1 2", "[1 2 ... 9]"], [], "line 2, column x: '[1 2 ... 9]' is no list of ids"),
    ],
)
def test_bad_ids_are_named(convert, values, flags, message):
    write_table("jsonl", x=values)
    assert message in convert("jsonl", "--ids=x", *flags, fails=True)


def test_joined_documents_are_cut_into_full_rows(convert, monkeypatch):
    monkeypatch.setattr(tokens, "_PIECE_BYTES", 40)
    records, said = convert(
        "text", "--tokenizer=gpt2.json", f"--end_token={END}", "--join=50", "--num_shards=2"
    )
    ids = [each for line in library_ids(like_gpt2(), LINES) for each in (*line, END_ID)]
    assert column(records) == [ids[start : start + 50] for start in range(0, len(ids) - 49, 50)]
    assert f"Left out: the last {len(ids) % 50} tokens" in said
    for record in records:
        segments = list(itertools.accumulate((each == END_ID for each in record["inputs"][:-1]), initial=1))
        assert record["inputs_segmentation"] == segments
        assert record["inputs_position"] == [n - segments.index(each) for n, each in enumerate(segments)]
    flags = "text", "--tokenizer=gpt2.json", "--join=50"
    assert f"Name one with --end_token='{END}'" in convert(*flags, fails=True)
    assert column(convert(*flags, "--end_token=")[0])[0] == [each for each in ids if each != END_ID][:50]


def test_the_tokenizer_and_the_output_may_be_remote(convert, tmp_path):
    expected, folder = convert("text", "--tokenizer=gpt2.json")[0], f"ram://{tmp_path.name}"
    write_atomically(f"{folder}/gpt2.json", json.dumps(like_gpt2()))
    convert("text", f"--tokenizer={folder}/gpt2.json", f"--output={folder}/train", "--num_shards=2")
    assert features(f"{folder}/train-*") == expected


def test_converting_local_text_does_without_tensorflow(convert):
    program = "from official_inputs.cli.main import run; import sys\n"
    program += "sys.exit(run(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    flags = ["--input=in.text", "--output=out", "--tokenizer=gpt2.json"]
    subprocess.run([sys.executable, "-c", program, "convert", "text", *flags], check=True)
