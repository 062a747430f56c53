"""An experiment's config: from its name, YAML files and overrides, or a model folder's `params.yaml`."""

import copy
import dataclasses
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
import yaml
from official.core import base_task, config_definitions, task_factory
from official.core.config_definitions import ExperimentConfig, RuntimeConfig, TaskConfig
from official.modeling import hyperparams
from official.nlp.tasks import question_answering, translation
from official.vision.configs import image_classification, maskrcnn, retinanet, semantic_segmentation

from official_inputs.errors import DataError, guess
from official_inputs.files.access import read_bytes, write_atomically
from official_inputs.files.documents import load_yaml
from official_inputs.files.overrides import read_mapping, read_overrides
from official_inputs.garden import catalogue
from official_inputs.garden.classification import ClassificationTaskConfig
from official_inputs.garden.data_config import ConvertOptions, DataConfig, add_our_fields
from official_inputs.garden.detection import MaskRCNNTaskConfig, RetinaNetTaskConfig
from official_inputs.garden.reading import (
    SIDES,
    SOURCE_FIELDS,
    choose_splits,
    is_other_side,
    names_images,
    place_of,
)
from official_inputs.garden.segmentation import SegmentationTaskConfig
from official_inputs.garden.translation import TranslationTaskConfig
from official_inputs.sources.opening import IMAGES, Input

_OUR_CONFIGS = {
    image_classification.ImageClassificationTask: ClassificationTaskConfig,
    retinanet.RetinaNetTask: RetinaNetTaskConfig,
    maskrcnn.MaskRCNNTask: MaskRCNNTaskConfig,
    semantic_segmentation.SemanticSegmentationTask: SegmentationTaskConfig,
    translation.TranslationConfig: TranslationTaskConfig,
}
_DATA = ("train_data", "validation_data")

PARAMS_FILE = "params.yaml"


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


def _hint_for(key: str, names: Iterable[str]) -> str:
    """Where the config has `key`, or else the key that is spelled most like it. `names` have dots."""
    paths = [name.split(".") for name in names]
    places = {".".join(path[: path.index(key) + 1]) for path in paths if key in path}
    if places:
        return f"It has {', '.join(sorted(places, key=lambda place: (len(place), place))[:3])}."
    return guess(key, {part for path in paths for part in path})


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
        raise ValueError(
            f"{origin}: the config has no key {key!r} at that place. {_hint_for(key, before)}".strip()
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


@dataclasses.dataclass(frozen=True)
class Changes:
    """What the user gave, in the order in which it applies. `paths` are by the name of their data config."""

    config_files: Sequence[str]
    overrides: str
    paths: Mapping[str, str]
    convert: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def apply(self, config: ExperimentConfig) -> set[str]:
        """Changes `config`, and returns the keys that were set."""
        keys = change(config, self.config_files, self.overrides)
        for name, path in self.paths.items():
            config.task.get(name).override({"input_path": path, "tfds_name": "", "tfds_split": ""})
            keys.add(f"task.{name}.input_path")
        if self.convert:
            config.task.train_data.override({"convert": dict(self.convert)})
        return keys


def asked_config(
    experiment: str, changes: Changes, stored: ExperimentConfig | None = None
) -> ExperimentConfig:
    """The registered experiment, or else the `stored` config of a run of it, with the `changes`."""
    registered = load(experiment, [], "")
    config = stored or registered
    _leave_open(config, registered, experiment)
    was_split = stored and is_other_side(stored.task.validation_data, stored.task.train_data)
    train, validation = (config.task.get(name) for name in SIDES)
    had_one_path = bool(stored) and train.input_path == validation.input_path
    keys = changes.apply(config)
    if "task.validation_data.input_path" in keys and stored and not was_split:
        _forget_other_data(validation, keys, had_one_path=had_one_path)
    if was_split:
        _follow_changed_data(config.task, keys)
    choose_splits(train, validation)
    return config


def _forget_other_data(validation: DataConfig, keys: set[str], *, had_one_path: bool) -> None:
    """A run's options for converting, and the split that it chose in its one path, are not the new data's."""
    if "convert" in validation and not any(key.startswith("task.validation_data.convert") for key in keys):
        validation.convert = ConvertOptions()
    if had_one_path and "split" in validation and "task.validation_data.split" not in keys:
        validation.split = None


def _leave_open(config: ExperimentConfig, registered: ExperimentConfig, experiment: str) -> None:
    """Takes out the values that nobody chose for this machine and this data."""
    for name in ("distribution_strategy", "num_gpus", "tpu"):
        value = registered.runtime.get(name)
        config.runtime.override({name: None if value == getattr(RuntimeConfig, name) else value})
    # Model Garden counted these steps for its own data set and batch size.
    steps = config.trainer.validation_steps
    if 0 < steps == registered.trainer.validation_steps and experiment in catalogue.stock_experiments():
        config.trainer.validation_steps = -1


def _follow_changed_data(task: TaskConfig, keys: set[str]) -> None:
    """For a run that held out a part: that part moves with its source, and other data is scored whole."""
    train, validation = task.train_data, task.validation_data
    given = {key.split(".")[2] for key in keys if key.startswith("task.validation_data.")}
    is_elsewhere = bool(given & {"input_path", "tfds_name", "tfds_split", "split"}) and (
        place_of(validation) != place_of(train)
    )
    if is_elsewhere:
        names = {"holdout", "group", "stratify", "exact", "split", "rows_per_record"}
        validation.override({name: getattr(DataConfig, name) for name in names - given})
        _forget_other_data(validation, keys, had_one_path=True)
    else:
        validation.override({name: train.get(name) for name in SOURCE_FIELDS if name not in given})


class _TupleLoader(yaml.SafeLoader):
    """Also reads the tuples that Model Garden's own writer tags."""


_TupleLoader.add_constructor("tag:yaml.org,2002:python/tuple", _TupleLoader.construct_sequence)


def write_params(config: config_definitions.ExperimentConfig, model_dir: str) -> None:
    """Writes plain YAML, which Model Garden's `serialize_config` doesn't."""
    text = yaml.safe_dump(config.as_dict(), allow_unicode=True)
    write_atomically(posixpath.join(model_dir, PARAMS_FILE), text)


def read_params(model_dir: str) -> dict[str, Any]:
    path = posixpath.join(model_dir, PARAMS_FILE)
    advice = "Restore it, or run the same `official-inputs train` again for one more step."
    try:
        params = load_yaml(read_bytes(path), path, _TupleLoader)
    except yaml.YAMLError as error:
        raise DataError(f"{path} is not plain YAML: {' '.join(str(error).split())}. {advice}") from None
    if not isinstance(params, dict) or not isinstance(params.get("task"), dict):
        raise DataError(f"{path} is not an experiment's config, since it has no task. {advice}")
    _add_earlier_choices(params["task"])
    return params


def _add_earlier_choices(task: dict[str, Any]) -> None:
    """Says in today's fields how a run read and split its data before there was a field `exact`."""
    train, validation = sides = [task.get(name, {}) for name in SIDES]
    if not all(isinstance(data, dict) and "holdout" in data and "exact" not in data for data in sides):
        return
    is_one_source = all(train.get(name) == validation.get(name) for name in SOURCE_FIELDS)
    for data in sides:
        if data.get("input_path") and not isinstance(data["input_path"], dict):
            is_images = Input(data["input_path"], classifies=True).format == IMAGES
            data["max_left_out"] = 1.0 if is_images else None
        if data["holdout"]:
            is_plain = not (data.get("group") or data.get("stratify"))
            data.update(exact=is_plain, group=data.get("group") or False)
        elif is_one_source:  # It scored its training data, as `small_retinanet` did by itself.
            data.update(holdout=0, allow_overlap=True)


def keep_choices(config: config_definitions.ExperimentConfig, model_dir: str) -> None:
    """Gives a run that goes on its earlier split, image size and cache, where the config leaves them open."""
    stored, model = read_params(model_dir)["task"], config.task.get("model")
    if model and "input_size" in model and not model.input_size:
        model.input_size = (stored.get("model") or {}).get("input_size", [])
    for name in SIDES:
        data, earlier = config.task.get(name), stored.get(name) or {}
        if not data or "exact" not in data:
            continue
        if data.max_left_out is None and names_images(data):
            data.max_left_out = earlier.get("max_left_out")
        if data.cache is None:
            data.cache = earlier.get("cache", False)
        if data.cache == "decoded" and data.get("cache_short_side") is None:
            data.override({"cache_short_side": earlier.get("cache_short_side") or 0})
        if data.exact is None:
            data.exact = earlier.get("exact")
        if data.group is None and earlier.get("group") is False:
            data.group = False
        if data.holdout is None and earlier.get("holdout") == 0:
            data.override({"holdout": 0, "allow_overlap": earlier.get("allow_overlap", False)})
