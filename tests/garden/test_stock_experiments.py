"""Model Garden's own experiments, run by name as `official-inputs train` runs them."""

import logging
import pathlib
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from official.vision.modeling.backbones import resnet_3d

from benchmarks.garden_experiments import made_up_config
from official_inputs.garden import catalogue, configuration, running
from official_inputs.garden.takeover import serving
from official_inputs.garden.takeover.start_step import TaskInput
from tests.support import batches, example, write_records

SIZES = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8, "max_position_embeddings": 16}
BERT = {"bert": {"vocab_size": 14, "num_layers": 1, **SIZES}}


def both(**fields):
    return {"train_data": fields, "validation_data": fields}


def train(name, folder, task, steps=2, *, traced=False, mode="train_and_eval", model_dir="run"):
    """Tracing the steps takes longer than running two of them eagerly."""
    loops = dict.fromkeys(("train_tf_function", "train_tf_while_loop", "eval_tf_function"), traced)
    intervals = dict.fromkeys(("steps_per_loop", "summary_interval", "checkpoint_interval"), 1)
    rate = {
        "learning_rate": {"type": "constant", "constant": {"learning_rate": 0.01}},
        "warmup": {"type": None},
    }
    trainer = {"train_steps": steps, "validation_steps": -1, "optimizer_config": rate, **loops, **intervals}
    changes = {"task": task, "trainer": trainer, "runtime": {"distribution_strategy": "off"}}
    config = made_up_config(name, str(folder), changes)
    return running.run(config, mode, str(folder / model_dir), verbose=False)


def weights_in(model_dir):
    checkpoint = tf.train.load_checkpoint(str(model_dir))
    return {
        key: checkpoint.get_tensor(key) for key in checkpoint.get_variable_to_shape_map() if "model/" in key
    }


def test_a_resumed_bert_has_the_same_weights_despite_dropout(tmp_path):
    task = {"model": {"encoder": BERT, "num_classes": 2}, **both(seq_length=8)}
    assert configuration.load("bert/sentence_prediction", [], "").task.model.encoder.bert.dropout_rate
    train("bert/sentence_prediction", tmp_path, task, mode="train", model_dir="whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "run", ignore=shutil.ignore_patterns("ckpt-2.*"))
    (tmp_path / "run/checkpoint").write_text('model_checkpoint_path: "ckpt-1"')
    train("bert/sentence_prediction", tmp_path, task, mode="train")
    np.testing.assert_equal(weights_in(tmp_path / "run"), weights_in(tmp_path / "whole"))


def test_bert_takes_our_parser_for_our_converters_records(tmp_path):
    data = configuration.load("bert/sentence_prediction", [], "").task.train_data
    for features, parser in (({}, ""), ({"text_format": b"1"}, "text_classification")):
        data.input_path = write_records(tmp_path / f"a{parser}", [example(input_ids=[2, 3], **features)])
        serving._choose_text_parser(data)
        assert data.parser_name == parser
    assert serving._text_options(data) == {"max_seq_length": 128, "label_field": "label_ids"}


def test_electra_pretrains(tmp_path):
    encoders = dict.fromkeys(("generator_encoder", "discriminator_encoder"), BERT)
    model = {"num_masked_tokens": 2, "sequence_length": 8, "cls_heads": [{"inner_dim": 8}], **encoders}
    results = train(
        "electra/pretraining", tmp_path, {"model": model, **both(seq_length=8, max_predictions_per_seq=2)}
    )
    assert 0 < results["total_loss"] == pytest.approx(results["loss"])


def test_squad_does_not_train_on_its_validation_data():
    assert configuration.load("bert/squad", [], "").task.validation_data.is_training is False


def test_video_keeps_its_own_split_and_num_examples_and_takes_our_holdout(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(resnet_3d.RESNET_SPECS, 50, [("bottleneck3d", 4, 1)])
    blocks = [{"temporal_strides": 1, "temporal_kernel_sizes": [1], "use_self_gating": False}]
    backbone = {"resnet_3d": {"block_specs": blocks, "stem_conv_temporal_kernel_size": 1}}
    clips = both(
        holdout=1, feature_shape=[2, 16, 16, 3], min_image_size=16, num_test_clips=1, num_test_crops=1
    )
    task = {"model": {"backbone": backbone}, **clips}
    with caplog.at_level(logging.INFO, "official_inputs"):
        results = train("video_classification_kinetics400", tmp_path, task)
    assert re.findall(r"(\w+) data: (\d) ex", caplog.text) == [("Training", "4"), ("Validation", "1")]
    assert results["loss"] > 0


def test_deeplab_writes_its_image_summaries(tmp_path):
    backbone = {"type": "resnet", "resnet": {"model_id": 10, "depth_multiplier": 0.0625}}
    model = {"backbone": backbone, "decoder": {"type": "identity"}, "norm_activation": {"use_sync_bn": False}}
    task = {"model": model, **both(output_size=[32, 32], groundtruth_padded_size=[48, 64])}
    assert 0 <= train("seg_deeplabv3_pascal", tmp_path, task)["mean_iou"] <= 1
    (events,) = (tmp_path / "run/validation").glob("events*")
    values = (
        tf.compat.v1.Event.FromString(record).summary.value
        for record in tf.data.TFRecordDataset(str(events)).as_numpy_iterator()
    )
    assert {value.metadata.plugin_data.plugin_name for each in values for value in each} == {
        "images",
        "scalars",
    }


def test_berts_own_buckets_hold_nothing_back_so_that_a_resume_is_immediate(tmp_path):
    config = made_up_config(
        "bert/pretraining_dynamic", str(tmp_path), {"task": {"train_data": {"bucket_window": 2}}}
    )
    task, noted = configuration.task_of(config, str(tmp_path)), TaskInput(0)
    (batch,) = batches(
        serving.build(task.build_inputs, config.task.train_data, None, noted, start_step=10**9), 1
    )
    assert not noted.replays
    assert batch["input_word_ids"].shape in [(2, length) for length in (128, 256, 384, 512)]
    assert batch["masked_lm_ids"].shape == (2, 2)


def test_the_manual_lists_every_experiment():
    manual = (pathlib.Path(__file__).parents[2] / "docs/model-garden.md").read_text()
    rows = "".join(re.findall(r"^\| (?:Yes|No)\b.*\|(.*)\|$", manual, re.MULTILINE))
    assert sorted(re.findall("`(.+?)`", rows)) == sorted(catalogue.stock_experiments())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bert/sqaud", "bert/squad"),
        ("yt8m_experiment", "lacks official.projects.yt8m.dataloaders"),
        ("dlrm_criteo", "registers no task"),
    ],
)
def test_an_experiment_that_cannot_be_loaded_says_why(name, message):
    with pytest.raises(ValueError, match=message):
        configuration.load(name, [], "")
