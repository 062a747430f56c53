"""Which devices `train` takes. None of them is started here."""

import json

import pytest

from official_inputs.garden.configuration import Changes, asked_config
from official_inputs.garden.hardware import Devices, Hardware, choose_devices


def chosen(found, overrides="", num_cpus=None, batch_sizes=(64,)):
    config = asked_config("resnet_imagenet", Changes([], overrides, {}))
    return choose_devices(config.runtime, found, num_cpus, batch_sizes)


@pytest.mark.parametrize(
    ("found", "overrides", "expected", "line"),
    [
        (Hardware(), "", Devices("mirrored"), "the CPU: TensorFlow sees no GPU."),
        (Hardware(gpus=4), "", Devices("mirrored", 4), "4 GPUs."),
        (Hardware(gpus=3), "", Devices("mirrored", 2), "2 GPUs, with 3 GPUs visible."),
        (Hardware(gpus=4), "runtime.num_gpus=0", Devices("mirrored"), "the CPU, with 4 GPUs visible."),
        (
            Hardware(gpus=2),
            "runtime.distribution_strategy=one_device",
            Devices("one_device", 1),
            "1 GPU, with",
        ),
        (Hardware(gpus=1), "runtime.tpu=mine", Devices("tpu", tpu="mine"), "the TPU mine."),
        (Hardware(has_tpu=True), "", Devices("tpu", tpu="local"), "the TPU local."),
        (Hardware(gpus=2, workers=3), "", Devices("multi_worker_mirrored", 2), "2 GPUs here, under"),
    ],
)
def test_it_takes_what_is_there_unless_the_config_says_otherwise(found, overrides, expected, line):
    assert chosen(found, overrides) == expected
    assert expected.describe(found).startswith(f"Running on {line}")


@pytest.mark.parametrize(
    ("overrides", "num_cpus", "message"),
    [
        ("runtime.num_gpus=8", None, "num_gpus=8, but TensorFlow sees 1 GPU"),
        ("runtime.tpu=mine,runtime.distribution_strategy=mirrored", None, "mine would not be used"),
        ("runtime.distribution_strategy=one_device", 2, "--num_cpus=2 goes with"),
    ],
)
def test_nothing_that_was_asked_for_is_ignored(overrides, num_cpus, message):
    with pytest.raises(ValueError, match=message):
        chosen(Hardware(gpus=1), overrides, num_cpus)


@pytest.mark.parametrize(("task", "workers"), [("worker", 3), ("evaluator", 1)])
def test_workers_are_counted_from_tf_config(monkeypatch, task, workers):
    jobs = {"chief": ["localhost:0"], "worker": ["localhost:0"] * 2}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": {"type": task, "index": 0}}))
    assert Hardware.here().workers == workers
