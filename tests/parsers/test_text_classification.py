"""From a table of texts and labels to what BERT takes."""

import csv
import json
import pathlib
import re

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from official.core import task_factory
from official.nlp.data import sentence_prediction_dataloader as garden
from pyarrow import parquet

import official_inputs as oi
from official_inputs.garden import configuration
from official_inputs.parsing.chains import ChainLink
from official_inputs.parsing.parser import for_sample
from tests.cli.support import run_here
from tests.convert.support import features, records
from tests.sentences import pairs, write_model
from tests.small_tokenizers import END, encodings, like_bert, like_gpt2, write_tokenizer, write_vocab
from tests.support import batches, example, write_records

PAIRS = [(english, german) for (english, _), (_, german) in zip(pairs(60), pairs(60, 1), strict=True)]


@pytest.fixture
def convert(tmp_path, capsys, monkeypatch):
    """Converts a CSV file of these columns. Returns all that the command said."""
    monkeypatch.chdir(tmp_path)
    write_vocab(tmp_path)

    def run(*flags, name="train", kind="csv", fails=False, tokenizer="vocab.txt", **columns):
        if columns:
            with open("in.csv", "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        given = [f"--input=in.{kind}", f"--output={name}", f"--tokenizer={tokenizer}", "--overwrite"]
        status, *said = run_here(capsys, "convert", kind, *given, *flags)
        assert bool(status) == fails, said
        return "".join(said)

    return run


def parse(stored, mode="train", **params):
    parser = for_sample(oi.make_parser("text_classification", params, mode), lambda: stored[:1])
    batch = ChainLink(parser.batch)(tf.constant(stored), record_id=tf.range(len(stored), dtype=tf.int64))
    return {key: value.numpy().tolist() for key, value in batch.items()}


def labels(name="train"):
    return [(*record.get("label", ()), *record.get("label_text", ())) for record in features(f"{name}-*")]


@pytest.mark.parametrize("columns", ["a", "a,b"])
def test_texts_are_laid_out_and_cut_as_the_library_does_it(convert, columns):
    first, second = zip(*PAIRS, strict=True)
    convert(f"--tokenize={columns}", "--label=y", a=first, b=second, y=[n % 2 for n in range(60)])
    for length in (5, 12, 13, 40):
        found = encodings(like_bert(length), PAIRS if columns == "a,b" else list(first))
        expected = {
            key: [[*getattr(each, field), *[0] * (length - len(each.ids))] for each in found]
            for key, field in (
                ("input_word_ids", "ids"),
                ("input_mask", "attention_mask"),
                ("input_type_ids", "type_ids"),
            )
        }
        assert parse(records("train-*"), seq_length=length) == expected | {"label_ids": [0, 1] * 30}


def test_other_tokenizers_end_each_text_and_pad_with_their_own_id(convert, tmp_path):
    flags = "--tokenize=a,b", "--label=y"
    gpt2 = write_tokenizer(tmp_path, like_gpt2())
    convert(*flags, f"--end_token={END}", tokenizer=gpt2, a=["!", "!!"], b=["!", "!"], y=[0, 1])
    assert parse(records("train-*"), "predict") == {
        "input_word_ids": [[0, 262, 0, 262, 262], [0, 0, 262, 0, 262]],
        "input_mask": [[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]],
        "input_type_ids": [[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]],
        "unique_id": [0, 1],
    }
    convert(*flags, tokenizer=write_model(tmp_path, control_symbols="[CLS],[SEP]"))
    ids = features("train-*")[0]["input_ids"]
    assert (ids[0], ids.count(4), ids[-1]) == (3, 2, 4)


def test_model_gardens_own_records_give_its_batches(tmp_path):
    rows = [
        ([2, 7, 3, 8, 3, 0], [1] * 5 + [0], [0, 0, 0, 1, 1, 0]),
        ([2, 9, 3, 0, 0, 0], [1] * 3 + [0] * 3, [0] * 6),
    ]
    stored = [
        example(input_ids=ids, input_mask=mask, segment_ids=types, label_ids=1) for ids, mask, types in rows
    ]
    path = write_records(tmp_path / "glue", stored)
    config = garden.SentencePredictionDataConfig(
        input_path=path, is_training=False, global_batch_size=2, seq_length=6
    )
    (expected,) = batches(garden.SentencePredictionDataLoader(config).load())
    assert parse(stored, seq_length=6) == {key: value.tolist() for key, value in expected.items()}
    assert parse(stored[1:])["input_word_ids"] == [[2, 9, 3]]
    assert parse(stored, max_seq_length=4)["input_word_ids"] == [[2, 7, 3, 3], [2, 9, 3, 0]]


@pytest.mark.parametrize(
    ("cells", "expected", "said"),
    [
        (["pos", " neg", "None"], [(2, b"pos"), (1, b"neg"), (0, b"None")], "None, neg and pos"),
        (["pos", "", "neg"], [(1, b"pos"), (0, b"neg")], "row 3: it has no label"),
        (["3", "1.0", "N/A"], [(3, b"3"), (1, b"1")], "No row has the class 0 or 2"),
        (["-1", "+1", "-1"], [(0, b"-1"), (1, b"1"), (0, b"-1")], "num_classes=2"),
        (["3", "1", "2"], [(2, b"3"), (0, b"1"), (1, b"2")], "num_classes=3"),
        (["0.5", "4", ""], [(0.5,), (4.0,)], "numbers to predict"),
        (["", "", ""], [(), (), ()], "have no labels"),
    ],
)
def test_what_a_column_of_labels_becomes(convert, cells, expected, said):
    assert said in convert("--tokenize=text", "--label=y", text=["one", "two", "six"], y=cells)
    assert labels() == expected


def test_other_splits_take_the_training_datas_classes(convert):
    flags = "--tokenize=text", "--label=y"
    assert "is train_classes.txt" in convert(*flags, text=["one", "two"], y=["neg", "pos"])
    convert(*flags, name="dev", text=["six"], y=["pos"])
    assert labels("dev") == [(1, b"pos")]
    flags += ("--classes=train_classes.txt",)
    convert(*flags, name="dev", text=["six", "one"], y=["pos", "0"])
    assert labels("dev") == [(1, b"pos"), (0, b"neg")]
    errors = convert(*flags, fails=True, text=["six", "one"], y=["pos", "Pos"])
    assert "row 3, column y: 'Pos' is not in the class list. Did you mean 'pos'?" in errors
    assert "have no labels" in convert("--tokenize=text", flags[2], name="test", text=["six"])
    with pytest.raises(ValueError, match="or read them in PREDICT"):
        parse(records("test-*"))


def test_stars_make_five_classes_in_a_split_that_lacks_some(convert):
    flags = "--tokenize=text", "--label=y"
    assert "num_classes=5" in convert(*flags, text=["one"] * 5, y=[1, 2, 3, 4, 5])
    convert(*flags, name="validation", text=["one"] * 2, y=[5, 2])
    assert labels("validation") == [(4, b"5"), (1, b"2")]


def test_a_word_among_numbers_is_refused_and_decimal_commas_are_read(convert):
    flags, texts = ("--tokenize=text", "--label=y"), ["one", "two", "six"]
    assert "row 4, column y: 'x' is not a plain" in convert(*flags, fails=True, text=texts, y=[1, 2, "x"])
    assert "pass --decimal_comma" in convert(*flags, fails=True, text=texts, y=["0,5", "1,5", "2"])
    convert(*flags, "--decimal_comma")
    assert parse(records("train-*"), label_field="score")["score"] == [0.5, 1.5, 2]


def test_json_labels_of_two_types_are_read_as_the_message_advises(convert, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"a": "one", "y": "N/A"}\n{"a": "two", "y": 1}\n')
    assert "--text=y" in convert("--tokenize=a", "--label=y", kind="jsonl", fails=True)
    convert("--tokenize=a", "--label=y", "--text=y", kind="jsonl")
    assert labels() == [(1, b"1")]


def test_hugging_faces_class_names_are_kept(convert):
    described = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["yes", "maybe", "no"]}}}}
    table = pa.table(
        {"text": ["one", "two", "six"], "y": [2, -1, 0]}, metadata={"huggingface": json.dumps(described)}
    )
    parquet.write_table(table, "in.parquet")
    assert "it has no label" in convert("--tokenize=text", "--label=y", kind="parquet")
    assert labels() == [(2, b"no"), (0, b"yes")]


@pytest.mark.parametrize(
    ("stored", "params", "message"),
    [
        ({"inputs": 1}, {}, "Convert them with --tokenize=COLUMN --label=COLUMN"),
        ({"input_ids": 1, "label": 0.5}, {"num_classes": 2}, "Set num_classes=1"),
        ({"input_ids": 1, "label": 2}, {"num_classes": 2}, "outside 0 to 1"),
        ({"input_ids": 1, "label": 0}, {"seq_length": 8, "max_seq_length": 9}, "one or the other"),
        ({"input_ids": [2, 5, 3], "label": 0}, {"seq_length": 2}, "no room for text"),
        ({"input_ids": [2, 5], "segment_ids": 0, "label": 0}, {}, "not as long as input_ids"),
        ({"input_ids": [0, 5], "input_mask": [0, 1], "label": 0}, {}, "not ones and then zeros"),
    ],
)
def test_records_and_options_that_dont_fit_are_named(stored, params, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        parse([example(**stored)], **params)


@pytest.mark.grappler
def test_grouped_stratified_and_in_buckets(convert):
    first, second = zip(*PAIRS, strict=True)
    classes, authors = ["good", "bad", "bad"] * 20, [f"author {n // 6}" for n in range(60)]
    convert("--tokenize=a,b", "--label=y", "--columns=by", a=first, b=second, y=classes, by=authors)
    train, held = oi.TFRecords("train-*").holdout(0.2, group="by", stratify="label")
    assert not set(train.column("by")) & set(held.column("by"))
    assert np.bincount(held.column("label")).tolist() == [8, 4]

    params = {"pad_id": 1, "max_seq_length": 20}
    fn = oi.InputFn(train, "text_classification", "eval", 8, params=params, batching=oi.Bucket([14, 20]))
    found, expected = batches(fn()), parse(list(train), "eval", pad_id=1, seq_length=20)
    assert {batch["input_mask"].shape[1] for batch in found} == {14, 20}
    assert sorted(np.concatenate([batch["unique_id"] for batch in found])) == list(range(48))
    for batch in found:
        for key, values in batch.items():
            wanted = np.array(expected[key])[batch["unique_id"]]
            np.testing.assert_equal(values, wanted[..., : values.shape[-1]])


def test_preview_shows_the_texts_and_check_the_classes(convert, capsys):
    convert("--tokenize=a,b", "--label=y", a=["One twos", "six"], b=["eins", "zwei"], y=["good", "bad"])
    flags = "train-*", "--parser=text_classification", "--params=tokenizer=train_tokenizer.json"
    assert "one twos | eins" in run_here(capsys, "preview", *flags, "--global_batch_size=2")[1]
    status, output, _ = run_here(capsys, "check", *flags)
    assert (status, "good" in output) == (0, True)


def test_the_manuals_bert_takes_the_batches(convert, tmp_path):
    convert("--tokenize=text", "--label=y", text=["a good one", "bad"], y=["good", "bad"])
    page = (pathlib.Path(__file__).parents[2] / "docs/guides/classify-text.md").read_text()
    (tmp_path / "bert.yaml").write_text(re.search(r"```yaml.*?\n(.*?)```", page, re.DOTALL)[1])
    smaller = "{task: {model: {encoder: {bert: {vocab_size: 40, num_layers: 1}}}}}"
    task = task_factory.get_task(configuration.load("bert/sentence_prediction", ["bert.yaml"], smaller).task)
    batch = {key: tf.constant(value) for key, value in parse(records("train-*")).items()}
    logs = task.validation_step(batch, task.build_model())
    assert float(logs["loss"]) == pytest.approx(np.log(2), abs=0.2)  # As by chance.
