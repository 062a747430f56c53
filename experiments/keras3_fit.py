"""Trains a small image classifier with Keras 3, on any backend. A restart continues the run.

    KERAS_BACKEND=jax python experiments/keras3_fit.py --train_data='data/train-*' \\
        --validation_data='data/validation-*' --num_classes=10 --model_dir=runs/keras3
"""

import keras
from absl import app, flags

import official_inputs as oi

TRAIN_DATA = flags.DEFINE_string("train_data", None, "The training records.", required=True)
VALIDATION_DATA = flags.DEFINE_string("validation_data", None, "The validation records.", required=True)
NUM_CLASSES = flags.DEFINE_integer("num_classes", None, "The number of classes.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The folder for the backup and the model.", required=True)
IMAGE_SIZE = flags.DEFINE_integer("image_size", 64, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The global batch size.")
EPOCHS = flags.DEFINE_integer("epochs", 10, "The number of epochs.")


def main(_: list[str]) -> None:
    params = {"output_size": IMAGE_SIZE.value, "num_classes": NUM_CLASSES.value}
    train = oi.InputFn(TRAIN_DATA.value, "classification", "train", BATCH_SIZE.value, params=params)
    test = train.replace(source=VALIDATION_DATA.value, mode="eval")

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([IMAGE_SIZE.value, IMAGE_SIZE.value, 3])])
    for filters in (32, 64, 128):
        model.add(keras.layers.Conv2D(filters, 3, 2, "same", activation="relu"))
    model.add(keras.layers.Flatten())
    model.add(keras.layers.Dense(NUM_CLASSES.value))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    model.fit(
        train(),
        steps_per_epoch=train.steps_per_epoch,
        epochs=EPOCHS.value,
        validation_data=test(),
        shuffle=False,  # The data is shuffled already, and Keras would warn.
        callbacks=[oi.BackupAndResume(train, f"{MODEL_DIR.value}/backup", save_freq=500)],
    )
    model.save(f"{MODEL_DIR.value}/model.keras")


if __name__ == "__main__":
    app.run(main)
