"""Tests that hold for tf_keras and Keras 3 alike. A module that imports them has the fixture `package`."""

import contextlib
import gc
import os
import signal

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import to_number, write_numbered

_STEPS = 4
SCORES = [5, 1, 3, 4, 2, 6, 7, 8]


def pair(record):
    number = tf.cast(to_number(record), tf.float32)[None] / 10
    return number, 2 * number


def identity(package, optimizer="sgd", **options):
    layer = package.layers.Dense(1, kernel_initializer="ones")
    model = package.Sequential([package.Input([1]), layer])
    model.compile(optimizer, "mse", **options)
    return model


def data_of(package, fn):
    return fn if package.__name__ == "tf_keras" else fn()


def run(package, model, fn, *callbacks, epochs=2, **options):
    options |= {"steps_per_epoch": _STEPS, "epochs": epochs, "shuffle": False, "verbose": 0}
    return model.fit(data_of(package, fn), callbacks=list(callbacks), **options)


def at_step(package, step, action):
    class AtStep(package.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.optimizer.iterations.numpy() == step:
                action()

    return AtStep()


def interrupt():
    raise KeyboardInterrupt


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stale_backup_is_refused_before_anything_is_written(package, ten_records, tmp_path):
    folder, fn = tmp_path / "run", oi.InputFn(ten_records, pair, "train", 4)
    folder.mkdir()

    def fit(fn, epochs, **options):
        backup = oi.BackupAndResume(fn, folder / "backup", delete_checkpoint=False, **options)
        run(package, model, fn, package.callbacks.CSVLogger(folder / "log.csv"), backup, epochs=epochs)

    model = identity(package)
    fit(fn, 1)
    model, before = identity(package), files_in(folder)
    for change, named in [({"seed": 1}, "seed was 0, and is 1"), ({"num_examples": 9}, "was 10, and is 9")]:
        with pytest.raises(ValueError, match=f"{named}.*allow_changed_input=True"):
            fit(fn.replace(**change), 2)
    assert files_in(folder) == before
    assert model.get_weights()[0] == 1
    fit(fn.replace(seed=1), 2, allow_changed_input=True)
    assert model.optimizer.iterations.numpy() == 2 * _STEPS

    (folder / "backup" / "input_fingerprint.json").unlink()
    with pytest.raises(ValueError, match="may be that of a run on other data"):
        fit(fn, 3)


def test_after_a_change_at_a_resume_each_epoch_still_ends_where_the_data_does(package, tmp_path):
    sizes = []

    def fit(counts, batch_size, stop):
        fn = oi.InputFn(write_numbered(tmp_path / "data", counts), pair, "train", batch_size)
        model = identity(package)
        counting = package.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: sizes.append([]),
            on_train_batch_begin=lambda batch, logs: sizes[-1].append(batch_size),
        )
        data = data_of(package, fn)
        callbacks = [
            counting,
            oi.BackupAndResume(fn, tmp_path / "backup", 1),
            at_step(package, stop, interrupt),
        ]
        with contextlib.suppress(KeyboardInterrupt):
            model.fit(
                data,
                steps_per_epoch=fn.steps_per_epoch,
                epochs=2,
                callbacks=callbacks,
                verbose=0,
                shuffle=False,
            )
        return fn

    fit([24], 2, stop=5)  # Its last step is not saved.
    fn = fit([24, 16], 8, stop=None)
    assert sizes == [[2] * 5, [8] * 2, [8] * 5]
    epochs = [[each for step in steps for each in fn.records_at(step)] for steps in (range(6), range(6, 11))]
    assert [(len(each), len(set(each))) for each in epochs] == [(24, 24), (40, 40)]


def test_the_callbacks_of_keras_go_on_as_in_an_unbroken_run(package, ten_records, tmp_path):
    fn, made = oi.InputFn(ten_records, pair, "train", 4), package.callbacks

    def fit(folder, *others):
        folder.mkdir(exist_ok=True)
        watch = {"monitor": "score", "mode": "min"}
        best = str(folder / "best.weights.h5")
        callbacks = [
            oi.BackupAndResume(fn, folder / "backup", save_freq=2),
            made.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=SCORES[epoch])),
            *([made.SwapEMAWeights(swap_on_epoch=True)] if hasattr(made, "SwapEMAWeights") else []),
            made.ModelCheckpoint(best, save_best_only=True, save_weights_only=True, **watch),
            made.ReduceLROnPlateau(patience=2, factor=0.5, **watch),
            made.EarlyStopping(patience=4, restore_best_weights=True, **watch),
            made.CSVLogger(folder / "log.csv"),
        ]
        optimizer = package.optimizers.SGD(0.1, momentum=0.5, use_ema=True, ema_momentum=0.5)
        model = identity(package, optimizer, metrics=["mae"])
        history = run(package, model, fn, *callbacks, *others, epochs=len(SCORES))
        weights = [model.get_weights(), [each.numpy() for each in optimizer.variables]]
        model.load_weights(best)
        return history.epoch, history.history, weights, model.get_weights(), (folder / "log.csv").read_text()

    for step in (11, 17):  # The backups are from the middle of an epoch, and from the end of one.
        with pytest.raises(KeyboardInterrupt):
            fit(tmp_path / "broken", at_step(package, step, interrupt))
    whole = fit(tmp_path / "whole")
    assert whole[0] == [0, 1, 2, 3, 4, 5]
    np.testing.assert_equal(fit(tmp_path / "broken"), whole)


@pytest.fixture
def notices():
    """The signals that have reached the program's own handler."""
    found = []
    earlier = signal.signal(signal.SIGTERM, lambda number, _: found.append(number))
    yield found
    signal.signal(signal.SIGTERM, earlier)


def test_the_handler_of_sigterm_is_always_put_back(package, ten_records, tmp_path, notices):
    own, fn = signal.getsignal(signal.SIGTERM), oi.InputFn(ten_records, pair, "train", 4)
    model = identity(package)

    def fit(fn, folder, *others):
        backup = oi.BackupAndResume(fn, tmp_path / folder, False, False, save_before_preemption=True)
        run(package, model, fn, backup, *others)

    notice = at_step(package, 2, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        fit(fn, "a", notice, at_step(package, 3, interrupt))
    assert (signal.getsignal(signal.SIGTERM), len(notices)) == (own, 1)
    assert len(files_in(tmp_path / "a")) > 1  # More than the fingerprint.

    # No callback is told of an error inside a step, and the program may keep its traceback.
    model.train_function = lambda *_: interrupt()
    with pytest.raises(KeyboardInterrupt) as kept:
        fit(fn, "b")
    signal.raise_signal(signal.SIGTERM)
    assert (signal.getsignal(signal.SIGTERM), len(notices)) == (own, 2)
    model = identity(package)  # On JAX, Keras loses the variables in a step that fails.
    model.train_function = lambda *_: interrupt()
    with pytest.raises(KeyboardInterrupt) as kept:
        fit(fn, "c")
    del kept
    gc.collect()
    assert signal.getsignal(signal.SIGTERM) is own


def test_padding_is_refused_with_metrics_that_ignore_weights(package, ten_records):
    test = oi.InputFn(ten_records, pair, "eval", 4, remainder="pad")
    plain = identity(package, metrics=["mae"])
    for data in (data_of(package, test), test().prefetch(1)):
        with pytest.raises(ValueError, match="as weighted_metrics="):
            plain.evaluate(data, steps=3, verbose=0)
    with pytest.raises(ValueError, match="as weighted_metrics="):
        run(package, plain, test.replace(mode="train"), validation_data=data_of(package, test))
    assert plain.optimizer.iterations.numpy() == 0

    def mae(model, data, steps):
        return model.evaluate(data, steps=steps, verbose=0, return_dict=True)["mae"]

    assert mae(identity(package, weighted_metrics=["mae"]), test(), 3) == pytest.approx(0.45)
    assert mae(plain, test.replace(global_batch_size=5)(), 2) == pytest.approx(0.45)  # Nothing is added.
    real = test().unbatch().filter(lambda x, y, weight: weight > 0).batch(5)
    assert mae(plain, real, 2) == pytest.approx(0.45)
