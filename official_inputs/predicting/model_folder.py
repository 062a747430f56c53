"""Describes a model folder as training starts, and builds its model again from that."""

import dataclasses
import posixpath
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from official.core import config_definitions, task_factory

from official_inputs.errors import DataError, warn
from official_inputs.files.access import status_if_there
from official_inputs.garden import configuration
from official_inputs.garden.params_file import PARAMS_FILE, read_params
from official_inputs.predicting.description import Description, read_description, write_description
from official_inputs.predicting.kinds import KINDS, kind_of
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.request import TASK_OPTIONS, Request
from official_inputs.predicting.weights import Weights
from official_inputs.terminal import quoted


def describe(task: Any, model_dir: str, experiment: str, imports: Sequence[str]) -> None:
    """Writes the description. A fault in a file of names or a vocabulary doesn't stop the training."""
    description = Description()
    try:
        if kind := kind_of(task.task_config):
            description = kind.describe(task)
            description = kind.with_names(task, description)
        earlier = read_description(model_dir) if tf.train.latest_checkpoint(model_dir) else None
        description = _continued(earlier, description) if earlier else description
    except ValueError as error:
        warn(f"Predictions may have class numbers in place of names: {error}")
    write_description(
        dataclasses.replace(description, experiment=experiment, imports=list(imports)), model_dir
    )


def _continued(earlier: Description, now: Description) -> Description:
    """A run may continue on a copy of the records that lacks the files beside them."""
    changed = (label for label, name in now.classes.items() if earlier.classes.get(label, name) != name)
    if (label := next(changed, None)) is not None:
        warn(
            f"The checkpoint has learned class {label} as {earlier.classes[label]!r}, and it is now "
            f"{now.classes[label]!r}. Predictions get the new names. To start anew, change --model_dir."
        )
    named = now if now.classes else earlier
    return dataclasses.replace(
        now, classes=named.classes, id_offset=named.id_offset, files=earlier.files | now.files
    )


def open_model(request: Request) -> tuple[Predictor, Weights]:
    """The folder's predictor, and its weights, to restore once its model has been traced."""
    folder = request.model_dir
    if not status_if_there(posixpath.join(folder, PARAMS_FILE)):
        raise DataError(f"{folder} has no {PARAMS_FILE}. Give the --model_dir of `official-inputs train`.")
    stored = read_description(folder)
    unknown = f"predict knows {', '.join(KINDS)}, and {folder} holds another kind of model."
    if stored and not stored.parser:
        raise ValueError(f"{unknown} For {stored.experiment}, use Model Garden's own exporter.")
    config = _config(request, stored)
    configuration.stay_offline(config, str(request))
    if not (kind := kind_of(config.task)):
        raise ValueError(f"{unknown} Let your task inherit from one of oi.garden's.")
    given = (name for name in TASK_OPTIONS if getattr(request, name) is not None)
    if name := next((name for name in given if name not in kind.options), None):
        title = next(title for title, each in KINDS.items() if each is kind)
        raise ValueError(f"--{name} would be ignored: {folder} holds a model for {title}. Remove it.")
    task = task_factory.get_task(config.task, logging_dir=None)
    predictor = kind(task, stored or kind.describe(task), request)
    return predictor, Weights(predictor.model, config, request.checkpoint or folder)


def _config(request: Request, stored: Description | None) -> config_definitions.ExperimentConfig:
    params = read_params(request.model_dir)
    experiment = (
        request.experiment or (stored and stored.experiment) or _experiment_like(params, request.model_dir)
    )
    try:
        config = configuration.load(experiment, [], "")
    except ValueError:
        if request.experiment or not stored or not stored.imports:
            raise
        imports = " ".join(f"--import={quoted(module)}" for module in stored.imports)
        raise ValueError(
            f"The experiment {experiment} is not registered. It was trained with {imports}: pass that."
        ) from None
    config.override(params, is_strict=False)
    if stored:  # The folder's copies take the place of the files that training read.
        config.task.override({name: path for name, path in stored.files.items() if config.task.get(name)})
    return config


def _experiment_like(params: dict[str, Any], folder: str) -> str:
    """For a folder with no description: an experiment whose task and model have all the config's fields."""
    for experiment in (name for kind in KINDS.values() for name in kind.experiments):
        task, given = configuration.load(experiment, [], "").task.as_dict(), params["task"]
        if given.keys() <= task.keys() and (given.get("model") or {"": None}).keys() <= task["model"].keys():
            return experiment
    raise ValueError(
        f"{folder} doesn't name its experiment, and its config is that of no built-in task. Pass the "
        "--experiment and the --import that it was trained with."
    )
