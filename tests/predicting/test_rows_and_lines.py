"""`predict` for click logs and for translation."""

import shutil

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from sklearn.metrics import log_loss

import official_inputs as oi
from official_inputs.garden.translation import TranslationTask
from official_inputs.predicting.clicks import refuse_other_vocabulary
from official_inputs.predicting.model_folder import open_model
from official_inputs.predicting.request import Request
from tests import sentences
from tests.cli.support import run_here
from tests.predicting.support import rows_of, untrained


def test_a_csv_file_and_its_records_give_the_model_s_probabilities(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = np.random.default_rng(0).integers(0, 2, (20, 40)).astype(str).astype(object)
    np.savetxt("train.txt", cells, "%s", "\t")
    flags = "--input=train.txt", "--output=data/a", "--rows_per_record=5", "--min_count=1"
    assert run_here(capsys, "convert", "criteo", *flags)[0] == 0
    changes = [f"task.{name}_data.input_path={tmp_path}/data/a-*" for name in ("train", "validation")]
    changes += ["task.validation_data.num_examples=10", "task.validation_data.allow_overlap=true"]
    _, model = untrained("run", "wide_and_deep", ",".join(changes))
    predictor, _ = open_model(Request(model_dir="run", output="", validation=True))
    assert predictor.examples().count == 2  # Records of five rows.
    ((inputs, labels),) = oi.InputFn(oi.TFRecords("data/a-*", rows_per_record=5), "click_logs", "eval", 20)()
    chances = tf.sigmoid(model(inputs)).numpy()[:, 0].tolist()

    def predict(path):
        status, out, err = run_here(capsys, "predict", path, "--model_dir=run", "--output=a.csv")
        assert status == 0, err
        rows = rows_of("a.csv")
        assert [int(row["row"]) for row in rows] == list(range(1, 21))
        return [float(row["probability"] or -1) for row in rows], rows, out

    found, _, out = predict("data/a-*")
    assert found == pytest.approx(chances, rel=1e-5)
    assert f"Loss: {log_loss(labels, chances):.4f}" in out

    others = cells[:5].copy()
    others[:, -1] = "new"
    np.savetxt("other.txt", others, "%s", "\t")
    assert run_here(capsys, "convert", "criteo", "--input=other.txt", "--output=data/b", *flags[2:])[0] == 0
    for given in (["data/b-*"], ["other.txt", "--vocabulary=data/b_vocabulary.json"]):
        status, _, err = run_here(capsys, "predict", *given, "--model_dir=run", "--output=a.csv")
        assert (status, "gives values other ids than the model has learned" in err) == (1, True)
    with pytest.raises(oi.DataError, match="ids, and the model 7"):
        refuse_other_vocabulary("data/b_vocabulary.json", None, 7)

    shutil.rmtree("data")
    cells[2, 5], cells[7, 0] = "many", ""
    np.savetxt("new.csv", cells, "%s", ",")
    found, rows, out = predict("new.csv")
    assert found == pytest.approx([*chances[:2], -1, *chances[3:]], rel=1e-5)
    assert "new.csv, row 3: column I5: 'many' is not a plain number" in out
    assert [row["label"] for row in rows[6:9]] == cells[6:9, 0].tolist()
    assert (
        "for models of images"
        in run_here(capsys, "export", "--format=model", "--model_dir=run", "--output=m")[2]
    )


class Echo(tf.Module):
    """Repeats its input, at none of the cost of tracing a beam search."""

    def __call__(self, inputs, training):
        return {"outputs": inputs["inputs"]}


def test_each_line_gets_a_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(TranslationTask, "build_model", lambda _: Echo())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    pairs = [(english, f"{english} six") for english, _ in sentences.pairs(20, longest=5)]
    files = sentences.convert_pairs(capsys, tmp_path / "data", pairs)
    untrained(
        "run",
        "small_translation",
        f"task.train_data.input_path={files},task.validation_data.max_seq_length=30",
    )

    status, out, err = run_here(capsys, "predict", files, "--model_dir=run", "--output=a.txt")
    sources, targets = map(list, zip(*pairs, strict=True))
    assert (status, (tmp_path / "a.txt").read_text().splitlines()) == (0, sources), err
    assert f"SacreBLEU: {sacrebleu.corpus_bleu(sources, [targets]).score:.4f}" in out

    shutil.rmtree("data")
    (tmp_path / "new.txt").write_bytes(b"\xef\xbb\xbfone two\r\n \r\n" + b"nine " * 40 + b"\r\nsix")
    _, out, _ = run_here(capsys, "predict", "new.txt", "--model_dir=run", "--output=a.txt")
    assert (tmp_path / "a.txt").read_text() == "one two\n\n\nsix\n"
    assert f"line 3: it has {len(sentences.ids_of('nine ' * 40))} tokens, and the model takes 30" in out
