import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, train_lib, train_utils
from official.vision.configs import image_classification

import official_inputs as oi
from official_inputs.garden.experiments.small import adam_trainer
from official_inputs.input_fn import pipeline_of
from tests.frameworks.test_tf_keras import Recorder, sums_at
from tests.support import batches, to_number, write_numbered, write_pictures


class RecordingTask(base_task.Task):
    """Anyone's task, switched to our reader by one import."""

    def build_model(self):
        return Recorder()

    def build_inputs(self, params, input_context=None):
        return oi.garden.InputReader(params, parser_fn=to_number).read(input_context)

    def train_step(self, inputs, model, optimizer, metrics=None):
        model.train_step(inputs)
        return {self.loss: 0.0}


def run(task, config, mode, model_dir, strategy=None):
    strategy = strategy or tf.distribute.get_strategy()
    with strategy.scope():
        trainer = train_utils.create_trainer(
            config, task, "train" in mode, "eval" in mode, trainer_cls=oi.garden.Trainer
        )
    return train_lib.run_experiment(strategy, task, mode, config, str(model_dir), trainer=trainer)


def test_the_trainer_continues_the_input_and_keeps_the_fingerprint(tmp_path, two_replicas):
    data = write_numbered(tmp_path / "data", [1000])

    def train_to(step, strategy=None, seed=0):
        train_data = config_definitions.DataConfig(
            input_path=data, global_batch_size=4, is_training=True, seed=seed
        )
        task = config_definitions.TaskConfig(train_data=train_data)
        config = config_definitions.ExperimentConfig(
            task=task, trainer=adam_trainer(step, 0.1, steps_per_loop=3)
        )
        config.trainer.optimizer_config.learning_rate.cosine.decay_steps = step
        return run(RecordingTask(task, str(tmp_path / "run")), config, "train", tmp_path / "run", strategy)[0]

    train_to(7, two_replicas)
    assert train_to(15).sums() == sums_at(oi.InputFn(data, None, "train", 4), range(15))
    with pytest.raises(ValueError, match="seed was 0, and is 3"):
        train_to(16, seed=3)


class LinearTask(oi.garden.ClassificationTask):
    def build_model(self):
        dense = tf_keras.layers.Dense(10, kernel_initializer=tf_keras.initializers.RandomNormal(seed=1))
        return tf_keras.Sequential([tf_keras.layers.Flatten(input_shape=[8, 8, 3]), dense])


def task_config(files, **data):
    config = image_classification.ImageClassificationTask()  # Model Garden's own.
    data = {"input_path": files, "global_batch_size": 8} | data
    config.override(
        {"model": {"num_classes": 10, "input_size": [8, 8, 3]}, "validation_data": data, "train_data": data}
    )
    return config


@pytest.mark.parametrize(("drop_remainder", "validation_steps"), [(True, 4), (False, -1)])
def test_evaluation_counts_every_example_once(
    tmp_path, two_replicas, caplog, drop_remainder, validation_steps
):
    files = write_pictures(tmp_path / "a", 35)
    task = task_config(files, drop_remainder=drop_remainder)
    task.train_data.input_path = write_pictures(tmp_path / "b", 8)
    config = config_definitions.ExperimentConfig(task=task, trainer=adam_trainer(1, 0.0, steps_per_loop=1))
    config.trainer.override(
        {
            "validation_steps": validation_steps,
            "optimizer_config": {"learning_rate": {"cosine": {"decay_steps": 1}}},
        }
    )
    with caplog.at_level("INFO", "official_inputs"):
        model, logs = run(LinearTask(task), config, "train_and_post_eval", tmp_path / "run", two_replicas)

    ((images, labels),) = batches(
        oi.InputFn(files, "classification", "eval", 35, params={"output_size": 8})()
    )
    logits = images.reshape(35, -1) @ model.get_weights()[0]
    ranks = (logits > logits[np.arange(35), labels, None]).sum(1)
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(35), labels])
    found = [logs[name] for name in ("accuracy", "top_5_accuracy", "validation_loss")]
    assert found == pytest.approx([np.mean(ranks == 0), np.mean(ranks < 5), loss], abs=1e-5)
    for override in ("drop_remainder would leave out 3 of 35", "validation_steps=4 would leave out 3 of 35"):
        assert (override in caplog.text) == drop_remainder


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
def test_model_gardens_augmentation_fields_reach_the_parser(tmp_path):
    fields = {"aug_type": {"type": "randaug"}, "random_erasing": {"probability": 1.0}, "dtype": "bfloat16"}
    config = task_config(write_pictures(tmp_path / "a", 8), mixup_and_cutmix={"prob": 1.0}, **fields)
    config.losses.override({"one_hot": False, "soft_labels": True})
    expected = {"output_size": 8, "num_classes": 10, "mixup_and_cutmix": {}, **fields}

    def first_batch(parser):
        seeds = tf.constant([[n, 1] for n in range(8)], tf.int64)
        each = tf.function(parser.each, autograph=False)  # Eagerly, each call would trace its branches.
        rows = map(each, map(tf.constant, oi.TFRecords(tmp_path / "a")), seeds)
        return tf.nest.map_structure(
            np.asarray, parser.batch(tuple(map(tf.stack, zip(*rows, strict=True))), seeds[0])
        )

    given = pipeline_of(LinearTask(config).input_fn(config.train_data)).parser
    np.testing.assert_equal(
        first_batch(given), first_batch(oi.make_parser("classification", expected, "train"))
    )


def test_the_fields_that_model_gardens_task_ignores_are_honoured(tmp_path):
    fields = {
        "crop_area_range": (0.5, 1.0),
        "aug_type": {"type": "randaug", "randaug": {"magnitude_std": 0.5}},
        "mixup_and_cutmix": {"switch_prob": 0.25},
    }
    config = task_config(write_pictures(tmp_path / "a", 8), **fields)
    config.losses.override({"one_hot": False, "soft_labels": True})
    params = pipeline_of(LinearTask(config).input_fn(config.train_data)).settings.params
    given = params["aug_type"]["randaug"]["magnitude_std"], params["mixup_and_cutmix"]["switch_prob"]
    assert (params["crop_area_range"], *given) == ((0.5, 1.0), 0.5, 0.25)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"aug_policy": "autoaug"}, "aug_policy='autoaug' can't be honoured"),
        ({"mixup_and_cutmix": {"prob": 1.0}}, "task.losses.soft_labels=true"),
        ({"params": {"one_hot": True}}, "would be done twice"),
        ({"file_type": "sstable"}, "file_type='sstable'"),
        (
            {"params": {"output_size": 8}},
            r"params.output_size is given by the task's config already, as \[8, 8\]",
        ),
    ],
)
def test_what_the_task_refuses(tmp_path, fields, message):
    config = oi.garden.ClassificationTaskConfig(
        default_params=task_config(write_pictures(tmp_path / "a", 1)).as_dict()
    )
    config.train_data.override(fields)
    with pytest.raises(ValueError, match=message):
        LinearTask(config).build_inputs(config.train_data)


def test_validation_inherits_the_parsers_options(tmp_path):
    config = oi.garden.ClassificationTaskConfig(
        default_params=task_config(write_pictures(tmp_path / "a", 8)).as_dict()
    )
    config.train_data.params.override({"label_offset": 1, "rescale": 1.0})
    config.validation_data.params.override({"rescale": 0.001})
    ((images, labels, _),) = batches(LinearTask(config).build_inputs(config.validation_data))
    assert (labels.tolist(), images.max() < 1) == (list(range(1, 9)), True)


def test_too_few_validation_steps_that_are_asked_for_are_kept_with_a_warning(tmp_path):
    config = config_definitions.ExperimentConfig(task=task_config(write_pictures(tmp_path / "a", 35)))
    config.task.train_data.input_path = ""
    task = LinearTask(config.task)
    trainer = oi.garden.Trainer(config, task, task.build_model(), tf_keras.optimizers.SGD(), train=False)
    with pytest.warns(UserWarning, match="leaves out the last 19 of 35 examples"):
        trainer.evaluate(tf.constant(2))
    assert trainer.validation_metrics[0].count.numpy() == 16
