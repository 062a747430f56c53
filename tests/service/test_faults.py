"""Servers and trainers as real processes, which are killed and frozen."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from benchmarks import servers
from official_inputs.service import delivery
from tests.processes import Process
from tests.support import batches, to_number, write_numbered

RECORDS = 2048
NUMBERS = oi.Parser(batch=to_number)
MADE_AGAIN = "this trainer makes those batches itself"


def service(cluster, **options):
    return oi.Service(cluster.address, timeout=300, **options)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(delivery, "_PATIENCE", 0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [RECORDS])


def test_no_step_is_lost_or_repeated_and_servers_stop_cleanly(data, tmp_path, capfd):
    fn = oi.InputFn(data, NUMBERS, "train", 16, epochs=1)
    local = np.array(batches(fn())).tolist()
    with servers.running(str(tmp_path), 1, grappler=False) as cluster, ThreadPoolExecutor(2) as threads:
        dispatcher, worker = cluster.processes
        datasets = [fn.replace(service=service(cluster, job_name=name))() for name in ("a", None)]
        streams, given = [each.as_numpy_iterator() for each in datasets], [[], []]

        def read(count):
            for own, more in zip(
                given, threads.map(lambda x: list(itertools.islice(x, count)), streams), strict=True
            ):
                own += np.array(more).tolist()

        read(3)
        worker = cluster.restart(worker)  # It was the only one, so it had a split of each job.
        read(20)
        dispatcher = cluster.restart(dispatcher)
        assert all("listens on every network interface" in line for line in cluster.ready())
        worker.send_signal(signal.SIGSTOP)
        added = cluster.start_worker()
        read(None)
        assert sorted(given[0]) == sorted(local)
        assert given[1] == local
        assert MADE_AGAIN in capfd.readouterr().err

        # A job must also start while the dispatcher waits for a frozen worker's answer.
        dataset = fn.replace(mode="eval", num_examples=200, service=service(cluster))()
        worker.send_signal(signal.SIGCONT)
        stream = dataset.as_numpy_iterator()
        first = next(stream)
        added.send_signal(signal.SIGSTOP)
        assert np.concatenate([first, *stream]).tolist() == list(range(200))
        assert np.concatenate(batches(dataset)).tolist() == list(range(200))

        for server in worker, dispatcher:
            server.send_signal(signal.SIGTERM)
            assert server.wait() == 0


def test_a_dispatcher_that_lost_its_jobs_is_named(data):
    with servers.running(None, 1, grappler=False) as cluster:
        dataset = oi.InputFn(data, None, "train", 16, service=service(cluster))()
        stream = dataset.as_numpy_iterator()
        next(stream)
        cluster.restart(cluster.processes[0])
        cluster.ready()
        for each in stream, dataset:
            with pytest.raises(tf.errors.InvalidArgumentError, match="restarted without its journal"):
                list(each)


def noisy_pairs(records, seed):
    numbers = tf.cast(to_number(records), tf.float32)[:, None] / RECORDS
    return numbers + tf.random.stateless_normal(tf.shape(numbers), seed), numbers


def fitted_weights(data, backup, address=None, kills=None):
    """`kills` maps steps to the ids of the processes that end there. None is this one."""
    import tf_keras

    def kill(step, logs):
        if step in (kills or {}):
            os.kill(kills[step] or os.getpid(), signal.SIGKILL)

    served = address and oi.Service(address, timeout=300)
    fn = oi.InputFn(data, oi.Parser(batch=noisy_pairs), "train", 16, service=served)
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, kernel_initializer="ones", input_shape=[1])])
    model.compile(tf_keras.optimizers.SGD(0.01), "mse")
    callbacks = [oi.BackupAndResume(fn, backup, 25), tf_keras.callbacks.LambdaCallback(on_batch_end=kill)]
    model.fit(fn, steps_per_epoch=60, callbacks=callbacks, verbose=0)
    return model.get_weights()


TRAINER = """
import sys, tensorflow as tf
from tests.service.test_faults import fitted_weights
tf.config.experimental.enable_op_determinism()
fitted_weights(*sys.argv[1:4], {5: int(sys.argv[4]), 55: None})
"""


@pytest.mark.full_install
def test_keras_ends_with_the_weights_of_a_local_run(data, tmp_path):
    with servers.running(None, 2, grappler=False) as cluster:
        arguments = data, tmp_path / "served", cluster.address
        trainer = Process("-c", TRAINER, *arguments, cluster.processes[1].pid, grappler=False)
        expected = fitted_weights(data, tmp_path / "local")
        assert trainer.wait() == -signal.SIGKILL, trainer.stderr.read()
        assert cluster.processes[1].wait() == -signal.SIGKILL
        assert list((tmp_path / "served").glob("*/ckpt*"))
        np.testing.assert_equal(fitted_weights(*arguments), expected)


@pytest.mark.full_install
def test_model_gardens_trainer_outlives_a_worker_and_resumes(data, tmp_path):
    from official.core import config_definitions

    from official_inputs.garden.experiments.small import adam_trainer
    from tests.frameworks.test_tf_keras import sums_at
    from tests.garden.test_training import RecordingTask, run

    with servers.running(None, 1, grappler=False) as cluster:
        fields = {"enable_tf_data_service": True, "tf_data_service_address": cluster.address}
        train_data = oi.garden.DataConfig(input_path=data, global_batch_size=4, is_training=True, **fields)
        task = config_definitions.TaskConfig(train_data=train_data)

        class Task(RecordingTask):
            def train_step(self, inputs, model, optimizer, metrics=None):
                tf.py_function(restart_the_worker, [model.count], [])
                return super().train_step(inputs, model, optimizer, metrics)

        def restart_the_worker(step):
            if step == 2:
                cluster.restart(cluster.processes[1])

        def train_to(step):
            config = config_definitions.ExperimentConfig(
                task=task, trainer=adam_trainer(step, 0.1, steps_per_loop=5)
            )
            config.trainer.optimizer_config.learning_rate.cosine.decay_steps = step
            return run(Task(task, str(tmp_path)), config, "train", tmp_path)[0]

        train_to(35)
        assert len(cluster.processes) == 3
        assert train_to(40).sums() == sums_at(oi.InputFn(data, None, "train", 4), range(40))
