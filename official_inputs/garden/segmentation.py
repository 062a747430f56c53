"""Model Garden's semantic segmentation task on the `segmentation` parser."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.vision.configs import semantic_segmentation as configs
from official.vision.losses.segmentation_losses import get_actual_mask_scores
from official.vision.tasks.semantic_segmentation import SemanticSegmentationTask

from official_inputs.garden import reading
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, with_params
from official_inputs.input_fn import InputFn

# Fields of Model Garden's data config that are the parser's options too.
_ALWAYS = ("dtype", "preserve_aspect_ratio", "centered_crop")
_IN_TRAINING = (*_ALWAYS, "crop_size", "aug_rand_hflip", "aug_scale_min", "aug_scale_max")
# The 19 of its 34 ids that Cityscapes scores. TensorFlow Datasets stores the ids.
_CITYSCAPES_CLASSES = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]


@dataclasses.dataclass
class SegmentationDataConfig(configs.DataConfig, DataConfig):
    """Model Garden's fields for segmentation, and ours."""


@dataclasses.dataclass
class SegmentationTaskConfig(configs.SemanticSegmentationTask):
    """The config of `SegmentationTask`."""

    train_data: SegmentationDataConfig = dataclasses.field(
        default_factory=lambda: SegmentationDataConfig(is_training=True)
    )
    validation_data: SegmentationDataConfig = dataclasses.field(
        default_factory=lambda: SegmentationDataConfig(is_training=False)
    )


def _changed(feature: configs.DenseFeatureConfig) -> dict[str, Any]:
    """What `feature` sets. The rest is left to the parser, whose defaults suit any number of channels."""
    given, defaults = feature.as_dict(), configs.DenseFeatureConfig().as_dict()
    return {name: value for name, value in given.items() if not np.array_equal(value, defaults[name])}


@task_factory.register_task_cls(SegmentationTaskConfig)
class SegmentationTask(OwnInputs, SemanticSegmentationTask):
    """Model Garden's semantic segmentation task, with an evaluation that counts every pixel once.

    It takes our config or Model Garden's.
    """

    parser_name = "segmentation"
    iou_metric: Any

    def make_input_fn(self, data: configs.DataConfig) -> InputFn:
        reading.refuse(data, ("aug_policy",), "the parser doesn't have it, and Model Garden ignores it.")
        return exact_input_fn(data, self.parser_of(data), self._options(data))

    def _options(self, data: configs.DataConfig) -> dict[str, Any]:
        """The parser's options: the model's, the losses', the data config's, and `params`."""
        config, given = self.task_config, data.as_dict()
        options = {name: given[name] for name in (_IN_TRAINING if data.is_training else _ALWAYS)}
        options |= {name: config.losses.get(name) for name in ("ignore_label", "gt_is_matting_map")}
        options |= {"output_size": self._output_size(data), "num_classes": config.model.num_classes}
        if not data.is_training and not data.resize_eval_groundtruth:
            options |= {name: given[name] for name in ("resize_eval_groundtruth", "groundtruth_padded_size")}
        feature = _changed(data.image_feature)
        if config.model.input_size[2:] == [1]:
            feature = {"num_channels": 1} | feature
        if key := feature.pop("feature_name", None):
            options["image_field_key"] = key
        if feature:
            options["image_feature"] = feature
        if data.additional_dense_features:
            options["additional_dense_features"] = list(map(_changed, data.additional_dense_features))
        options = with_params(options, data, config.train_data)
        is_cityscapes = str(data.tfds_name).startswith("cityscapes")
        return ({"mask_values": _CITYSCAPES_CLASSES} if is_cityscapes else {}) | options

    def _output_size(self, data: configs.DataConfig) -> list[int]:
        size = list(data.output_size or self.task_config.model.input_size[:2])
        if len(size) != 2 or None in size:
            raise ValueError(
                "Set the data config's output_size to [height, width], since task.model.input_size has none."
            )
        return size

    def build_metrics(self, training: bool = True) -> list[tf_keras.metrics.Metric]:
        validation_iou = getattr(self, "iou_metric", None)
        metrics = super().build_metrics(training)
        if training:
            self.iou_metric = validation_iou  # Model Garden's drops it, if it was built first.
        # The trainer's own loss is a mean over batches, which gives a short one too much weight.
        has_loss = not training and self.task_config.validation_data.resize_eval_groundtruth
        return metrics + ([tf_keras.metrics.Mean("validation_loss")] if has_loss else [])

    def train_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        return super().train_step(inputs[:2], *args, **kwargs)  # Endless training is never padded.

    def validation_step(
        self, inputs: tuple[Any, ...], model: tf_keras.Model, metrics: list[Any] | None = None
    ) -> Any:
        images, labels, weights = tf_keras.utils.unpack_x_y_sample_weight(inputs)
        if dims := self.task_config.eval_input_partition_dims:
            images = tf.distribute.get_strategy().experimental_split_to_logical_devices(images, dims)
        outputs = self.outputs(images, model)
        if weights is not None:
            labels = labels | {"valid_masks": labels["valid_masks"] & (weights > 0)[:, None, None, None]}
        self.iou_metric.update_state(labels, outputs["logits"])
        for metric in metrics or []:
            if metric.name == "validation_loss":
                metric.update_state(self._losses(labels["masks"], outputs, model), sample_weight=weights)
            else:
                ignored = self.task_config.losses.ignore_label
                scores = get_actual_mask_scores(outputs["logits"], labels["masks"], ignored)
                metric.update_state(scores, outputs["mask_scores"], sample_weight=weights)
        shows = self.task_config.allow_image_summary
        return {"visualization": (tf.cast(images, tf.float32), outputs)} if shows else {}

    def outputs(self, images: tf.Tensor, model: tf_keras.Model) -> dict[str, tf.Tensor]:
        """The model's `logits`, and any `mask_scores`, as float32."""
        outputs = self.inference_step(images, model)
        outputs = {"logits": outputs} if tf.is_tensor(outputs) else outputs
        return {name: tf.cast(value, tf.float32) for name, value in outputs.items()}

    def _losses(self, masks: tf.Tensor, outputs: dict[str, tf.Tensor], model: tf_keras.Model) -> tf.Tensor:
        regularisers = model.losses

        def of_one(row: tuple[Any, Any]) -> tf.Tensor:
            mask, output = tf.nest.map_structure(lambda x: x[None], row)
            return self.build_losses({"masks": mask}, output, regularisers)

        return tf.map_fn(of_one, (masks, outputs), fn_output_signature=tf.float32)

    def aggregate_logs(self, state: Any = None, step_outputs: Any = None) -> Any:
        """Keeps the first batch's pictures. Given no state, Model Garden would forget that batch's IoU."""
        return state or super().aggregate_logs({"has_begun": True}, step_outputs)

    def reduce_aggregated_logs(self, aggregated_logs: Any, global_step: Any = None) -> dict[str, Any]:
        logs = super().reduce_aggregated_logs(aggregated_logs, global_step)
        # A class that is neither there nor predicted has no IoU, which Model Garden counts as 0.
        confusions = self.iou_metric.total_cm.numpy()
        occurs = confusions.sum(0) + confusions.sum(1) > 0
        ious = self.iou_metric.result().numpy()[occurs]
        self.iou_metric.reset_state()
        absent = {f"iou/{label}" for label in np.flatnonzero(~occurs)}
        logs = {name: value for name, value in logs.items() if name not in absent}
        return logs | {"mean_iou": ious.sum() / max(len(ious), 1)}
