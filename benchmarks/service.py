"""The tf.data service, with a dispatcher and two workers as processes on this machine.

python -m benchmarks.service overhead --photos=FOLDER
python -m benchmarks.service coordination
python -m benchmarks.service faults
"""

import collections
import itertools
import pathlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import servers

if __name__ == "__main__":  # Before TensorFlow's import, which would otherwise be paid twice.
    servers.enter_own_network()

import numpy as np
import tensorflow as tf
import tf_keras
from absl import app, flags

import official_inputs as oi
from benchmarks import timing
from official_inputs.input_fn import pipeline_of
from official_inputs.service.splits import steps_in_a_split

PHOTOS = flags.DEFINE_string("photos", None, "For `overhead`: a folder of JPEG files.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed, or each fault is made.")
SECONDS = flags.DEFINE_float("seconds", 3, "The length of one timing of `overhead`.")

RECORDS = 20_480
PHOTO_RECORDS = 8000
SMALL_RECORDS = 1_000_000
BUCKET = oi.Bucket([16, 32, 64, 128])
TIMED_STEPS = 4 * BUCKET.window


def write(path: str, records: Iterable[bytes]) -> str:
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


def example(key: str, kind: str, values: list) -> tf.train.Example:
    return tf.train.Example(features={"feature": {key: {kind: {"value": values}}}})


def photo_records() -> Iterator[bytes]:
    paths = [p for p in pathlib.Path(PHOTOS.value or "").glob("*") if p.suffix.lower() in (".jpg", ".jpeg")]
    if not PHOTOS.value or not paths:
        raise app.UsageError("Give --photos a folder of JPEG files.")
    label = example("image/class/label", "int64_list", [0]).SerializeToString()
    photos = [example("image/encoded", "bytes_list", [p.read_bytes()]).SerializeToString() for p in paths]
    return itertools.islice(itertools.cycle(photo + label for photo in photos), PHOTO_RECORDS)


def overhead(folder: str, cluster: servers.Cluster) -> None:
    photos = write(f"{folder}/photos", photo_records())
    row = example("values", "float_list", [1.0] * 39).SerializeToString()
    small = write(f"{folder}/small", itertools.repeat(row, SMALL_RECORDS))
    inputs = {
        "Photos to 224, float32, batch 64": oi.InputFn(photos, "classification", "train", 64),
        "Records of 39 numbers, batch 1,024": oi.InputFn(small, "features", "train", 1024),
    }
    rows = []
    for name, fn in inputs.items():
        pipelines = {"local": fn, "served": fn.replace(service=oi.Service(cluster.address))}
        rates = timing.rates_in_turns(
            pipelines, fn.global_batch_size, turns=TURNS.value, seconds=SECONDS.value
        )
        rows.append([name, *map(timing.rate, rates.values()), timing.ratio(rates["served"], rates["local"])])
    timing.print_table(["Input", "Local", "Through the service", "Ratio"], rows)


def attention_step(
    strategy: tf.distribute.Strategy,
) -> Callable[[tf.distribute.DistributedIterator], tf.Tensor]:
    """Trains one Transformer layer for a step, and returns the length that each replica had."""
    with strategy.scope():
        tokens = tf_keras.Input([None], dtype=tf.int32)
        x = tf_keras.layers.Embedding(256, 64)(tokens)
        x += tf_keras.layers.MultiHeadAttention(4, 16)(x, x)
        model = tf_keras.Model(tokens, tf_keras.layers.Dense(256)(tf_keras.layers.Dense(256, "relu")(x)))
        optimizer = tf_keras.optimizers.SGD(1e-3)

    def replica_step(ids: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids, model(ids)))
        optimizer.minimize(loss, model.trainable_variables, tape)
        return tf.shape(ids)[1:]

    return tf.function(lambda batches: strategy.gather(strategy.run(replica_step, (next(batches),)), 0))


def coordination(folder: str, cluster: servers.Cluster) -> None:
    # With a core for each replica, a step takes as long as its longest batch, as it does on accelerators.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, rng = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), np.random.default_rng(0)
    lengths = rng.lognormal(3.3, 0.8, RECORDS).clip(1, BUCKET.lengths[-1]).astype(int)
    data = write(f"{folder}/tokens", map(rng.bytes, lengths))
    fn = oi.InputFn(
        data, lambda r: tf.cast(tf.io.decode_raw(r, tf.uint8), tf.int32), "train", 64, batching=BUCKET
    )
    services = [oi.Service(cluster.address, job_name="steps", coordinated=each) for each in (False, True)]
    streams = [
        iter(strategy.distribute_datasets_from_function(fn.replace(service=each))) for each in services
    ]
    step, seconds, agreed = attention_step(strategy), ([], []), [0, 0]
    for stream in streams * BUCKET.window:
        step(stream)
    for _, (kind, stream) in itertools.product(range(TURNS.value), enumerate(streams)):
        start = time.perf_counter()
        agreed[kind] += sum(len(set(step(stream).numpy())) == 1 for _ in range(TIMED_STEPS))
        seconds[kind].append((time.perf_counter() - start) / TIMED_STEPS)
    rows = [
        [
            name,
            f"{count} of {TURNS.value * TIMED_STEPS}",
            f"{1000 * statistics.median(own):.1f} ms",
            timing.ratio(own, seconds[0]),
        ]
        for name, count, own in zip(("Uncoordinated", "Coordinated"), agreed, seconds, strict=True)
    ]
    timing.print_table(["Reads", "Steps with one length", "Step time", "Ratio"], rows)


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
        "A worker is added": lambda: workers.append(cluster.start_worker()),
        "A worker is killed": lambda: workers.pop(0).kill(),
        "The dispatcher is killed, and restarted from its journal": restart_dispatcher,
    }
    train(split)
    print(f"A split has {split * fn.global_batch_size:,} records. Lost / repeated:")
    timing.print_table(["Fault", "Uncoordinated", "Coordinated"], [])
    for _, (name, cause) in itertools.product(range(TURNS.value), events.items()):
        cause()
        with ThreadPoolExecutor(1) as thread:
            ready = thread.submit(cluster.ready)
            while not ready.done():
                train(1)
            ready.result()
        train(4 * split)
        reached = [tally.reached() for tally in tallies]
        train(8 * split)  # What was only on its way arrives.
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
