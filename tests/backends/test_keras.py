"""Keras 3, on the backend that KERAS_BACKEND names."""

import contextlib
import os
import re
import signal
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import pipeline_of
from tests.frameworks.either_keras import *  # noqa: F403
from tests.processes import Process
from tests.support import to_number, write_numbered, write_pictures

with contextlib.suppress(ImportError):
    import tf_keras  # noqa: F401 (Where it is installed, the callback has to work with its base class too.)

BACKEND = keras.backend.backend()
STEPS, EPOCHS = 6, 3


class Recorder(keras.layers.Layer):
    """Keeps the sum of each step's record numbers in a weight, which is backed up like any other."""

    def build(self, _):
        self.seen = self.add_weight([40], "zeros", trainable=False)
        self.count = self.add_weight([], "zeros", "int32", trainable=False)

    def call(self, numbers, training=False):
        if training:
            self.seen.assign_add(keras.ops.one_hot(self.count, 40) * keras.ops.sum(numbers))
            self.count.assign_add(1)
        return numbers / 1000


def recorder(**options):
    model = keras.Sequential([keras.Input([1]), Recorder(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def sums_of(model):
    return model.layers[0].seen.numpy()[: model.layers[0].count.numpy()].tolist()


def sums_at(fn, steps):
    return [sum(row for _, row in fn.records_at(step)) for step in steps]


def number_and_zero(record):
    return tf.cast(to_number(record), tf.float32)[None], 0.0


class After(keras.callbacks.Callback):
    """Acts once the model has taken `steps` steps."""

    def __init__(self, steps, action):
        super().__init__()
        self.steps, self.action = steps, action

    def on_train_batch_end(self, batch, logs=None):
        if self.action and self.model.optimizer.iterations.numpy() >= self.steps:
            action, self.action = self.action, None
            action(self.model)


def interrupt(_):
    raise KeyboardInterrupt


@pytest.fixture
def package():
    return keras


@pytest.fixture
def train(tmp_path):
    return oi.InputFn(write_numbered(tmp_path / "data", [1000]), number_and_zero, "train", 4)


def fit(model, fn, folder, *others, epochs=EPOCHS, more=None, **options):
    return model.fit(
        fn(),
        steps_per_epoch=STEPS,
        epochs=epochs,
        callbacks=[*others, oi.BackupAndResume(fn, folder, **options)],
        shuffle=False,
        verbose=0,
        **more or {},
    )


def epochs_run(*arguments, **options):
    epochs = []
    fit(*arguments, keras.callbacks.LambdaCallback(lambda epoch, _: epochs.append(epoch)), **options)
    return epochs


@pytest.mark.parametrize(
    ("save_freq", "steps_per_execution", "stop", "epochs_left", "steps"),
    [
        ("epoch", 1, 10, [1, 2], 18),
        (4, 1, 10, [1, 2], 18),
        (1, 1, 12, [1, 2], 18),  # The last step of an epoch: its end still has to come.
        (3, 1, 13, [2], 18),
        (1, 2, 10, [1, 2], 18),
        (1, 4, 16, [1, 2], 24),  # Keras rounds each epoch up to whole executions.
    ],
)
def test_a_restart_takes_exactly_the_remaining_steps(
    train, tmp_path, save_freq, steps_per_execution, stop, epochs_left, steps
):
    backup, options = tmp_path / "backup", {"steps_per_execution": steps_per_execution}
    with pytest.raises(KeyboardInterrupt):
        fit(recorder(**options), train, backup, After(stop, interrupt), save_freq=save_freq)
    model = recorder(**options)
    assert epochs_run(model, train.replace(), backup, save_freq=save_freq) == epochs_left
    assert sums_of(model) == sums_at(train, range(steps))
    assert os.listdir(backup) == []


def test_a_later_fit_continues_the_data_even_of_the_same_dataset(train, tmp_path):
    model, fn = recorder(), train.replace(start_step=100)
    dataset, callback = fn(), oi.BackupAndResume(fn, tmp_path / "backup")
    for _ in range(2):
        model.fit(dataset, steps_per_epoch=STEPS, callbacks=[callback], shuffle=False, verbose=0)
        model.compile("adam", "mse")
    assert sums_of(model) == sums_at(train, range(100, 112))
    assert next(iter(dataset))[0].numpy().sum() == sums_at(train, [100])[0]


def test_a_callback_can_stop_a_resumed_epoch_and_the_next_fit_goes_on_there(train, tmp_path):
    model, options = None, {"delete_checkpoint": False}
    for stop in (2, 6, 9):
        stopping = After(stop, lambda model: setattr(model, "stop_training", True))
        fit(model := recorder(), train, tmp_path / "backup", stopping, **options)
        assert len(sums_of(model)) == stop
    fit(model := recorder(), train, tmp_path / "backup")
    assert sums_of(model) == sums_at(train, range(18))


def test_added_stages_are_resumed_or_refused(train, tmp_path):
    def fit_doubled(model, dataset, *callbacks):
        model.fit(
            dataset, steps_per_epoch=STEPS, epochs=2, callbacks=list(callbacks), shuffle=False, verbose=0
        )

    def doubled():
        return train().map(lambda x, y: (2 * x, y))

    with pytest.raises(ValueError, match="make the callback before you call train"):
        fit_doubled(recorder(), doubled(), backup := oi.BackupAndResume(train, tmp_path / "backup", 1))
    with pytest.raises(KeyboardInterrupt):
        fit_doubled(recorder(), doubled(), backup, After(4, interrupt))
    fit_doubled(model := recorder(), doubled(), backup)
    assert sums_of(model) == [2 * each for each in sums_at(train, range(12))]


def test_only_a_resumed_fit_announces_its_step(train, tmp_path, capsys):
    for epochs, lines in (1, 0), (2, 1):
        callbacks = [oi.BackupAndResume(train, tmp_path / "backup", delete_checkpoint=False)]
        recorder().fit(train(), steps_per_epoch=STEPS, epochs=epochs, callbacks=callbacks, shuffle=False)
        assert re.findall(r"Resuming after step (\d+)", capsys.readouterr().out) == [str(STEPS)] * lines


def test_a_backup_in_a_bucket(train, remote):
    with pytest.raises(KeyboardInterrupt):
        fit(recorder(), train, f"{remote}/backup", After(10, interrupt), save_freq=4)
    assert epochs_run(model := recorder(), train, f"{remote}/backup", save_freq=4) == [1, 2]
    assert sums_of(model) == sums_at(train, range(18))
    assert not tf.io.gfile.glob(f"{remote}/backup/*")


def test_slips(train, tmp_path):
    backup = tmp_path / "backup"
    with pytest.raises(ValueError, match="Give fit steps_per_epoch"):
        recorder().fit(train(), callbacks=[oi.BackupAndResume(train, backup)], shuffle=False)
    with pytest.raises(ValueError, match="Leave out the InputFn's epochs"):
        fit(recorder(), train.replace(epochs=2), backup)
    fit(recorder(), train, backup, epochs=1, delete_checkpoint=False)
    with h5py.File(backup / "backup.weights.h5") as file:
        pinned = {"version": 1, "first_step": 0, "steps": 6, "epoch": 1, "steps_in_epoch": 0}
        assert dict(file["official_inputs"].attrs) == pinned
    other = keras.Sequential([keras.Input([1]), keras.layers.Dense(2), keras.layers.Dense(1)])
    other.compile("sgd", "mse")
    with pytest.raises(ValueError, match="is the backup of another model"):
        fit(other, train, backup)
    with h5py.File(backup / "backup.weights.h5", "r+") as file:
        file["official_inputs"].attrs["version"] = 2
    with pytest.raises(oi.DataError, match="from a newer release"):
        fit(recorder(), train, backup)
    os.truncate(backup / "backup.weights.h5", 100)
    with pytest.raises(oi.DataError, match="backup.weights.h5 can't be read as a backup"):
        fit(recorder(), train, backup)


def test_a_backup_without_the_state_of_callbacks_opens(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(recorder(), train, tmp_path / "backup", After(10, interrupt), save_freq=4)
    with h5py.File(tmp_path / "backup/backup.weights.h5", "r+") as file:
        del file["official_inputs/state"]  # Earlier releases wrote all the rest.
    assert epochs_run(model := recorder(), train, tmp_path / "backup") == [1, 2]
    assert sums_of(model) == sums_at(train, range(18))


def test_start_step_takes_the_backends_scalars(train):
    model = recorder()
    model.optimizer.iterations.assign(7)
    for step in (model.optimizer.iterations, model.optimizer.iterations.value, np.array(7)):
        assert train.replace(start_step=step).start_step == 7
    with pytest.raises(ValueError, match="start_step=7.0 must be a whole number"):
        train.replace(start_step=keras.ops.convert_to_tensor(7.0))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="Strategies are TensorFlow's.")
def test_a_restart_under_a_strategy(train, tmp_path, two_replicas):
    def trained(folder, *others):
        with two_replicas.scope():
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input([1]), keras.layers.Rescaling(1e-3), keras.layers.Dense(1)])
            model.compile("adam", "mse")
        fit(model, train, tmp_path / folder, *others, save_freq=4)
        return model.get_weights()

    with pytest.raises(KeyboardInterrupt):
        trained("stopped", After(10, interrupt))
    np.testing.assert_equal(trained("stopped"), trained("whole"))


def kill(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def kill_in_next_save(model):
    save = model.save_weights

    def half_saved(path):
        save(path)
        os.truncate(path, os.path.getsize(path) // 2)
        kill()

    model.save_weights = half_saved


def features_and_class(record, seed):
    return tf.random.stateless_normal([3], seed), to_number(record) % 2


def train_in_process():
    """With all that has a state: Adam, batch statistics, dropout with and without a seed, and a schedule."""
    data, folder, steps_per_execution, *end = sys.argv[1:]
    keras.utils.set_random_seed(0)
    layers = keras.layers
    middle = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dropout(0.3, seed=1)]
    model = keras.Sequential([keras.Input([3]), *middle, layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=int(steps_per_execution))
    ends = {"step": kill, "save": kill_in_next_save, "notice": lambda _: os.kill(os.getpid(), signal.SIGTERM)}
    others = [keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.5)]
    others += [After(int(end[1]), ends[end[0]])] if end else []
    fn = oi.InputFn(data, features_and_class, "train", 8)
    more = {
        "validation_data": fn.replace(mode="eval", parser=pipeline_of(fn).parser)(),
        "class_weight": {0: 1, 1: 3},
    }
    fit(model, fn, folder, *others, more=more, save_freq=4, save_before_preemption=True)
    np.savez(f"{folder}.npz", *(each.numpy() for each in (*model.variables, *model.optimizer.variables)))


@pytest.mark.parametrize(
    ("steps_per_execution", "ends", "backups"),
    [
        (1, [("step", 10), ("save", 13)], [8, 12]),
        (2, [("save", 6), ("notice", 10), ("step", 16)], [4, 10, 14]),
    ],
)
def test_a_run_that_is_killed_twice_ends_with_the_same_weights(tmp_path, steps_per_execution, ends, backups):
    data = write_numbered(tmp_path / "data", [50])

    def run(folder, *end):
        code = "from tests.backends.test_keras import *; train_in_process()"
        return Process("-c", code, data, tmp_path / folder, steps_per_execution, *end)

    for (how, step), saved in zip(ends, backups, strict=True):
        process = run("killed", how, step)
        assert process.wait() == -(signal.SIGTERM if how == "notice" else signal.SIGKILL), (
            process.stderr.read()
        )
        with h5py.File(tmp_path / "killed/backup.weights.h5") as file:
            assert file["official_inputs"].attrs["steps"] == saved
    for folder in ("killed", "whole"):
        run(folder).output()
    killed, whole = (dict(np.load(tmp_path / f"{folder}.npz")) for folder in ("killed", "whole"))
    assert len(whole) > 20
    np.testing.assert_equal(killed, whole)
    assert os.listdir(tmp_path / "killed") == []


def test_the_example(tmp_path):
    data = write_pictures(tmp_path / "data", 8, classes=2)
    flags = [f"--train_data={data}", f"--validation_data={data}", f"--model_dir={tmp_path}/run", "--epochs=2"]
    Process(
        "experiments/keras3_fit.py", *flags, "--num_classes=2", "--image_size=8", "--batch_size=4"
    ).output()
    assert keras.saving.load_model(tmp_path / "run/model.keras").optimizer.iterations.numpy() == 4


@pytest.mark.filterwarnings("error:`shuffle=True` was passed")
def test_keras_does_not_warn_of_its_own_default_for_shuffle(tmp_path):
    fn, model = oi.InputFn(write_numbered(tmp_path / "data", [8]), number_and_zero, "train", 4), recorder()
    model.fit(fn(), steps_per_epoch=2, verbose=0)
    assert sums_of(model) == sums_at(fn, range(2))
