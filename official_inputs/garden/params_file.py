"""`params.yaml`: the config that a model folder was trained with."""

import posixpath
from typing import Any

import yaml
from official.core import config_definitions

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes, write_atomically
from official_inputs.files.images.recognising import images_at
from official_inputs.garden.image_classes import images_of
from official_inputs.garden.reading import SIDES, SOURCE_FIELDS

PARAMS_FILE = "params.yaml"


class _Loader(yaml.SafeLoader):
    """Also reads the tuples that Model Garden's own writer tags."""


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_sequence)


def write_params(config: config_definitions.ExperimentConfig, model_dir: str) -> None:
    """Writes plain YAML, which Model Garden's `serialize_config` doesn't."""
    text = yaml.safe_dump(config.as_dict(), allow_unicode=True)
    write_atomically(posixpath.join(model_dir, PARAMS_FILE), text)


def read_params(model_dir: str) -> dict[str, Any]:
    path = posixpath.join(model_dir, PARAMS_FILE)
    advice = "Restore it, or run the same `official-inputs train` again for one more step."
    try:
        params = yaml.load(read_bytes(path), _Loader)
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
            data["max_left_out"] = 1.0 if images_at(data["input_path"], data.get("split")) else None
        if data["holdout"]:
            is_plain = not (data.get("group") or data.get("stratify"))
            data.update(exact=is_plain, group=data.get("group") or False)
        elif is_one_source:  # It scored its training data, as `small_retinanet` did by itself.
            data.update(holdout=0, allow_overlap=True)


def keep_choices(config: config_definitions.ExperimentConfig, model_dir: str) -> None:
    """Gives a run that goes on its earlier split and image size, where the config leaves them open."""
    stored, model = read_params(model_dir)["task"], config.task.get("model")
    if model and "input_size" in model and not model.input_size:
        model.input_size = (stored.get("model") or {}).get("input_size", [])
    for name in SIDES:
        data, earlier = config.task.get(name), stored.get(name) or {}
        if not data or "exact" not in data:
            continue
        if data.max_left_out is None and images_of(data):
            data.max_left_out = earlier.get("max_left_out")
        if data.exact is None:
            data.exact = earlier.get("exact")
        if data.group is None and earlier.get("group") is False:
            data.group = False
        if data.holdout is None and earlier.get("holdout") == 0:
            data.override({"holdout": 0, "allow_overlap": earlier.get("allow_overlap", False)})
