"""Runs the manual's examples, page by page and in order, on a little made-up data.

Training is cut short: `fit` takes one epoch, and `train` stops at the experiment's first batch. Other tests
train. A block that needs a network, a cluster or an installation follows a comment `<!-- not run: WHY -->`.
A command that is meant to fail ends in `# fails`, and Python may raise the error that the page shows.
"""

import contextlib
import functools
import io
import pathlib
import re
import shlex
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.garden import running
from official_inputs.garden.configuration import task_of
from official_inputs.garden.params_file import write_params
from tests.cli.support import run_here
from tests.docs import made_up
from tests.docs.pages import PAGES, TUTORIAL, Block, examples_of


def check_batch(batch, rows):
    """Each of its tensors has `rows` rows of finite values, and not all of them are zeros."""
    columns = list(map(tf.convert_to_tensor, tf.nest.flatten(batch)))
    assert {len(column) for column in columns} == {rows}
    numbers = [tf.strings.length(column) if column.dtype == tf.string else column for column in columns]
    values = np.concatenate([np.ravel(tf.cast(column, tf.float64)) for column in numbers])
    assert np.isfinite(values).all()
    assert values.any()


def check_first_batch(fn, taken=None):
    """Tracing is the dear part, so a batch that the example has `taken` itself will do."""
    if taken is None:
        fn = fn.replace(global_batch_size=4)
        taken = next(iter(fn()))
    size = fn.global_batch_size
    check_batch(taken, size if fn.mode == "train" else min(size, fn.num_examples))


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


def run_python(block, path, variables):
    def noting_next(*arguments):
        taken.append(next(*arguments))
        return taken[-1]

    path.write_text(block.code)  # AutoGraph reads the source.
    before, taken = dict(variables), []
    variables["next"] = noting_next
    try:
        exec(compile(block.code, path, "exec"), variables)
    except Exception as error:
        if type(error).__name__ not in (block.printed or ""):
            raise
        print(f"{type(error).__name__}: {error}")
        return
    if "fit(" in block.code:
        return
    takers = re.findall(r"(?:next\(iter\((?=\w+\(\)\))|Loader\()(\w+)", block.code)
    batches = dict(zip(takers[:1], taken, strict=False))
    for name, value in variables.items():
        if isinstance(value, oi.InputFn) and value not in (before.get(name), variables.given.get(name)):
            check_first_batch(value, batches.get(name))


def run_shell(block, output, capsys):
    for line in block.lines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "official-inputs":
            with contextlib.redirect_stderr(output):
                status, *_ = run_here(capsys, *arguments)
            assert bool(status) == ("# fails" in line), output.getvalue()
        else:
            output.write(subprocess.check_output(line, shell=True, stderr=subprocess.STDOUT, text=True))


@pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and examples_of(page)], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks, variables = examples_of(page), made_up.Variables(page.read_text())
    predicts = any(re.search("official-inputs predict|--format=model", block.code) for block in blocks)
    monkeypatch.setattr(running, "run", functools.partial(first_batch, keeps_model=predicts))
    made_up.write_raw_files()
    if "--output=data/" not in page.read_text():
        made_up.write_record_files()
    for number, block in enumerate(blocks):
        with contextlib.redirect_stdout(output := io.StringIO()):
            if block.language == "python":
                run_python(block, pathlib.Path(f"example_{number}.py").absolute(), variables)
            else:
                run_shell(block, output, capsys)
        block.check_output(output.getvalue())


@pytest.mark.parametrize(
    ("printed", "is_right"),
    [
        ("2 classes", True),
        ("Found  12 images\n2 classes", True),
        ("...\nFound ... images\n2 classes\n...", True),
        ("Found ... images\n...\n2 classes", True),
        ("Found 1...", True),
        ("Found 1", False),
        ("3 classes", False),
        ("2 classes\nFound 12 images", False),
    ],
)
def test_what_counts_as_printed(printed, is_right):
    with contextlib.nullcontext() if is_right else pytest.raises(AssertionError):
        Block("sh", "", printed, is_excused=False).check_output("Found 12 images\n\n2 classes\n")
