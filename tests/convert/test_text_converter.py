import gzip
import pathlib
import random

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece
import tensorflow as tf

import official_inputs as oi
from official_inputs import limits
from official_inputs.files import text as line_reader
from official_inputs.prepare import writer
from official_inputs.prepare.packing import Packer, Sequences
from official_inputs.tokens import tokenizer_files
from official_inputs.tokens.templates import Ids
from tests.cli.support import run_here
from tests.convert.support import features, write_files
from tests.convert.support import records as records_in
from tests.sentences import as_file, convert, convert_pairs, ids_of, model_bytes, pairs, write_model
from tests.support import write_records

CLEAN = "one two\nzwölf\nsix\n".encode()
MISSING = "--blank_lines=missing"


def stored(folder, name="train"):
    return [
        {
            key: [each.decode() if isinstance(each, bytes) else each for each in own]
            for key, own in record.items()
        }
        for record in features(sorted(map(str, folder.glob(f"{name}-*"))))
    ]


def texts(folder, key="inputs"):
    """Single texts are stored only as ids, which the model spells."""
    model = sentencepiece.SentencePieceProcessor(f"{folder}/train.model")
    return [record.get(f"{key}_pretokenized", [model.decode(record[key])])[0] for record in stored(folder)]


def test_a_trained_model_spells_any_text_and_serves_other_splits(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer_files, "_TRAINING_CHARACTERS", 3000)
    examples = [*pairs(150), ("naïve 猫", "zwölf 🙂")]
    convert_pairs(capsys, tmp_path, examples, "--num_shards=3", trains=True)
    model = sentencepiece.SentencePieceProcessor(f"{tmp_path}/train.model")
    assert (model.pad_id(), model.eos_id(), model.unk_id()) == (0, 1, 2)
    records = stored(tmp_path)
    assert [(model.Decode(r["inputs"]), model.Decode(r["targets"])) for r in records] == examples
    assert {r[key][-1] for r in records for key in ("inputs", "targets")} == {1}
    assert len(list(tmp_path.glob("train-*-of-00003.tfrecord"))) == 3

    for flags in ([f"--tokenizer={tmp_path}/train.model"], [], ["--vocab_size=400"]):
        convert_pairs(capsys, tmp_path, examples[:5], "--overwrite", *flags, name="test", trains=True)
        assert stored(tmp_path, "test") == records[:5]


def test_a_model_is_learned_from_lines_longer_than_sentencepiece_takes(capsys, tmp_path):
    line = " ".join(english for english, _ in pairs(200))
    assert len(line) > 4192
    assert convert(capsys, tmp_path, [line.encode()], trains=True)[0] == 0
    model = sentencepiece.SentencePieceProcessor(f"{tmp_path}/train.model")
    assert not any(map(model.IsByte, stored(tmp_path)[0]["inputs"]))


def test_a_model_is_learned_from_a_sample_of_one_huge_line(monkeypatch):
    monkeypatch.setattr(tokenizer_files, "_TRAINING_CHARACTERS", 2000)
    monkeypatch.setattr(tokenizer_files, "_STRETCH_CHARACTERS", 1000)
    line = "".join(letter * 4 + " " for letter in "abcd" for _ in range(200))
    model = tokenizer_files.train_tokenizer(lambda _: [[pa.array([line])]], 400)
    assert [model.id_of(letter) is not None for letter in "abcd"] == [True, False, True, False]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="windows"),
        pytest.param(b"\xef\xbb\xbf" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN[:-1], id="no last line end"),
        pytest.param(CLEAN + b"\n \n", id="blank lines at the end"),
        pytest.param(CLEAN.replace(b"\n", b"\r"), id="old mac"),
    ],
)
def test_forms_of_a_file_give_the_same_records(capsys, tmp_path, content):
    convert(capsys, tmp_path, [CLEAN, CLEAN], name="clean")
    status, output, _ = convert(capsys, tmp_path, [content, CLEAN])
    assert (status, stored(tmp_path)) == (0, stored(tmp_path, "clean"))
    assert "Wrote 3 pairs" in output
    assert "Left out" not in output


def test_the_size_of_blocks_changes_nothing_and_shards_fill_in_turn(capsys, tmp_path, monkeypatch):
    english, german = map(list, zip(*pairs(60), strict=True))
    english[40] = german[40] = ""
    contents = [as_file(english), as_file([*german, "", " "])]
    convert(capsys, tmp_path, contents, name="whole")
    monkeypatch.setattr(line_reader, "_BLOCK", 200)
    monkeypatch.setattr(writer, "_SHARD_BYTES", 3000)
    assert "input.txt, line 41: it is blank" in convert(capsys, tmp_path, contents)[1]
    assert stored(tmp_path) == stored(tmp_path, "whole")
    assert len(shards := sorted(tmp_path.glob("train-*"))) > 2
    # Protobuf and TensorFlow's writer give the same bytes.
    parsed = map(tf.train.Example.FromString, records_in(f"{tmp_path}/train-*"))
    other = write_records(tmp_path / "other", [each.SerializeToString(deterministic=True) for each in parsed])
    assert b"".join(path.read_bytes() for path in shards) == pathlib.Path(other).read_bytes()


def test_a_folder_of_packed_files_is_read_by_split_and_a_pair_in_it_is_pointed_out(
    capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    in_two_parts = gzip.compress(CLEAN[:9]) + gzip.compress(CLEAN[9:])
    write_files(tmp_path / "d", {"train-a.en.gz": in_two_parts, "train-b.en": "ten", "val.en": "nine"})
    command = "convert", "d", "--output=train", "--overwrite", f"--tokenizer={write_model(tmp_path)}"
    assert "several splits" in run_here(capsys, *command)[2]
    assert run_here(capsys, *command, "--split=train")[0] == 0
    assert texts(tmp_path) == ["one two", "zwölf", "six", "ten"]
    write_files(tmp_path / "d", {"val.de": "neun", "train-a.en.gz": in_two_parts[:-9]})
    assert f"val.de --target={tmp_path}/d/val.en" in run_here(capsys, *command, "--split=val")[2]
    assert "train-a.en.gz can't be read" in run_here(capsys, *command, "--split=train")[2]


def test_a_line_past_the_limit_is_refused(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE", limits.LINE._replace(most=2**20))
    assert "characters in a line" in convert(capsys, tmp_path, [b"one " * 2**19])[2]


def test_only_a_line_feed_ends_a_line(capsys, tmp_path):
    lines = ["one\rtwo", "one\ttwo", "one\u2028two\x0b\x0c\x1c\x85six", '"one']
    assert convert(capsys, tmp_path, [as_file(lines), as_file("abcd")])[0] == 0
    assert (texts(tmp_path), texts(tmp_path, "targets")) == (lines, list("abcd"))


def test_a_pair_with_a_blank_side_is_left_out_and_reported(capsys, tmp_path):
    _, output, _ = convert(capsys, tmp_path, [b"one\n\nthree\nfour\n", b"eins\nzwei\n \nvier\n"], MISSING)
    assert (texts(tmp_path), texts(tmp_path, "targets")) == (["one", "four"], ["eins", "vier"])
    assert "input.txt, line 2: it has a blank side, like 1 more" in output


def test_a_missing_translation_on_each_side_is_no_shift(capsys, tmp_path):
    sides = [b"a\n\nb\nanother one\nlost\nc\n", b"A\nLOST LINE\nB\nANOTHER ONE\n\nC\n"]
    convert(capsys, tmp_path, sides, MISSING)
    assert (texts(tmp_path), texts(tmp_path, "targets")) == (
        ["a", "b", "another one", "c"],
        ["A", "B", "ANOTHER ONE", "C"],
    )


def test_unequally_many_blanks_are_missing_translations_up_to_a_share(capsys, tmp_path):
    english, german = map(list, zip(*pairs(200), strict=True))
    for line in range(0, 99, 3):
        (english if line % 2 else german)[line] = ""
    contents = [as_file(english), as_file(german)]
    assert "33 of its 200 pairs can't be used" in convert(capsys, tmp_path, contents)[2]
    assert convert(capsys, tmp_path, contents, "--max_left_out=0.2")[0] == 0
    assert texts(tmp_path) == [one for one, other in zip(english, german, strict=True) if one and other]


@pytest.mark.parametrize("second", [b"A\nB\n\nC\n", b"A\nB\nC\n"])
def test_stray_blank_lines_count_as_none_if_the_flag_says_so(capsys, tmp_path, second):
    assert "--blank_lines=stray" in convert(capsys, tmp_path, [b"a\n\nb\nc\n", second])[2]
    convert(capsys, tmp_path, [b"a\n\nb\nc\n", second], "--blank_lines=stray")
    assert (texts(tmp_path), texts(tmp_path, "targets")) == (list("abc"), list("ABC"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        pytest.param([CLEAN, CLEAN + b"more\n"], "input.txt has 3 lines and ", id="unequal"),
        pytest.param([b"\n" + CLEAN, CLEAN], "target.txt has 3 lines", id="out of step"),
        pytest.param(
            [CLEAN.decode().encode("cp1252")], r"is not UTF-8 text, as in b'one two\nzw\xf6lf", id="cp1252"
        ),
        pytest.param([CLEAN.decode().encode("utf-16")], "not as UTF-16", id="utf-16"),
        pytest.param([CLEAN.decode().encode("utf-16-le")], "not as UTF-16", id="utf-16 unmarked"),
        pytest.param([CLEAN * 99 + b"a\0"], "line 298: there is a zero byte", id="zero"),
        pytest.param([gzip.compress(CLEAN)], "input.txt is compressed", id="gzip by another name"),
        pytest.param([b"one\n\nsix\nten\n", CLEAN + b"\n"], "input.txt has a blank line at 2", id="stray"),
        pytest.param([CLEAN + b" \n", b"\n" + CLEAN], "target.txt at 1, so", id="stray first"),
        pytest.param(
            [b"a\n\nlong line\nb\nanother one\nc\n", b"A\nLONG LINE\nB\nANOTHER ONE\n\nC\n"],
            "target.txt at 5, so the lines between them may be paired wrongly",
            id="a stray in each",
        ),
        pytest.param([b"a\n\nb\nc\nd\n", b"A\nB\nC\n\nD\n"], "may be paired wrongly", id="both fit"),
        pytest.param([b"PK\x03\x04\x14\0"], "input.txt is a zip archive", id="zip"),
        pytest.param([b"\n\n"], "no line that can be used", id="blank"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(capsys, tmp_path, contents, message):
    status, _, errors = convert(capsys, tmp_path, contents)
    assert (status, list(tmp_path.glob("*train*"))) == (1, [])
    assert message in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vocab_size=100"], "--vocab_size=100 is too small"),
        (["--vocab_size=1"], "--vocab_size=1 "),
        (["--vocab_size=500", "--tokenizer=a.model"], "is for training a model"),
        (["--tokenizer=missing.model"], "missing.model is not a file"),
        (["--end_token=</s>"], "--end_token goes with --tokenizer"),
        (["--pack=8", "--join=8"], "Choose one"),
        (["--join=8", "--target=in.txt"], "--join is for single texts"),
        (["--join=800", "--tokenizer=no_pad.model"], "fill no row of --join=800"),
        (["--target=/dev/null"], "/dev/null: it is not a regular file"),
    ],
)
def test_bad_flags_are_named(capsys, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_bytes(CLEAN)
    write_model(tmp_path, "no_pad.model", pad_id=-1)
    status, _, errors = run_here(capsys, "convert", "text", "--input=in.txt", "--output=out", *flags)
    assert status
    assert message in errors


def test_a_model_whose_unknown_piece_looks_like_padding_gets_masks(capsys, tmp_path):
    flag = f"--tokenizer={write_model(tmp_path, unk_id=0, pad_id=-1)}"
    files = convert_pairs(capsys, tmp_path, [("one 猫 two six", "eins"), ("six", "sechs")], flag, trains=True)
    (batch,) = oi.InputFn(files, "translation", "eval", 2)().as_numpy_iterator()
    assert batch["inputs_mask"].sum(1).tolist() == [len(record["inputs"]) for record in stored(tmp_path)]
    assert (batch["inputs"] == 0)[batch["inputs_mask"] == 1].sum() == 1


def segments(record, key):
    columns = list(zip(record[key], record[f"{key}_position"], record[f"{key}_segmentation"], strict=True))
    assert record[f"{key}_segmentation"] == sorted(record[f"{key}_segmentation"])
    for segment in range(1, columns[-1][2] + 1):
        ids, positions, _ = zip(*(column for column in columns if column[2] == segment), strict=True)
        assert positions == tuple(range(len(ids)))
        yield list(ids)


def test_packed_rows_hold_every_pair_once_and_are_full(capsys, tmp_path):
    examples = pairs(700, longest=6)
    contents = [as_file(side) for side in zip(*examples, strict=True)]
    _, output, _ = convert(capsys, tmp_path, contents, "--pack=48", "--num_shards=2")
    rows = stored(tmp_path)
    found = [p for row in rows for p in zip(segments(row, "inputs"), segments(row, "targets"), strict=True)]
    assert sorted(found) == sorted(zip(*(ids_of(list(s)) for s in zip(*examples, strict=True)), strict=True))
    lengths = [len(row[key]) for row in rows for key in ("inputs", "targets")]
    assert max(lengths) == 48
    assert f"{len(rows)} rows of 48, {sum(lengths) / 48 / len(lengths):.1%} full" in output
    assert len(stored(tmp_path, "train-00000")) == (len(rows) + 1) // 2
    assert (tmp_path / "train.model").read_bytes() == model_bytes()


def test_what_no_row_has_room_for_is_split_or_cut_and_reported(capsys, tmp_path):
    line = "one two three four five six seven"
    ids = ids_of(line)
    _, output, _ = convert(capsys, tmp_path, [line.encode()], "--pack=3")
    assert [token for row in stored(tmp_path) for token in row["inputs"]] == ids
    assert "Split: 1 line of more than 3 tokens." in output
    _, output, _ = convert(capsys, tmp_path, [line.encode(), b"eins"], "--pack=5", "--overwrite")
    assert [(r["inputs"], r["targets"]) for r in stored(tmp_path)] == [([*ids[:4], 1], ids_of("eins"))]
    assert "Cut: 1 pair of more than 5 tokens." in output


@pytest.mark.parametrize(("sides", "limit"), [(1, 40), (2, 64), (2, 300)])
def test_packing_loses_nothing_and_fills_rows(sides, limit):
    draw = random.Random(limit)
    bases = [draw.randint(6, 30) for _ in range(2000)]
    lengths = np.array([[base + draw.randint(-4, 4) for base in bases] for _ in range(sides)])
    ids = [Ids(np.repeat(np.arange(len(bases)), own), own) for own in lengths]
    (packed,) = Packer(limit, None).rows([Sequences(ids, [])])
    orders = []
    for key, own in zip(("inputs", "targets"), ids, strict=False):
        rows = [np.frombuffer(row, np.uint16) for row in packed[f"{key}:uint16"].to_pylist()]
        assert sorted(np.concatenate(rows)) == own.values.tolist()
        assert max(map(len, rows)) <= limit
        assert len(own.values) / len(rows) / limit > (0.99 if sides == 1 else 0.9)
        orders.append([list(dict.fromkeys(row)) for row in rows])
    assert orders[0] == orders[-1]
