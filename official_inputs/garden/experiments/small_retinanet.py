"""`small_retinanet`: a first detector on one's own records, sized for a CPU."""

import dataclasses
import logging

import numpy as np
from official.core import exp_factory

from official_inputs.garden import coco_truth
from official_inputs.garden.detection import RetinaNetTaskConfig, decoder_options
from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer
from official_inputs.garden.reading import source_of
from official_inputs.input_fn import InputFn
from official_inputs.parsing.parser import Parser

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.1
_EPOCHS = 30
_MIN_STEPS, _MAX_STEPS = 300, 20_000


@dataclasses.dataclass
class SmallRetinaNetExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Counts the classes and the steps, where the config leaves them open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("small_retinanet")
        self.validate_on_training_source(_HELD_OUT)

        highest = 0
        for data in (train, validation):
            fn = InputFn(source_of(data), Parser(), "eval", 1, on_error=data.on_error)
            options = train.params.as_dict() | decoder_options(data) | data.params.as_dict()
            for found in coco_truth.objects_in(fn, options, masks=False, sizes=False):
                highest = max(highest, int(found["classes"].max(initial=0)))
            if data is train and not self.trainer.train_steps:
                steps = _EPOCHS * fn.num_examples // train.global_batch_size
                self.trainer.train_steps = int(np.clip(steps, _MIN_STEPS, _MAX_STEPS))
        if not highest:
            raise ValueError("The records hold no object, so there is nothing to learn. Check --train_data.")
        model.num_classes = model.num_classes or highest + 1
        if model.num_classes <= highest:
            raise ValueError(
                f"task.model.num_classes={model.num_classes} is too few: the records have class "
                f"{highest}, and the background counts too. Use {highest + 1}."
            )
        _LOG.info("%d classes with the background, %d steps.", model.num_classes, self.trainer.train_steps)
        self.decode_once()
        super().prepare(model_dir)


@exp_factory.register_config_factory("small_retinanet")
def small_retinanet() -> SmallRetinaNetExperiment:
    task = RetinaNetTaskConfig()
    data = {"global_batch_size": 4, "drop_remainder": False, "cache": None}
    model = {
        "input_size": [128, 128, 3],
        "min_level": 3,
        "max_level": 5,
        "anchor": {"anchor_size": 1.5, "num_scales": 2, "aspect_ratios": [0.5, 1.0, 2.0]},
        "backbone": {"resnet": {"model_id": 10, "depth_multiplier": 0.125}},
        "decoder": {"fpn": {"num_filters": 32}},
        "head": {"num_convs": 1, "num_filters": 32},
        "norm_activation": {"norm_momentum": 0.9, "use_sync_bn": False},
        "detection_generator": {"nms_version": "batched"},  # Five times cheaper than the default.
    }
    task.override({"model": model, "train_data": data, "validation_data": data})
    return SmallRetinaNetExperiment(task=task, trainer=adam_trainer(0, 0.005, steps_per_loop=20))
