"""The job that a trainer reads from the service: who shares it, and which parts make it up."""

import functools
import hashlib
import json
import uuid
import warnings

import tensorflow as tf

from official_inputs import cluster
from official_inputs.compat.tensorflow import graphs_in, read_job
from official_inputs.ops.graphs import calls_python, computation_digest
from official_inputs.order.steps import ENDLESS, Host
from official_inputs.parsing.parser import stages_of
from official_inputs.pipeline import Pipeline
from official_inputs.reading.reader import Rows
from official_inputs.service import Service
from official_inputs.service.delivery import Delivery, events, patience
from official_inputs.service.health import wait_for_a_worker
from official_inputs.service.ledger import Ledger, Rules
from official_inputs.service.splits import MESSAGE_VERSION, BatchCodec, Splits, between, boxed, messages
from official_inputs.settings import Settings


def check(settings: Settings) -> None:
    if not isinstance(settings.service, Service | None):
        raise ValueError(f"service={settings.service!r} must be an oi.Service(address), or None.")


def check_for_parameter_server(settings: Settings) -> None:
    """Raises unless `ParameterServerStrategy`'s workers can share a job of the settings' service."""
    if not settings.service:
        cluster.refuse_parameter_server(
            ", or let the workers share a job with service=oi.Service(address, ordered=False)"
        )
    if keeps_order(settings):
        raise ValueError(
            "ParameterServerStrategy gives each step to whichever worker is free, so there is no order to "
            "keep. Give the Service ordered=False (in a data config, ordered_tf_data_service=False), with "
            "which a resume is only approximate."
        )


def is_shared_by_name(settings: Settings) -> bool:
    """Whether processes that each call an input function as the only host get different examples."""
    service = settings.service
    return bool(service and service.job_name and settings.training)


def keeps_order(settings: Settings) -> bool:
    """Whether each step has the records that it has in a local run."""
    service = settings.service
    return not service or not settings.training or service.ordered


class Job:
    """What `host` reads from the service.

    With `is_copied`, one dataset stands for many trainers, as under `ParameterServerStrategy`.

    Attributes:
        known_start: The start step, if the number of this host's batches follows from it.
    """

    def __init__(self, pipeline: Pipeline, host: Host, known_start: int | None, *, is_copied: bool) -> None:
        settings = pipeline.settings
        self._pipeline, self._service, self._is_ordered = pipeline, settings.service, keeps_order(settings)
        name = self._service.job_name if is_shared_by_name(settings) else None
        if host.count > 1 and settings.epoch_count:
            name = None  # Hosts that run in step need as many batches, so each gets its own share.
        if is_copied and not name:
            name = uuid.uuid4().hex  # All who read are here, so no earlier run can be in the way.
        wait_for_a_worker(self._service.address, self._service.timeout)
        # The dispatcher would join any two jobs of one name.
        self._name = name and f"{name}/{MESSAGE_VERSION}/{input_digest(pipeline, host.replicas)}"
        self._id = int(hashlib.sha256((self._name or uuid.uuid4().hex).encode()).hexdigest()[:15], 16)
        self.known_start = None if name else known_start
        self._is_shared = bool(name) and (is_copied or host.count > 1)
        self._host = Host(0, 1, host.replicas) if name else host
        images = pipeline.images
        # Rounding changes the pixels a little, which an exact run and an evaluation must not.
        self._as_uint8 = (
            not self._is_ordered and len(stages_of(pipeline.parser)) == 1 and bool(images and images.arrival)
        )
        self._on_workers, on_trainer = pipeline.numbered_batches(self._host, as_uint8=self._as_uint8)
        replicas = self._host.local_replicas if pipeline.reader.schedule else None
        self._make = tf.function(
            lambda start, stop: on_trainer(lambda rows: between(rows, start, stop, replicas)), autograph=False
        ).get_concrete_function(*[tf.TensorSpec([], tf.int64)] * 2)

    def batches(self, start_step: tf.Tensor) -> tf.data.Dataset:
        """Hands the pipeline to the dispatcher. The job starts with the first iterator."""
        _, spec = self._make.structured_outputs.element_spec
        packing = BatchCodec(spec)
        splits = Splits.of(self._pipeline, self._host, spec if self._is_ordered else None)
        work = messages(self._on_workers(lambda rows: splits.handed_out(rows, start_step)), packing, self._id)
        if any(map(calls_python, graphs_in(work))):
            raise ValueError(
                "The input calls Python (tf.py_function, tf.numpy_function or a generator), which the "
                "workers of a service can't run. Write it in TensorFlow's ops, or leave service out."
            )
        address, options = f"grpc://{self._service.address}", self._pipeline.options()
        with warnings.catch_warnings():  # While tracing, TensorFlow warns of options that it does send along.
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            # Photos hardly compress, and it would cost both sides time.
            dataset_id = tf.data.experimental.service.register_dataset(
                address, work.prefetch(2).with_options(options), None if self._as_uint8 else "AUTO"
            )
        read = functools.partial(read_job, address, dataset_id, work.element_spec)
        name = self._name and tf.strings.join([self._name, "/step-", tf.as_string(start_step)])
        job = read(job_name=name).with_options(options)

        def make(start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
            return self._make(start, stop).map(lambda _, batch: boxed(packing.parts(batch)))

        first = start_step * splits.replicas
        stop = tf.maximum(tf.constant(splits.stop, tf.int64), first)
        delivery = Delivery(self._service, self._id, self._rules(splits, first), make, splits.replicas)
        ledger = Ledger.new(first, stop, is_shared=self._is_shared)
        boxes = delivery.batches(lambda: events(job, read, self._service), ledger)
        # With `take`, the end is known at the last batch, and not only at the next tick.
        batches = boxes.take(stop - first).map(packing.unboxed)
        return self._pipeline.normalised(batches) if self._as_uint8 else batches

    def _rules(self, splits: Splits, first: tf.Tensor) -> Rules:
        counts = splits.length, splits.lead, splits.least_lead, patience(self._service)
        flags = self._is_ordered, bool(self._name), splits.length == ENDLESS
        return Rules(first, *(tf.constant(count, tf.int64) for count in counts), *map(tf.constant, flags))


def input_digest(pipeline: Pipeline, replicas: int) -> str:
    """A hash of all that decides the batches. It is the same in every process that makes the same input."""
    run, parsing = pipeline.reader.run, pipeline.parsing
    with tf.init_scope():
        size = run.batch_size // replicas
        zeros, records = tf.zeros([size], tf.int64), tf.zeros([size], tf.string)
        # Without these, a parser would leave its padding or its mosaic out of the graph.
        lengths = tf.zeros([size], tf.int32) if pipeline.settings.bucket else ()
        partners = ((records, zeros),) * (pipeline.images.partners if pipeline.images else 0)
        work = parsing.work(Rows(zeros, zeros, records, lengths=lengths, partners=partners), size)
        # Not through a `tf.function`, whose graph would depend on this process's optimizer.
        parser = computation_digest(parsing.stacker.dataset_of(work))
    facts = [pipeline.facts(), parser, pipeline.settings.seed, replicas, run.epochs, run.remainder, run.skips]
    if decoded := pipeline.settings.decoded:  # Its pixels may differ.
        facts += ["decoded", decoded.short_side]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
