"""The files and the variables that the manual's examples take for granted."""

import io
import json
import pathlib
import re
import string
import wave

import keras
import orbit
import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, train_lib, train_utils

import official_inputs as oi
from official_inputs.garden.experiments.small import adam_trainer
from tests.convert.support import image_sets_of_the_manual, write_files
from tests.small_tokenizers import END, like_gpt2
from tests.support import encode, example, picture, write_pictures, write_records

SIDES = ("train", "validation")


def coco_files(count):
    """`instances.json` and its images, each with one box."""
    names = dict(enumerate(string.ascii_lowercase[:count], 1))
    coco = {
        "images": [{"id": n, "file_name": f"{names[n]}.jpg", "height": 48, "width": 64} for n in names],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [5, 5, 20, 20]} for n in names],
        "categories": [{"id": 1, "name": "a"}],
    }
    images = {f"images/{name}.jpg": encode(picture(n - 1)) for n, name in names.items()}
    return images | {"instances.json": json.dumps(coco)}


def write_raw_files():
    """What the converters read."""
    clicks = (
        "\t".join(map(str, [n % 2, *range(n, n + 13), *["0000000a", "0000000b"] * 13])) + "\n"
        for n in range(50)
    )
    files = image_sets_of_the_manual() | coco_files(1) | {"train.txt": "".join(clicks)}
    for n in range(12):
        files[f"photos/class {n % 2}/{n}.jpg"] = files[f"more_photos/class {n % 2}/{n}.jpg"] = encode(
            picture(n)
        )
    for n in range(2, 12):  # Enough to hold some out.
        files[f"streets/images/{n}.jpg"] = encode(picture(n))
        files[f"streets/masks/{n}.png"] = files["streets/masks/0.png"]
    files |= {name.replace("pets/", "pets/val/"): each for name, each in files.items() if "pets/" in name}
    files["pets/data.yaml"] = files.pop("pets/val/data.yaml") + "val: val/images\n"
    files["train.csv"] = files["validation.csv"] = "city,age,bought\nRome,30,yes\nLima,40,no\n"
    opinions = "".join(f"a good one {n},{['bad', 'good'][n % 2]}\n" for n in range(40))
    files["reviews.csv"] = files["more_reviews.csv"] = f"review,sentiment\n{opinions}"
    files["flats.csv"] = "rooms,area,price\n" + "".join(f"{n % 5},{n + 20.5},{n * 3}\n" for n in range(50))
    for n in range(6):
        with wave.open(clip := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, 16_000, 0, "NONE", ""))
            writer.writeframes(bytes(range(200)) * (10 + 3 * n))
        files[f"clips/{n}.wav"] = clip.getvalue()
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}{{ eos_token }}{% endfor %}"
    files["model/tokenizer.json"] = json.dumps(like_gpt2())
    files["model/tokenizer_config.json"] = json.dumps({"eos_token": END, "chat_template": template})
    for name in ("web", "books"):
        files[f"{name}.jsonl"] = "".join(
            json.dumps({"text": f"{name} " * n * 20}) + "\n" for n in range(1, 30)
        )
    files["new_photos/a.jpg"] = encode(picture(0))
    for name in ("train.en", "train.de", "val.en", "val.de"):
        files[name] = "".join(f"{name} has a line with the number {n * n}\n" for n in range(40))
    write_files(pathlib.Path(), files)


def write_record_files():
    """For a page that converts nothing into `data/` itself."""
    write_pictures("data/train-0", 12, classes=3)
    write_pictures("data/validation-0", 3, classes=3)
    write_records("data/pairs-0", [example(inputs=[5, 6, 1], targets=[7, 1])])
    write_records("ratings/0", [example(user=1, stars=4.0)])
    data = {f"{side}_data": {"input_path": f"data/{side}-0", "global_batch_size": 2} for side in SIDES}
    config = json.dumps({"task": data | {"model": {"backbone": {"resnet": {"model_id": 10}}}}})
    write_files(pathlib.Path(), {"corpus/a.txt": "A line.\n", "my_resnet.yaml": config})


def write_files_for(page_text):
    write_raw_files()
    if "--output=data/" not in page_text:
        write_record_files()


class Counter(orbit.StandardTrainer):
    def __init__(self, step):
        super().__init__(tf.data.Dataset.range(1))
        self.step = step

    def train_step(self, iterator):
        next(iterator)
        self.step.assign_add(1)


class Idle(base_task.Task):
    def build_model(self):
        return tf_keras.Model()

    def build_inputs(self, params, input_context=None):
        return oi.garden.InputReader(params).read(input_context)

    def train_step(self, *_, **__):
        return {self.loss: 0.0}

    validation_step = train_step


def _model(library):
    class Brief(library.Sequential):
        def fit(self, *arguments, **options):
            return super().fit(*arguments, **options | {"epochs": 1, "verbose": 0})

    layers = [library.layers.GlobalAveragePooling2D(), library.layers.Dense(3, "softmax")]
    model = Brief([library.Input([None, None, 3]), *layers])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def _images(mode):
    return oi.InputFn("data/train-*", "classification", mode, 4, params={"output_size": 8})


def _experiment():
    data = {"input_path": "data/train-0", "global_batch_size": 4}
    params = config_definitions.ExperimentConfig(trainer=adam_trainer(1, 0.1, steps_per_loop=1))
    params.task.override(
        {"train_data": data | {"is_training": True}, "validation_data": data | {"is_training": False}}
    )
    params.task.validation_data.input_path = "data/validation-0"
    params.trainer.optimizer_config.learning_rate.cosine.decay_steps = 1
    return params


class Variables(dict):
    """A page's globals. One that it uses without defining it is made then, and noted in `given`."""

    def __init__(self, text):
        modules = {"oi": oi, "tf": tf, "orbit": orbit, "train_lib": train_lib, "train_utils": train_utils}
        super().__init__(modules, steps=1, manager=None, model_dir="run")
        self.given = {}
        # Keras 3 takes the dataset, and only tf_keras the function.
        fitted = set(re.findall(r"fit\(\s*train([(,])", text))
        self._keras = keras if fitted == {"("} else tf_keras

    def __missing__(self, name):
        make = {
            "model": lambda: _model(self._keras),
            "build_model": lambda: lambda: _model(self._keras),
            "train": lambda: _images("train"),
            "test": lambda: _images("eval"),
            "strategy": tf.distribute.get_strategy,
            "step": lambda: tf.Variable(0, dtype=tf.int64),
            "trainer": lambda: Counter(self["step"]),
            "params": _experiment,
            "task": lambda: Idle(self["params"].task),
        }[name]
        self[name] = self.given[name] = make()
        return self[name]
