"""Notices uses of an `InputFn` that can't work, and says what to write instead."""

import contextlib
import functools
import inspect
from collections.abc import Iterator

import tensorflow as tf

from official_inputs.cluster import Place, current_place
from official_inputs.errors import warn
from official_inputs.settings import Settings


def _calling_modules() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame.f_globals.get("__name__", "")
        frame = frame.f_back


def under_parameter_server() -> bool:
    """That strategy traces the function once, as pipeline 0 of 1, and not always inside its scope."""
    tracers = ("distribute.parameter_server_strategy_v2", "distribute.coordinator.values")
    in_scope = isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)
    return in_scope or any(module.endswith(tracers) for module in _calling_modules())


def refuse_parameter_server(other_way: str = "") -> None:
    if under_parameter_server():
        raise ValueError(
            "ParameterServerStrategy doesn't tell an input function which worker it is on, so every worker "
            f"would get the same batches. Use tf.distribute.MultiWorkerMirroredStrategy{other_way}."
        )


def check_for_parameter_server(settings: Settings, *, starts_late: bool) -> None:
    if not settings.training:
        raise ValueError(
            "ParameterServerStrategy gives each step to whichever worker is free, so an evaluation can't "
            "count each example once. Evaluate the checkpoints in a process of their own."
        )
    if not settings.service:
        refuse_parameter_server(", or let the workers share a stream with service=oi.Service(address)")
    elif settings.service.coordinated:
        raise ValueError(
            "coordinated=True is for replicas that run in step, and ParameterServerStrategy's don't. "
            "Leave it out."
        )
    if starts_late:
        raise ValueError(
            "BackupAndResume can't set the step on ParameterServerStrategy's workers. Use Keras's "
            "BackupAndRestore and a job_name: the dispatcher keeps the stream's place."
        )


def refuse_keras_3() -> None:
    """Keras 3 touches input that it doesn't know only to put it into an error message."""
    if any(module.startswith("keras.src.trainers.data_adapters") for module in _calling_modules()):
        raise ValueError(
            "Keras 3 (which is also tf.keras) takes a dataset, not an InputFn. Write model.fit(fn(), "
            "steps_per_epoch=fn.steps_per_epoch), or under a strategy, strategy.distribute_datasets_from_"
            "function(fn) in place of fn(). Or `import tf_keras`, which takes an InputFn as it is."
        )


def warn_if_every_process_gets_everything(context: tf.distribute.InputContext | None) -> None:
    """Under Horovod or MPI, Keras passes a context of one pipeline, which is as bad as none."""
    if getattr(context, "num_input_pipelines", 1) == 1:
        with contextlib.suppress(ValueError):  # Variables that only look like a launcher's.
            _warn_once(current_place())


@functools.cache
def _warn_once(place: Place) -> None:
    if place.size > 1:
        warn(
            f"This is one of {place.size} processes ({place.launcher}), but the InputFn was called as the "
            "only pipeline, so each of them gets every example. To share them out, use the dataset "
            "fn(oi.cluster.input_context())."
        )
