"""Real processes that start at once: each is forked from one that has imported TensorFlow, and no more."""

import functools
import multiprocessing
import os
import runpy
import sys
import tempfile

import tensorflow.compat.v2 as tf  # The module that tf_keras looks its functions up in.
from tensorflow.core.config import flags
from tensorflow.python.framework import ops

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.uncollected", "tensorflow", "tf_keras"])
_TIMEOUT = 300


def trace_quickly():
    """Turns off Grappler, and other work that changes no result. Call it before any op runs."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.disable_traceback_filtering()
    # TensorFlow has no public switch for the stack that it records with every op.
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)
    # This pass looks for XLA's clusters in all that a function calls, again for each function around it.
    flags.config().enable_skip_encapsulation_for_non_tpu_graphs.reset(True)
    # tf_keras has AutoGraph rewrite each class of layer, which takes seconds, and ours need none of it.
    unconverted = tf.autograph.experimental.do_not_convert
    tf.__internal__.autograph.tf_convert = lambda call, *_, **__: unconverted(call)


class Process:
    """Takes what `python` does: a script, `-m MODULE` or `-c CODE`, and its arguments. Acts like `Popen`."""

    def __init__(self, *arguments, env=None, grappler=True):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        # A file, which never fills up while nobody reads it.
        self.stderr = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        settings = list(map(str, arguments)), {**os.environ, **(env or {})}, writer, self.stderr.name
        self._process = _CONTEXT.Process(target=_main, args=(*settings, grappler), daemon=True)
        with reader, writer:
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.kill, self.pid = self._process.kill, self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=_TIMEOUT):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def output(self):
        """What it printed, which has to fit into a pipe, once it has ended well."""
        status = self.wait()
        self.kill()
        assert status == 0, self.stderr.read()[-5000:]
        return self.stdout.read()


def _main(arguments, environment, output, errors, grappler):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(output.fileno(), sys.stdout.fileno())
    os.dup2(os.open(errors, os.O_WRONLY), sys.stderr.fileno())
    if not grappler:
        trace_quickly()
    sys.argv = arguments[arguments[0] in ("-m", "-c") :]
    if arguments[0] == "-c":
        exec(arguments[1], {"__name__": "__main__"})
    elif arguments[0] == "-m":
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")
