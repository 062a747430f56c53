"""Turns a service that is absent into an error. TensorFlow's client would wait for ever."""

import contextlib
import queue
import time

import grpc
from google.protobuf import empty_pb2, unknown_fields, wrappers_pb2

from official_inputs.errors import counted

_LIST_WORKERS = "/tensorflow.data.DispatcherService/GetWorkers"
_LIST_TASKS = "/tensorflow.data.WorkerService/GetWorkerTasks"
_PAUSE_SECONDS = 0.2
# A server that is just starting is noticed within a second, where gRPC would back off for minutes.
_CHANNEL_OPTIONS = [("grpc.max_reconnect_backoff_ms", 1000)]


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
