"""The wait for input: its meter, its advice, and `InputTimer` under tf_keras."""

import pytest
import tensorflow as tf
import tf_keras

import official_inputs as oi
from official_inputs.frameworks.waiting import WaitMeter
from tests.sleepers import SleepingStep, sleeping_input
from tests.support import to_number, write_records


def advice_in(caplog):
    return [each.getMessage() for each in caplog.records if each.name.endswith(".waiting")]


def test_the_advice_comes_once_the_wait_passes_a_fifth(ten_records, caplog):
    meter = WaitMeter(sleeping_input(ten_records, 0.02, cache=True))
    meter.add(2, 1.0, 0.9)  # Too little to judge by.
    meter.add(398, 9.0, 1.0)
    assert (advice_in(caplog), meter.stats()["limit"]) == ([], None)
    meter.add(400, 10.0, 5.1)
    meter.add(400, 10.0, 8.0)
    (said,) = advice_in(caplog)
    assert said.startswith("This loop has waited for its input 35% of the time. The limit is parsing. Try")
    stats = meter.stats()
    assert said.endswith(stats["advice"])
    assert (stats["steps"], stats["wait_fraction"], stats["limit"]) == (1200, 0.5, "parsing")


def test_a_bad_record_that_the_timing_meets_doesnt_end_the_run(tmp_path):
    meter = WaitMeter(oi.InputFn(write_records(tmp_path / "a", [b"bad"]), to_number, "train", 1))
    meter.add(100, 10.0, 9.0)
    assert "official-inputs bench" in meter.stats()["advice"]


def sleeping_model(step, **options):
    class Sleeper(tf_keras.Model):
        def train_step(self, batch):
            is_first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
            slept = tf.cond(is_first, lambda: tf.numpy_function(step, [batch[0]], tf.float32), lambda: 0.0)
            with tf.control_dependencies([slept]):
                self.optimizer.iterations.assign_add(1)
            return {"loss": tf.reshape(slept, [])}

    model = Sleeper()
    model.compile("sgd", **options)
    return model


@pytest.mark.parametrize(
    ("parsing", "stepping", "options"),
    [(0.4, 0.2, {}), (0.4, 0.2, {"steps_per_execution": 2}), (0.01, 0.4, {})],
)
def test_the_timer_is_within_five_points(ten_records, parsing, stepping, options):
    train, step = sleeping_input(ten_records, parsing), SleepingStep(stepping)
    model, timer = sleeping_model(step, **options), oi.InputTimer(train)
    history = model.fit(train, steps_per_epoch=8, callbacks=[timer], verbose=0).history
    stats = timer.stats()
    assert stats["steps"] == 8 - 2 * options.get("steps_per_execution", 1)
    assert stats["wait_fraction"] == pytest.approx(step.waiting_share(stats["steps"]), abs=0.05)
    assert history["input_wait"] == [pytest.approx(stats["wait_fraction"])]


def test_the_timer_leaves_training_as_it_was_on_two_replicas(ten_records, two_replicas):
    def parse(record):
        return (tf.cast(to_number(record), tf.float32)[None] / 10,) * 2

    train = oi.InputFn(ten_records, parse, "train", 4, epochs=2)

    def trained(*callbacks):
        with two_replicas.scope():
            model = tf_keras.Sequential([tf_keras.layers.Dense(1, kernel_initializer="zeros")])
            model.compile("sgd", "mse")
        model.fit(train(), epochs=3, callbacks=list(callbacks), verbose=0)
        return model

    plain, timed = trained(), trained(timer := oi.InputTimer(train))
    assert timer.stats()["steps"] == 3 * 5 - 2
    assert timed.get_weights() == plain.get_weights()
    assert timed.train_function.experimental_get_tracing_count() == (
        plain.train_function.experimental_get_tracing_count()
    )


def test_the_timer_takes_the_input_function(ten_records):
    with pytest.raises(ValueError, match="InputFn itself"):
        oi.InputTimer(oi.InputFn(ten_records, None, "train", 4)())
