"""`small_segmentation`: a first model for one's own masks, sized for a CPU. It needs only the data."""

import contextlib
import dataclasses
import logging
import math
from typing import Any

import numpy as np
import tensorflow as tf
from official.core import exp_factory

from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, one_source
from official_inputs.garden.segmentation import (
    SegmentationDataConfig,
    SegmentationTaskConfig,
    stored_class_names,
)
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.ops.decoding import decode_image
from official_inputs.ops.masks import decode_labels
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.segmentation_options import MASK_KEYS
from official_inputs.parsing.parser import Parser
from official_inputs.progress import progress_bar
from official_inputs.sources.indexed import records_of

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.1
_EPOCHS = 20
_MIN_STEPS, _MAX_STEPS = 400, 20_000
_MOST_PIXELS = 128 * 128
_STRIDE = 32  # The coarsest level's, of which the sides are multiples.


@dataclasses.dataclass
class SmallSegmentationExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Works out from the records whatever the config leaves open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("small_segmentation")
        if not validation.input_path and not validation.tfds_name:
            self.validate_on_training_source(_HELD_OUT)
        records = _Records(train, self.task)
        if not model.input_size:
            model.input_size = [*_input_size(records.usual_size()), 3]
        if any(side % _STRIDE for side in model.input_size[:2]):
            raise ValueError(
                f"task.model.input_size={model.input_size} must have sides that are multiples of {_STRIDE}."
            )
        if not model.num_classes:
            model.num_classes = max(2, records.num_classes(), _Records(validation, self.task).num_classes())
        if not self.trainer.train_steps:
            steps = _EPOCHS * len(records.source) // train.global_batch_size
            self.trainer.train_steps = int(np.clip(steps, _MIN_STEPS, _MAX_STEPS))
        _LOG.info(
            "%d classes, images of %d by %d, %d steps.",
            *(model.num_classes, *model.input_size[:2], self.trainer.train_steps),
        )
        super().prepare(model_dir)


def _input_size(stored: np.ndarray) -> list[int]:
    scale = min(1, math.sqrt(_MOST_PIXELS / stored.prod()))
    return [_STRIDE * max(round(side * scale / _STRIDE), 2) for side in stored.tolist()]


class _Records:
    def __init__(self, data: SegmentationDataConfig, task: SegmentationTaskConfig) -> None:
        self.source, self._data, self._losses = one_source(data, "small_segmentation"), data, task.losses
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
        if listed := self._params.get("mask_values") or stored_class_names(self._data):
            return len(listed)

        @tf.autograph.experimental.do_not_convert
        def highest(record: tf.Tensor) -> Any:
            example = tf.io.parse_single_example(
                record, {self._mask_key: tf.io.FixedLenFeature([], tf.string)}
            )
            labels = tf.cast(decode_labels(example[self._mask_key]), tf.int32)
            return tf.reduce_max(tf.where(labels == self._losses.ignore_label, 0, labels))

        fn = InputFn(self.source, Parser(each=highest), "eval", 64, on_error=self._data.on_error)
        batches = progress_bar("Reading the masks", iterable=dataset_from(fn, 0, None), unit="batch", delay=2)
        return 1 + max(int(tf.reduce_max(batch)) for batch in batches)


@exp_factory.register_config_factory("small_segmentation")
def small_segmentation() -> SmallSegmentationExperiment:
    task, data = SegmentationTaskConfig(), {"global_batch_size": 8, "drop_remainder": False}
    model = {
        "min_level": 2,
        "max_level": 5,
        "backbone": {"resnet": {"model_id": 10, "depth_multiplier": 0.25}},
        "decoder": {"type": "fpn", "fpn": {"num_filters": 24}},
        "head": {"level": 2, "num_convs": 1, "num_filters": 24},
        # With the default of 0.99, the moving statistics lag far behind a short run.
        "norm_activation": {"norm_momentum": 0.9, "use_sync_bn": False},
    }
    task.override(
        {
            "model": model,
            "train_data": data | {"aug_scale_min": 0.8, "aug_scale_max": 1.25},
            "validation_data": data,
            "evaluation": {"report_train_mean_iou": False},
        }
    )
    return SmallSegmentationExperiment(task=task, trainer=adam_trainer(0, 0.01, steps_per_loop=20))
