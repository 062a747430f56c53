"""The tf.data service, with a dispatcher and two workers as processes on this machine.

python -m benchmarks.service overhead --photos=FOLDER
python -m benchmarks.service coordination
python -m benchmarks.service faults

The faults: a worker is `added` or `killed`, or the dispatcher is killed and `restarted` from its journal.
"""

import collections
import itertools
import pathlib
import statistics
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import network

if __name__ == "__main__":  # Before NumPy's import, which starts threads.
    network.enter_own_network()

import numpy as np
import tensorflow as tf
import tf_keras
from absl import app, flags

import official_inputs as oi
from benchmarks import servers, timing
from official_inputs.files.examples import record_of
from official_inputs.input_fn import pipeline_of
from official_inputs.service.jobs import steps_in_a_split

PHOTOS = flags.DEFINE_string("photos", None, "For `overhead`: a folder of JPEG files.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed, or each fault is made.")
FAULTS = flags.DEFINE_list("faults", "added,killed,restarted", "For `faults`: which to make, in each turn.")

RECORDS = 20_480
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


def overhead(folder: str, cluster: servers.Cluster) -> None:
    """In CPU time, since a rate would only show how the servers and the trainer share these cores."""
    photos = write(f"{folder}/photos", photo_records())
    row = record_of({"values": [1.0] * 39})
    small = write(f"{folder}/small", itertools.repeat(row, SMALL_RECORDS))
    timing.print_table(["A batch of", "Local", "Trainer", "Servers", "Both, against local"], [])
    for name, fn, count in [
        ("64 photos, to 224 in float32", oi.InputFn(photos, "classification", "train", 64), 16),
        ("1,024 records of 39 numbers", oi.InputFn(small, "features", "train", 1024), 200),
    ]:
        local = cpu_per_batch(fn(), count, cluster)[:, 0]
        served = cpu_per_batch(fn.replace(service=oi.Service(cluster.address))(), count, cluster)
        times = [f"{each.mean():.1f} ms" for each in (local, *served.T)]
        print(f"| {name} | {' | '.join(times)} | {timing.ratio(served.sum(1), local)} |", flush=True)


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


def coordination(folder: str, cluster: servers.Cluster) -> None:
    """A step takes as long as its slowest replica. That is computed, as there is no core for each."""
    tf.config.threading.set_intra_op_parallelism_threads(1)
    rng, cost = np.random.default_rng(0), training_cost(64 // REPLICAS)
    sizes = rng.lognormal(3.3, 0.8, RECORDS).clip(1, BUCKET.lengths[-1]).astype(int)
    data = write(f"{folder}/tokens", map(rng.bytes, sizes))
    fn = oi.InputFn(data, lambda record: tf.io.decode_raw(record, tf.uint8), "train", 64, batching=BUCKET)
    print("One replica's step:", ", ".join(f"{ms:.1f} ms at length {length}" for length, ms in cost.items()))
    timing.print_table(["Reads", "Steps with one length", "Step time"], [])
    for name, coordinated in ("Uncoordinated", False), ("Coordinated", True):
        served = fn.replace(service=oi.Service(cluster.address, job_name=name, coordinated=coordinated))
        batches = served(tf.distribute.InputContext(num_replicas_in_sync=REPLICAS)).take(STEPS * REPLICAS)
        steps = np.reshape([batch.shape[1] for batch in batches], [STEPS, REPLICAS])
        agreed, mean = (
            sum(len(set(step)) == 1 for step in steps),
            np.mean([cost[max(step)] for step in steps]),
        )
        print(f"| {name} | {agreed} of {STEPS} | {mean:.1f} ms |", flush=True)


class Tally:
    """Reads a stream, and knows each batch's place in the local order by the seed that it was parsed with."""

    def __init__(self, fn: oi.InputFn, service: oi.Service) -> None:
        context = tf.distribute.InputContext(num_replicas_in_sync=2)
        self._stream = fn.replace(service=service)(context).as_numpy_iterator()
        self._local, self._places = enumerate(fn(context).as_numpy_iterator()), {}
        self._batch_size, self._times_seen = fn.global_batch_size // 2, collections.Counter()
        self._counted = 0

    def step(self) -> None:
        for seed in itertools.islice(self._stream, 2):
            while seed.tobytes() not in self._places:
                place, known = next(self._local)
                self._places[known.tobytes()] = place
            self._times_seen[self._places[seed.tobytes()]] += 1

    def reached(self) -> int:
        return max(self._times_seen)

    def lost_and_repeated(self, until: int) -> tuple[int, int]:
        """The records from where the last count ended."""
        times = [self._times_seen[place] for place in range(self._counted, until)]
        self._counted = until
        return self._batch_size * times.count(0), self._batch_size * sum(max(n - 1, 0) for n in times)


def faults(folder: str, cluster: servers.Cluster) -> None:
    data = write(f"{folder}/numbers", (b"%d" % number for number in range(RECORDS)))
    fn = oi.InputFn(data, oi.Parser(batch=lambda records, seed: seed), "train", 64)
    split = steps_in_a_split(pipeline_of(fn))
    tallies = [
        Tally(fn, oi.Service(cluster.address, job_name="faults", coordinated=each, timeout=300))
        for each in (False, True)
    ]
    dispatcher, *workers = cluster.processes

    def train(steps: int) -> None:
        for _, tally in itertools.product(range(steps), tallies):
            tally.step()
            time.sleep(0.005)  # A model would take longer, so the buffers are full when the fault comes.

    def restart_dispatcher() -> None:
        nonlocal dispatcher
        dispatcher.kill()
        dispatcher.wait()
        dispatcher = cluster.start_dispatcher()

    events = {
        "added": lambda: workers.append(cluster.start_worker()),
        "killed": lambda: workers.pop(0).kill(),
        "restarted": restart_dispatcher,
    }
    train(split)
    print(f"A split has {split * fn.global_batch_size:,} records. Lost / repeated:")
    timing.print_table(["Fault", "Uncoordinated", "Coordinated"], [])
    for name in FAULTS.value * TURNS.value:
        events[name]()
        with ThreadPoolExecutor(1) as thread:
            ready = thread.submit(cluster.ready)
            while not ready.done():
                train(1)
            ready.result()
        train(2 * split)
        reached = [tally.reached() for tally in tallies]
        train(5 * split)  # What was only on its way arrives.
        counts = [
            "{:,} / {:,}".format(*each.lost_and_repeated(end))
            for each, end in zip(tallies, reached, strict=True)
        ]
        print(f"| {name} | {' | '.join(counts)} |", flush=True)


def main(argv: list[str]) -> None:
    parts = {part.__name__: part for part in (overhead, coordination, faults)}
    if len(argv) != 2 or argv[1] not in parts:
        raise app.UsageError(f"Name one of: {', '.join(parts)}.")
    with timing.scratch_folder() as folder, servers.running(f"{folder}/journal", workers=2) as cluster:
        parts[argv[1]](folder, cluster)


if __name__ == "__main__":
    app.run(main)
