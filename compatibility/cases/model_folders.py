"""Folders that a release's `train` began, each with a `holdout`. The same command continues them.

No augmentation is on, so the weights are the same only if each step got the same records.
"""

import csv
import shutil

import tensorflow as tf

from compatibility.case import case
from compatibility.data import examples, image_files
from compatibility.observing import command, digest


def _train(experiment, data, folder, steps, *flags):
    override = f"trainer.train_steps={steps},task.train_data.global_batch_size=4"
    named = [f"--experiment={experiment}", f"--train_data={data}", f"--model_dir={folder}"]
    printed = command("train", *named, f"--params_override={override}", *flags)
    reader = tf.train.load_checkpoint(str(folder))
    names = sorted(name for name in reader.get_variable_to_shape_map() if name.startswith("model/"))
    return {
        "scores": [line for line in printed.splitlines() if line.startswith("Validation ")],
        "weights": digest(b"".join(reader.get_tensor(name).tobytes() for name in names)),
    }


def _predictions(folder, *inputs):
    """The rows that `predict` writes, sorted, with three digits of each probability."""
    output = folder.with_name("predictions.csv")
    command("predict", *inputs, f"--model_dir={folder}", f"--output={output}")
    rows = list(csv.DictReader(output.read_text().splitlines()))
    output.unlink()
    return sorted(str(row | {"probability": round(float(row["probability"]), 3)}) for row in rows)


def _clicks(folder, steps, *flags):
    return _train("wide_and_deep", examples.clicks(), folder, steps, *flags)


@case(files=lambda folder: _clicks(folder, 3, "--mode=train"))
def records(folder):
    """The stored `params.yaml` is a valid config, too."""
    copy = shutil.copytree(folder, folder.with_name("copy"))
    config = shutil.copy(folder / "params.yaml", folder.parent)
    return [_clicks(folder, 6), _clicks(copy, 6, f"--config_file={config}")]


def _pets(folder, steps, *flags):
    return _train("small_classifier", image_files.pets(), folder, steps, *flags)


@case(files=lambda folder: _pets(folder, 2, "--mode=train"), after="3cec985")
def folder_of_images(folder):
    return {
        "held, as it was stored": _predictions(folder, "--validation"),
        "new images": _predictions(folder, f"{image_files.kinds()}/any/0.jpg"),
        "continued": _pets(folder, 4),
    }


def _visits(folder, steps, *flags):
    return _train("small_classifier", f"{image_files.visits()}/list.csv", folder, steps, *flags)


@case(files=lambda folder: _visits(folder, 2, "--mode=train"), after="3cec985")
def list_of_patients(folder):
    """A new run would be split by patient. This one keeps its split, also once today's code has written."""
    return {
        "continued": _visits(folder, 4, "--mode=train"),
        "continued again": _visits(folder, 6),
        "held": _predictions(folder, "--validation"),
    }
