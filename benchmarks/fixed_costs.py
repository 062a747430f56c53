"""What is paid before the first batch: by a mixture of many sources, and by each new pass over a dataset.

python -m benchmarks.fixed_costs
"""

import statistics
import time
from collections.abc import Callable, Iterable

import numpy as np
import psutil
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import timing
from official_inputs.prepare.writing import record_of

PARTS = flags.DEFINE_list("parts", "mixture,second_pass", "The tables to make.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each is timed.")

SOURCES = 100
IMAGES, SIDE, BATCH = 1024, 32, 128


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Of the clock, and of processor time."""
    timing.wait_until_idle()
    start, processor_start = time.perf_counter(), time.process_time()
    kept = work()  # noqa: F841  To free it is no part of the work.
    return time.perf_counter() - start, time.process_time() - processor_start


def in_turns(works: dict[str, Callable[[], object]], turns: int) -> dict[str, np.ndarray]:
    """Each one's `seconds` in each turn, after a turn that pays for what a process does only once."""
    found = np.array([[seconds(work) for work in works.values()] for _ in range(turns + 1)])
    return dict(zip(works, found[1:].transpose(1, 2, 0), strict=True))


def write(path: str, records: Iterable[bytes]) -> str:
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


def mixture(folder: str) -> None:
    """From the files' paths to the batch by which every source has been read."""
    record = record_of({"feat_ids": range(0, 39_000, 1000), "feat_vals": [1.0] * 39, "label": 0.0})
    paths = [write(f"{folder}/source-{n}", [record] * (1000 + 20 * n)) for n in range(SOURCES)]
    threads = {}

    def start(count: int) -> object:
        before = psutil.Process().num_threads()
        source = oi.Mix([(path, 1) for path in paths[:count]]) if count > 1 else paths[0]
        batches = iter(oi.InputFn(source, "click_logs", "train", 2 * SOURCES)())
        next(batches)
        threads[count] = psutil.Process().num_threads() - before
        return batches

    counts = {"One source": 1, "A `Mix` of 10": 10, f"A `Mix` of {SOURCES}": SOURCES}
    found = in_turns({name: lambda n=count: start(n) for name, count in counts.items()}, TURNS.value)
    rows = [
        [
            name,
            f"{statistics.median(own[0]):.2f} s",
            *map(timing.ratio, own, found["One source"]),
            threads[counts[name]],
        ]
        for name, own in found.items()
    ]
    timing.print_table(["The start of", "Time", "Against one source", "In processor time", "Threads"], rows)


def by_hand(path: str) -> tf.data.Dataset:
    """The usual chain for evaluation: the middle of each image, resized and normalised."""
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        image = tf.image.central_crop(tf.io.decode_png(example["image/encoded"], 3), 0.875)
        image = (tf.image.resize(image, [SIDE, SIDE]) - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
        return image, example["image/class/label"]

    return tf.data.TFRecordDataset(path).map(parse, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def second_pass(folder: str) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, [IMAGES, SIDE, SIDE, 3], np.uint8)
    rows = ({"image/encoded": tf.io.encode_png(each).numpy(), "image/class/label": 1} for each in pixels)
    path = write(f"{folder}/validation", map(record_of, rows))
    ours = oi.InputFn(path, "classification", "eval", BATCH, params={"output_size": [SIDE, SIDE]})
    datasets = {"Hand-written": by_hand(path), "Ours": ours(), "Ours, plain": ours.replace(native=False)()}
    found = in_turns({name: lambda d=each: list(d) for name, each in datasets.items()}, 3 * TURNS.value)
    table = [
        [name, timing.duration(statistics.median(own[0])), *map(timing.ratio, found["Hand-written"], own)]
        for name, own in found.items()
    ]
    title = f"A later pass over {IMAGES:,} small images"
    timing.print_table([title, "Time", "Rate against hand-written", "In processor time"], table)


def main(_: list[str]) -> None:
    parts = {part.__name__: part for part in (mixture, second_pass)}
    for name in PARTS.value:
        with timing.scratch_folder() as folder:
            parts[name](folder)
        print()


if __name__ == "__main__":
    app.run(main)
