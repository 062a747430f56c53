"""`wide_and_deep`: a first model of clicks, sized for a CPU. It needs only the records."""

import dataclasses
import logging
import statistics
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, exp_factory, task_factory
from official.modeling import hyperparams

from official_inputs.errors import as_int
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, highest_value, one_source
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, with_params
from official_inputs.input_fn import InputFn
from official_inputs.order.shuffles import ceil_div
from official_inputs.parsers.sample import SampleKeys
from official_inputs.sources.indexed import records_of

# Click rates are low and close together, so Keras's 200 thresholds would blur the ranking.
_AUC_THRESHOLDS = 10_000

_LOG = logging.getLogger(__name__)

_HELD_OUT = 0.2
_MAX_IDS = 100_000_000
_SMALLEST_BATCH, _LARGEST_BATCH = 32, 4096
# Models of clicks overfit from the second epoch on, so that is about all that a large set gets.
_MIN_STEPS, _STEPS_AN_EPOCH = 40, 200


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


@dataclasses.dataclass
class WideAndDeepExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Works out from the records whatever the config leaves open."""
        model, train, validation = self.task.model, self.task.train_data, self.task.validation_data
        self.require_data("wide_and_deep")
        self.validate_on_training_source(_HELD_OUT)

        records, held = _ClickFacts(train), _ClickFacts(validation)
        model.num_fields = model.num_fields or records.num_fields
        model.num_ids = model.num_ids or 1 + max(records.highest_id(), held.highest_id())
        batch = min(max(records.num_rows // _STEPS_AN_EPOCH, _SMALLEST_BATCH), _LARGEST_BATCH)
        for data, each in ((train, records), (validation, held)):
            if data.rows_per_record == 1:
                data.rows_per_record = each.rows_per_record
            # A power of two can be shared out to the usual numbers of replicas.
            count = 2 ** (max(batch // data.rows_per_record, 1).bit_length() - 1)
            data.global_batch_size = data.global_batch_size or count * data.rows_per_record
        steps = max(ceil_div(records.num_rows, train.global_batch_size), _MIN_STEPS)
        self.trainer.train_steps = self.trainer.train_steps or steps
        _LOG.info(
            "%d fields, %s ids, %d steps.", model.num_fields, f"{model.num_ids:,}", self.trainer.train_steps
        )
        super().prepare(model_dir)


class _ClickFacts:
    """What a data config's records hold."""

    def __init__(self, data: DataConfig) -> None:
        source = one_source(data.replace(rows_per_record=1), "wide_and_deep")
        keys = SampleKeys(records_of(source).sample)
        labels, ids = (
            statistics.mode(list(map(len, keys.values(key))) or [0]) for key in ("label", "feat_ids")
        )
        if not labels or not ids:
            raise ValueError(
                "wide_and_deep needs records with feat_ids, feat_vals and label, as `convert criteo` writes "
                f"them. These have {', '.join(sorted(keys.kinds))}."
            )
        self._source, self._on_error = source, data.on_error
        self.rows_per_record, self.num_fields = labels, ids // labels
        self.num_rows = len(source) * labels

    def highest_id(self) -> int:
        size = max(_LARGEST_BATCH // self.rows_per_record, 1)
        found = highest_value(self._source, "feat_ids", self._on_error, size)
        if found > _MAX_IDS:
            raise ValueError(
                f"The highest of feat_ids is {found:,}, which looks like a hash. Number the ids from 0, or "
                "if a table of that size is meant, set task.model.num_ids."
            )
        return found


@exp_factory.register_config_factory("wide_and_deep")
def wide_and_deep() -> WideAndDeepExperiment:
    return WideAndDeepExperiment(
        task=WideAndDeepTaskConfig(
            train_data=DataConfig(is_training=True),
            validation_data=DataConfig(is_training=False, drop_remainder=False),
        ),
        trainer=adam_trainer(0, 0.003, steps_per_loop=20),
    )
