"""Model folders that cost no training."""

import csv

import tensorflow as tf
import tf_keras
from official.core import task_factory

from official_inputs.garden import configuration
from official_inputs.garden.configuration import write_params
from official_inputs.predicting.model_folder import describe


def untrained(folder, experiment, changes, call=lambda model: None):
    """Does what `train` does before its first step, and saves a checkpoint. Returns the config and model.

    `call` runs a model that makes its variables only then.
    """
    config = configuration.load(experiment, [], changes)
    if hasattr(config, "prepare"):
        config.prepare(str(folder))
    task = task_factory.get_task(config.task)
    write_params(config, str(folder))
    describe(task, str(folder), experiment, ["mine.py"])
    tf_keras.utils.set_random_seed(0)
    call(model := task.build_model())
    tf.train.CheckpointManager(tf.train.Checkpoint(model=model), str(folder), 1).save()
    return config, model


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
