import os

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import official_inputs as oi
from tests.frameworks import either_keras
from tests.frameworks.either_keras import *  # noqa: F403
from tests.processes import Process
from tests.support import to_number, write_numbered


class Recorder(tf_keras.Model):
    """Keeps the sum of each step's record numbers in a variable, which is backed up like a weight."""

    def __init__(self):
        super().__init__()
        self.seen = tf.Variable(tf.zeros(40), aggregation=tf.VariableAggregation.SUM)
        self.count = tf.Variable(0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
        self.built = True

    def train_step(self, numbers):
        self.seen.assign_add(tf.one_hot(self.count, 40) * tf.cast(tf.reduce_sum(numbers), tf.float32))
        self.count.assign_add(1)
        return {"rows": tf.size(numbers)}

    def sums(self):
        return self.seen.numpy()[: self.count.numpy()].tolist()


def recorder(strategy=None, **options):
    with (strategy or tf.distribute.get_strategy()).scope():
        model = Recorder()
        model.compile("sgd", **options)
    return model


def stop_after(step):
    def check(batch, logs):
        if callback.model.count >= step:
            raise KeyboardInterrupt

    callback = tf_keras.callbacks.LambdaCallback(on_batch_end=check)
    return callback


@pytest.fixture
def package():
    return tf_keras


@pytest.fixture
def train(tmp_path):
    return oi.InputFn(write_numbered(tmp_path / "data", [1000]), to_number, "train", 4)


def sums_at(fn, steps):
    return [sum(row for _, row in fn.records_at(step)) for step in steps]


def fit(model, fn, folder, *others, epochs=3, **options):
    callbacks = [oi.BackupAndResume(fn, folder, **options), *others]
    model.fit(fn, steps_per_epoch=6, epochs=epochs, callbacks=callbacks, verbose=0)


@pytest.mark.parametrize(
    ("save_freq", "steps_per_execution", "mirrored"), [("epoch", 1, False), (4, 1, True), (1, 2, False)]
)
def test_a_restart_continues_the_data(
    train, tmp_path, two_replicas, save_freq, steps_per_execution, mirrored
):
    strategy, backup = two_replicas if mirrored else None, tmp_path / "backup"
    with pytest.raises(KeyboardInterrupt):
        fit(
            recorder(strategy, steps_per_execution=steps_per_execution),
            train,
            backup,
            stop_after(10),
            save_freq=save_freq,
        )
    model = recorder(steps_per_execution=steps_per_execution)
    fit(model, train.replace(), backup, save_freq=save_freq)
    assert model.sums() == sums_at(train, range(18))
    assert os.listdir(backup) == []


def test_a_later_fit_continues_the_data_and_survives_a_restart_too(train, tmp_path):
    model = recorder()
    fit(model, train.replace(start_step=100), tmp_path / "first", epochs=1)
    model.compile("adam")
    with pytest.raises(KeyboardInterrupt):
        fit(model, train, tmp_path / "second", stop_after(14))
    model = recorder()
    model.compile("adam")
    fit(model, train, tmp_path / "second")
    assert model.sums() == sums_at(train, range(100, 124))
    assert int(tf.reduce_sum(next(iter(train())))) == sums_at(train, [0])[0]


def test_padding_is_refused_in_a_distributed_dataset_too(ten_records, two_replicas):
    test = oi.InputFn(ten_records, either_keras.pair, "eval", 4, remainder="pad")
    with two_replicas.scope():
        model = either_keras.identity(tf_keras, metrics=["mae"])
    with pytest.raises(ValueError, match="as weighted_metrics="):
        model.evaluate(two_replicas.distribute_datasets_from_function(test), steps=3)


def test_a_dataset_that_was_made_before_the_callback_is_resumed_and_stays_as_it_is(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(recorder(), train, tmp_path / "backup", stop_after(8))
    model, dataset = recorder(), (fn := train.replace())()
    callback = oi.BackupAndResume(fn, tmp_path / "backup")
    firsts = []
    look = tf_keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: firsts.append(sum(next(iter(dataset)).numpy()))
    )
    model.fit(dataset, steps_per_epoch=6, epochs=2, callbacks=[callback, look], verbose=0)
    assert model.sums() == sums_at(train, range(12))
    assert firsts == sums_at(train, [0])


def test_slips(train, tmp_path):
    with pytest.raises(ValueError, match="fit was not given the InputFn"):
        recorder().fit(train, steps_per_epoch=1, callbacks=[oi.BackupAndResume(train.replace(), tmp_path)])
    with pytest.raises(ValueError, match="takes the training InputFn first"):
        oi.BackupAndResume(tmp_path, train)
    with pytest.raises(ValueError, match="resuming, needs an index"):
        oi.BackupAndResume(train.replace(source=oi.Stream(tmp_path / "data")), tmp_path)
    with pytest.raises(ValueError, match="`steps_per_epoch`.* must be provided"):
        recorder().fit(train)


KILLED = """
import os, signal, sys
from tests.frameworks import test_tf_keras as test
test.fit_weights(sys.argv[1], sys.argv[2], lambda: os.kill(os.getpid(), signal.SIGKILL))
"""


def fit_weights(data, backup, at_step_11=lambda: None):
    def parser(record, seed):
        return tf.random.stateless_normal([3], seed), tf.cast(to_number(record), tf.float32) / 50

    tf_keras.utils.set_random_seed(0)
    model = tf_keras.Sequential([tf_keras.layers.Dense(4, "relu", input_shape=[3]), tf_keras.layers.Dense(1)])
    model.compile("adam", "mse")
    stop = tf_keras.callbacks.LambdaCallback(
        on_batch_end=lambda batch, logs: model.optimizer.iterations == 11 and at_step_11()
    )
    fit(model, oi.InputFn(data, parser, "train", 8), backup, stop, save_freq=4)
    return model.get_weights()


def test_a_killed_fit_ends_with_the_same_weights(tmp_path):
    data = write_numbered(tmp_path / "data", [50])
    # Like this process's models, or the last digits would differ.
    assert Process("-c", KILLED, data, tmp_path / "killed", grappler=False).wait() == -9
    assert tf.train.latest_checkpoint(tmp_path / "killed" / "chief")
    np.testing.assert_equal(fit_weights(data, tmp_path / "killed"), fit_weights(data, tmp_path / "whole"))


def test_a_new_start_step_comes_before_where_the_last_fit_ended(train, tmp_path):
    model = recorder()
    for fn in (train, *[train.replace(start_step=50)] * 2):
        fit(model, fn, tmp_path / "backup", epochs=1)
    assert model.sums() == sums_at(train, [*range(6), *range(50, 62)])
