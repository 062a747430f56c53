"""Calls into Python from a dataset's graph, which then runs only in this process."""

import atexit
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.compat.tensorflow import register_callback, stop_iterators

# TensorFlow's error in any other process shows the callback's name.
_NAME = (
    "[the {} of official_inputs, which runs only in the process that made the dataset. For the service of "
    "tf.data or a SavedModel, give InputFn native=False. {}]"
)

# TensorFlow's registry is weak, and `clear_session` would empty it under a live iterator.
_kept: list[Callable[..., Any]] = []
_running: set[int] = set()


def in_python(
    function: Callable[..., Any],
    arguments: Sequence[tf.Tensor],
    specs: Sequence[tf.TensorSpec],
    *,
    is_pure: bool = False,
) -> list[tf.Tensor]:
    """Calls a Python function from a graph.

    Args:
        function: It takes and returns NumPy arrays, and may run in several threads.
        arguments: What it gets.
        specs: The types and shapes of its results.
        is_pure: Whether those depend on the arguments alone, so that an unused call is left out.

    Returns:
        Its results.
    """
    if tf.executing_eagerly():
        results = function(*(argument.numpy() for argument in arguments))
        return [tf.constant(result, spec.dtype) for result, spec in zip(results, specs, strict=True)]

    def call(*arrays: Any) -> Any:
        _running.add(thread := threading.get_ident())
        try:
            return function(*arrays)
        finally:
            _running.discard(thread)

    if not _kept:
        atexit.register(_stop_before_exit, os.getpid())
    _kept.append(call)
    register_callback(name := _NAME.format(function.__name__.replace("_", " "), uuid.uuid4().hex), call)
    op = tf.raw_ops.PyFuncStateless if is_pure else tf.raw_ops.PyFunc
    results = op(input=arguments, token=name, Tout=[spec.dtype for spec in specs])
    for result, spec in zip(results, specs, strict=True):
        result.set_shape(spec.shape)
    return list(results)


def _stop_before_exit(process: int) -> None:
    """Python ends a thread that calls it while it shuts down, and an iterator would wait for it for ever."""
    if os.getpid() != process:  # After a fork there are no such threads, and an op would hang.
        return
    stop_iterators()
    deadline = time.monotonic() + 10
    while _running and time.monotonic() < deadline:  # Another thread may be in the middle of a `next`.
        time.sleep(0.01)
