import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.frameworks.test_tf_keras import fit, recorder, sums_at
from tests.garden.oracles import retinanet_scores
from tests.processes import Process
from tests.scenes import scene_record
from tests.strategies.programs import free_addresses, pair
from tests.support import to_number, write_numbered, write_records


def launch(*arguments, workers=0):
    """What a function of `programs` returns in each process. `workers` form a cluster through `TF_CONFIG`."""
    cluster = {"worker": free_addresses(workers)}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(workers)]
    processes = [
        Process("-m", "tests.strategies.programs", *arguments, env={"TF_CONFIG": json.dumps(task)})
        for task in tasks or [{}]
    ]
    return [json.loads(process.output().splitlines()[-1]) for process in processes]


def test_two_workers_of_two_replicas_and_then_one_process(tmp_path):
    data = write_numbered(tmp_path / "data", [50])  # The last step has two rows for four replicas.
    train = oi.InputFn(data, to_number, "train", 8)
    scenes = write_records(tmp_path / "scenes", map(scene_record, range(1, 8)))
    alone = retinanet_scores(scenes, [2, 7])
    assert 0.3 < alone["AP"] < 0.7
    for found in launch("worker", data, tmp_path / "backup", scenes, workers=2):
        assert found["COCO"] == alone
        assert found["rows"] == [[0, 9, 9, 9], [1, 1, 9, 9], [2, 2, 2, 9], [3, 3, 3, 3]]
        assert found["replicas"] == 4
        assert found["callbacks"] == ["decoded cache"]  # Each worker runs its own input.
        assert found["evaluation"] == pytest.approx([np.mean(np.arange(50) ** 2), 24.5])
        assert found["predictions"] == list(range(0, 100, 2))
        assert found["sums"] == sums_at(train, range(10))
        saved = tf.train.load_variable(
            str(tmp_path / "backup-preempted/chief"), "train_counter/.ATTRIBUTES/VARIABLE_VALUE"
        )
        assert 2 <= found["preempted at"] == saved <= 6

    assert tf.train.latest_checkpoint(tmp_path / "backup" / "chief")
    model = recorder()
    fit(model, train, tmp_path / "backup", save_freq=4)
    assert model.sums() == sums_at(train, range(18))


def test_a_tpu_strategy_distributes_static_shapes(tmp_path):
    data = write_numbered(tmp_path, [11])
    (found,) = launch("tpu", data)
    assert found["callbacks"] == []  # Its hosts are other processes.
    assert found["shapes"] == [[2, 1]] * 8 + [[2]] * 8
    assert found["evaluation"] == [
        [[[0, 1], [4, 5], [2, 3], [6, 7]], [[1, 1]] * 4],
        [[[8, 9], [10, 10], [10, 10], [10, 10]], [[1, 1], [0, 0], [1, 0], [0, 0]]],
    ]
    expected = [row for _, row in oi.InputFn(data, None, "train", 8).records_at(5)]
    assert sorted(np.ravel(found["step 5"])) == sorted(expected)


@pytest.mark.parametrize(("remainder", "compilations"), [("pad", 1), ("partial", 2)])
def test_xla_compiles_once_with_padding(ten_records, remainder, compilations):
    step = tf.function(lambda inputs, *_: tf.reduce_sum(inputs), jit_compile=True)
    for batch in oi.InputFn(ten_records, pair, "eval", 4, remainder=remainder)():
        step(*batch)
    assert step.experimental_get_tracing_count() == compilations


def test_parameter_servers_share_a_services_stream_and_are_otherwise_refused(tmp_path):
    (found,) = launch("parameter_server", write_numbered(tmp_path / "data", [5000]), tmp_path / "backup")
    assert sorted(found["times seen"]) == [0] * (5000 - 320) + [1] * 320
    advice = ["in a process of their own", "ordered=False", "BackupAndRestore and a job_name"]
    advice += ["Use tf.distribute.MultiWorkerMirroredStrategy"] * 2
    for error, expected in zip(found["errors"], advice, strict=True):
        assert expected in error


@pytest.mark.parametrize("mirrored", [False, True])
def test_keras_3(ten_records, two_replicas, mirrored):
    strategy = two_replicas if mirrored else tf.distribute.get_strategy()
    train, test = oi.InputFn(ten_records, pair, "train", 4), oi.InputFn(ten_records, pair, "eval", 4)
    with strategy.scope():
        model = keras.Sequential(
            [keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
        )
        model.compile(keras.optimizers.SGD(0.005), "mse", metrics=["mae"])
    with pytest.raises(ValueError, match=r"Keras 3 .* take its dataset: model.fit\(fn\(\)"):
        model.fit(train, steps_per_epoch=3)

    model.fit(strategy.distribute_datasets_from_function(train), steps_per_epoch=3, epochs=2, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 6
    slope = model.get_weights()[0].item()
    assert 0.5 < slope < 1
    logs = model.evaluate(
        strategy.distribute_datasets_from_function(test), steps=3, verbose=0, return_dict=True
    )
    assert logs["mae"] == pytest.approx(4.5 * (1 - slope))


DROPPING = """
import sys, tensorflow as tf, official_inputs as oi
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
def slowly(records):
    return tf.reduce_sum(tf.sort(tf.random.uniform([10**5]))) + tf.zeros_like(records, tf.float32)
fn = oi.InputFn(sys.argv[1], oi.Parser(batch=slowly), "train", 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
datasets = strategy.distribute_datasets_from_function(fn), strategy.experimental_distribute_dataset(fn())
for dataset in datasets:
    for _ in range(3):
        next(iter(dataset))
print("survived")
"""


def test_an_iterator_may_be_dropped_while_a_batch_is_on_its_way(ten_records):
    assert Process("-c", DROPPING, ten_records).output() == "survived\n"
