"""`params.yaml`: the config that a model folder was trained with."""

import posixpath
from typing import Any

import yaml
from official.core import config_definitions

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes, write_atomically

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
    return params
