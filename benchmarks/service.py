"""The tf.data service, with its dispatcher and workers as processes on this machine.

python -m benchmarks.service faults --turns=5
python -m benchmarks.service scaling overhead --photos=FOLDER
python -m benchmarks.service coordination
"""

import collections
import itertools
import pathlib
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks import network

if __name__ == "__main__":  # Before NumPy's import, which starts threads.
    network.enter_own_network()

import numpy as np
import tensorflow as tf
import tf_keras
from absl import app, flags

import official_inputs as oi
from benchmarks import servers, timing
from official_inputs.input_fn import pipeline_of
from official_inputs.ops.datasets import ticks
from official_inputs.prepare.writing import record_of
from official_inputs.service.splits import steps_in_a_split

PHOTOS = flags.DEFINE_string("photos", None, "For `overhead`: a folder of JPEG files.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed, or each fault is made.")
ALL_FAULTS = {
    "none": "None",
    "killed": "A worker is killed",
    "frozen": "A worker freezes",
    "restarted": "A worker is killed and restarted",
    "added": "A worker is added",
    "dispatcher": "The dispatcher is killed and restarted",
}
FAULTS = flags.DEFINE_list("faults", list(ALL_FAULTS), "For `faults`: which to make.")

RECORDS = 20_480
FAULT_STEP = 80
STEP_SECONDS = 0.005
WAIT_SECONDS = 0.5
PHOTO_RECORDS = 2000
SMALL_RECORDS = 200_000
BUCKET = oi.Bucket([16, 32, 64, 128])
REPLICAS = 4
STEPS = 8 * BUCKET.window


def write(path: str, records: Iterable[bytes]) -> str:
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


def photo_records() -> Iterator[bytes]:
    paths = [p for p in pathlib.Path(PHOTOS.value or "").glob("*") if p.suffix.lower() in (".jpg", ".jpeg")]
    if not PHOTOS.value or not paths:
        raise app.UsageError("Give --photos a folder of JPEG files.")
    label = {"image/class/label": 0}
    photos = (record_of({"image/encoded": path.read_bytes()} | label) for path in paths)
    return itertools.islice(itertools.cycle(photos), PHOTO_RECORDS)


def cpu_per_batch(dataset: tf.data.Dataset, count: int, cluster: servers.Cluster) -> np.ndarray:
    """Each turn's CPU milliseconds, in this process and in the servers."""
    batches = iter(dataset)
    spent = []
    for length in [count // 4] + [count] * TURNS.value:  # The first turn warms up.
        collections.deque(itertools.islice(batches, length), maxlen=0)
        spent.append([time.process_time(), cluster.cpu_seconds()])
    return 1000 * np.diff(spent, axis=0) / count


def overhead(folder: str) -> None:
    """In CPU time, since a rate would only show how the servers and the trainer share these cores."""
    photos = oi.InputFn(write(f"{folder}/photos", photo_records()), "classification", "train", 64)
    row = record_of({"values": [1.0] * 39})
    small = oi.InputFn(
        write(f"{folder}/small", itertools.repeat(row, SMALL_RECORDS)), "features", "train", 1024
    )
    timing.print_table(["A batch of", "Local", "Trainer", "Servers", "Trainer, against local"], [])
    with servers.running(None, workers=2) as cluster:
        for name, fn, ordered, count in [
            ("64 photos to 224, sent as uint8", photos, False, 24),
            ("The same, ordered, so in float32", photos, True, 24),
            ("1,024 records of 39 numbers", small, False, 200),
        ]:
            local = cpu_per_batch(fn(), count, cluster)[:, 0]
            served = fn.replace(service=oi.Service(cluster.address, ordered=ordered))
            costs = cpu_per_batch(served(), count, cluster)
            times = [f"{each.mean():.1f} ms" for each in (local, *costs.T)]
            print(f"| {name} | {' | '.join(times)} | {timing.ratio(costs[:, 0], local)} |", flush=True)


def training_cost(rows: int) -> dict[int, float]:
    """For each length, the CPU milliseconds that one replica takes to train a Transformer layer."""
    tokens = tf_keras.Input([None], dtype=tf.int32)
    x = tf_keras.layers.Embedding(256, 128)(tokens)
    x += tf_keras.layers.MultiHeadAttention(4, 32)(x, x)
    model = tf_keras.Model(tokens, tf_keras.layers.Dense(256)(tf_keras.layers.Dense(512, "relu")(x)))
    optimizer = tf_keras.optimizers.SGD(1e-3)

    @tf.function(input_signature=[tf.TensorSpec([rows, None], tf.int32)])
    def step(ids: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids, model(ids)))
        optimizer.minimize(loss, model.trainable_variables, tape)

    def once(length: int) -> float:
        start = time.process_time()
        step(tf.ones([rows, length], tf.int32))
        return 1000 * (time.process_time() - start)

    return {length: statistics.median(once(length) for _ in range(9)) for length in BUCKET.lengths}


def coordination(folder: str) -> None:
    """A step takes as long as its slowest replica. That is computed, as there is no core for each."""
    rng, cost = np.random.default_rng(0), training_cost(64 // REPLICAS)
    sizes = rng.lognormal(3.3, 0.8, RECORDS).clip(1, BUCKET.lengths[-1]).astype(int)
    data = write(f"{folder}/tokens", map(rng.bytes, sizes))
    fn = oi.InputFn(data, lambda record: tf.io.decode_raw(record, tf.uint8), "train", 64, batching=BUCKET)
    print("One replica's step:", ", ".join(f"{ms:.1f} ms at length {length}" for length, ms in cost.items()))
    timing.print_table(["Reads", "Steps with one length", "Step time"], [])
    for name, ordered in ("In any order", False), ("Ordered", True):
        with servers.running(None, workers=2) as cluster:
            served = fn.replace(service=oi.Service(cluster.address, ordered=ordered))
            batches = served(tf.distribute.InputContext(num_replicas_in_sync=REPLICAS)).take(STEPS * REPLICAS)
            steps = np.reshape([batch.shape[1] for batch in batches], [STEPS, REPLICAS])
        agreed, mean = (
            sum(len(set(step)) == 1 for step in steps),
            np.mean([cost[max(step)] for step in steps]),
        )
        print(f"| {name} | {agreed} of {STEPS} | {mean:.1f} ms |", flush=True)


class Reading(NamedTuple):
    """What a trainer got. The times are seconds, from the fault on."""

    batches: list[bytes]
    rest: float
    longest_wait: float


def read_through(dataset: tf.data.Dataset, fault: threading.Barrier) -> Reading:
    """Takes a step every few milliseconds. At `FAULT_STEP`, it waits for the others and the fault."""
    given, times = [], []
    try:
        for batch in dataset.as_numpy_iterator():
            given.append(batch.tobytes())
            if len(given) == FAULT_STEP:
                fault.wait()
            times.append(time.monotonic())
            time.sleep(STEP_SECONDS)  # So the buffers are full when the fault comes.
    except BaseException:
        fault.abort()
        raise
    times = times[FAULT_STEP - 1 :]
    return Reading(given, times[-1] - times[0], np.diff(times).max())


def make_fault(name: str, cluster: servers.Cluster) -> None:
    dispatcher, worker, _ = cluster.processes
    if name == "frozen":
        worker.send_signal(signal.SIGSTOP)
    elif name == "killed":
        worker.kill()
    elif name == "added":
        cluster.start_worker()
    elif name != "none":
        cluster.restart({"restarted": worker, "dispatcher": dispatcher}[name])


def faults(folder: str) -> None:
    """Each trial has new servers and finite runs, so that what is missing at the end is lost."""
    data = write(f"{folder}/numbers", (b"%d" % number for number in range(RECORDS)))
    # A row shows its record, and the seed of its batch shows the position.
    parser = oi.Parser(
        batch=lambda records, seed: tf.strings.to_number(records, tf.int64) + seed[0] * RECORDS
    )
    fn = oi.InputFn(data, parser, "train", 64, epochs=1)
    local = [batch.tobytes() for batch in fn().as_numpy_iterator()]

    def trial(name: str) -> list[Reading]:
        journal = tempfile.mkdtemp(dir=folder)
        with servers.running(journal, workers=2) as cluster, ThreadPoolExecutor(2) as threads:
            fault = threading.Barrier(2, lambda: make_fault(name, cluster))
            datasets = [
                fn.replace(service=oi.Service(cluster.address, ordered=each))() for each in (False, True)
            ]
            return list(threads.map(read_through, datasets, [fault] * 2))

    print(f"{len(local)} steps, in splits of {steps_in_a_split(pipeline_of(fn))}. Times are medians.")
    columns = ["Trials", "Lost", "Repeated", "Equal to a local run", "Rest of the run", "Longest wait"]
    timing.print_table(["Fault", "Order", *columns], [])
    for name in FAULTS.value:
        trials = [trial(name) for _ in range(TURNS.value)]
        for order, readings in zip(["any", "ordered"], zip(*trials, strict=True), strict=True):
            expected, counts = (
                collections.Counter(local),
                [collections.Counter(each.batches) for each in readings],
            )
            row = [
                len(readings),
                sum((expected - each).total() for each in counts),
                sum((each - expected).total() for each in counts),
                sum(each.batches == local for each in readings),
                f"{statistics.median(each.rest for each in readings):.1f} s",
                f"{statistics.median(each.longest_wait for each in readings):.1f} s",
            ]
            print(f"| {ALL_FAULTS[name]} | {order} | {' | '.join(map(str, row))} |", flush=True)


def scaling(folder: str) -> None:
    """With a parser that only waits, the workers don't compete for this machine's cores."""

    def waiting(records: tf.Tensor) -> tf.Tensor:
        return tf.strings.length(records) + tf.cast(
            ticks(WAIT_SECONDS).take(1).get_single_element(), tf.int32
        )

    data = write(f"{folder}/waiting", (b"%d" % number for number in range(4096)))
    fn = oi.InputFn(data, oi.Parser(batch=waiting), "train", 64, threads=1)
    runs = {
        "Training": lambda address: fn.replace(service=oi.Service(address, ordered=False)),
        "Training, ordered": lambda address: fn.replace(service=oi.Service(address)),
        "Evaluation": lambda address: fn.replace(mode="eval", epochs=100, service=oi.Service(address)),
    }
    rates = collections.defaultdict(list)
    for workers in 1, 4:
        with servers.running(None, workers) as cluster:
            for name, served in runs.items():
                batches = itertools.islice(served(cluster.address)(), 20 * workers, 75 * workers)
                times = [time.monotonic() for _ in batches]
                # Batches come in bursts, which sway a fitted line less than a count.
                rates[name].append(1 / np.polyfit(np.arange(len(times)), times, 1)[0])
                del batches
    rows = [
        [name, f"{one:.1f}/s", f"{four:.1f}/s", f"{four / one:.2f}x"] for name, (one, four) in rates.items()
    ]
    timing.print_table([f"Batches that wait {WAIT_SECONDS} s", "1 worker", "4 workers", "Gain"], rows)


def main(argv: list[str]) -> None:
    parts = {part.__name__: part for part in (overhead, coordination, scaling, faults)}
    if not argv[1:] or not parts.keys() >= set(argv[1:]):
        raise app.UsageError(f"Name some of: {', '.join(parts)}.")
    if not ALL_FAULTS.keys() >= set(FAULTS.value):
        raise app.UsageError(f"--faults takes some of: {', '.join(ALL_FAULTS)}.")
    tf.config.threading.set_intra_op_parallelism_threads(1)  # For the model. Pipelines do so by themselves.
    with timing.scratch_folder() as folder:
        for name in argv[1:]:
            parts[name](folder)
            print()


if __name__ == "__main__":
    app.run(main)
