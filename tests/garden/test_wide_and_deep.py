"""The `wide_and_deep` experiment and its task."""

import re

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from sklearn.metrics import log_loss, roc_auc_score

import official_inputs as oi
from official_inputs.garden import configuration
from official_inputs.garden.experiments.wide_and_deep import WideAndDeepTask, WideAndDeepTaskConfig
from tests.cli.support import run_here
from tests.support import example, write_records


def test_it_learns_from_converted_logs_with_no_settings(tmp_path, capsys):
    random = np.random.default_rng(0)
    rows = [random.integers(0, 4, 39) for _ in range(500)]
    (tmp_path / "logs.txt").write_text(
        "".join("\t".join(map(str, [row[20] % 2, *row])) + "\n" for row in rows)
    )
    flags = [f"--input={tmp_path}/logs.txt", f"--output={tmp_path}/train", "--rows_per_record=10"]
    assert run_here(capsys, "convert", "criteo", *flags)[0] == 0
    flags = [f"--train_data={tmp_path}/train-*", f"--model_dir={tmp_path}/model"]
    status, out, err = run_here(capsys, "train", "--experiment=wide_and_deep", *flags)
    assert status == 0, err
    rest, _ = oi.TFRecords(f"{tmp_path}/train-*").holdout(0.2)
    assert f"Training data: {10 * len(rest)} examples" in err
    assert float(re.search(r"^Validation auc: (.*)$", out, re.MULTILINE)[1]) > 0.95


def test_metrics_leave_out_padding():
    tf_keras.utils.set_random_seed(0)
    task, random = (
        WideAndDeepTask(WideAndDeepTaskConfig({"model": {"num_ids": 9, "num_fields": 3}})),
        np.random.default_rng(0),
    )
    model, metrics = task.build_model(), task.build_metrics(training=False)
    x = {"feat_ids": random.integers(0, 9, (60, 3)), "feat_vals": random.uniform(0, 50, (60, 3))}
    y, weights = random.integers(0, 2, (60, 1)).astype(np.float32), np.float32(np.arange(60) < 40)
    task.validation_step((x, y, weights), model, metrics)
    scores = tf.sigmoid(model(x)).numpy()
    expected = [measure(y[:40], scores[:40]) for measure in (roc_auc_score, log_loss)]
    assert [float(metric.result()) for metric in metrics] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"image": b"x"}, "needs records with feat_ids.* These have image"),
        ({"feat_ids": 2**40, "feat_vals": 1.0, "label": 1.0}, "looks like a hash"),
    ],
)
def test_other_records_are_refused(tmp_path, features, message):
    config = configuration.load("wide_and_deep", [], "")
    config.task.train_data.input_path = write_records(tmp_path / "train", [example(**features)] * 5)
    with pytest.raises(ValueError, match=message):
        config.prepare(str(tmp_path))
