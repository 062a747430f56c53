"""An `InputFn` goes unchanged into Keras, strategies and Orbit."""

import numpy as np
import orbit
import pytest
import tensorflow as tf
import tf_keras

import official_inputs as oi
from tests.support import example, write_records

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1003, 4)).astype(np.float32)
KERNEL = RNG.normal(size=(4, 3)).astype(np.float32)
Y = np.argmax(X @ KERNEL + RNG.normal(size=(1003, 3)), axis=1)


def parse(record):
    row = tf.io.parse_single_example(
        record, {"x": tf.io.FixedLenFeature([4], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
    )
    return row["x"], row["y"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for name, rows in enumerate(np.split(np.arange(1003), [17, 600])):
        write_records(folder / str(name), (example(x=X[row].tolist(), y=int(Y[row])) for row in rows))
    return folder


def linear_model(strategy, kernel=KERNEL, **metrics):
    with strategy.scope():
        model = tf_keras.Sequential([tf_keras.layers.Dense(3, use_bias=False, input_shape=[4])])
        model.set_weights([kernel])
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(tf_keras.optimizers.legacy.SGD(0.5), loss, **metrics)
    return model


# At 1,002 the last step has one row for two replicas.
@pytest.mark.parametrize("batch", [64, 1002])
def test_evaluate_and_predict_agree_with_numpy(files, two_replicas, batch):
    model = linear_model(two_replicas, metrics=["accuracy"])
    fn = oi.InputFn(files, parse, "eval", batch)
    loss, accuracy = model.evaluate(fn, steps=fn.steps_per_epoch, verbose=0)

    logits = X @ KERNEL
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(1003), Y]
    assert (loss, accuracy) == pytest.approx((losses.mean(), np.mean(logits.argmax(1) == Y)), abs=1e-5)
    predictions = model.predict(fn.replace(mode="predict"), steps=fn.steps_per_epoch, verbose=0)
    np.testing.assert_allclose(predictions, logits, atol=1e-5)


def test_weighted_metrics_are_exact_with_padding(files, two_replicas):
    model = linear_model(two_replicas, weighted_metrics=["accuracy"])
    fn = oi.InputFn(files, parse, "eval", 400, remainder="pad")
    _, accuracy = model.evaluate(fn, steps=fn.steps_per_epoch, verbose=0)
    assert accuracy == pytest.approx(np.mean((X @ KERNEL).argmax(1) == Y), abs=1e-6)


def test_fit_trains_alike_on_one_replica_and_two(files, two_replicas):
    options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=2)
    train = oi.InputFn(files, parse, "train", 64, input_options=options)
    test = train.replace(mode="eval")
    assert train.input_options is options
    kernels = []
    for strategy in (tf.distribute.get_strategy(), two_replicas):
        model = linear_model(strategy, np.zeros_like(KERNEL), metrics=["accuracy"])
        history = model.fit(
            train,
            steps_per_epoch=train.steps_per_epoch,
            epochs=2,
            validation_data=test,
            validation_steps=test.steps_per_epoch,
            verbose=0,
        ).history
        kernels.append(model.get_weights()[0])
        assert history["val_accuracy"][-1] == pytest.approx(np.mean((X @ kernels[-1]).argmax(1) == Y))
        assert history["val_accuracy"][-1] > 0.65
    np.testing.assert_allclose(*kernels, atol=1e-5)


@pytest.mark.parametrize(
    "distribute",
    [
        lambda strategy, fn: strategy.distribute_datasets_from_function(fn),
        orbit.utils.make_distributed_dataset,
    ],
)
def test_custom_loops_get_a_slice_for_each_replica(files, two_replicas, distribute):
    dataset = distribute(two_replicas, oi.InputFn(files, parse, "eval", 600))
    slices = [part for _, labels in dataset for part in two_replicas.experimental_local_results(labels)]
    assert [len(part) for part in slices] == [300, 300, 202, 201]
    np.testing.assert_array_equal(np.concatenate(slices), Y)
