"""Predicting clicks with a Wide & Deep model, on the `click_logs` parser."""

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, task_factory
from official.modeling import hyperparams

from official_inputs.errors import as_int
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, with_params
from official_inputs.input_fn import InputFn

# Click rates are low and close together, so Keras's 200 thresholds would blur the ranking.
_AUC_THRESHOLDS = 10_000


@dataclasses.dataclass
class WideAndDeepModel(hyperparams.Config):
    """The config of the Wide & Deep model. The experiment works out the sizes that are 0."""

    num_ids: int = 0
    num_fields: int = 0
    embedding_dim: int = 8
    hidden_units: list[int] = dataclasses.field(default_factory=lambda: [128, 64])


@dataclasses.dataclass
class WideAndDeepTaskConfig(config_definitions.TaskConfig):
    """The config of `WideAndDeepTask`."""

    model: WideAndDeepModel = dataclasses.field(default_factory=WideAndDeepModel)
    train_data: DataConfig = dataclasses.field(default_factory=lambda: DataConfig(is_training=True))
    validation_data: DataConfig = dataclasses.field(default_factory=lambda: DataConfig(is_training=False))


@task_factory.register_task_cls(WideAndDeepTaskConfig)
class WideAndDeepTask(OwnInputs, base_task.Task):
    """Trains a Wide & Deep model on click logs. Its evaluation counts every row once."""

    parser_name = "click_logs"

    def make_input_fn(self, data: DataConfig) -> InputFn:
        return exact_input_fn(data, self.parser_of(data), self._options(data))

    def _options(self, data: DataConfig) -> dict[str, Any]:
        model = self.task_config.model
        options = {"num_ids": model.num_ids, "num_fields": model.num_fields}
        return with_params(options, data, self.task_config.train_data)

    def build_model(self) -> tf_keras.Model:
        config, layers = self.task_config.model, tf_keras.layers
        for name in ("num_ids", "num_fields", "embedding_dim"):
            as_int(f"task.model.{name}", config.get(name), minimum=1)
        ids = tf_keras.Input([config.num_fields], dtype=tf.int32, name="feat_ids")
        values = tf_keras.Input([config.num_fields], name="feat_vals")
        amounts = layers.Reshape([-1, 1])(values)

        def looked_up(width: int, initializer: str) -> tf.Tensor:
            vectors = layers.Embedding(config.num_ids, width, embeddings_initializer=initializer)(ids)
            return layers.Flatten()(layers.Multiply()([vectors, amounts]))

        wide = tf.reduce_sum(looked_up(1, "zeros"), axis=1, keepdims=True)
        deep = looked_up(config.embedding_dim, "uniform")
        for units in config.hidden_units:
            deep = layers.Dense(units, activation="relu")(deep)
        logits = layers.Add(dtype="float32")([wide, layers.Dense(1)(deep)])
        return tf_keras.Model({"feat_ids": ids, "feat_vals": values}, logits)

    def build_losses(self, labels: tf.Tensor, model_outputs: tf.Tensor, aux_losses: Any = None) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, model_outputs))

    def build_metrics(self, training: bool = True) -> list[tf_keras.metrics.Metric]:
        if training:
            return []
        return [
            tf_keras.metrics.AUC(_AUC_THRESHOLDS, name="auc", from_logits=True),
            # The trainer's own loss is a mean over batches, which gives a short one too much weight.
            tf_keras.metrics.BinaryCrossentropy("validation_loss", from_logits=True),
        ]

    def train_step(self, inputs: tuple[Any, ...], *args: Any, **kwargs: Any) -> Any:
        return super().train_step(inputs[:2], *args, **kwargs)  # Endless training is never padded.

    def validation_step(self, inputs: tuple[Any, ...], model: tf_keras.Model, metrics: Any = None) -> Any:
        features, labels, weights = tf_keras.utils.unpack_x_y_sample_weight(inputs)
        logits = self.inference_step(features, model)
        for metric in metrics or []:
            metric.update_state(labels, logits, sample_weight=None if weights is None else weights[:, None])
        return {}
