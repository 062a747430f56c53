"""Trains a two-layer classifier in plain JAX, over all devices. A restart continues the run.

    python experiments/jax_loop.py --train_data='data/train-*' --validation_data='data/validation-*' \\
        --num_classes=10 --model_dir=runs/jax

On a cluster, add --distributed, and give a folder that all processes can read.
"""

import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags

import official_inputs as oi

TRAIN_DATA = flags.DEFINE_string("train_data", None, "The training records.", required=True)
VALIDATION_DATA = flags.DEFINE_string("validation_data", None, "The validation records.", required=True)
NUM_CLASSES = flags.DEFINE_integer("num_classes", None, "The number of classes.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The folder for the checkpoint.", required=True)
IMAGE_SIZE = flags.DEFINE_integer("image_size", 32, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The global batch size.")
EPOCHS = flags.DEFINE_integer("epochs", 10, "The number of epochs.")
DISTRIBUTED = flags.DEFINE_bool("distributed", False, "Joins the other processes of the cluster's job.")

Weights = list[jax.Array]


def logits_of(weights: Weights, images: jax.Array) -> jax.Array:
    return jax.nn.relu(images.reshape(len(images), -1) @ weights[0]) @ weights[1]


@jax.jit
def train_step(weights: Weights, images: jax.Array, labels: jax.Array) -> Weights:
    def loss(weights: Weights) -> jax.Array:
        wanted = jax.nn.one_hot(labels, NUM_CLASSES.value)
        return -(jax.nn.log_softmax(logits_of(weights, images)) * wanted).sum(1).mean()

    return jax.tree.map(lambda weight, slope: weight - 0.02 * slope, weights, jax.grad(loss)(weights))


@jax.jit
def count_right(weights: Weights, images: jax.Array, labels: jax.Array, is_real: jax.Array) -> jax.Array:
    return jnp.sum((logits_of(weights, images).argmax(1) == labels) * is_real)


def main(_: list[str]) -> None:
    if DISTRIBUTED.value:
        jax.distributed.initialize()
    by_rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.sharding.PartitionSpec("data"))
    params = {"output_size": IMAGE_SIZE.value, "num_classes": NUM_CLASSES.value}
    train = oi.InputFn(TRAIN_DATA.value, "classification", "train", BATCH_SIZE.value, params=params)
    test = train.replace(source=VALIDATION_DATA.value, mode="eval", remainder="pad")
    batches, test_batches = (oi.Loader(fn, to="jax", sharding=by_rows) for fn in (train, test))

    shapes = [(3 * IMAGE_SIZE.value**2, 128), (128, NUM_CLASSES.value)]
    weights = [np.random.default_rng(0).normal(0, shape[0] ** -0.5, shape) for shape in shapes]
    first_epoch, checkpoint = 0, pathlib.Path(MODEL_DIR.value, "checkpoint.npz")
    if checkpoint.exists():
        saved = np.load(checkpoint)
        weights, first_epoch = [saved["arr_0"], saved["arr_1"]], int(saved["epoch"])
        batches.load_state_dict(json.loads(str(saved["input"])))

    for epoch in range(first_epoch + 1, EPOCHS.value + 1):
        for _step in range(train.steps_per_epoch):
            weights = train_step(weights, *next(batches))
        accuracy = sum(count_right(weights, *batch) for batch in test_batches) / test.num_examples
        if jax.process_index() == 0:
            state = batches.state_dict()
            print(f"Epoch {epoch}, step {state['step']}: accuracy {accuracy:.3f}")
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            np.savez(new := checkpoint.with_stem("new"), *weights, epoch=epoch, input=json.dumps(state))
            new.replace(checkpoint)


if __name__ == "__main__":
    app.run(main)
