"""Turns a stream that stalls, or ends too soon, into an error. It is all in the graph, to run on any host."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops import testing

from official_inputs.ops.checks import rarely, require
from official_inputs.service.options import Service

_BATCH, _TICK, _END = range(3)
_LONGEST_TICK_SECONDS = 0.25
_NOT_WAITING = 0.0
_USED_UP = (
    "Warning: the tf.data service had no batch left for this trainer. If an earlier run used up the stream, "
    "give this one a new job_name."
)


def watched(batches: tf.data.Dataset, service: Service, length: int | None) -> tf.data.Dataset:
    """`batches`, of which there have to be `length` if that is given."""
    tick = min(service.timeout / 10, _LONGEST_TICK_SECONDS)
    # The wait is counted from its first tick and ends at a later one.
    patience = service.timeout - 2 * tick

    def note(state: tuple[tf.Tensor, tf.Tensor], event: tuple[tf.Tensor, Any]) -> tuple[Any, Any]:
        (count, waiting_since), (kind, batch) = state, event

        def without_a_batch() -> tuple[tf.Tensor, tf.Tensor]:
            now = tf.timestamp()
            since = tf.where(waiting_since == _NOT_WAITING, now, waiting_since)
            checked = tf.cond(
                kind == _END,
                lambda: _ended(count, service, length),
                lambda: require(count, now - since < patience, lambda: _stalled(count, service)),
            )
            return checked, since

        state = tf.cond(
            kind == _BATCH,
            lambda: (count + 1, tf.constant(_NOT_WAITING, tf.float64)),
            rarely(without_a_batch),
        )
        return state, (kind, batch)

    start = tf.constant(0, tf.int64), tf.constant(_NOT_WAITING, tf.float64)
    # A dispatcher ends a stream only when every worker that it ever had is done, even a dead one.
    events = _with_ticks(batches if length is None else batches.take(length), tick).scan(start, note)
    given = events.filter(lambda kind, _: kind != _TICK).take_while(lambda kind, _: kind == _BATCH)
    return given.map(lambda _, batch: batch.get_value())


def _with_ticks(batches: tf.data.Dataset, seconds: float) -> tf.data.Dataset:
    """Pairs of a kind and an optional batch. Ticks keep coming while the batches are blocked."""

    def empty(kind: int) -> tf.data.Dataset:
        return tf.data.Dataset.range(1).map(
            lambda _: (kind, tf.experimental.Optional.empty(batches.element_spec))
        )

    # The pair keeps `map` from spreading a tuple over the parameters.
    full = batches.enumerate().map(lambda _, batch: (_BATCH, tf.experimental.Optional.from_value(batch)))
    ticks = empty(_TICK).repeat().apply(testing.sleep(int(seconds * 1e6)))
    both = tf.data.Dataset.from_tensor_slices([full.concatenate(empty(_END)), ticks])
    return both.interleave(lambda each: each, cycle_length=2, num_parallel_calls=2, deterministic=False)


def _stalled(count: tf.Tensor, service: Service) -> list[str | tf.Tensor]:
    others = ", another trainer of the job has stopped or not begun" if service.coordinated else ""
    return [
        f"The tf.data service at {service.address} sent no batch for {service.timeout:g} s, after ",
        count,
        f" batches. A worker or the dispatcher is down{others}, or the work takes longer than that. "
        "See their logs, or raise the timeout of oi.Service.",
    ]


def _ended(count: tf.Tensor, service: Service, length: int | None) -> tf.Tensor:
    def warn() -> tf.Tensor:
        with tf.control_dependencies([tf.raw_ops.PrintV2(input=_USED_UP)]):
            return tf.identity(count)

    if length is None:
        return tf.cond(count == 0, warn, lambda: count)
    lost = f" of {length} batches. The others were lost with a worker that was restarted. Run it again."
    return require(
        count, count == length, lambda: [f"The tf.data service at {service.address} sent only ", count, lost]
    )
