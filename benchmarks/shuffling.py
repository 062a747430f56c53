"""How well an epoch mixes records that are sorted by their class.

python -m benchmarks.shuffling
"""

import numpy as np
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import timing

FILES = 8
RECORD_BYTES = 50
CLASSES = 500
BATCH = 128


def write_sorted(folder: str, count: int) -> str:
    """Small records that hold their class, and are sorted by it."""
    tf.io.gfile.makedirs(folder)
    for file, numbers in enumerate(np.array_split(np.arange(count), FILES)):
        with tf.io.TFRecordWriter(f"{folder}/{file}") as writer:
            for label in (numbers * CLASSES // count).tolist():
                writer.write(b"%0*d" % (RECORD_BYTES, label))
    oi.TFRecords(folder)  # Builds the index.
    return folder


def shuffle_quality(folder: str) -> None:
    fn = oi.InputFn(folder, oi.Parser(batch=tf.strings.to_number), "train", BATCH, epochs=1)
    labels = np.concatenate(list(fn().as_numpy_iterator()))
    perfect = np.random.default_rng(0).permutation(labels)

    def classes_in(stream: np.ndarray, size: int) -> float:
        groups = np.sort(stream[: len(stream) // size * size].reshape(-1, size))
        return float(np.mean(np.count_nonzero(np.diff(groups), axis=1) + 1))

    found = {size: (classes_in(labels, size), classes_in(perfect, size)) for size in (BATCH, 8 * BATCH)}
    rows = [
        [size, f"{ours:.1f}", f"{best:.1f}", f"{ours / best:.1%}"] for size, (ours, best) in found.items()
    ]
    timing.print_table(["Examples in a row", "Classes among them", "With a perfect shuffle", "Ratio"], rows)


def main(_: list[str]) -> None:
    with timing.scratch_folder() as scratch:
        shuffle_quality(write_sorted(f"{scratch}/sorted", 2 * 10**6))


if __name__ == "__main__":
    app.run(main)
