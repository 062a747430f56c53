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


def run_process(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, env=environment, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done
