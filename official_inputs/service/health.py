"""Turns a service that is absent or stalls into an error. TensorFlow's client would wait for ever."""

import contextlib
import queue
import time
from typing import Any

import grpc
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields, wrappers_pb2

from official_inputs.errors import counted
from official_inputs.ops.checks import rarely, require
from official_inputs.ops.datasets import ticks
from official_inputs.service import Service

_LIST_WORKERS = "/tensorflow.data.DispatcherService/GetWorkers"
_LIST_TASKS = "/tensorflow.data.WorkerService/GetWorkerTasks"
_PAUSE_SECONDS = 0.2
# A server that is just starting is noticed within a second, where gRPC would back off for minutes.
_CHANNEL_OPTIONS = [("grpc.max_reconnect_backoff_ms", 1000)]

_BATCH, _TICK, _END = range(3)
_LONGEST_TICK_SECONDS = 0.25
_NOT_WAITING = 0.0
_USED_UP = (
    "Warning: the tf.data service had no batch left for this trainer. If an earlier run used up the job, "
    "give this one a new job_name."
)


def registered_workers(address: str, timeout: float) -> list[str]:
    """The addresses of all workers that the dispatcher has ever had, once it answers."""
    try:
        with grpc.insecure_channel(address, _CHANNEL_OPTIONS) as channel:
            answer = channel.unary_unary(_LIST_WORKERS)(b"", timeout=timeout, wait_for_ready=True)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            raise ValueError(
                f"The server at {address} is no tf.data dispatcher. If it is a worker, give the address of "
                "its dispatcher."
            ) from None
        raise ValueError(
            f"No tf.data dispatcher answered at {address} within {timeout:g} s. Check the address, or start "
            "one with `official-inputs serve dispatcher`."
        ) from None
    # TensorFlow ships no classes for these messages. Each field is a worker, whose first is its address.
    workers = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(answer))
    return [wrappers_pb2.StringValue.FromString(worker.data).value for worker in workers]


def wait_for_a_worker(address: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    workers = registered_workers(address, timeout)
    while not _any_answers(workers, deadline - time.monotonic()):
        if deadline - time.monotonic() < 2 * _PAUSE_SECONDS:
            raise ValueError(_without_workers(address, workers, timeout))
        time.sleep(_PAUSE_SECONDS)
        with contextlib.suppress(ValueError):  # It has answered once, so the workers are what is missing.
            workers = registered_workers(address, deadline - time.monotonic())


def _any_answers(workers: list[str], timeout: float) -> bool:
    """Whether any worker answers. It asks all at once, since a dead one takes long to fail."""
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(grpc.insecure_channel(each, _CHANNEL_OPTIONS)) for each in workers]
        calls = [each.unary_unary(_LIST_TASKS).future(b"", timeout=timeout) for each in channels]
        ended: queue.SimpleQueue[grpc.Future] = queue.SimpleQueue()
        for call in calls:
            call.add_done_callback(ended.put)
        return any(ended.get().code() is grpc.StatusCode.OK for _ in calls)


def _without_workers(address: str, workers: list[str], timeout: float) -> str:
    start = f"`official-inputs serve worker --dispatcher={address}`"
    if not workers:
        return f"The dispatcher at {address} has no workers after {timeout:g} s. Start some with {start}."
    return (
        f"The dispatcher at {address} has no workers that answer within {timeout:g} s. It knows of "
        f"{counted(len(workers), 'worker')}, such as {workers[-1]}. Start one with {start}, and give it a "
        "--host by which this machine can reach it."
    )


def watched(batches: tf.data.Dataset, service: Service, length: int | None) -> tf.data.Dataset:
    """`batches`, or an error if they stall, or are fewer than `length`. It is all in the graph."""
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
    # A dispatcher ends a job only when every worker that it ever had is done, even a dead one.
    events = _with_ticks(batches if length is None else batches.take(length), tick).scan(start, note)
    given = events.filter(lambda kind, _: kind != _TICK).take_while(lambda kind, _: kind == _BATCH)
    return given.map(lambda _, batch: batch.get_value())


def _with_ticks(batches: tf.data.Dataset, seconds: float) -> tf.data.Dataset:
    """Pairs of a kind and an optional batch. Ticks keep coming while the batches are blocked."""

    def empty(kind: int, times: tf.data.Dataset) -> tf.data.Dataset:
        return times.map(lambda _: (kind, tf.experimental.Optional.empty(batches.element_spec)))

    # The pair keeps `map` from spreading a tuple over the parameters.
    full = batches.enumerate().map(lambda _, batch: (_BATCH, tf.experimental.Optional.from_value(batch)))
    end = empty(_END, tf.data.Dataset.range(1))
    both = tf.data.Dataset.from_tensor_slices([full.concatenate(end), empty(_TICK, ticks(seconds))])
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
