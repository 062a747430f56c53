"""A whole `model.fit` with a small model: on our input, on Model Garden's, and with no input to wait for.

python -m benchmarks.training --photos=FOLDER
"""

import time
from typing import Any

import tensorflow as tf
import tf_keras
from absl import app

import official_inputs as oi
from benchmarks import timing
from benchmarks.classification import (
    BATCH,
    PHOTOS,
    SECONDS,
    SIZE,
    SLOW_TURNS,
    model_garden,
    read_photos,
    write_records,
)

CLASSES = 1000
# More than any timing reaches: the stopwatch ends the run.
STEPS = 10**9


class Stopwatch(tf_keras.callbacks.Callback):
    """Times the steps after a warm-up, which fills buffers and lets the autotuner settle."""

    def __init__(self) -> None:
        super().__init__()
        self._ends: list[float] = []
        self._first_timed = 0
        self.rate = 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._ends.append(now := time.perf_counter())
        if not self._first_timed:
            self._first_timed = batch if now - self._ends[0] > SECONDS.value / 2 else 0
        elif (elapsed := now - self._ends[self._first_timed]) > SECONDS.value:
            self.rate = (batch - self._first_timed) * BATCH.value / elapsed
            self.model.stop_training = True


def small_model() -> tf_keras.Model:
    """Light enough that input matters on a CPU, as it does for a large model on an accelerator."""
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [
            layers.Input([SIZE.value, SIZE.value, 3]),
            layers.Conv2D(16, 8, strides=8, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Conv2D(64, 3, strides=2, activation="relu", padding="same"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(CLASSES),
        ]
    )
    model.compile("adam", tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def images_per_second(data: oi.InputFn | tf.data.Dataset) -> float:
    stopwatch = Stopwatch()
    small_model().fit(data, steps_per_epoch=STEPS, callbacks=[stopwatch], verbose=0)
    tf_keras.backend.clear_session()
    return stopwatch.rate


def main(_: list[str]) -> None:
    photos = read_photos(PHOTOS.value)
    with timing.scratch_folder() as folder:
        files = write_records(photos, folder)
        params = {"output_size": SIZE.value, "num_classes": CLASSES}
        ours = oi.InputFn(files, "classification", oi.Mode.TRAIN, BATCH.value, params=params)
        ready = tf.data.Dataset.from_tensors(next(iter(ours()))).repeat()
        inputs = {"garden": model_garden(files), "ours": ours, "limit": ready}
        rates: dict[str, list[float]] = {name: [] for name in inputs}
        for _turn in range(SLOW_TURNS):
            for name, data in inputs.items():
                rates[name].append(images_per_second(data))
    ratios = [timing.ratio(rates[name], rates["garden"]) for name in ("ours", "limit")]
    timing.print_table(
        ["`model.fit`", "Model Garden's input", "official_inputs", "The limit: one batch from memory"],
        [[f"Three convolutions, photos to {SIZE.value}", timing.rate(rates["garden"]), *ratios]],
    )


if __name__ == "__main__":
    app.run(main)
