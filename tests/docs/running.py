"""Runs a page's blocks in this process, for today's manual and for those of the releases."""

import contextlib
import io
import pathlib
import re
import shlex
import subprocess
import zlib

import numpy as np
import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import is_changing
from tests.cli.support import run_here
from tests.docs import made_up
from tests.docs.pages import examples_of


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
    if is_changing(fn):  # Its own batch size is that after the last change.
        taken = next(iter(fn.replace(start_step=10**6)()))
    elif taken is None:
        fn = fn.replace(global_batch_size=4)
        taken = next(iter(fn()))
    size = fn.global_batch_size
    check_batch(taken, size if fn.num_steps is None else min(size, fn.num_examples))


def run_python(block, variables):
    """Also checks the first batch of each `InputFn` that the block makes."""

    def noting_next(*arguments):
        taken.append(next(*arguments))
        return taken[-1]

    path = pathlib.Path(f"example_{zlib.crc32(block.code.encode())}.py").absolute()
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


def run_command(line, output, capsys):
    program, *arguments = shlex.split(line, comments=True)
    if program == "official-inputs":
        with contextlib.redirect_stderr(output):
            status, *_ = run_here(capsys, *arguments)
        assert bool(status) == ("# fails" in line), f"{line}\n{output.getvalue()}"
    else:
        output.write(subprocess.check_output(line, shell=True, stderr=subprocess.STDOUT, text=True))


def run_block(block, variables, capsys):
    """Returns what it printed."""
    with contextlib.redirect_stdout(output := io.StringIO()):
        if block.file:
            pathlib.Path(block.file).write_text(block.code)
        elif block.language == "python":
            run_python(block, variables)
        else:
            for line in block.lines():
                run_command(line, output, capsys)
    return output.getvalue()


def run_page(page, capsys):
    """In the working folder, where it first writes the files that the page takes for granted."""
    made_up.write_files_for(page.read_text())
    variables = made_up.Variables(page.read_text())
    for block in examples_of(page):
        block.check_output(run_block(block, variables, capsys))
