"""Notices uses of an `InputFn` that can't work, and says what to write instead."""

import inspect
from collections.abc import Iterator

import tensorflow as tf


def _calling_modules() -> Iterator[str]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame.f_globals.get("__name__", "")
        frame = frame.f_back


def refuse_parameter_server() -> None:
    """That strategy traces the function once, as pipeline 0 of 1, and not always inside its scope."""
    tracers = ("distribute.parameter_server_strategy_v2", "distribute.coordinator.values")
    in_scope = isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)
    if in_scope or any(module.endswith(tracers) for module in _calling_modules()):
        raise ValueError(
            "ParameterServerStrategy doesn't tell an input function which worker it is on, so every worker "
            "would get the same batches. Use tf.distribute.MultiWorkerMirroredStrategy."
        )


def refuse_keras_3() -> None:
    """Keras 3 touches input that it doesn't know only to put it into an error message."""
    if any(module.startswith("keras.src.trainers.data_adapters") for module in _calling_modules()):
        raise ValueError(
            "Keras 3 (which is also tf.keras) takes a dataset, not an InputFn. Write model.fit(fn(), "
            "steps_per_epoch=fn.steps_per_epoch), or under a strategy, strategy.distribute_datasets_from_"
            "function(fn) in place of fn(). Or `import tf_keras`, which takes an InputFn as it is."
        )
