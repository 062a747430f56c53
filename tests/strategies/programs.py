"""Programs that need a process of their own, since a cluster is set up before any other op runs.

`python -m tests.strategies.programs NAME ARGUMENTS` prints what the function NAME returns, as JSON.
"""

import contextlib
import json
import os
import signal
import sys
import types
from unittest import mock

import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended

import official_inputs as oi
from benchmarks.servers import closed_port
from official_inputs.compat.tensorflow import port_of
from official_inputs.frameworks.late_start import late_start_of
from official_inputs.service import servers
from tests.frameworks.test_tf_keras import fit, recorder, stop_after
from tests.support import callbacks_in, to_number

# Kept until the process ends, since they can't be stopped.
_SERVERS = []


def free_addresses(count):
    return [f"127.0.0.1:{closed_port()}" for _ in range(count)]


def pair(record):
    number = tf.cast(to_number(record), tf.float32)[None]
    return number, number


def callbacks(data):
    """Those in the graph that this process would make for a decoded cache."""
    fn = oi.InputFn(data, to_number, "train", 1, cache="decoded")
    return sorted(callbacks_in(fn(tf.distribute.InputContext())))


def scores_over_workers(strategy, scenes):
    from official_inputs.garden.tasks import rows_of_all_workers  # Only these need Model Garden.
    from tests.garden.oracles import retinanet_scores

    def translations():  # Of another length on each replica.
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return rows_of_all_workers(tf.fill([1, replica + 1], replica), fill=9)

    rows = strategy.experimental_local_results(tf.function(lambda: strategy.run(translations))())
    with strategy.scope():
        return {"COCO": retinanet_scores(scenes, [2, 7]), "rows": tf.concat(rows, 0).numpy().tolist()}


def preempted_at(strategy, data, backup):
    """The steps that this worker had taken when it got the notice that only the second was sent."""

    def leave(*_):
        raise KeyboardInterrupt

    def notice(batch, logs):
        if batch == 1 and strategy.cluster_resolver.task_id == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, leave)
    model, fn = recorder(strategy), oi.InputFn(data, to_number, "train", 8)
    callback = tf_keras.callbacks.LambdaCallback(on_batch_end=notice)
    # tf_keras would ask Google Cloud's metadata server whether it runs there.
    off_cloud = mock.patch("tf_keras.src.distribute.distributed_file_utils._on_gcp", return_value=False)
    with off_cloud, pytest.raises(KeyboardInterrupt):
        fit(model, fn, backup, callback, save_freq=False, save_before_preemption=True)
    return len(model.sums())


def worker(data, backup, scenes):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

    def two_cpus(_, resolver, device):  # TensorFlow gives a worker several replicas only if they are GPUs.
        return (f"{device}/device:CPU:0", f"{device}/device:CPU:1"), "CPU"

    with mock.patch.object(CollectiveAllReduceExtended, "_initialize_local_devices", two_cpus):
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        double = tf_keras.layers.Dense(
            1, kernel_initializer=tf_keras.initializers.Constant(2), input_shape=[1]
        )
        doubler = tf_keras.Sequential([double])
        doubler.compile("sgd", "mse", metrics=["mae"])
    test = oi.InputFn(data, pair, "eval", 16)
    evaluation = doubler.evaluate(test, steps=test.steps_per_epoch, verbose=0)
    predictions = doubler.predict(test.replace(mode="predict"), steps=test.steps_per_epoch, verbose=0)
    model = recorder(strategy)
    with contextlib.suppress(KeyboardInterrupt):
        fit(model, oi.InputFn(data, to_number, "train", 8), backup, stop_after(10), save_freq=4)
    found = {"evaluation": evaluation, "predictions": predictions.ravel().tolist(), "sums": model.sums()}
    found |= scores_over_workers(strategy, scenes)
    found["preempted at"] = preempted_at(strategy, data, f"{backup}-preempted")
    return found | {"replicas": strategy.num_replicas_in_sync, "callbacks": callbacks(data)}


def _start_servers(jobs):
    cluster = tf.train.ClusterSpec({job: free_addresses(count) for job, count in jobs.items()})
    _SERVERS.extend(
        tf.distribute.Server(cluster, job, task) for job, count in jobs.items() for task in range(count)
    )
    return tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")


def tpu(data):
    """A real `TPUStrategy` over two hosts that claim two cores each. Its input works, and `run` doesn't."""
    resolver = _start_servers({"worker": 2})
    tf.config.experimental_connect_to_cluster(resolver.cluster_spec())
    names = [f"/job:worker/replica:0/task:{host}/device:TPU:{core}" for host in range(2) for core in range(2)]
    devices = [types.SimpleNamespace(name=name) for name in names]
    resolver.get_tpu_system_metadata = lambda: tf.tpu.experimental.TPUSystemMetadata(4, 2, 2, None, devices)
    strategy = tf.distribute.TPUStrategy(resolver)

    def distributed(fn):
        with strategy.scope():
            options = tf.distribute.InputOptions(experimental_fetch_to_device=False)
            dataset = strategy.distribute_datasets_from_function(fn, options)
        specs = tf.nest.flatten(dataset.element_spec)
        return dataset, [part.shape.as_list() for spec in specs for part in spec._component_specs]

    def listed(step):
        return [part.numpy().ravel().tolist() for part in step.values]

    test, test_shapes = distributed(oi.InputFn(data, pair, "eval", 8, remainder="pad"))
    train_fn = oi.InputFn(data, to_number, "train", 8)
    late_start = late_start_of(train_fn)  # As `BackupAndResume` does.
    train, train_shapes = distributed(train_fn)
    late_start.set(5)
    train_steps = iter(train)
    return {
        "shapes": test_shapes + train_shapes,
        "step 5": listed(next(train_steps)),
        "callbacks": callbacks(data),
        # Last: a remote iterator's end poisons TensorFlow's executor, and later remote ops may crash.
        "evaluation": [[listed(inputs), listed(weights)] for inputs, _, weights in test],
    }


class Counter(tf_keras.Model):
    def __init__(self, size):
        super().__init__()
        self.times_seen = tf.Variable(tf.zeros(size), aggregation=tf.VariableAggregation.SUM)
        self.built = True

    def train_step(self, numbers):
        self.times_seen.assign_add(tf.reduce_sum(tf.one_hot(numbers, self.times_seen.shape[0]), 0))
        return {"rows": tf.size(numbers)}


def parameter_server(data, backup):
    # The workers share one pool here, and on two cores they would block all of its threads.
    os.environ["TF_NUM_INTEROP_THREADS"] = "8"
    resolver = _start_servers({"worker": 2, "ps": 1})
    dispatcher = servers.start_dispatcher(0, None)
    address = f"127.0.0.1:{port_of(dispatcher)}"
    _worker = servers.start_worker(address, "127.0.0.1", 0)
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    fn = oi.InputFn(data, oi.Parser(batch=to_number), "train", 8, service=oi.Service(address, ordered=False))
    with strategy.scope():
        model = Counter(fn.num_examples)
        model.compile("sgd")
    model.fit(fn, steps_per_epoch=40, verbose=0)

    def refusal(call, *arguments, **options):
        with pytest.raises(ValueError, match=".") as caught:
            call(*arguments, **options)
        return str(caught.value)

    local, resumed = fn.replace(service=None), fn.replace()
    oi.BackupAndResume(resumed, backup)
    in_step = fn.replace(service=oi.Service(address))
    refused = fn.replace(mode="eval"), in_step, resumed, local
    errors = [refusal(model.fit, each, steps_per_epoch=1, verbose=0) for each in refused]
    per_worker = tf.distribute.coordinator.ClusterCoordinator(strategy).create_per_worker_dataset
    errors.append(refusal(per_worker, lambda: strategy.distribute_datasets_from_function(local)))
    print(json.dumps({"times seen": model.times_seen.numpy().tolist(), "errors": errors}), flush=True)
    os._exit(0)  # Here, since the service's servers would wait for each other as they are freed.


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
    if sys.argv[1] != "worker":
        os._exit(0)  # TensorFlow's servers can't be stopped.
