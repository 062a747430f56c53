"""Model Garden's image classification task on the `classification` parser."""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import task_factory
from official.vision.configs import image_classification as configs
from official.vision.tasks.image_classification import ImageClassificationTask

from official_inputs.garden import in_step, reading
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.reading import like_training
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, with_params
from official_inputs.input_fn import InputFn

# Fields of Model Garden's data config that are the parser's options too.
_SHARED_OPTIONS = (
    "image_field_key",
    "label_field_key",
    "is_multilabel",
    "aug_crop",
    "aug_rand_hflip",
    "crop_area_range",
    "center_crop_fraction",
    "tf_resize_method",
    "dtype",
    "color_jitter",
    "aug_type",
    "three_augment",
    "repeated_augment",
    "random_erasing",
    "mixup_and_cutmix",
)
# Model Garden reads these from the training data's config, for validation too.
_FROM_TRAINING = ("image_field_key", "label_field_key", "is_multilabel")


def changed_fields(data: configs.DataConfig) -> dict[str, Any]:
    """The parser's options that `data` sets. A key left at its default is found from the records."""
    given, defaults = data.as_dict(), configs.DataConfig().as_dict()
    return {name: given[name] for name in _SHARED_OPTIONS if given[name] != defaults[name]}


@dataclasses.dataclass
class ClassificationDataConfig(configs.DataConfig, DataConfig):
    """Model Garden's fields for classification, and ours."""


@dataclasses.dataclass
class ClassificationTaskConfig(configs.ImageClassificationTask):
    """The config of `ClassificationTask`: Model Garden's, whose data configs get the fields of `DataConfig`.

    Attributes:
        preprocess_in_step: In training, hosts send uint8 images, and the step normalises them.
    """

    preprocess_in_step: bool = False
    train_data: ClassificationDataConfig = dataclasses.field(
        default_factory=lambda: ClassificationDataConfig(is_training=True)
    )
    validation_data: ClassificationDataConfig = dataclasses.field(
        default_factory=lambda: ClassificationDataConfig(is_training=False)
    )


@task_factory.register_task_cls(ClassificationTaskConfig)
class ClassificationTask(OwnInputs, ImageClassificationTask):
    """Model Garden's image classification task, with an evaluation that counts every example once.

    It takes `ClassificationTaskConfig` or Model Garden's config, and reads with the `classification` parser.
    That parser's options come from the model's config (size, channels, classes) and from the data config's
    usual fields. Others go under `params`, as in `train_data: {params: {label_offset: -1}}`.

    With `drop_remainder`, validation pads the last step, and leaves the padding out of its metrics.
    """

    parser_name = "classification"

    def make_input_fn(self, data: configs.DataConfig) -> InputFn:
        reading.refuse(data, ("aug_policy",), "Model Garden ignores it too. Use aug_type.")
        options = self._options(data)
        self._check_labels(options)
        if in_step.is_asked(self.task_config, data):
            options = in_step.as_uint8(options)
        data = like_training(data, self.task_config.train_data)
        return exact_input_fn(data, self.parser_of(data), options)

    def _options(self, data: configs.DataConfig) -> dict[str, Any]:
        """The parser's options: the model's, the data config's, and `params`, which validation inherits."""
        model = self.task_config.model
        if len(model.input_size) != 3:
            raise ValueError(f"task.model.input_size={model.input_size} must be [height, width, channels].")
        options = {
            "output_size": model.input_size[:2],
            "num_channels": model.input_size[2],
            "num_classes": model.num_classes,
        }
        training = changed_fields(self.task_config.train_data)
        options |= {name: training[name] for name in _FROM_TRAINING if name in training}
        return with_params(options | changed_fields(data), data, self.task_config.train_data)

    def _check_labels(self, options: dict[str, Any]) -> None:
        if options.get("one_hot"):
            raise ValueError(
                "params.one_hot would be done twice: the task does it, by losses.one_hot. Remove it."
            )
        losses = self.task_config.losses
        takes_vectors = options.get("is_multilabel") or (
            not losses.one_hot and (losses.soft_labels or losses.use_binary_cross_entropy)
        )
        if options.get("mixup_and_cutmix") is not None and not takes_vectors:
            raise ValueError(
                "mixup_and_cutmix makes soft labels. Set task.losses.one_hot=false and "
                "task.losses.soft_labels=true."
            )

    def build_metrics(self, training: bool = True) -> list[tf_keras.metrics.Metric]:
        # The trainer's own loss is a mean over batches, which gives a short one too much weight.
        return super().build_metrics(training) + (
            [] if training else [tf_keras.metrics.Mean("validation_loss")]
        )

    def train_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        (images, labels), data = inputs[:2], self.task_config.train_data  # Endless training is never padded.
        if in_step.is_asked(self.task_config, data):
            images = in_step.normalised(images, self._options(data))
        return super().train_step((images, labels), *args, **kwargs)

    def validation_step(
        self, inputs: tuple[Any, ...], model: tf_keras.Model, metrics: list[Any] | None = None
    ) -> Any:
        images, labels, weights = tf_keras.utils.unpack_x_y_sample_weight(inputs)
        config = self.task_config
        if (config.losses.one_hot or config.losses.soft_labels) and not config.train_data.is_multilabel:
            labels = tf.one_hot(labels, config.model.num_classes)
        logits = tf.cast(self.inference_step(images, model), tf.float32)
        losses = tf.vectorized_map(
            lambda row: self.build_losses(row[0][None], row[1][None], model.losses), (labels, logits)
        )
        scores = tf.nn.softmax(logits) if config.model.output_softmax else logits
        for metric in metrics or []:
            if metric.name == "validation_loss":
                metric.update_state(losses, sample_weight=weights)
            else:
                metric.update_state(labels, scores, sample_weight=weights)
        if metrics:
            return {}
        return {self.loss: tf.reduce_mean(losses if weights is None else losses[weights > 0])}
