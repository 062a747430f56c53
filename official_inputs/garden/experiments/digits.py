"""`digits`: a small ResNet on scikit-learn's 1,797 handwritten digits. It needs no download."""

import dataclasses
import posixpath
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import exp_factory

from official_inputs.files.access import atomic_path
from official_inputs.garden.classification import ClassificationDataConfig, ClassificationTaskConfig
from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, small_resnet
from official_inputs.prepare.writing import record_of

_VALIDATION_IMAGES = 360


@dataclasses.dataclass
class DigitsExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Writes the records into `model_dir`, unless the config names others."""
        for split, data in (("train", self.task.train_data), ("validation", self.task.validation_data)):
            name = f"data/{split}.tfrecord"
            own = posixpath.join(model_dir, name)
            # A run's stored config names the place where its folder once was.
            has_moved = str(data.input_path).endswith(name) and not tf.io.gfile.exists(data.input_path)
            if not data.input_path or (has_moved and tf.io.gfile.exists(own)):
                data.input_path = own
                if not tf.io.gfile.exists(data.input_path):
                    _write_digits(split, data.input_path)
        super().prepare(model_dir)


@exp_factory.register_config_factory("digits")
def digits() -> DigitsExperiment:
    # A cropped or mirrored digit is another digit, or none.
    data: dict[str, Any] = {
        "global_batch_size": 64,
        "aug_crop": False,
        "aug_rand_hflip": False,
        "drop_remainder": False,
    }
    return DigitsExperiment(
        task=ClassificationTaskConfig(
            model=small_resnet([16, 16, 3], num_classes=10, depth_multiplier=0.25),
            train_data=ClassificationDataConfig(is_training=True, **data),
            validation_data=ClassificationDataConfig(is_training=False, **data),
        ),
        trainer=adam_trainer(120, 0.01, steps_per_loop=10),
    )


def _write_digits(split: str, path: str) -> None:
    from sklearn.datasets import load_digits  # It takes a second, which no other experiment should pay.

    dataset = load_digits()
    # The images come sorted by writer. NumPy never changes what `RandomState` draws.
    order = np.random.RandomState(0).permutation(len(dataset.images))
    numbers = order[_VALIDATION_IMAGES:] if split == "train" else order[:_VALIDATION_IMAGES]
    with atomic_path(path) as temporary, tf.io.TFRecordWriter(temporary) as writer:
        for number in numbers:
            pixels = np.round(dataset.images[number, :, :, None] * 255 / 16).astype(np.uint8)
            png, label = tf.io.encode_png(pixels).numpy(), dataset.target[number]
            writer.write(record_of({"image/encoded": png, "image/class/label": label}))
