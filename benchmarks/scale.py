"""Start-up time, memory and seeks, up to a billion records in 10,000 files on 256 hosts.

python -m benchmarks.scale
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import timing
from benchmarks.processes import in_new_process, megabytes
from official_inputs.files.index_folder import IndexFolder
from official_inputs.prepare.writing import record_of
from official_inputs.sources.indexed import records_of

BATCH = 128
HOSTS = 256
FILE_RECORDS = 100_000
# A program of its own, since this one has imported everything.
_FIRST_BATCH = """
import sys, time
times = [time.perf_counter()]
import tensorflow, tf_keras
times.append(time.perf_counter())
from official_inputs import InputFn
times.append(time.perf_counter())
dataset = InputFn(sys.argv[1], "classification", "train", 8)()
times.append(time.perf_counter())
next(iter(dataset))
print([*times, time.perf_counter()])
"""


def linked_copies(path: str, folder: str, count: int) -> str:
    """A source of `count` files, and its index, that takes the disk space of one."""
    os.makedirs(folder)
    shutil.copy(path, original := f"{folder}.original")
    copies = [f"{folder}/{number:05}" for number in range(count)]
    for copy in copies:
        os.link(original, copy)
    oi.TFRecords(original)  # Only now, since each link moves the file's ctime, which would cost a scan.
    index = IndexFolder()
    for copy in copies:
        os.link(index.entry_path(original), index.entry_path(copy))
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
        first, _, _ = in_new_process(start_up, folder, 0, forked=True)
        later, peak, graph = in_new_process(start_up, folder, 0)
        resumed, _, _ = in_new_process(start_up, folder, 10**9, forked=True)
        extent = records_of(oi.TFRecords(folder)).extent
        times = [f"{seconds:.1f} s" for seconds in (first, later, resumed)]
        sizes = [f"{size:,.0f} MB" for size in (files * entry_bytes / 1e6, graph, peak)]
        seeks = extent.records // extent.block_records // HOSTS
        rows.append([f"{extent.records:,}", f"{files:,}", *times, *sizes, f"{seeks:,}"])
    times = ["First start", "Later starts", "At step 10^9"]
    timing.print_table(["Records", "Files", *times, "Index", "Graph", "Peak memory", "Seeks an epoch"], rows)


def first_batch(scratch: str) -> None:
    with tf.io.TFRecordWriter(path := f"{scratch}/photos") as writer:
        image = tf.io.encode_jpeg(tf.zeros([300, 400, 3], tf.uint8)).numpy()
        for _ in range(BATCH):
            writer.write(record_of({"image/encoded": image, "image/class/label": 0}))
    oi.TFRecords(path)
    command = [sys.executable, "-c", _FIRST_BATCH, path]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
    stages = ["Importing TensorFlow and tf_keras", "Importing `InputFn`", "Tracing", "The first batch"]
    timing.print_table(stages, [[f"{seconds:.1f} s" for seconds in np.median(np.diff(runs), 0)]])
    print()


def main(_: list[str]) -> None:
    with timing.scratch_folder() as scratch:
        first_batch(scratch)
        start_ups(scratch)


if __name__ == "__main__":
    app.run(main)
