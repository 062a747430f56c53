"""Trains a small image classifier with Keras, under a strategy chosen by flag. A restart continues the run.

    python experiments/keras_fit.py --train_data='data/train-*' --validation_data='data/validation-*' \\
        --num_classes=10 --model_dir=runs/keras
"""

import os

import tensorflow as tf
import tf_keras
from absl import app, flags

import official_inputs as oi

TRAIN_DATA = flags.DEFINE_string("train_data", None, "The training records.", required=True)
VALIDATION_DATA = flags.DEFINE_string("validation_data", None, "The validation records.", required=True)
NUM_CLASSES = flags.DEFINE_integer("num_classes", None, "The number of classes.", required=True)
MODEL_DIR = flags.DEFINE_string(
    "model_dir", None, "The folder for the backup and the weights.", required=True
)
STRATEGY = flags.DEFINE_enum(
    "strategy", "default", ["default", "mirrored", "multi_worker", "tpu"], "How to run."
)
TPU = flags.DEFINE_string("tpu", "local", "The TPU's name or address.")
IMAGE_SIZE = flags.DEFINE_integer("image_size", 64, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The global batch size.")
EPOCHS = flags.DEFINE_integer("epochs", 10, "The number of epochs.")


def make_strategy() -> tf.distribute.Strategy:
    if STRATEGY.value == "mirrored":
        return tf.distribute.MirroredStrategy()
    if STRATEGY.value == "multi_worker":
        return tf.distribute.MultiWorkerMirroredStrategy()  # Reads TF_CONFIG.
    if STRATEGY.value == "tpu":
        return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver.connect(TPU.value))
    return tf.distribute.get_strategy()


def make_model() -> tf_keras.Model:
    layers = [tf_keras.Input([IMAGE_SIZE.value, IMAGE_SIZE.value, 3])]
    layers += [tf_keras.layers.Conv2D(filters, 3, 2, "same", activation="relu") for filters in (32, 64, 128)]
    return tf_keras.Sequential([*layers, tf_keras.layers.Flatten(), tf_keras.layers.Dense(NUM_CLASSES.value)])


def main(_: list[str]) -> None:
    strategy = make_strategy()
    params = {"output_size": IMAGE_SIZE.value, "num_classes": NUM_CLASSES.value}
    train = oi.InputFn(TRAIN_DATA.value, "classification", oi.Mode.TRAIN, BATCH_SIZE.value, params=params)
    remainder = "pad" if STRATEGY.value == "tpu" else "partial"  # A TPU needs static shapes.
    test = train.replace(source=VALIDATION_DATA.value, mode=oi.Mode.EVAL, remainder=remainder)

    tf_keras.utils.set_random_seed(0)
    with strategy.scope():
        model = make_model()
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        # Weighted metrics leave out the rows that padding adds. The loss that Keras reports would count them.
        crossentropy = tf_keras.metrics.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, weighted_metrics=["accuracy", crossentropy])
    model.fit(
        train,
        steps_per_epoch=train.steps_per_epoch,
        epochs=EPOCHS.value,
        validation_data=test,
        validation_steps=test.steps_per_epoch,
        callbacks=[
            oi.BackupAndResume(train, os.path.join(MODEL_DIR.value, "backup"), save_freq=500),
            tf_keras.callbacks.ModelCheckpoint(
                os.path.join(MODEL_DIR.value, "weights"), save_weights_only=True
            ),
        ],
    )


if __name__ == "__main__":
    app.run(main)
