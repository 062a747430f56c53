"""Shuffle quality, start-up time, memory, and the cost on object storage.

python -m benchmarks.scale
"""

import concurrent.futures
import itertools
import multiprocessing
import pathlib
import re
import statistics
import time

import numpy as np
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import imagined, timing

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


def start_up(folder: str, start_step: int) -> tuple[float, float]:
    """Seconds from the files' names to the first batch, and peak MB after a million records."""
    make = oi.InputFn  # Imports are not counted.
    start = time.perf_counter()
    iterator = iter(make(folder, None, "train", BATCH, start_step=start_step)())
    next(iterator)
    seconds = time.perf_counter() - start
    for _ in itertools.islice(iterator, 10**6 // BATCH):
        pass
    # Unlike `getrusage`, this doesn't inherit the peak of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())
    return seconds, int(peak[1]) * 1024 / 1e6


def start_ups(folders: dict[int, str]) -> None:
    cases = list(itertools.product(folders, (0, 10**9)))
    results = {case: [] for case in cases}
    for count, step in cases * 3:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[count, step].append(process.submit(start_up, folders[count], step).result())
    rows = []
    for (count, step), runs in results.items():
        seconds, peak = map(statistics.median, zip(*runs, strict=True))
        rows.append([f"{count:,}", f"{step:,}", f"{seconds:.1f} s", f"{peak:,.0f} MB"])
    timing.print_table(["Records", "Start step", "First batch", "Peak memory"], rows)


def object_storage() -> None:
    records = imagined.photos_in_a_bucket(100 * 10**9, files=1024)
    rows = []
    for hosts in (1, 3, 8, 64):
        cost = imagined.object_storage_cost(records, hosts, epoch=1)
        rows.append(
            [
                hosts,
                f"{cost.fetched_bytes / records.extent.total_bytes:.2f}x",
                f"{cost.held_bytes / 1e9:.2f} GB",
            ]
        )
    timing.print_table(["Hosts", "Fetched in an epoch, by all", "Held by a host"], rows)


def main(_: list[str]) -> None:
    with timing.scratch_folder() as scratch:
        folders = {count: write_sorted(f"{scratch}/{count}", count) for count in (2 * 10**6, 20 * 10**6)}
        shuffle_quality(folders[2 * 10**6])
        print()
        start_ups(folders)
    print()
    object_storage()


if __name__ == "__main__":
    app.run(main)
