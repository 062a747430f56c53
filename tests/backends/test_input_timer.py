"""`InputTimer` under Keras 3, on the backend that KERAS_BACKEND names."""

import contextlib

import keras
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.sleepers import SleepingStep, sleeping_input

with contextlib.suppress(ImportError):
    import tf_keras  # noqa: F401 (Where it is installed, the callback has to work with its base class too.)

BACKEND = keras.backend.backend()


def sleeping_model(step, **options):
    class Sleep(keras.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, rows):
            if BACKEND == "jax":
                import jax

                return rows + jax.pure_callback(step, jax.ShapeDtypeStruct((), "float32"), rows)
            if BACKEND == "torch":
                return rows + float(step())
            return rows + tf.reshape(tf.numpy_function(step, [rows], tf.float32), [])

    model = keras.Sequential([keras.Input([1]), Sleep(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=BACKEND == "jax", **options)
    return model


@pytest.mark.parametrize(("parsing", "stepping", "at_once"), [(0.4, 0.2, 1), (0.01, 0.4, 1), (0.4, 0.2, 2)])
def test_the_timer_is_within_five_points(ten_records, parsing, stepping, at_once):
    if at_once > 1 and BACKEND == "torch":
        pytest.skip("Keras has no steps_per_execution on PyTorch.")
    train, step = sleeping_input(ten_records, parsing), SleepingStep(stepping)
    model, timer = sleeping_model(step, steps_per_execution=at_once), oi.InputTimer(train)
    history = model.fit(train(), steps_per_epoch=8, callbacks=[timer], verbose=0).history
    stats = timer.stats()
    assert stats["steps"] == 8 - 2 * at_once
    assert stats["wait_fraction"] == pytest.approx(step.waiting_share(stats["steps"]), abs=0.05)
    assert history["input_wait"] == [pytest.approx(stats["wait_fraction"])]


def test_a_fit_that_raised_leaves_the_model_usable(ten_records):
    def interrupt(*_):
        raise KeyboardInterrupt

    train, model = sleeping_input(ten_records, 0), sleeping_model(SleepingStep(0))
    timer, stop = oi.InputTimer(train), keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(train(), steps_per_epoch=3, callbacks=[timer, stop], verbose=0)
    model.fit(train(), steps_per_epoch=3, verbose=0)
    model.fit(train(), steps_per_epoch=3, epochs=2, callbacks=[timer], verbose=0)
    assert (timer.stats()["steps"], int(model.optimizer.iterations.numpy())) == (4, 12)
