"""`official-inputs train`, and everything in experiments/."""

import gzip
import pathlib
import re
import time

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.cli.support import EAGER, run_here, run_process
from tests.processes import Process
from tests.support import encode, image_record, write_pictures, write_records

EXPERIMENTS = pathlib.Path(__file__).parents[2] / "experiments"
TWO_STEPS = f"{EAGER},trainer.train_steps=2,trainer.steps_per_loop=1,trainer.summary_interval=1"


def accuracy(output):
    return float(re.search(r"^Validation accuracy: (.*)$", output, re.MULTILINE)[1])


def weights(model_dir):
    reader = tf.train.load_checkpoint(str(model_dir))
    return {
        name: reader.get_tensor(name)
        for name in reader.get_variable_to_shape_map()
        if "VARIABLE_VALUE" in name and "save_counter" not in name
    }


def test_digits_trains_and_survives_being_killed(tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    command = ["-m", "official_inputs", "train", "--experiment=digits"]
    process = Process(*command, f"--model_dir={killed}")
    while not (killed / "ckpt-50.index").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -9

    resumed = Process(*command, f"--model_dir={killed}")
    done = run_process("train", "--experiment=digits", f"--model_dir={whole}")
    assert resumed.output() == done.stdout
    assert accuracy(done.stdout) > 0.95
    assert all(line.startswith("Validation ") for line in done.stdout.splitlines())
    ours = ("Indexing", "Training", "Validation", "Checkpoints")
    assert [line for line in done.stderr.splitlines() if line and not line.startswith(ours)] == []
    assert list(whole.glob("train/events.*"))
    assert list(whole.glob("validation/events.*"))

    assert re.search(r"Continuing from the checkpoint of step \d0 ", resumed.stderr.read())
    assert len(weights(whole)) > 20
    np.testing.assert_equal(weights(killed), weights(whole))


def test_small_classifier_needs_only_records(tmp_path, capsys):
    images = (Image.new("RGB", (20, 24), tuple(np.eye(3, dtype=int)[n % 3] * (100 + n))) for n in range(90))
    files = write_records(
        tmp_path / "a", (image_record(encode(image), n % 3) for n, image in enumerate(images))
    )
    arguments = ["train", "--experiment=small_classifier", f"--model_dir={tmp_path}/run"]
    assert "pass --train_data" in run_here(capsys, *arguments)[2]

    status, out, err = run_here(
        capsys, *arguments, f"--train_data={files}", "--params_override=trainer.train_steps=40"
    )
    assert (status, accuracy(out)) == (0, 1)
    for line in (
        "3 classes, images of 20 by 20, 40 steps",
        "Training data: 81 examples",
        "Validation data: 9 examples",
    ):
        assert line in err


@pytest.mark.parametrize("hardware", ["gpu", "tpu"])
def test_resnet_imagenet_runs_from_its_yaml(tmp_path, capsys, hardware):
    files = write_pictures(tmp_path / "a", 6)
    small = (
        "runtime.distribution_strategy=one_device,runtime.num_gpus=0,task.model.backbone.resnet.model_id=10,"
        "task.model.backbone.resnet.depth_multiplier=0.125,task.model.input_size=[32,32,3],"
        "task.train_data.global_batch_size=4,task.validation_data.global_batch_size=4"
    )
    status, out, err = run_here(
        capsys,
        *(
            "train",
            "--experiment=resnet_imagenet",
            f"--config_file={EXPERIMENTS}/resnet50_imagenet_{hardware}.yaml",
        ),
        *(f"--train_data={files}", f"--validation_data={files}", f"--model_dir={tmp_path}/run"),
        f"--params_override={small},{TWO_STEPS}",
    )
    assert status == 0, err
    assert "Training data: 6 examples" in err
    assert float(re.search("Validation loss: (.*)", out)[1]) == pytest.approx(np.log(1001), abs=1)


def test_fashion_mnist_registers_itself_by_import(tmp_path, capsys):
    for prefix in ("train", "t10k"):
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16 + 5 * 28 * 28)))
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes([3] * 5)))
    status, out, err = run_here(
        capsys,
        *("train", f"--import={EXPERIMENTS}/fashion_mnist.py", "--experiment=fashion_mnist"),
        *(f"--config_file={EXPERIMENTS}/fashion_mnist.yaml", f"--model_dir={tmp_path}/run"),
        f"--params_override=task.idx_folder={tmp_path},{TWO_STEPS}",
    )
    assert (status, accuracy(out)) == (0, 1), err


def test_the_scripts_run(tmp_path):
    files = write_pictures(tmp_path / "a", 6)
    shared = [f"--train_data={files}", "--num_classes=10", "--image_size=16", "--batch_size=4"]
    scripts = {
        "keras_fit": [f"--validation_data={files}", "--epochs=1", "--strategy=mirrored"],
        "orbit_loop": ["--steps=2"],
    }

    for name, own in scripts.items():
        Process(EXPERIMENTS / f"{name}.py", *shared, *own, f"--model_dir={tmp_path / name}").output()
        assert tf.train.latest_checkpoint(tmp_path / name)
