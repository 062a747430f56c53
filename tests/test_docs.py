"""Runs the manual's examples, page by page and in order, on a little made-up data.

Training is cut short: `fit` takes one epoch, and `train` stops at the experiment's first batch. Other tests
train. A block that needs a network, a cluster or an installation follows a comment `<!-- not run: WHY -->`.
"""

import functools
import json
import pathlib
import re
import shlex
import subprocess

import numpy as np
import orbit
import pytest
import tensorflow as tf
import tf_keras
from official.core import base_task, config_definitions, train_lib, train_utils

import official_inputs as oi
from official_inputs.garden import running
from official_inputs.garden.configuration import task_of
from official_inputs.garden.experiments.small import adam_trainer
from official_inputs.garden.params_file import write_params
from tests.cli.support import run_here
from tests.convert.support import image_sets_of_the_manual, write_files
from tests.support import encode, example, picture, write_pictures, write_records

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\s*)?^```(python|sh|shell)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks_of(page):
    return [(kind, code) for is_excused, kind, code in BLOCK.findall(page.read_text()) if not is_excused]


def write(path, content):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def records():
    write_pictures("data/train-0", 12, classes=3)
    write_pictures("data/validation-0", 3, classes=3)
    write_records("data/pairs-0", [example(inputs=[5, 6, 1], targets=[7, 1])])
    write_records("ratings/0", [example(user=1, stars=4.0)])
    write("corpus/a.txt", "A line.\n")
    write("my_resnet.yaml", "task: {train_data: {input_path: data/train-0, global_batch_size: 2}}")


def raw_files():
    write_files(pathlib.Path(), image_sets_of_the_manual())
    for n in range(12):
        for folder in ("photos", "more_photos"):
            write(f"{folder}/class {n % 2}/{n}.jpg", encode(picture(n)))
    for folder in ("images", "new_photos"):
        write(f"{folder}/a.jpg", encode(picture(0)))
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}
    image = {"id": 1, "file_name": "a.jpg", "height": 48, "width": 64}
    write(
        "instances.json",
        json.dumps({"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "a"}]}),
    )
    for name in ("train.en", "train.de", "val.en", "val.de"):
        write(name, "".join(f"{name} has a line with the number {n * n}\n" for n in range(40)))
    write(
        "train.txt",
        "".join("\t".join(map(str, [n % 2, *range(n, n + 13), *"ab" * 13])) + "\n" for n in range(50)),
    )


class Brief(tf_keras.Sequential):
    def fit(self, *arguments, **options):
        return super().fit(*arguments, **options | {"epochs": 1, "verbose": 0})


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


def names_that_examples_take_for_granted():
    model = Brief([tf_keras.layers.GlobalAveragePooling2D(), tf_keras.layers.Dense(3, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    train = oi.InputFn("data/train-*", "classification", "train", 4, params={"output_size": 8})
    data = {"input_path": "data/train-0", "global_batch_size": 4}
    params = config_definitions.ExperimentConfig(trainer=adam_trainer(1, 0.1, steps_per_loop=1))
    params.task.override(
        {"train_data": data | {"is_training": True}, "validation_data": data | {"is_training": False}}
    )
    params.trainer.optimizer_config.learning_rate.cosine.decay_steps = 1
    step = tf.Variable(0, dtype=tf.int64)
    return {
        **{
            "model": model,
            "train": train,
            "test": train.replace(mode="eval"),
            "strategy": tf.distribute.get_strategy(),
        },
        **{"orbit": orbit, "step": step, "steps": 1, "trainer": Counter(step), "manager": None},
        **{
            "train_lib": train_lib,
            "train_utils": train_utils,
            "params": params,
            "task": Idle(params.task),
            "model_dir": "run",
        },
    }


def check_batch(batch, rows):
    """Each of its tensors has `rows` rows of finite values, and not all of them are zeros."""
    columns = tf.nest.flatten(batch)
    assert {len(column) for column in columns} == {rows}
    numbers = [tf.strings.length(column) if column.dtype == tf.string else column for column in columns]
    values = np.concatenate([np.ravel(tf.cast(column, tf.float64)) for column in numbers])
    assert np.isfinite(values).all()
    assert values.any()


def first_batch(config, mode, model_dir, *, verbose, on_start, keeps_model):
    if hasattr(config, "prepare"):
        config.prepare(model_dir)
    task, data = task_of(config, model_dir), config.task.train_data
    check_batch(next(iter(task.build_inputs(data))), task.input_fn(data).global_batch_size)
    if keeps_model:
        write_params(config, model_dir)
        on_start(task)
        tf.train.CheckpointManager(tf.train.Checkpoint(model=task.build_model()), model_dir, 1).save()
    return {}


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    predicts = any("official-inputs predict" in code for _, code in blocks_of(page))
    monkeypatch.setattr(running, "run", functools.partial(first_batch, keeps_model=predicts))
    names = {"oi": oi, "tf": tf}
    raw_files()
    if "--output=data/" not in page.read_text():
        records()
        names |= names_that_examples_take_for_granted()
    for number, (kind, code) in enumerate(blocks_of(page)):
        if kind == "python":
            write(path := tmp_path / f"example_{number}.py", code)  # AutoGraph reads the source.
            before = dict(names)
            exec(compile(code, path, "exec"), names)
            for name, value in names.items():
                if isinstance(value, oi.InputFn) and value is not before.get(name) and "fit(" not in code:
                    rows = 4 if value.mode == "train" else min(4, value.num_examples)
                    check_batch(next(iter(value.replace(global_batch_size=4)())), rows)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "official-inputs":
                status, _, errors = run_here(capsys, *arguments)
                assert status == 0, errors
            else:
                subprocess.run(line, shell=True, check=True)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_every_page_is_listed():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
