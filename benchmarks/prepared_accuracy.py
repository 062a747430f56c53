"""How `convert records --short_side` changes what a pretrained ResNet-18 predicts.

pip install huggingface_hub safetensors
python -m benchmarks.prepared_accuracy --photos=FOLDER

Each photo's path holds its ImageNet class, as in n01440764_tench.JPEG or n01440764/1.JPEG.
"""

import importlib.resources
import math
import pathlib
import re
from collections.abc import Mapping

import huggingface_hub
import numpy as np
import safetensors.numpy
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import timing
from official_inputs.cli.main import run
from official_inputs.prepare.writing import record_of

PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG files, with its subfolders.", required=True)
SHORT_SIDE = flags.DEFINE_integer("short_side", 288, "The short side of the prepared images.")

MODEL = "timm/resnet18.a1_in1k"


def write_originals(folder: str, path: str) -> None:
    listing = importlib.resources.files("tensorflow_datasets") / "datasets/imagenet2012/labels.txt"
    synsets = listing.read_text().split()
    photos = sorted(p for p in pathlib.Path(folder).rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg"))
    with tf.io.TFRecordWriter(path) as writer:
        for photo in photos:
            if not (synset := re.search(r"n\d{8}", str(photo))):
                raise app.UsageError(f"{photo} has no ImageNet class, such as n01440764, in its path.")
            image, label = photo.read_bytes(), synsets.index(synset[0])
            writer.write(record_of({"image/encoded": image, "image/class/label": label}))


def resnet18(images: tf.Tensor, weights: Mapping[str, np.ndarray]) -> tf.Tensor:
    """The logits, from weights under PyTorch's names."""

    def normed_conv(x: tf.Tensor, conv: str, norm: str, stride: int = 1) -> tf.Tensor:
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
        edge = [len(kernel) // 2] * 2
        x = tf.nn.conv2d(x, kernel, stride, [[0, 0], edge, edge, [0, 0]])
        moments = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "bias", "weight"))
        return tf.nn.batch_normalization(x, *moments, 1e-5)

    x = tf.nn.relu(normed_conv(images, "conv1", "bn1", 2))
    x = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [1, 1], [0, 0]])
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = x if stride == 1 else normed_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = tf.nn.relu(normed_conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = tf.nn.relu(normed_conv(x, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return tf.reduce_mean(x, [1, 2]) @ weights["fc.weight"].T + weights["fc.bias"]


def predictions_and_labels(files: str, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    # The parser's default mean and deviation are the model's.
    batches = oi.InputFn(files, "classification", oi.Mode.EVAL, 10)()
    return np.hstack([[np.argmax(resnet18(images, weights), 1), labels] for images, labels in batches])


def with_interval(values: np.ndarray) -> str:
    """The mean in percent, and its 95% interval by the normal approximation."""
    return f"{100 * values.mean():.1f} ± {196 * values.std(ddof=1) / math.sqrt(len(values)):.1f}"


def main(_: list[str]) -> None:
    weights = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(MODEL, "model.safetensors"))
    with timing.scratch_folder() as folder:
        write_originals(PHOTOS.value, f"{folder}/original")
        places = [f"--input={folder}/original", f"--output={folder}/prepared"]
        if status := run(["convert", "records", *places, f"--short_side={SHORT_SIDE.value}"]):
            raise SystemExit(status)
        before, labels = predictions_and_labels(f"{folder}/original", weights)
        after, _ = predictions_and_labels(f"{folder}/prepared-*", weights)
    gains = (after == labels).astype(int) - (before == labels)
    rows = [
        ["Top-1, original", with_interval(before == labels)],
        [f"Top-1, short side {SHORT_SIDE.value}", with_interval(after == labels)],
        [f"The change: {sum(gains > 0)} became right, {sum(gains < 0)} wrong", with_interval(gains)],
        ["The same prediction", with_interval(before == after)],
    ]
    timing.print_table([f"{MODEL} on {len(labels)} photos", "Percent, with a 95% interval"], rows)


if __name__ == "__main__":
    app.run(main)
