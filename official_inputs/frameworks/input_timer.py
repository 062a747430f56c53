"""`InputTimer`: how long `fit` waits for its input, in both Keras packages."""

import concurrent.futures
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from official_inputs import cluster
from official_inputs.compat.bases import inherit_once_imported
from official_inputs.compat.keras import wrap_batches_of_calling_fit
from official_inputs.frameworks.waiting import UNCOUNTED_STEPS, FetchClock, WaitMeter
from official_inputs.input_fn import InputFn, datasets_of

_SECONDS_BETWEEN_READINGS = 1.0


class _TimerBase(keras.callbacks.Callback):
    """Gives the hooks that do nothing. tf_keras's class also serves Keras 3, but not the other way round."""


inherit_once_imported(_TimerBase, "tf_keras.callbacks.Callback")


class InputTimer(_TimerBase):
    """Measures how much of its time `fit` waits for training batches, and says once what would help.

    It works with tf_keras, and with Keras 3 on TensorFlow, JAX and PyTorch. Each epoch's share goes into its
    logs as `input_wait`, so `History` has it, and so do the callbacks after this one. Once the wait passes a
    fifth, [a log line](docs/guides/make-it-faster.md#is-input-my-bottleneck) names the stage that limits.

    The first two steps, which compile, don't count. Nor do validation and the time between epochs.

    Args:
        fn: The training `InputFn`. Stages that you add to its dataset count as input too.

    Raises:
        ValueError: `fit` runs under `ParameterServerStrategy`, whose workers fetch by themselves.
    """

    def __init__(self, fn: InputFn) -> None:
        if not isinstance(fn, InputFn):
            raise ValueError(f"InputTimer takes the training InputFn itself, not {fn!r}.")
        super().__init__()
        self._fn, self._meter = fn, WaitMeter(fn)

    def stats(self) -> dict[str, Any]:
        """The figures of the last `fit`, or of the running one, with the keys of `Loader.stats`."""
        return self._meter.stats()

    def on_train_begin(self, logs: Any = None) -> None:
        if cluster.under_parameter_server():
            raise ValueError(
                "InputTimer can't see how long ParameterServerStrategy's workers wait. Remove it, and run "
                "`official-inputs bench` on a worker."
            )
        model = self.model
        contexts = filter(None, datasets_of(self._fn).values())
        self._meter = WaitMeter(self._fn, max((each.num_input_pipelines for each in contexts), default=1))
        is_tf_keras = isinstance(model, getattr(sys.modules.get("tf_keras"), "Model", ()))
        steps_type = _TensorFlowSteps if is_tf_keras else _STEPS_OF_BACKEND[keras.backend.backend()]
        self._steps = model.train_function = steps_type(model, self._meter)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._before_epoch = self.stats()
        self._steps.resume()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._steps.read_clock()
        now = self.stats()
        seconds, waited = (now[key] - self._before_epoch[key] for key in ("seconds", "wait_seconds"))
        if logs is not None:
            logs["input_wait"] = waited / seconds if seconds else 0.0

    def on_train_end(self, logs: Any = None) -> None:
        self.model.train_function = self._steps.original


class _TimedSteps:
    """Stands in for a model's `train_function`. Hooks for each batch would make Keras wait for each step."""

    def __init__(self, model: Any, meter: WaitMeter) -> None:
        function = model.train_function
        # A `fit` that raised has left its stand-in there.
        self.original: Callable[..., Any] = (
            function.original if isinstance(function, _TimedSteps) else function
        )
        self._meter, self._clock, self._uncounted = meter, FetchClock(), UNCOUNTED_STEPS
        self.resume()

    def __call__(self, *arguments: Any) -> Any:
        result = self._run(*arguments)
        self._last_end = time.perf_counter()
        if self._uncounted:
            self._uncounted -= 1
            self._clock.take()
            self.resume()
        elif self._last_end - self._start >= _SECONDS_BETWEEN_READINGS:
            self.read_clock()
        return result

    def _run(self, *arguments: Any) -> Any:
        return self.original(*arguments)

    def resume(self) -> None:
        """Counts time from now on."""
        self._start = self._last_end = time.perf_counter()

    def read_clock(self) -> None:
        """Gives the meter the steps since the last reading."""
        steps, waited = self._clock.take()
        seconds = self._last_end - self._start
        if seconds:
            self._meter.add(steps, seconds, min(waited, seconds))
        self.resume()


class _TimedFields(NamedTuple):
    iterator: Any
    steps: "_TensorFlowSteps"


class _TimedIterator(_TimedFields, tf.distribute.DistributedIterator):
    """Keras takes it for an iterator. `tf.function` takes it for a tuple, so one trace serves all epochs."""

    def __next__(self) -> Any:
        return self.steps.timed(lambda: next(self.iterator))

    def get_next_as_optional(self) -> Any:
        return self.steps.timed(self.iterator.get_next_as_optional)


class _TensorFlowSteps(_TimedSteps):
    """The step fetches its own batch, often inside its graph."""

    def __init__(self, model: Any, meter: WaitMeter) -> None:
        super().__init__(model, meter)
        self._optimizer = model.optimizer

    def _run(self, *arguments: Any) -> Any:
        return self.original(_TimedIterator(arguments[0], self))

    def timed(self, fetch: Callable[[], Any]) -> Any:
        return self._clock.timed(fetch, after=self._optimizer and (lambda: self._optimizer.iterations))


class _TorchSteps(_TimedSteps):
    """`fit` fetches each batch in Python."""

    def __init__(self, model: Any, meter: WaitMeter) -> None:
        super().__init__(model, meter)
        self._steps_per_call = model.steps_per_execution  # One fetch may bring the batches of them all.
        wrap_batches_of_calling_fit(self._timed)

    def _run(self, *arguments: Any) -> Any:
        self._clock.add(self._steps_per_call, 0.0)
        return self.original(*arguments)

    def _timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        start = time.perf_counter()
        for batch in batches:
            self._clock.add(0, self._wait_since(start))
            yield batch
            start = time.perf_counter()

    def _wait_since(self, start: float) -> float:
        return time.perf_counter() - start


class _JaxSteps(_TorchSteps):
    """A step runs on after its call has returned, so a fetch is a wait only from when that has ended."""

    def __init__(self, model: Any, meter: WaitMeter) -> None:
        super().__init__(model, meter)
        self._watcher = concurrent.futures.ThreadPoolExecutor(1)
        self._step_end = self._watcher.submit(time.perf_counter)

    def _run(self, *arguments: Any) -> Any:
        logs, state = super()._run(*arguments)
        self._step_end = self._watcher.submit(_time_when_ready, logs)
        return logs, state

    def _wait_since(self, start: float) -> float:
        return super()._wait_since(max(start, self._step_end.result())) if self._step_end.done() else 0.0


def _time_when_ready(arrays: Any) -> float:
    import jax

    jax.block_until_ready(arrays)
    return time.perf_counter()


_STEPS_OF_BACKEND: dict[str, type[_TimedSteps]] = {
    "tensorflow": _TensorFlowSteps,
    "torch": _TorchSteps,
    "jax": _JaxSteps,
}
