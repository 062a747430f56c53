"""An experiment's config, from its name, YAML files and overrides."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from official.core import base_task, config_definitions, task_factory
from official.modeling import hyperparams
from official.nlp.tasks import question_answering, translation
from official.vision.configs import image_classification, maskrcnn, retinanet, semantic_segmentation

from official_inputs.errors import guess
from official_inputs.files.overrides import read_mapping, read_overrides
from official_inputs.garden import catalogue
from official_inputs.garden.classification import ClassificationTaskConfig
from official_inputs.garden.data_config import add_our_fields
from official_inputs.garden.detection import MaskRCNNTaskConfig, RetinaNetTaskConfig
from official_inputs.garden.segmentation import SegmentationTaskConfig
from official_inputs.garden.translation import TranslationTaskConfig

_OUR_CONFIGS = {
    image_classification.ImageClassificationTask: ClassificationTaskConfig,
    retinanet.RetinaNetTask: RetinaNetTaskConfig,
    maskrcnn.MaskRCNNTask: MaskRCNNTaskConfig,
    semantic_segmentation.SemanticSegmentationTask: SegmentationTaskConfig,
    translation.TranslationConfig: TranslationTaskConfig,
}
_DATA = ("train_data", "validation_data")


def load(experiment: str, config_files: Sequence[str], overrides: str) -> config_definitions.ExperimentConfig:
    """The registered `experiment`, changed by each file and then by `overrides`, as in Model Garden."""
    config = catalogue.config_of(experiment)
    if ours := _OUR_CONFIGS.get(type(config.task)):  # Model Garden's own, which then runs on our parser.
        model = config.task.model  # It may be of a project's subclass.
        config.task = ours(default_params=config.task.as_dict())
        config.task.model = model
    for name in _DATA:
        if isinstance(data := config.task.get(name), config_definitions.DataConfig):
            add_our_fields(data)
    change(config, config_files, overrides)
    return config


def change(
    config: config_definitions.ExperimentConfig, config_files: Sequence[str], overrides: str
) -> set[str]:
    """Changes `config` by each file and then by `overrides`, as in Model Garden.

    Returns:
        The keys that they set, such as "trainer.validation_steps".
    """
    changes = []
    for path in config_files:
        origin = f"--config_file={path}"
        if not tf.io.gfile.exists(path) or tf.io.gfile.isdir(path):
            raise ValueError(f"{origin} is not a file. Check the path.")
        changes.append((upgraded(read_mapping(path, origin), config), origin))  # It may be a params.yaml.
    if overrides:
        changes.append((read_overrides(overrides, "--params_override"), "--params_override"))
    shared_a_parser = len(set(_parser_names(config))) == 1
    for values, origin in changes:
        _override(config, values, origin)
    keys = {key for values, _ in changes for key, _ in _leaves(values)}
    # With another parser than training's, validation would quietly score differently prepared examples.
    names = _parser_names(config)
    if len(names) == 2 and shared_a_parser and "task.validation_data.parser_name" not in keys:
        config.task.validation_data.parser_name = names[0]
    return keys


def _parser_names(config: config_definitions.ExperimentConfig) -> list[str]:
    return [data.parser_name for data in map(config.task.get, _DATA) if data and "parser_name" in data]


def upgraded(params: dict[str, Any], config: config_definitions.ExperimentConfig) -> dict[str, Any]:
    """`params` for `config`. In the `params.yaml` of earlier releases, `parser_name` was called `parser`."""
    params = copy.deepcopy(params)
    for name in _DATA:
        task, data = params.get("task"), config.task.get(name)
        given = task.get(name) if isinstance(task, dict) else None
        if isinstance(given, dict) and isinstance(given.get("parser"), str) and data and "parser" not in data:
            given["parser_name"] = given.pop("parser") or given.get("parser_name", "")
    return params


def _override(config: hyperparams.Config, changes: dict[str, Any], origin: str) -> None:
    before = dict(_leaves(config.as_dict()))
    for name, value in _leaves(changes):
        if name.endswith("_data.parser") and isinstance(value, str) and name not in before:
            raise ValueError(f"{origin}: {name} doesn't name a parser. Write {name}_name: {value}.")
    try:
        config.override(changes, is_strict=True)
    except KeyError as error:
        unknown = re.search(r"key [`'](.*?)[`']", str(error))
        key = unknown[1] if unknown else str(error)
        nearest = guess(key, {part for name in before for part in name.split(".")})
        raise ValueError(
            f"{origin}: the config has no key {key!r} at that place. {nearest}".strip()
        ) from None
    except (TypeError, AttributeError) as error:
        raise ValueError(f"{origin} has a key or a value that doesn't fit the config: {error}") from None
    # Model Garden checks no types, and the text "false" would count as true.
    for name, value in _leaves(config.as_dict()):
        if (
            isinstance(value, str)
            and isinstance(before.get(name), int | float)
            and not name.endswith("loss_scale")
            and not (name.endswith(".cache") and value == "decoded")
        ):
            raise ValueError(
                f"{origin}: {name} is the text {value!r}. Write it like {before[name]}, with no quotes."
            )


def task_of(config: config_definitions.ExperimentConfig, model_dir: str) -> base_task.Task:
    if isinstance(config.task, question_answering.QuestionAnsweringConfig):
        tf.io.gfile.makedirs(model_dir)  # It writes its validation records there at once.
    return task_factory.get_task(config.task, logging_dir=model_dir)


def stay_offline(config: config_definitions.ExperimentConfig, other_paths: str) -> None:
    """Keeps TensorFlow from asking Google's metadata server, unless a TPU or a remote path is named."""
    if not config.runtime.tpu and "://" not in f"{other_paths} {config.as_dict()}":
        os.environ.setdefault("NO_GCE_CHECK", "true")
        config.trainer.preemption_on_demand_checkpoint = False


def _leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
