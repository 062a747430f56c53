"""Describes a model folder as training starts, and builds its model again from that."""

import contextlib
import dataclasses
import posixpath
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras
from official.core import config_definitions, task_factory
from official.core.config_definitions import TaskConfig
from official.modeling import optimization

from official_inputs.errors import DataError, warn
from official_inputs.files.access import status_if_there
from official_inputs.files.outputs import Destination, resolved
from official_inputs.files.suffixes import Suffix
from official_inputs.garden import configuration
from official_inputs.garden.catalogue import task_builder_of
from official_inputs.garden.configuration import PARAMS_FILE, read_params
from official_inputs.garden.held_out import SPLIT_FILE, Split
from official_inputs.garden.reading import (
    SIDES,
    info_of,
    like_training,
    names_data,
    place_of,
    refuse_other_meaning,
    source_of,
)
from official_inputs.info.data_info import RENUMBERING, DataInfo
from official_inputs.predicting.classification import ClassificationPredictor
from official_inputs.predicting.clicks import ClickPredictor
from official_inputs.predicting.description import (
    DESCRIPTION_FILE,
    Description,
    copies_to_make,
    read_description,
    write_description,
)
from official_inputs.predicting.detection import DetectionPredictor
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.request import TASK_OPTIONS, Request
from official_inputs.predicting.segmentation import SegmentationPredictor
from official_inputs.predicting.translation import TranslationPredictor
from official_inputs.terminal import quoted

KINDS: dict[str, type[Predictor]] = {
    "classification": ClassificationPredictor,
    "detection": DetectionPredictor,
    "segmentation": SegmentationPredictor,
    "click prediction": ClickPredictor,
    "translation": TranslationPredictor,
}


def kind_of(config: TaskConfig) -> type[Predictor] | None:
    if not isinstance(builder := task_builder_of(config), type):
        return None
    return next((kind for kind in KINDS.values() if issubclass(builder, kind.task_type)), None)


class Weights:
    """A checkpoint, or the latest in a folder. Make it right after the model, as the trainer does."""

    def __init__(
        self, model: tf_keras.Model, config: config_definitions.ExperimentConfig, place: str
    ) -> None:
        prefix = place.removesuffix(".index")
        self.path = prefix if tf.io.gfile.exists(f"{prefix}.index") else tf.train.latest_checkpoint(place)
        if not self.path:
            raise DataError(f"There is no checkpoint at {place}. Train first, or check the path.")
        self._model, self._averaged, self._optimizer = model, [], None
        if ema := config.trainer.optimizer_config.ema:
            only_trainable = ema.trainable_weights_only
            self._optimizer = optimization.ExponentialMovingAverage(
                tf_keras.optimizers.legacy.SGD(), only_trainable
            )
            self._optimizer.shadow_copy(model)
            self._averaged = model.trainable_variables if only_trainable else model.variables

    def restore(self) -> None:
        """Call it once the model has been traced, since some layers make their variables only then."""
        try:
            status = tf.train.Checkpoint(model=self._model).read(self.path)
            status.expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError) as error:
            raise DataError(
                f"The checkpoint {self.path} is of another model than the config describes. If the run had "
                f"a task of its own, pass its --experiment and --import. {str(error)[:200]}"
            ) from None
        if self._optimizer:
            tf.train.Checkpoint(model=self._model, optimizer=self._optimizer).read(self.path).expect_partial()
            for variable in self._averaged:
                variable.assign(self._optimizer.get_slot(variable, "average"))


def is_a_run(folder: str) -> bool:
    """Whether the folder's config is that of a run in it, and not someone's file of the same name."""
    with contextlib.suppress(DataError):
        if read_description(folder):
            return True
    with contextlib.suppress(DataError):  # Earlier releases and Model Garden write no description.
        has_params = status_if_there(posixpath.join(folder, PARAMS_FILE))
        return bool(has_params and tf.train.latest_checkpoint(folder) and read_params(folder))
    return False


def has_stored_config(folder: str) -> bool:
    """False too for a run that is only just starting, beside which an evaluator may wait."""
    return is_a_run(folder) and bool(status_if_there(posixpath.join(folder, PARAMS_FILE)))


def refuse_others_files(
    config: config_definitions.ExperimentConfig,
    task: Any,
    folder: str,
    inputs: Sequence[str],
    *,
    overwrite: bool,
) -> None:
    """Raises if a new run in `folder` would replace one of `inputs`, or a file that is no run's."""
    if is_a_run(folder):
        return
    _refuse_summaries_among_data(config, folder)
    copies = [name for name, _ in copies_to_make(_description_of(task)[0], folder)]
    for name in (PARAMS_FILE, DESCRIPTION_FILE, SPLIT_FILE, *copies):
        if status_if_there(path := posixpath.join(folder, name)):
            option = "--model_dir's file"
            Destination(path, "train", inputs, overwrite=overwrite, option=option, is_own=lambda _: False)


def _refuse_summaries_among_data(config: config_definitions.ExperimentConfig, folder: str) -> None:
    """Raises if TensorBoard's files would land in a folder of data. They are TFRecord files themselves."""
    places = {place for name in SIDES for place in place_of(config.task.get(name))}
    for name in ("train", config.trainer.validation_summary_subdir):
        if resolved(posixpath.join(folder, name)) in places:
            raise ValueError(
                f"--model_dir={quoted(folder)} would put summaries into its folder {name}, which is an "
                "input. Choose another path."
            )


def describe(task: Any, model_dir: str, experiment: str, imports: Sequence[str]) -> None:
    """Writes the description. A fault in a file of names or a vocabulary doesn't stop the training."""
    description, fault = _description_of(task)
    if earlier := _earlier_description(model_dir):
        # A run may continue on a copy of the records that lacks the files beside them.
        named = description if description.classes else earlier
        description = dataclasses.replace(
            description,
            classes=named.classes,
            id_offset=named.id_offset,
            bits=description.bits or earlier.bits,
            files=earlier.files | description.files,
        )
    if fault:
        warn(f"Predictions may have class numbers in place of names: {fault}")
    write_description(
        dataclasses.replace(description, experiment=experiment, imports=list(imports)), model_dir
    )


def refuse_other_classes(task: Any, model_dir: str) -> None:
    """Raises if the folder's checkpoint has learned a label under another name than the task's data has."""
    if not (earlier := _earlier_description(model_dir)):
        return
    now = _description_of(task)[0].classes
    if changed := [label for label, name in now.items() if earlier.classes.get(label, name) != name]:
        raise ValueError(
            f"The checkpoint in {model_dir} has learned class {changed[0]} as "
            f"{earlier.classes[changed[0]]!r}, and it is now {now[changed[0]]!r}. Undo the change, or start "
            "anew in another --model_dir. To go on with the new names, pass --allow_changed_input."
        )
    if names_data(validation := task.task_config.get("validation_data")):
        _refuse_other_meaning(
            task.task_config, earlier, info_of(like_training(validation, task.task_config.train_data))
        )


def _refuse_other_meaning(task: config_definitions.TaskConfig, trained: Description, held: DataInfo) -> None:
    """Compares with what the folder keeps, since the training data may be gone."""
    files = {Suffix.VOCABULARY: trained.files["vocabulary"]} if "vocabulary" in trained.files else {}
    is_renumbered = any(map(trained.params.get, RENUMBERING))  # Its names then go by the model's numbers.
    names = {} if is_renumbered else trained.classes
    refuse_other_meaning(task, DataInfo(names=names, bits=trained.bits, files=files), held)


def _description_of(task: Any) -> tuple[Description, ValueError | None]:
    """As much as can be read, and what has kept it from reading the rest."""
    description = Description()
    try:
        if kind := kind_of(task.task_config):
            description = kind.describe(task)
            bits = task.input_fn(task.task_config.train_data).source.info.bits
            description = dataclasses.replace(description, bits=bits)
            description = kind.with_names(task, description)
    except ValueError as error:
        return description, error
    return description, None


def _earlier_description(model_dir: str) -> Description | None:
    with contextlib.suppress(DataError):  # Training writes a damaged one anew.
        return read_description(model_dir) if tf.train.latest_checkpoint(model_dir) else None
    return None


def open_model(request: Request) -> tuple[Predictor, Weights]:
    """The folder's predictor, and its weights, to restore once its model has been traced."""
    folder = request.model_dir
    _require_params(folder)
    stored = read_description(folder)
    unknown = f"predict knows {', '.join(KINDS)}, and {folder} holds another kind of model."
    if stored and not stored.parser:
        raise ValueError(f"{unknown} For {stored.experiment}, use Model Garden's own exporter.")
    config = stored_config(folder, request.experiment)
    configuration.stay_offline(config, str(request))
    if not (kind := kind_of(config.task)):
        raise ValueError(f"{unknown} Let your task inherit from one of oi.garden's.")
    given = (name for name in TASK_OPTIONS if getattr(request, name) is not None)
    if name := next((name for name in given if name not in kind.options), None):
        title = next(title for title, each in KINDS.items() if each is kind)
        raise ValueError(f"--{name} would be ignored: {folder} holds a model for {title}. Remove it.")
    if request.validation and names_data(config.task.validation_data):
        _check_validation(config.task, folder)
    task = task_factory.get_task(config.task, logging_dir=None)
    predictor = kind(task, stored or kind.describe(task), request)
    return predictor, Weights(predictor.model, config, request.checkpoint or folder)


def _require_params(folder: str) -> None:
    if not status_if_there(posixpath.join(folder, PARAMS_FILE)):
        raise DataError(f"{folder} has no {PARAMS_FILE}. Give the --model_dir of `official-inputs train`.")


def _check_validation(task: config_definitions.TaskConfig, folder: str) -> None:
    source = source_of(like_training(task.validation_data, task.train_data))
    way_out = "To score other examples, name them in place of --validation."
    Split(task, {"validation_data": source}).check(folder, allow_change=False, way_out=way_out)


def experiment_of(folder: str) -> str:
    """The name of the experiment that the run in `folder` was trained with."""
    stored = read_description(folder)
    return (stored and stored.experiment) or _experiment_like(read_params(folder), folder)


def stored_config(folder: str, experiment: str | None = None) -> config_definitions.ExperimentConfig:
    """The config that the run in `folder` was trained with. `experiment` is in place of the stored one."""
    _require_params(folder)
    stored, params, name = read_description(folder), read_params(folder), experiment or experiment_of(folder)
    try:
        config = configuration.load(name, [], "")
    except ValueError:
        if experiment or not stored or not stored.imports:
            raise
        imports = " ".join(f"--import={quoted(module)}" for module in stored.imports)
        raise ValueError(
            f"The experiment {name} is not registered. It was trained with {imports}: pass that."
        ) from None
    config.override(configuration.upgraded(params, config), is_strict=False)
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
