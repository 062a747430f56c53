"""`small_segmentation`: a first model for one's own masks, sized for a CPU. It needs only the data."""

import contextlib
import dataclasses
import logging
import math

import numpy as np
import tensorflow as tf
from official.core import exp_factory

from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, one_source
from official_inputs.garden.segmentation import (
    SegmentationDataConfig,
    SegmentationTaskConfig,
)
from official_inputs.ops.decoding import decode_image
from official_inputs.ops.masks import decode_labels, highest_label
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.segmentation_options import MASK_KEYS
from official_inputs.progress import progress_bar
from official_inputs.sources.indexed import records_of

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.1
_EPOCHS = 30
_MIN_STEPS, _MAX_STEPS = 1500, 20_000
_MOST_PIXELS = 128 * 128
_STRIDE = 16  # That of the head's level.


@dataclasses.dataclass
class SmallSegmentationExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Works out from the records whatever the config leaves open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("small_segmentation")
        self.validate_on_training_source(_HELD_OUT)
        records = _MaskFacts(train, self.task)
        if not model.input_size:
            model.input_size = [*_input_size(records.usual_size()), 3]
        if not model.num_classes:
            model.num_classes = max(2, records.num_classes(), _MaskFacts(validation, self.task).num_classes())
        if not self.trainer.train_steps:
            steps = _EPOCHS * len(records.source) // train.global_batch_size
            self.trainer.train_steps = int(np.clip(steps, _MIN_STEPS, _MAX_STEPS))
        _LOG.info(
            "%d classes, images of %d by %d, %d steps.",
            *(model.num_classes, *model.input_size[:2], self.trainer.train_steps),
        )
        self.decode_once()
        super().prepare(model_dir)


def _input_size(stored: np.ndarray) -> list[int]:
    scale = min(1, math.sqrt(_MOST_PIXELS / stored.prod()))
    return [_STRIDE * max(round(side * scale / _STRIDE), 2) for side in stored.tolist()]


class _MaskFacts:
    def __init__(self, data: SegmentationDataConfig, task: SegmentationTaskConfig) -> None:
        self.source, self._losses = one_source(data, "small_segmentation"), task.losses
        self._params = task.train_data.params.as_dict() | data.params.as_dict()
        self._keys = SampleKeys(records_of(self.source).sample)
        advice = ", or write records with masks by `official-inputs convert segmentation`"
        given = self._params.get("mask_field_key")
        self._mask_key = self._keys.find("mask_field_key", given, MASK_KEYS, "bytes_list", advice)

    def usual_size(self) -> np.ndarray:
        """The median height and width of the first masks."""
        sizes = []
        for encoded, *_ in filter(None, self._keys.values(self._mask_key)[:9]):
            with contextlib.suppress(tf.errors.OpError):  # Training names a bad mask, or skips it.
                sizes.append(decode_image(tf.constant(encoded), 1).shape[:2])
        return np.median(sizes or [[math.sqrt(_MOST_PIXELS)] * 2], 0)

    def num_classes(self) -> int:
        if self._losses.gt_is_matting_map:
            return 2
        if listed := self._params.get("mask_values") or self.source.info.class_names:
            return len(listed)
        feature = {self._mask_key: tf.io.FixedLenFeature([], tf.string)}

        @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
        def highest_in(record: tf.Tensor) -> tf.Tensor:
            mask = decode_labels(tf.io.parse_single_example(record, feature)[self._mask_key])
            return highest_label(mask, self._losses.ignore_label)

        records, highest = records_of(self.source).undamaged(), 0
        for _, record in progress_bar("Reading the masks", iterable=records, total=len(self.source), delay=2):
            with contextlib.suppress(tf.errors.InvalidArgumentError):  # Training names it, or skips it.
                highest = max(highest, int(highest_in(record)))
        return highest + 1


@exp_factory.register_config_factory("small_segmentation")
def small_segmentation() -> SmallSegmentationExperiment:
    task, data = SegmentationTaskConfig(), {"global_batch_size": 8, "drop_remainder": False, "cache": None}
    model = {
        "backbone": {"resnet": {"model_id": 10, "depth_multiplier": 0.25, "stem_type": "v1"}},
        # As in DeepLabv3+, coarse features tell the class, and fine ones the outline.
        "head": {
            "level": 4,
            "feature_fusion": "deeplabv3plus",
            "low_level": 2,
            "low_level_num_filters": 8,
            "num_convs": 1,
            "num_filters": 16,
        },
        # With the default of 0.99, the moving statistics lag far behind a short run.
        "norm_activation": {"activation": "swish", "norm_momentum": 0.9, "use_sync_bn": False},
    }
    task.override(
        {
            "model": model,
            "train_data": data | {"aug_scale_min": 0.8, "aug_scale_max": 1.25},
            "validation_data": data,
            "evaluation": {"report_train_mean_iou": False},
        }
    )
    return SmallSegmentationExperiment(task=task, trainer=adam_trainer(0, 0.015, steps_per_loop=100))
