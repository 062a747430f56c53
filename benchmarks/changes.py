"""A run with 20 changes beside one with none, and progressive resizing beside a fixed size.

python -m benchmarks.changes --photos=FOLDER [--fashion=FOLDER]
"""

import gzip
import itertools
import pathlib
import statistics
import time

import numpy as np
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import timing

PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG files.", required=True)
FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST's four .gz files. Without it, none is trained.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each is timed, in turn.")
SEEDS = flags.DEFINE_integer("seeds", 3, "How many runs of Fashion-MNIST each schedule gets.")
BATCH, CHANGES = 32, 20


def with_changes(fn: oi.InputFn, sources: list[oi.TFRecords], every: int) -> oi.InputFn:
    """In turn a batch size, weights, and a record that goes."""
    records = fn.records_at(0)
    for number in range(CHANGES):
        change = [
            {"global_batch_size": fn.global_batch_size * 2 if number % 2 == 0 else fn.global_batch_size // 2},
            {"source": oi.Mix(zip(sources, [number, 10], strict=True))},
            {"without": records[number : number + 1]},
        ][number % 3]
        fn = fn.changed_at((number + 1) * every, **change)
    return fn


def start_and_rate(make, start_step: int, examples: int) -> tuple[float, float]:
    """The seconds from making the input to its first batch, and then the examples a second."""
    timing.wait_until_idle()
    began = time.perf_counter()
    next(batches := iter(make().replace(start_step=start_step)() if start_step else make()()))
    first, done = time.perf_counter(), 0
    while done < examples:
        done += len(tf.nest.flatten(next(batches))[0])
    return first - began, done / (time.perf_counter() - first)


def compare(
    title: str, sources: list[oi.TFRecords], parser, params, size: int, every: int
) -> list[list[str]]:
    def plain() -> oi.InputFn:
        return oi.InputFn(oi.Mix([(each, 1) for each in sources]), parser, "train", size, params=params)

    def changing() -> oi.InputFn:
        return with_changes(plain(), sources, every)

    start_and_rate(changing, 0, size)  # What a process traces only once.
    rows = []
    for step, examples in [(0, 33 * every * size), (10 * every + 1, size), (10**7, size)]:
        turns = [
            [start_and_rate(make, step, examples) for make in (plain, changing)] for _ in range(TURNS.value)
        ]
        (starts, rates), (own_starts, own_rates) = np.transpose(turns, (1, 2, 0))
        seconds = [f"{statistics.median(each):.2f} s" for each in (starts, own_starts)]
        cost = np.median(examples / own_rates - examples / rates) / CHANGES
        whole = [timing.ratio(own_rates, rates), f"{cost:.2f} s"]
        rows.append([title, f"{step:,}", *seconds, *(["", ""] if step else whole)])
    return rows


def fashion(folder: str, scratch: str) -> None:
    import tf_keras

    for name in ("train", "t10k"):
        images, labels = (
            np.frombuffer(
                gzip.decompress(pathlib.Path(f"{folder}/{name}-{kind}-ubyte.gz").read_bytes()), np.uint8
            )
            for kind in ("images-idx3", "labels-idx1")
        )
        pairs = zip(images[16:].reshape(-1, 784), labels[8:].tolist(), strict=True)
        oi.write(
            ({"image/encoded": x.tobytes(), "image/class/label": y} for x, y in pairs), f"{scratch}/{name}"
        )
    params = {"raw_shape": [28, 28, 1], "num_channels": 1, "aug_crop": False, "center_crop_fraction": 1}
    params |= {"aug_rand_hflip": False, "mean": [73], "stddev": [90]}
    schedules = {"28, for 1,400 steps": {0: 28, 1400: 0}, "28, for 900 steps": {0: 28, 900: 0}}
    schedules["14, 20 and 28, for 600, 400 and 400 steps"] = {0: 14, 600: 20, 1000: 28, 1400: 0}
    found = {name: [] for name in schedules}
    for seed, (name, sizes) in itertools.product(range(SEEDS.value), schedules.items()):
        tf_keras.utils.set_random_seed(seed)
        (_, first), *later, (steps, _) = sizes.items()
        fn = oi.InputFn(
            f"{scratch}/train-*",
            "classification",
            "train",
            128,
            params=params | {"output_size": first},
            seed=seed,
        )
        for step, size in later:
            fn = fn.changed_at(step, params={"output_size": size})
        layers, model = tf_keras.layers, tf_keras.Sequential([tf_keras.Input([None, None, 1])])
        for filters, stride in [(16, 1), (32, 2), (64, 2), (64, 1)]:
            model.add(layers.Conv2D(filters, 3, stride, "same", use_bias=False))
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.ReLU())
        model.add(layers.GlobalAveragePooling2D())
        model.add(layers.Dense(10, "softmax"))
        rate = tf_keras.optimizers.schedules.CosineDecay(0.01, steps)
        model.compile(tf_keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", ["accuracy"])
        began = time.perf_counter()
        model.fit(fn(), steps_per_epoch=steps, verbose=0)
        seconds = time.perf_counter() - began
        found[name].append(
            (seconds, model.evaluate(fn.replace(source=f"{scratch}/t10k-*", mode="eval")(), verbose=0)[1])
        )
    rows = [
        [name, f"{np.mean(runs, 0)[0]:.1f} s", ", ".join(f"{accuracy:.4f}" for _, accuracy in runs)]
        for name, runs in found.items()
    ]
    timing.print_table(["Fashion-MNIST, at a size of", "Training", "Test accuracy of each seed"], rows)


def main(_: list[str]) -> None:
    photos = [
        path.read_bytes()
        for path in sorted(pathlib.Path(PHOTOS.value).iterdir())
        if "jp" in path.suffix.lower()
    ]
    with timing.scratch_folder() as scratch:
        for half in range(2):
            oi.write(
                ({"image/encoded": each, "image/class/label": 0} for each in photos[half::2] * 4),
                f"{scratch}/photos{half}",
            )
            oi.write(({"x": number, "half": half} for number in range(100_000)), f"{scratch}/rows{half}")
        pictures, tables = (
            [oi.TFRecords(f"{scratch}/{name}{half}-*") for half in range(2)] for name in ("photos", "rows")
        )
        rows = compare("Photos", pictures, "classification", None, BATCH, 10)
        rows += compare("Small records", tables, "features", None, 1024, 50)
        timing.print_table(
            [
                "Input",
                "From step",
                "First batch",
                "With 20 changes",
                "Rate, against none",
                "Each change costs",
            ],
            rows,
        )
        if FASHION.value:
            print()
            fashion(FASHION.value, scratch)


if __name__ == "__main__":
    app.run(main)
