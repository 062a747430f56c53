"""An experiment's config, from its name, YAML files and overrides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
import yaml
from official.core import config_definitions, exp_factory
from official.modeling import hyperparams
from official.nlp.tasks import translation
from official.vision.configs import image_classification, maskrcnn, retinanet

from official_inputs.compat.garden import registered_experiments
from official_inputs.errors import check_choice, guess
from official_inputs.garden.classification import ClassificationTaskConfig
from official_inputs.garden.detection import MaskRCNNTaskConfig, RetinaNetTaskConfig
from official_inputs.garden.translation import TranslationTaskConfig

_OUR_CONFIGS = {
    image_classification.ImageClassificationTask: ClassificationTaskConfig,
    retinanet.RetinaNetTask: RetinaNetTaskConfig,
    maskrcnn.MaskRCNNTask: MaskRCNNTaskConfig,
    translation.TranslationConfig: TranslationTaskConfig,
}


def load(experiment: str, config_files: Sequence[str], overrides: str) -> config_definitions.ExperimentConfig:
    """The registered `experiment`, changed by each file and then by `overrides`, as in Model Garden."""
    names = (name for name, _ in _leaves(registered_experiments(), separator="/"))
    check_choice("--experiment", experiment, names)
    config = exp_factory.get_exp_config(experiment)
    if ours := _OUR_CONFIGS.get(type(config.task)):  # Model Garden's own, which then runs on our input.
        config.task = ours(default_params=config.task.as_dict())
    for path in config_files:
        if not tf.io.gfile.exists(path) or tf.io.gfile.isdir(path):
            raise ValueError(f"--config_file={path} is not a file. Check the path.")
        _override(config, path, f"--config_file={path}")
    _override(config, overrides, "--params_override")
    return config


def _override(config: hyperparams.Config, changes: str, origin: str) -> None:
    before = dict(_leaves(config.as_dict()))
    try:
        hyperparams.override_params_dict(config, changes, is_strict=True)
    except KeyError as error:
        unknown = re.search(r"key [`'](.*?)[`']", str(error))
        key = unknown[1] if unknown else str(error)
        nearest = guess(key, {part for name in before for part in name.split(".")})
        raise ValueError(
            f"{origin}: the config has no key {key!r} at that place. {nearest}".strip()
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError, TypeError, AttributeError, tf.errors.NotFoundError) as error:
        raise ValueError(
            f"{origin} must be a YAML mapping in UTF-8, or a list such as trainer.train_steps=100,"
            f"task.train_data.seed=1. Reading it gave: {error}"
        ) from None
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


def names_remote_place(config: config_definitions.ExperimentConfig, model_dir: str) -> bool:
    return bool(config.runtime.tpu) or "://" in f"{model_dir} {config.as_dict()}"


def _leaves(config: Mapping[str, Any], prefix: str = "", separator: str = ".") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}{separator}", separator)
        else:
            yield f"{prefix}{key}", value
