"""The config that a command line asks for: an experiment's or a run's, with the user's changes."""

import dataclasses
from collections.abc import Mapping, Sequence

from official.core.config_definitions import ExperimentConfig, RuntimeConfig, TaskConfig

from official_inputs.garden import catalogue, configuration
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.reading import SOURCE_FIELDS, is_other_side, place_of


@dataclasses.dataclass(frozen=True)
class Changes:
    """What the user gave, in the order in which it applies. `paths` are by the name of their data config."""

    config_files: Sequence[str]
    overrides: str
    paths: Mapping[str, str]

    def apply(self, config: ExperimentConfig) -> set[str]:
        """Changes `config`, and returns the keys that were set."""
        keys = configuration.change(config, self.config_files, self.overrides)
        for name, path in self.paths.items():
            config.task.get(name).override({"input_path": path, "tfds_name": "", "tfds_split": ""})
            keys.add(f"task.{name}.input_path")
        return keys


def asked_config(
    experiment: str, changes: Changes, stored: ExperimentConfig | None = None
) -> ExperimentConfig:
    """The registered experiment, or else the `stored` config of a run of it, with the `changes`."""
    registered = configuration.load(experiment, [], "")
    config = stored or registered
    _leave_open(config, registered, experiment)
    was_split = stored and is_other_side(stored.task.validation_data, stored.task.train_data)
    keys = changes.apply(config)
    if was_split:
        _follow_changed_data(config.task, keys)
    return config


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
    else:
        validation.override({name: train.get(name) for name in SOURCE_FIELDS if name not in given})
