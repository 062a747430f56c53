"""Measures how long a loop waits for its input, and says once what would help."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from official_inputs.compat.tensorflow import ANONYMOUS_RESOURCE, has_remote_workers
from official_inputs.frameworks import bottleneck
from official_inputs.input_fn import InputFn, dataset_from, pipeline_of, unchanging

Batch = TypeVar("Batch")

_LOG = logging.getLogger(__name__)

# The first fetch traces the pipeline, and the second ends the first step, which compiles the model.
UNCOUNTED_STEPS = 2
_TOO_MUCH = 0.2
# Less than this much of a run says little about the rest.
_MIN_SECONDS, _MIN_STEPS = 5.0, 10
_PROBE_SECONDS = 0.2  # For each stage.
_UNTIMED = "`official-inputs bench`, on a machine that reads the data, says which stage limits it."


class WaitMeter:
    """Adds up a loop's time and the part of it spent waiting, and logs advice once if that passes a fifth.

    Args:
        fn: The input that the loop waits for.
        hosts: How many processes share each of its global batches.
    """

    def __init__(self, fn: InputFn, hosts: int = 1) -> None:
        self._fn, self._hosts = fn, hosts
        self._steps, self._seconds, self._waited = 0, 0.0, 0.0
        self._uncounted, self._last_arrival = UNCOUNTED_STEPS, 0.0
        self._limit: str | None = None
        self._advice: str | None = None

    def timed(self, fetch: Callable[[], Batch]) -> Batch:
        """Returns `fetch()`, whose time counts as waiting. The time since the last fetch counts as work."""
        start = time.perf_counter()
        batch = fetch()
        now = time.perf_counter()
        if self._uncounted:
            self._uncounted -= 1
        else:
            self.add(1, now - self._last_arrival, now - start)
        self._last_arrival = time.perf_counter()
        return batch

    def restart(self) -> None:
        """Says that a loop begins anew, so that the break before it and its first step are not counted."""
        self._uncounted = UNCOUNTED_STEPS

    def add(self, steps: int, seconds: float, waited: float) -> None:
        """Counts `steps` that took `seconds`, of which they `waited` for input. Advising takes seconds."""
        self._steps += steps
        self._seconds += seconds
        self._waited += waited
        is_known = self._seconds >= _MIN_SECONDS and self._steps >= _MIN_STEPS
        if is_known and not self._advice and self._waited > _TOO_MUCH * self._seconds:
            self._limit, self._advice = _diagnose(self._fn, self._hosts, self._steps / self._seconds)
            share = f"{self._waited / self._seconds:.0%}"
            _LOG.warning("This loop has waited for its input %s of the time. %s", share, self._advice)

    def stats(self) -> dict[str, Any]:
        """The figures so far. `limit` and `advice` are None until the advice has been given."""
        return {
            "steps": self._steps,
            "seconds": self._seconds,
            "wait_seconds": self._waited,
            "wait_fraction": self._waited / self._seconds if self._steps else 0.0,
            "limit": self._limit,
            "advice": self._advice,
        }


def _diagnose(fn: InputFn, hosts: int, steps_per_second: float) -> tuple[str | None, str]:
    """The stage that limits `fn`, and the advice. It times a copy, so the loop's own batches stay."""
    if pipeline_of(fn).settings.service:
        return "service", "The limit is the service. Try more workers, or a faster network to them."
    if has_remote_workers():
        return None, _UNTIMED
    # The copy may meet a bad record before the run does. That is the run's to report, at its own step.
    with contextlib.suppress(ValueError, OSError, tf.errors.OpError):
        copy = _copy_to_time(fn, hosts)
        pipeline, whole = pipeline_of(copy), dataset_from(copy, 0, None)
        stages = bottleneck.stages_of(copy, pipeline.parser, whole, pipeline.rows_per_record)
        timings = [bottleneck.time_stage(stage, _PROBE_SECONDS) for stage in stages]
        limit = bottleneck.limiting_stage(timings)
        advice = bottleneck.advice(fn, limit, timings, whole.element_spec)
        if timings[-1].rate > 2 * steps_per_second * copy.global_batch_size:
            advice += (
                " By itself the input is more than twice as fast, so first look at any stages that you have "
                "added, and at what else uses the cores."
            )
        return limit, advice
    return None, _UNTIMED


def _copy_to_time(fn: InputFn, hosts: int) -> InputFn:
    fn = unchanging(fn)
    size = fn.global_batch_size // hosts
    # With another seed it reads records that the system hasn't just cached.
    changes: dict[str, Any] = {"global_batch_size": size, "seed": fn.seed ^ 1, "start_step": 0}
    settings = pipeline_of(fn).settings
    if settings.cache and not (settings.decoded and settings.native):  # One in memory is the copy's own.
        if fn.source._takes_limit:
            changes["num_examples"] = min(2 * size, fn.num_examples)
        else:
            changes["cache"] = False
    return fn.replace(**changes)


class FetchClock:
    """Adds up the time that fetches take, also inside a `tf.function`. Make it outside one."""

    def __init__(self) -> None:
        self._fetches, self._seconds = 0, 0.0
        # The same two, for graphs. It is a bare variable, since a strategy would mirror a `tf.Variable`.
        with tf.device("CPU:0"):
            self._in_graphs = tf.raw_ops.VarHandleOp(
                dtype=tf.float64, shape=[2], shared_name=ANONYMOUS_RESOURCE
            )
        self._clear_variable()

    @tf.autograph.experimental.do_not_convert
    def timed(self, fetch: Callable[[], Batch], after: Callable[[], Any] | None = None) -> Batch:
        """Returns `fetch()`, and counts its time.

        Args:
            fetch: Gets the next batch.
            after: Gives a variable that each step ends by changing. Without it, a graph of several steps may
                fetch beside the step before, whose time then counts too.
        """
        if tf.executing_eagerly():
            start = time.perf_counter()
            batch = fetch()
            self.add(1, time.perf_counter() - start)
            return batch
        with tf.control_dependencies([tf.convert_to_tensor(after())] if after else []), tf.device("CPU:0"):
            start = tf.timestamp()
        with tf.control_dependencies([start]):
            batch = fetch()
        tensors = [x for x in tf.nest.flatten(batch, expand_composites=True) if tf.is_tensor(x)]
        with tf.control_dependencies(tensors), tf.device("CPU:0"):
            both = tf.stack([tf.constant(1, tf.float64), tf.timestamp() - start])
            tf.raw_ops.AssignAddVariableOp(resource=self._in_graphs, value=both)
        return batch

    def add(self, fetches: int, seconds: float) -> None:
        """Counts what the caller has timed."""
        self._fetches += fetches
        self._seconds += seconds

    def take(self) -> tuple[int, float]:
        """How many fetches there were since the last call, and their seconds."""
        fetches, seconds = tf.raw_ops.ReadVariableOp(resource=self._in_graphs, dtype=tf.float64).numpy()
        taken = self._fetches + int(fetches), self._seconds + float(seconds)
        self._fetches, self._seconds = 0, 0.0
        self._clear_variable()
        return taken

    def _clear_variable(self) -> None:
        with tf.device("CPU:0"):
            tf.raw_ops.AssignVariableOp(resource=self._in_graphs, value=tf.zeros([2], tf.float64))
