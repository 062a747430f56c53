"""What the experiments that fit on a CPU share."""

import dataclasses

import tensorflow as tf
from official.core import config_definitions
from official.modeling import optimization
from official.vision.configs import backbones, common
from official.vision.configs import image_classification as configs

from official_inputs.garden.reading import RULE_FIELDS, names_data, share_source, source_of
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.parsing.parser import Parser
from official_inputs.progress import progress_bar
from official_inputs.sources.indexed import IndexedSource, as_indexed

_ROOM_TO_CROP = 1.5


@dataclasses.dataclass
class SmallExperiment(config_definitions.ExperimentConfig):
    def prepare(self, model_dir: str) -> None:
        """Makes the learning rate decay over the whole run, unless the config gives `decay_steps`."""
        schedule = self.trainer.optimizer_config.learning_rate
        if schedule.type == "cosine" and not schedule.cosine.decay_steps:
            schedule.cosine.decay_steps = self.trainer.train_steps

    def decode_once(self) -> None:
        """Takes a decoded cache, unless the config decides. Call it once the model's input size is known."""
        train, validation = self.task.train_data, self.task.validation_data
        has_own_way = any(data.parser_name or data.params.get("reduce_jpeg") for data in (train, validation))
        if train.cache is None:
            train.cache = False if has_own_way else "decoded"
        if validation.cache is None:
            validation.cache = train.cache if train.cache == "decoded" else False
        if train.cache == "decoded" and train.cache_short_side is None and not has_own_way:
            train.cache_short_side = round(_ROOM_TO_CROP * max(self.task.model.input_size[:2]))

    def require_data(self, name: str) -> None:
        if not names_data(self.task.train_data):
            raise ValueError(f"{name} needs your records: pass --train_data=FILES.")

    def validate_on_training_source(self, default_holdout: float) -> None:
        """Unless validation has data, both configs get one source and `holdout`, which either may set."""
        if names_data(self.task.validation_data):
            return
        train, validation = self.task.train_data, self.task.validation_data
        train.override({name: validation.get(name) for name in RULE_FIELDS if train.get(name) is None})
        if train.holdout is None:
            train.holdout = default_holdout
        share_source(train, validation)


def one_source(data: config_definitions.DataConfig, experiment: str) -> IndexedSource:
    source = source_of(data.replace(balanced=None, balanced_power=0))
    return as_indexed(source, f"{experiment} takes one source for each split, not a dict of them.")


def highest_value(source: IndexedSource, key: str, on_error: str, batch_size: int) -> int:
    """The highest whole number that any record has under `key`."""

    @tf.autograph.experimental.do_not_convert
    def highest(records: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.io.parse_example(records, {key: tf.io.RaggedFeature(tf.int64)})[key], axis=1)

    fn = InputFn(source, Parser(batch=highest), "eval", batch_size, on_error=on_error)
    batches = progress_bar(f"Reading {key}", iterable=dataset_from(fn, 0, None), unit="batch", delay=2)
    return max(int(tf.reduce_max(batch)) for batch in batches)


def small_resnet(
    input_size: list[int], num_classes: int, depth_multiplier: float
) -> configs.ImageClassificationModel:
    return configs.ImageClassificationModel(
        num_classes=num_classes,
        input_size=input_size,
        backbone=backbones.Backbone(
            type="resnet", resnet=backbones.ResNet(model_id=10, depth_multiplier=depth_multiplier)
        ),
        # With the default of 0.99, the moving statistics lag far behind a short run.
        norm_activation=common.NormActivation(norm_momentum=0.8, use_sync_bn=False),
    )


def adam_trainer(
    steps: int, learning_rate: float, *, steps_per_loop: int
) -> config_definitions.TrainerConfig:
    """Adam with a cosine decay, a checkpoint after each loop, and validation at the end."""
    return config_definitions.TrainerConfig(
        train_steps=steps,
        steps_per_loop=steps_per_loop,
        summary_interval=steps_per_loop,
        checkpoint_interval=steps_per_loop,
        validation_interval=0,
        max_to_keep=2,
        preemption_on_demand_checkpoint=False,  # It asks Google's metadata server.
        optimizer_config=optimization.OptimizationConfig(
            {
                "optimizer": {"type": "adam"},
                "learning_rate": {
                    "type": "cosine",
                    "cosine": {"initial_learning_rate": learning_rate},
                },
            }
        ),
    )
