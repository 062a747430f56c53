"""`official-inputs train`, and everything in experiments/."""

import gzip
import os
import pathlib
import re
import shutil
import signal
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from tests.cli.support import EAGER, run_here, start_process
from tests.image_files import write_files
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
    with start_process("train", "--experiment=digits", f"--model_dir={whole}") as process:
        while not (whole / "ckpt-80.index").exists() and process.poll() is None:
            time.sleep(0.01)
        # The folder of a stopped process is what a kill would leave, and this spares a third run.
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(process.pid, os.WUNTRACED)
            shutil.copytree(whole, killed)
        finally:
            process.send_signal(signal.SIGCONT)
        out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err

    whole = whole.rename(tmp_path / "moved")  # So that the copy can't lean on it.
    resumed = Process("-m", "official_inputs", "train", "--experiment=digits", f"--model_dir={killed}")
    assert resumed.output() == out
    assert accuracy(out) > 0.95
    assert all(line.startswith("Validation ") for line in out.splitlines())
    ours = ("Indexing", "Training", "Validation", "Checkpoints", "Running on")
    assert [line for line in err.splitlines() if line and not line.startswith(ours)] == []
    assert list(whole.glob("train/events.*"))
    assert list(whole.glob("validation/events.*"))

    assert re.search(
        rf"Continuing from the checkpoint of step (7|8|9|10)0 in {re.escape(str(killed))}",
        resumed.stderr.read(),
    )
    assert len(weights(whole)) > 20
    np.testing.assert_equal(weights(killed), weights(whole))


def write_colours(path, count):
    images = (
        Image.new("RGB", (20, 24), tuple(np.eye(3, dtype=int)[n % 3] * (100 + n))) for n in range(count)
    )
    return write_records(path, (image_record(encode(image), n % 3) for n, image in enumerate(images)))


def test_small_classifier_takes_records_to_a_csv_file_with_names(tmp_path, capsys, monkeypatch):
    files = write_colours(tmp_path / "a-00000-of-00001", 90)
    (tmp_path / "a_classes.txt").write_text("red\ngreen\nblue\n")
    arguments = ["train", "--experiment=small_classifier", f"--model_dir={tmp_path}/run"]
    assert "pass --train_data" in run_here(capsys, *arguments)[2]

    status, out, err = run_here(
        capsys, *arguments, f"--train_data={files}", "--params_override=trainer.train_steps=40"
    )
    assert (status, accuracy(out)) == (0, 1)
    rest, held = oi.TFRecords(files).holdout(0.1)
    for line in (
        "3 classes, images of 20 by 20, 40 steps",
        f"Training data: {len(rest)} examples",
        f"Validation data: {len(held)} examples",
    ):
        assert line in err

    (tmp_path / "a_classes.txt").unlink()
    write_files(
        tmp_path / "new",
        {f"{name}.png": encode(Image.new("RGB", (30, 20), name), "PNG") for name in ("blue", "red")},
    )
    advised = err.splitlines()[-1].partition("official-inputs ")[2].replace("PHOTOS", "new")
    monkeypatch.chdir(tmp_path)
    assert run_here(capsys, *advised.split())[0] == 0
    rows = [line.split(",")[:2] for line in (tmp_path / "predictions.csv").read_text().splitlines()]
    assert rows == [["file", "class"], ["blue.png", "blue"], ["red.png", "red"]]


@pytest.mark.parametrize("hardware", ["gpu", "tpu"])
def test_resnet_imagenet_runs_from_its_yaml(tmp_path, capsys, hardware):
    files, others = (write_pictures(tmp_path / name, 6) for name in "ab")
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
        *(f"--train_data={files}", f"--validation_data={others}", f"--model_dir={tmp_path}/run"),
        f"--params_override={small},{TWO_STEPS}",
    )
    assert status == 0, err
    assert "Training data: 6 examples" in err
    assert float(re.search("Validation loss: (.*)", out)[1]) == pytest.approx(np.log(1001), abs=1)


def test_fashion_mnist_registers_itself_by_import_and_learns(tmp_path, capsys):
    # Each class has a bright band of its own. One of the five test images has a wrong label.
    for prefix, drawn, labels in [
        ("train", [1, 4, 8], [1, 4, 8]),
        ("t10k", [8, 1, 4, 4, 1], [8, 1, 4, 4, 8]),
    ]:
        images = np.repeat(np.arange(28) // 3 == np.c_[drawn], 28).astype(np.uint8) * 255
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes(labels)))
    brief = f"{TWO_STEPS},task.train_data.global_batch_size=12".replace("train_steps=2", "train_steps=8")
    status, out, err = run_here(
        capsys,
        *("train", f"--import={EXPERIMENTS}/fashion_mnist.py", "--experiment=fashion_mnist"),
        *(f"--config_file={EXPERIMENTS}/fashion_mnist.yaml", f"--model_dir={tmp_path}/run"),
        f"--params_override=task.idx_folder={tmp_path},{brief}",
    )
    assert (status, accuracy(out)) == (0, 0.8), err

    flags = f"--model_dir={tmp_path}/run", f"--output={tmp_path}/found.csv"
    predicted = run_here(capsys, "predict", "--validation", *flags)[1]
    assert "Accuracy: 0.8000 (4 of 5)" in predicted
    assert re.search("Loss: (.*)", predicted)[1] == re.search("Validation loss: (.*)", out)[1]


def run_script(name, folder, *arguments):
    """On red, green and blue images. Returns what it printed, and its checkpoint's variables."""
    data = f"--train_data={write_colours(folder / 'a', 6)}"
    sizes = "--num_classes=3", "--image_size=16", "--batch_size=4"
    output = Process(
        EXPERIMENTS / name, data, *sizes, *arguments, f"--model_dir={folder}/run", grappler=False
    ).output()
    return output, {key.partition("/.ATTR")[0]: value for key, value in weights(folder / "run").items()}


def test_the_keras_script_learns(tmp_path):
    arguments = f"--validation_data={tmp_path}/a", "--epochs=4", "--strategy=mirrored"
    output, saved = run_script("keras_fit.py", tmp_path, *arguments)
    losses = [float(loss) for loss in re.findall(r"val_loss: (\S+)", output)]
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2
    assert re.findall(r"val_accuracy: (\S+)", output)[-1] == "1.0000"
    assert saved["optimizer/_iterations"] == 4 * 2


def test_the_fine_tuning_script_learns_and_saves_a_model_of_files(tmp_path):
    colours = {"red": (200, 0, 0), "blue": (0, 0, 200)}
    photos = {name: encode(Image.new("RGB", (20, 24), colour)) for name, colour in colours.items()}
    write_files(
        tmp_path / "photos", {f"{name}/{n}_{name}.jpg": photos[name] for name in photos for n in range(12)}
    )
    keras.utils.set_random_seed(0)
    keras.Sequential([keras.Input([8, 8, 3]), keras.layers.Conv2D(32, 3)]).save(tmp_path / "backbone.keras")
    flags = [
        f"--photos={tmp_path}/photos",
        f"--model_dir={tmp_path}/run",
        f"--backbone={tmp_path}/backbone.keras",
    ]
    flags += ["--group=^[^_]+", "--image_size=8", "--batch_size=1", "--head_epochs=2", "--epochs=1"]
    output = Process(EXPERIMENTS / "fine_tune.py", *flags, grappler=False).output()
    assert re.findall(r"val_accuracy: (\S+)", output)[2] == "1.0000"
    served = tf.saved_model.load(tmp_path / "run/saved_model").signatures["serving_default"]
    assert served(tf.constant(list(photos.values())))["class"].numpy().tolist() == [b"red", b"blue"]


def test_the_orbit_script_learns(tmp_path):
    output, saved = run_script("orbit_loop.py", tmp_path, "--steps=110")
    first, last = map(float, re.findall(r"'loss': (?:np.float32\()?([\d.e-]+)", output))
    assert last < first / 10
    assert saved["optimizer/_iterations"] == 110
    assert saved["fingerprint"].decode() == oi.InputFn(tmp_path / "a", None, "train", 4).fingerprint
