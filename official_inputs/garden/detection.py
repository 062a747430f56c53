"""Model Garden's RetinaNet and Mask R-CNN tasks on our parsers, with exact COCO evaluation."""

import contextlib
import dataclasses
import functools
import io
import json
import tempfile
import types
from typing import Any, ClassVar

import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.vision.configs import maskrcnn as maskrcnn_configs
from official.vision.configs import retinanet as retinanet_configs
from official.vision.evaluation.coco_evaluator import COCOEvaluator
from official.vision.tasks import maskrcnn, retinanet

from official_inputs.compat.garden import MaskRcnnHooks
from official_inputs.garden import coco_truth, in_step, reading
from official_inputs.garden.data_config import InputFields
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, rows_of_all_workers, with_params
from official_inputs.input_fn import InputFn


@dataclasses.dataclass
class RetinaNetDataConfig(retinanet_configs.DataConfig, InputFields):
    """Model Garden's fields, and ours."""


@dataclasses.dataclass
class RetinaNetTaskConfig(retinanet_configs.RetinaNetTask):
    """The config of `RetinaNetTask`. It adds to Model Garden's.

    Its data configs get the fields of `DataConfig`.

    Attributes:
        preprocess_in_step: In training, hosts send uint8 images and padded boxes. The step normalises the
            images, and matches the boxes to anchors. See
            docs/guides/make-it-faster.md#preprocessing-in-the-training-step.
    """

    preprocess_in_step: bool = False
    train_data: RetinaNetDataConfig = dataclasses.field(
        default_factory=lambda: RetinaNetDataConfig(is_training=True, dtype="float32")
    )
    validation_data: RetinaNetDataConfig = dataclasses.field(
        default_factory=lambda: RetinaNetDataConfig(is_training=False, dtype="float32")
    )


@dataclasses.dataclass
class MaskRCNNDataConfig(maskrcnn_configs.DataConfig, InputFields):
    """Model Garden's fields, and ours."""


@dataclasses.dataclass
class MaskRCNNTaskConfig(maskrcnn_configs.MaskRCNNTask):
    """The config of `MaskRCNNTask`. It adds to Model Garden's.

    Its data configs get the fields of `DataConfig`.
    """

    train_data: MaskRCNNDataConfig = dataclasses.field(
        default_factory=lambda: MaskRCNNDataConfig(is_training=True, dtype="float32")
    )
    validation_data: MaskRCNNDataConfig = dataclasses.field(
        default_factory=lambda: MaskRCNNDataConfig(is_training=False, dtype="float32")
    )


def decoder_options(data: Any) -> dict[str, Any]:
    decoder = data.decoder.get()
    reading.refuse(decoder, ("attribute_names",), "the parsers read no attributes.")
    reading.refuse(
        decoder, ("mask_binarize_threshold",), "a mask is wherever its value is above 0. Remove it."
    )
    return {name: decoder.get(name) for name in ("label_map", "regenerate_source_id") if decoder.get(name)}


class _DetectionTask(OwnInputs):
    """Our input and COCO evaluation for a Model Garden detection task. List it first among the bases."""

    unused_parser_fields: ClassVar[tuple[str, ...]]
    task_config: Any
    coco_metric: COCOEvaluator

    def _model_options(self) -> dict[str, Any]:
        model = self.task_config.model
        if len(model.input_size) != 3 or any(side % 2**model.max_level for side in model.input_size[:2]):
            raise ValueError(
                f"task.model.input_size={model.input_size} must be [height, width, channels], with sides "
                f"that are multiples of {2**model.max_level}, since max_level={model.max_level}."
            )
        sizes = {
            "output_size": model.input_size[:2],
            "num_channels": model.input_size[2],
            "num_classes": model.num_classes,
        }
        return sizes | {"min_level": model.min_level, "max_level": model.max_level} | model.anchor.as_dict()

    def _options(self, data: Any) -> dict[str, Any]:
        reading.refuse(data.parser, ("aug_policy",), "Model Garden ignores it too. Use aug_type.")
        skipped, given = ("aug_policy", "num_channels", *self.unused_parser_fields), data.parser.as_dict()
        options = {name: value for name, value in given.items() if name not in skipped and value is not None}
        options |= self._model_options() | decoder_options(data) | {"dtype": data.dtype}
        if not self.task_config.annotation_file:  # Then the ids only have to differ, and stored ones may not.
            options["regenerate_source_id"] = True
        options = with_params(options, data, self.task_config.train_data)
        if not data.is_training and not self.task_config.get("use_approx_instance_metrics"):
            options.setdefault("drop_extra_objects", True)  # COCO's evaluator reads all objects by itself.
        return options

    def make_input_fn(self, data: Any) -> InputFn:
        return exact_input_fn(data, self.parser_of(data), self._options(data))

    def build_model(self) -> tf_keras.Model:
        self._model_options()  # A wrong size would fail deep inside the feature pyramid.
        return super().build_model()  # type: ignore[misc]

    def _coco_evaluator(self, *, masks: bool, **options: Any) -> COCOEvaluator:
        config, data = self.task_config, self.task_config.validation_data
        if config.annotation_file:
            truth = coco_truth.from_file(config.annotation_file)
            coco_truth.check_against_records(truth, self.input_fn(data), self._options(data))
        else:
            truth = coco_truth.from_records(self.input_fn(data), self._options(data), masks=masks)
        # pycocotools prints its progress, and standard output is for results.
        with (
            tempfile.NamedTemporaryFile("w", suffix=".json") as file,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            json.dump(truth, file)
            file.flush()
            return COCOEvaluator(
                file.name, masks, per_category_metrics=config.per_category_metrics, **options
            )

    def train_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        return super().train_step(inputs[:2], *args, **kwargs)  # type: ignore[misc]

    def validation_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        logs = super().validation_step(inputs[:2], *args, **kwargs)  # type: ignore[misc]
        if not self.task_config.use_coco_metrics:
            return logs
        _, found = logs[self.coco_metric.name]
        found = found | ({"is_real": inputs[2] > 0} if len(inputs) == 3 else {})
        if self.task_config.validation_data.sharding:  # Otherwise each worker has every image.
            found = rows_of_all_workers(found)
        # The evaluator has the ground truth already.
        return logs | {self.coco_metric.name: ({}, found)}

    def aggregate_logs(self, state: Any = None, step_outputs: Any = None) -> Any:
        if self.task_config.use_coco_metrics:
            name = self.coco_metric.name
            found = {key: tf.concat(parts, 0) for key, parts in step_outputs[name][1].items()}
            if (is_real := found.pop("is_real", None)) is not None:
                found = {key: rows[is_real] for key, rows in found.items()}
            step_outputs = step_outputs | {name: ({}, found)}
        return super().aggregate_logs(state, step_outputs)  # type: ignore[misc]


@task_factory.register_task_cls(RetinaNetTaskConfig)
class RetinaNetTask(_DetectionTask, retinanet.RetinaNetTask):
    """Model Garden's RetinaNet task on the `retinanet` parser, with exact COCO evaluation.

    It takes `RetinaNetTaskConfig` or Model Garden's config. Augmentation that Model Garden's config has goes
    under `train_data.parser`, and the parser's other options under `train_data.params`.

    **Scores.** COCO evaluation counts every image once, on any number of workers, and each worker reports the
    score of the whole set. The rows that pad a last step count neither there nor in the losses.

    **The ground truth** is the validation records, unless there is a `task.annotation_file`. Then the first
    16 images must have the ids, sizes, classes and boxes that it gives.

    **A difficult object** is trained on, but not scored, as in VOC: to miss it costs nothing, and the
    detection that finds it is left out. The metrics are still COCO's, so `AP50` is near VOC's mAP, and not
    equal to it. Records mark one in `image/object/difficult`, or TFDS's `objects/is_difficult`. An annotation
    file does with `difficult`, `ignore` or `attributes.difficult`, none of which pycocotools heeds by itself.
    """

    parser_name, unused_parser_fields = "retinanet", ()

    def _model_options(self) -> dict[str, Any]:
        weights = self.task_config.model.detection_generator.box_coder_weights
        return super()._model_options() | {"box_coder_weights": weights}

    def make_input_fn(self, data: Any) -> InputFn:
        if in_step.is_asked(self.task_config, data):
            if self.parser_of(data) != self.parser_name:
                reason = "task.preprocess_in_step does part of the retinanet parser's work. Turn that off."
                reading.refuse(data, ("parser_name",), reason)
            return exact_input_fn(data, "detection", in_step.for_detection(self._options(data)))
        return super().make_input_fn(data)

    def train_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        if in_step.is_asked(self.task_config, data := self.task_config.train_data):
            inputs = in_step.retinanet_inputs(inputs[0], inputs[1], self._options(data))
        return super().train_step(inputs, *args, **kwargs)

    def validation_step(self, inputs: tuple[Any, ...], model: Any, metrics: Any = None) -> Any:
        images, labels, weights = tf_keras.utils.unpack_x_y_sample_weight(inputs)
        rows = tf.cast(tf.shape(images)[0], tf.float32)
        if weights is not None:
            rows = tf.reduce_sum(weights)
            labels = labels | {key: labels[key] * weights[:, None] for key in ("cls_weights", "box_weights")}
        # Each loss is of a whole batch, so it counts by the batch's real rows.
        weighted = {
            mean.name: types.SimpleNamespace(
                name=mean.name,
                update_state=functools.partial(mean.update_state, sample_weight=rows),
                result=mean.result,
            )
            for mean in metrics or []
        }
        overall = weighted.pop("validation_loss", None)
        logs = super().validation_step((images, labels, *inputs[2:]), model, list(weighted.values()))
        if overall:
            overall.update_state(logs.pop(self.loss))
        return logs

    def build_metrics(self, training: bool = True) -> list[tf_keras.metrics.Metric]:
        reading.refuse(self.task_config, ("use_wod_metrics",), "only COCO's metrics are supported.")
        if not training and self.task_config.use_coco_metrics:
            self.coco_metric = self._coco_evaluator(
                masks=False, max_num_eval_detections=self.task_config.max_num_eval_detections
            )
        losses = super().build_metrics(training=True)  # They are the same for both.
        return losses if training else [*losses, tf_keras.metrics.Mean("validation_loss")]


@task_factory.register_task_cls(MaskRCNNTaskConfig)
class MaskRCNNTask(_DetectionTask, MaskRcnnHooks, maskrcnn.MaskRCNNTask):
    """Model Garden's Mask R-CNN task on the `maskrcnn` parser, with exact COCO evaluation.

    It takes `MaskRCNNTaskConfig` or Model Garden's config. Options and scores are as for `RetinaNetTask`.

    `use_approx_instance_metrics` leaves padded rows out too. It takes a difficult object for a crowd, which
    also excuses false detections inside it.
    """

    parser_name, unused_parser_fields = "maskrcnn", ("match_threshold", "unmatched_threshold")

    def _model_options(self) -> dict[str, Any]:
        model = self.task_config.model
        return super()._model_options() | {
            "include_mask": model.include_mask,
            "outer_boxes_scale": model.outer_boxes_scale,
        }

    def validation_step(self, inputs: tuple[Any, ...], model: Any, metrics: Any = None) -> Any:
        if len(inputs) == 2 or not self.task_config.use_approx_instance_metrics:
            return super().validation_step(inputs, model, metrics)
        # Those metrics take no weights, but pass over the background. So padded rows have only that.
        images, labels, weights = inputs

        def blanked(values: dict[str, tf.Tensor], key: str) -> dict[str, tf.Tensor]:
            return values | {key: values[key] * tf.cast(weights[:, None] > 0, values[key].dtype)}

        return super().validation_step(
            (images, labels | {"groundtruths": blanked(labels["groundtruths"], "classes")}, weights),
            lambda *args, **kwargs: blanked(model(*args, **kwargs), "detection_classes"),
            metrics,
        )

    def _make_coco_metric(self) -> COCOEvaluator:
        reading.refuse(self.task_config, ("use_wod_metrics",), "only COCO's metrics are supported.")
        return self._coco_evaluator(masks=self.task_config.model.include_mask)
