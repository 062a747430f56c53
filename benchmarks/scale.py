"""Shuffle quality, start-up time, memory, and the cost on object storage.

python -m benchmarks.scale
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import pathlib
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import imagined, timing
from official_inputs.convert.examples import Feature, serialized
from official_inputs.sources.index import IndexFolder
from official_inputs.sources.indexed import records_of

FILES = 8
RECORD_BYTES = 50
CLASSES = 500
BATCH = 128
HOSTS = 256
FILE_RECORDS = 100_000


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


def megabytes(field: str) -> float:
    # Unlike `getrusage`, this doesn't inherit the peak of the parent process.
    return int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def linked_copies(path: str, folder: str, count: int) -> str:
    """A source of `count` files, and its index, that takes the disk space of one."""
    index = IndexFolder()
    os.makedirs(folder)
    for number in range(count):
        os.link(path, copy := f"{folder}/{number:05}")
        os.link(index.entry_path(path), index.entry_path(copy))
    return folder


def start_up(folder: str, start_step: int) -> tuple[float, float, float]:
    """On one of many hosts: seconds to the first batch, peak MB after 100, and the graph's MB."""
    make = oi.InputFn  # Imports are not counted.
    start = time.perf_counter()
    fn = make(folder, None, "train", BATCH * HOSTS, start_step=start_step)
    dataset = fn(tf.distribute.InputContext(HOSTS, HOSTS - 1, HOSTS))
    iterator = iter(dataset)
    next(iterator)
    seconds = time.perf_counter() - start
    for _ in itertools.islice(iterator, 100):
        pass
    peak = megabytes("VmHWM")
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))
    return seconds, peak, len(graph.numpy()) / 1e6


def start_ups(scratch: str) -> None:
    lengths = np.random.default_rng(0).integers(80, 120, FILE_RECORDS)
    with tf.io.TFRecordWriter(path := f"{scratch}/original") as writer:
        for length in lengths.tolist():
            writer.write(bytes(length))
    oi.TFRecords(path)
    entry_bytes, rows = os.path.getsize(IndexFolder().entry_path(path)), []
    for files in (100, 1000, 10_000):
        folder = linked_copies(path, f"{scratch}/{files} copies", files)
        first, _, _ = in_new_process(start_up, folder, 0)
        (later, peak, graph), (resumed, _, _) = (
            in_new_process(start_up, folder, step) for step in (0, 10**9)
        )
        extent = records_of(oi.TFRecords(folder)).extent
        times = [f"{seconds:.1f} s" for seconds in (first, later, resumed)]
        sizes = [f"{size:,.0f} MB" for size in (files * entry_bytes / 1e6, graph, peak)]
        seeks = extent.records // extent.block_records // HOSTS
        rows.append([f"{extent.records:,}", f"{files:,}", *times, *sizes, f"{seeks:,}"])
    times = ["First start", "Later starts", "At step 10^9"]
    timing.print_table(["Records", "Files", *times, "Index", "Graph", "Peak memory", "Seeks an epoch"], rows)


def memory_by_epoch(folder: str, parser: str, batch: int) -> list[float]:
    """Resident MB in epochs 5 and 50, each the median over the epoch's steps."""
    fn = oi.InputFn(
        folder, parser, "train", batch, params={"output_size": 64} if parser != "features" else {}
    )
    iterator, medians = iter(fn()), []
    for _ in range(50):
        steps = itertools.islice(iterator, fn.steps_per_epoch)
        medians.append(statistics.median(megabytes("VmRSS") for _ in steps))
    return [medians[4], medians[49]]


def flat_memory(scratch: str) -> None:
    rng, rows = np.random.default_rng(0), []

    def image() -> dict[str, Feature]:
        pixels = rng.integers(0, 256, [*rng.integers(60, 160, 2), 3], np.uint8)
        return {"image": ("bytes", [tf.io.encode_jpeg(pixels).numpy()]), "label": ("int64", [1])}

    cases = [
        ("classification", 1000, 50, image),
        ("features", 100_000, 1000, lambda: {"x": ("float", rng.random(8))}),
    ]
    for parser, count, batch, features in cases:
        with tf.io.TFRecordWriter(path := f"{scratch}/{parser}") as writer:
            for _ in range(count):
                writer.write(serialized(features()))
        early, late = in_new_process(memory_by_epoch, path, parser, batch)
        rows.append(
            [
                f"`{parser}`, {count:,} records",
                f"{early:,.0f} MB",
                f"{late:,.0f} MB",
                f"{late / early - 1:+.1%}",
            ]
        )
    timing.print_table(["Training input", "Memory in epoch 5", "In epoch 50", "Growth"], rows)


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
        shuffle_quality(write_sorted(f"{scratch}/sorted", 2 * 10**6))
        for table in (start_ups, flat_memory):
            print()
            table(scratch)
    print()
    object_storage()


if __name__ == "__main__":
    app.run(main)
