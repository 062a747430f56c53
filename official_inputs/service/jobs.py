"""A trainer's side: which job of the service it reads, and how."""

import collections
import hashlib
import json
import os
import uuid
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops import data_service_ops

from official_inputs.ops.graphs import calls_python
from official_inputs.order.hosts import Host
from official_inputs.pipeline import Pipeline
from official_inputs.service.health import wait_for_a_worker
from official_inputs.service.splits import shared_work
from official_inputs.service.watchdog import watched

# A coordinated job can't be joined twice. Hosts that run in step count their datasets alike.
_times_joined: collections.Counter[tuple[str, Host]] = collections.Counter()


class Job:
    """What `host` reads from the service.

    Attributes:
        is_shared: Whether other trainers may take from the same stream, so that its length is unknown.
    """

    def __init__(self, pipeline: Pipeline, host: Host, *, is_copied: bool) -> None:
        """With `is_copied`, one dataset stands for many trainers, as under `ParameterServerStrategy`."""
        settings = pipeline.settings
        assert settings.service
        self._pipeline, self._host, self._service = pipeline, host, settings.service
        self._name = self._service.job_name if settings.training else None
        if host.count > 1 and not pipeline.feed.is_endless:
            self._name = None  # Hosts that run in step need as many batches, so each gets its own share.
        if (is_copied and not self._name) or (self._service.coordinated and host.count == 1):
            self._name = uuid.uuid4().hex  # All who read are here, so no earlier run can be in the way.
        self.is_shared = self._name is not None
        wait_for_a_worker(self._service.address, self._service.timeout)
        self._work = shared_work(pipeline, Host(0, 1, host.replicas) if self.is_shared else host)

    def batches(self, start_step: tf.Tensor, length: int | None) -> tf.data.Dataset:
        """Hands the pipeline to the dispatcher. The job starts with the first iterator."""
        service, host, work = self._service, self._host, self._work(start_step)
        _refuse_python(work)
        spec, address = work.element_spec, f"grpc://{service.address}"
        dataset_id = tf.data.experimental.service.register_dataset(address, work)
        name = self._full_name(spec, start_step)

        def read(**consumer: Any) -> tf.data.Dataset:
            # The public function joins only datasets that were registered under one id, fixed when tracing.
            return data_service_ops._from_dataset_id(
                tf.data.experimental.service.ShardingPolicy.DYNAMIC,
                address,
                dataset_id,
                spec,
                job_name=name,
                **consumer,
            )

        if not service.coordinated:
            return watched(read(), service, length)
        count = host.local_replicas
        consumers = [
            read(consumer_index=host.index * count + replica, num_consumers=host.replicas)
            for replica in range(count)
        ]
        # A worker answers only once all consumers have asked, so they have to ask at the same time.
        in_turn = tf.data.Dataset.from_tensor_slices(consumers).interleave(
            lambda each: each, cycle_length=count, num_parallel_calls=count, deterministic=True
        )
        return watched(in_turn, service, length)

    def _full_name(self, spec: Any, start_step: tf.Tensor) -> tf.Tensor | None:
        """The dispatcher goes by the name alone, and would give one input's batches to another's trainer."""
        if self._name is None:
            return None
        name = f"{self._name}/{_digest(self._pipeline, self._host.replicas, spec)}"
        if self._service.coordinated:
            _times_joined[name, self._host] += 1
            name += f"/coordinated-{_times_joined[name, self._host]}"
        return tf.strings.join([name, "/step-", tf.as_string(start_step)])


def _digest(pipeline: Pipeline, replicas: int, spec: Any) -> str:
    """The same in every process that makes the same input. A parser's code is not in it."""
    settings = pipeline.settings
    facts = [
        pipeline.facts(),
        [settings.seed, settings.order_seed, settings.global_batch_size, replicas, settings.epoch_count],
        [settings.remainder, settings.on_error, settings.parser, dict(settings.params or {})],
        list(map(str, tf.nest.flatten(spec))),
    ]
    text = json.dumps(facts, sort_keys=True, default=_described)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _described(value: Any) -> str:
    """Not `repr`, which may hold an address in memory."""
    return str(value) if isinstance(value, os.PathLike) else getattr(value, "__name__", type(value).__name__)


def _refuse_python(dataset: tf.data.Dataset) -> None:
    for function in dataset._functions():
        if calls_python(function.function.graph.as_graph_def()):
            raise ValueError(
                "The input calls Python (tf.py_function, tf.numpy_function or a generator), which the "
                "workers of a service can't run. Write it in TensorFlow's ops, or leave service out."
            )
    for source in dataset._inputs():
        _refuse_python(source)
