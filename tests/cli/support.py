"""Running the command."""

import logging
import os
import subprocess
import sys
from unittest import mock

from official_inputs.cli.main import run

COMMAND = [sys.executable, "-m", "official_inputs"]
# For a step or two of a large model, tracing takes far longer than running.
EAGER = "trainer.train_tf_function=false,trainer.train_tf_while_loop=false,trainer.eval_tf_function=false"


def run_here(capsys, *arguments):
    """In this process, which spares importing TensorFlow. Returns the status, the output and the errors."""
    with mock.patch.multiple(logging.getLogger("official_inputs"), handlers=[], propagate=True):
        status = run(list(arguments))
    return status, *capsys.readouterr()


def start_process(*arguments):
    """A fresh interpreter, with TensorFlow's logs as a user has them. Its pipes hold only a short output."""
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    pipe = subprocess.PIPE
    return subprocess.Popen([*COMMAND, *arguments], stdout=pipe, stderr=pipe, text=True, env=environment)
