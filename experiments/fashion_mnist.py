"""Registers the experiment `fashion_mnist`: a model of one's own, two convolutions, on Fashion-MNIST.

    apt-get install dataset-fashion-mnist
    official-inputs train --import=experiments/fashion_mnist.py --experiment=fashion_mnist \\
        --config_file=experiments/fashion_mnist.yaml --model_dir=runs/fashion
"""

import dataclasses
import gzip
import os

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import config_definitions, exp_factory, task_factory

import official_inputs as oi


@dataclasses.dataclass
class TaskConfig(oi.garden.ClassificationTaskConfig):
    idx_folder: str = "/usr/share/datasets/fashion-mnist"  # The authors' four .gz files.


@task_factory.register_task_cls(TaskConfig)
class Task(oi.garden.ClassificationTask):
    def build_model(self) -> tf_keras.Model:
        config, layers = self.task_config.model, tf_keras.layers
        model = tf_keras.Sequential([tf_keras.Input(config.input_size)])
        for filters in (32, 64):
            model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
            model.add(layers.MaxPooling2D())
        model.add(layers.Flatten())
        model.add(layers.Dense(256, activation="relu"))
        model.add(layers.Dropout(config.dropout_rate))
        model.add(layers.Dense(config.num_classes))
        return model


@dataclasses.dataclass
class Experiment(config_definitions.ExperimentConfig):
    def prepare(self, model_dir: str) -> None:
        """`official-inputs train` calls this after it has applied the YAML files and overrides."""
        for prefix, data in (("train", self.task.train_data), ("t10k", self.task.validation_data)):
            data.input_path = os.path.join(model_dir, f"{prefix}.tfrecord")
            if not tf.io.gfile.exists(data.input_path):
                tf.io.gfile.makedirs(model_dir)
                write_records(os.path.join(self.task.idx_folder, prefix), data.input_path)


def write_records(idx_prefix: str, path: str) -> None:
    with (
        gzip.open(f"{idx_prefix}-images-idx3-ubyte.gz") as images,
        gzip.open(f"{idx_prefix}-labels-idx1-ubyte.gz") as labels,
    ):
        examples = zip(
            np.frombuffer(images.read()[16:], np.uint8).reshape(-1, 28 * 28), labels.read()[8:], strict=True
        )
    with tf.io.TFRecordWriter(f"{path}.partial") as writer:
        for pixels, label in examples:
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(pixels.tobytes())
            example.features.feature["image/class/label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    tf.io.gfile.rename(f"{path}.partial", path)


@exp_factory.register_config_factory("fashion_mnist")
def fashion_mnist() -> Experiment:
    return Experiment(task=TaskConfig())
