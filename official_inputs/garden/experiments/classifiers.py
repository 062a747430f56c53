"""`digits` and `small_classifier`: a small ResNet, on handwritten digits or on one's own images."""

import contextlib
import dataclasses
import logging
import posixpath
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import exp_factory

from official_inputs.files.access import atomic_path
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.garden.classification import (
    ClassificationDataConfig,
    ClassificationTaskConfig,
    changed_fields,
)
from official_inputs.garden.experiments.small import (
    SmallExperiment,
    adam_trainer,
    highest_value,
    one_source,
    small_resnet,
)
from official_inputs.garden.reading import is_multilabel, like_training
from official_inputs.ops.decoding import decode_image
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.class_labels import LABEL_KEYS, one_hot_length
from official_inputs.prepare.writing import record_of
from official_inputs.sources.indexed import records_of

_VALIDATION_IMAGES = 360

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.1
_EPOCHS = 10
_MIN_STEPS, _MAX_STEPS = 200, 20_000
_MIN_SIDE, _MAX_SIDE = 16, 64
_MAX_CLASSES = 100_000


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


@dataclasses.dataclass
class SmallClassifierExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Works out from the records whatever the config leaves open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("small_classifier")
        self.validate_on_training_source(_HELD_OUT)

        records = _LabelFacts(train)
        if records.class_names:  # So the run's folder keeps what each label stands for.
            train.classes = records.class_names
        if not is_multilabel(train) and (train.labels == "several" or records.have_several_labels()):
            _LOG.info("The images have no label or several, so each class is predicted by itself.")
            train.is_multilabel = True
        if not model.num_classes:
            held = _LabelFacts(like_training(validation, train), train)
            model.num_classes = 1 + max(records.highest_label(), held.highest_label())
        side = records.short_side()
        if not model.input_size:
            model.input_size = [*[int(np.clip(side, _MIN_SIDE, _MAX_SIDE))] * 2, 3]
        for data in (train, validation):
            for name in ("aug_crop", "aug_rand_hflip"):
                if data.get(name) is None:  # Tiny images are often symbols, which a crop or a flip changes.
                    data.override({name: side >= _MAX_SIDE})
        if not self.trainer.train_steps:
            steps = _EPOCHS * len(records.source) // train.global_batch_size
            self.trainer.train_steps = int(np.clip(steps, _MIN_STEPS, _MAX_STEPS))
        _LOG.info(
            "%d classes, images of %d by %d, %d steps.",
            model.num_classes,
            *model.input_size[:2],
            self.trainer.train_steps,
        )
        self.decode_once()
        super().prepare(model_dir)


class _LabelFacts:
    """What a data config's records hold. Keys are named in the training data's config, as in Model Garden."""

    def __init__(self, data: ClassificationDataConfig, train: ClassificationDataConfig | None = None) -> None:
        train = train or data
        self._options = train.params.as_dict() | data.params.as_dict() | changed_fields(train)
        self.source, self._on_error = one_source(data, "small_classifier"), data.on_error
        records = records_of(self.source)
        self._keys = SampleKeys(records.sample)
        are_images = not records.record_files
        self.class_names = list(self.source.info.class_names.values()) if are_images else []
        if are_images and not any(
            key in self._keys.kinds for key in (*LABEL_KEYS, self._options.get("label_field_key"))
        ):
            raise ValueError(
                f"The images of {data.input_path} have no labels to learn or to check. Put them in a folder "
                "for each class, or give a CSV file with the columns path and label."
            )

    def _key(self, option: str, usual: tuple[str, ...], kind: str) -> str:
        return self._keys.find(option, self._options.get(option), usual, kind)

    def have_several_labels(self) -> bool:
        """Whether the first records show the lists that `convert images --labels=several` writes."""
        labels, names = (
            list(map(len, self._keys.values(key))) for key in ("image/class/label", "image/class/text")
        )
        return not self._options.get("label_field_key") and labels == names and any(n != 1 for n in labels)

    def highest_label(self) -> int:
        key = self._key("label_field_key", LABEL_KEYS, "int64_list")
        given, labels = self._options.get("stored_one_hot"), self._keys.values(key)
        if self.class_names and key == LABEL_KEYS[0]:
            label = len(self.class_names) - 1
        elif given or (given is None and one_hot_length(labels)):
            label = max(map(len, labels)) - 1
        else:
            label = highest_value(self.source, key, self._on_error, batch_size=256)
        if label > _MAX_CLASSES:
            raise ValueError(
                f"The highest label is {label:,}, which looks like an id. Number the classes from 0."
            )
        return label + self._options.get("label_offset", 0)

    def short_side(self) -> int:
        """The median short side of the first images."""
        if self._options.get("raw_shape"):
            return min(self._options["raw_shape"][:2])
        key, sides = self._key("image_field_key", IMAGE_KEYS, "bytes_list"), []
        for encoded, *_ in filter(None, self._keys.values(key)[:9]):
            with contextlib.suppress(tf.errors.OpError):  # Training names a bad image, or skips it.
                sides.append(min(decode_image(tf.constant(encoded), 3).shape[:2]))
        return int(np.median(sides or [_MAX_SIDE]))


@exp_factory.register_config_factory("small_classifier")
def small_classifier() -> SmallClassifierExperiment:
    data: dict[str, Any] = {
        "global_batch_size": 64,
        "aug_crop": None,
        "aug_rand_hflip": None,
        "crop_area_range": (0.5, 1.0),  # Harder crops pay only in long runs.
        "cache": None,
        "drop_remainder": False,
    }
    return SmallClassifierExperiment(
        task=ClassificationTaskConfig(
            model=small_resnet([], num_classes=0, depth_multiplier=0.25),
            train_data=ClassificationDataConfig(is_training=True, **data),
            validation_data=ClassificationDataConfig(is_training=False, **data),
        ),
        trainer=adam_trainer(0, 0.005, steps_per_loop=20),
    )
