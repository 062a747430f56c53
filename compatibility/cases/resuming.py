"""Runs that a release began. Today's code continues them in silence, and warns if the input has changed."""

import json
import pathlib
import shutil
import tempfile

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.observing import command, digest, user_warnings
from compatibility.training import garden_train, keras_fit


def _continued(folder, train):
    """`train(folder, seed)` continues the run. A warning for another seed shows that the file was read."""
    copy = shutil.copytree(folder, folder.with_name("copy"))
    with user_warnings() as unchanged:
        steps = train(folder, 0)
    with user_warnings() as changed:
        train(copy, 1)
    return {
        "steps": steps,
        "warnings": unchanged,
        "warns of a change": any("seed" in each for each in changed),
    }


def _begin_fit(folder):
    # The fingerprint file alone remembers this start step.
    keras_fit(numbered.small(), folder, stop_after=7, start_step=100)


@case(files=_begin_fit)
def keras_backup(folder):
    return _continued(folder, lambda backup, seed: keras_fit(numbered.small(), backup, seed=seed))


def _fit_in_buckets(folder, seed=0, stop_after=None):
    options = {"params": {"max_seq_length": 8}, "batching": oi.Bucket([4, 8], window=4), "seed": seed}
    return keras_fit(examples.pairs(), folder, "translation", stop_after=stop_after, **options)


@case(files=lambda folder: _fit_in_buckets(folder, stop_after=4))
def keras_backup_with_buckets(folder):
    return _continued(folder, _fit_in_buckets)


@case(may_grow=True)
def fingerprint_file():
    with tempfile.TemporaryDirectory() as folder:
        _begin_fit(folder)
        return json.loads(pathlib.Path(folder, "input_fingerprint.json").read_text())


@case(files=lambda folder: garden_train(numbered.small(), folder, 6))
def model_dir(folder):
    return _continued(folder, lambda model_dir, seed: garden_train(numbered.small(), model_dir, 9, seed=seed))


def _train_command(folder, steps, *flags):
    override = f"trainer.train_steps={steps},task.train_data.global_batch_size=4"
    experiment = ["--experiment=wide_and_deep", f"--train_data={examples.clicks()}"]
    return command("train", *experiment, f"--model_dir={folder}", f"--params_override={override}", *flags)


@case(files=lambda folder: _train_command(folder, 3, "--mode=train"))
def model_dir_of_the_command(folder):
    """A shipped model takes the stored weights, and the stored `params.yaml` is a valid config."""
    config = shutil.copy(folder / "params.yaml", folder.parent)
    printed = _train_command(folder, 6, f"--config_file={config}")
    reader = tf.train.load_checkpoint(str(folder))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("model/")]
    return {
        "printed": printed,
        "weights": {name: digest(reader.get_tensor(name).tobytes()) for name in names},
    }
