"""The padding with chosen bucket lengths, and `SequenceExample`s in buckets beside tf.data by hand.

python -m benchmarks.buckets --input=train.en.gz --target=train.de.gz
"""

import contextlib
import functools
import io
import itertools
import time

import numpy as np
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import timing
from official_inputs.cli.main import run
from official_inputs.input_fn import pipeline_of

INPUT = flags.DEFINE_string("input", None, "A text file.", required=True)
TARGET = flags.DEFINE_string("target", None, "Its translation.", required=True)
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 2, "The length of one timing.")

# As in `benchmarks.text`.
PAIRS, HOSTS, COMPARED_STEPS = 256, 4, 128
BY_EYE = [10, 12, 14, 16, 18, 20, 22, 24, 28, 32, 40, 48, 64]
BUCKETS = {
    "Given, window of 32": oi.Bucket(BY_EYE),
    "Given, window of 128": oi.Bucket(BY_EYE, window=128),
    "Chosen, window of 32": oi.Bucket("auto", window=32),
    "Chosen, with the window": oi.Bucket("auto"),
}
# Records, their median frames, the values of a frame for each feature list, and the batch.
SEQUENCES = {
    "Sessions": (10_000, 20, {"item": 1, "dwell": 1}, 256),
    "Audio": (1_000, 200, {"mel": 80}, 32),
}


def padding_row(files: str, name: str) -> list[object]:
    start = time.perf_counter()
    params = {"max_seq_length": BY_EYE[-1]}
    fn = oi.InputFn(files, "translation", "train", PAIRS, params=params, batching=BUCKETS[name])
    next(iter(fn()))
    delay = time.perf_counter() - start
    hosts = [fn(tf.distribute.InputContext(HOSTS, host, HOSTS)) for host in range(HOSTS)]
    steps = list(zip(*(host.take(COMPARED_STEPS).as_numpy_iterator() for host in hosts), strict=True))
    cells = np.concatenate([ids.ravel() for batch in itertools.chain(*steps) for ids in batch.values()])
    shapes = [{(batch["inputs"].shape[1], batch["targets"].shape[1]) for batch in step} for step in steps]
    return [
        name,
        pipeline_of(fn).batching.window,
        len(set().union(*shapes)),
        f"{np.mean(cells == 0):.1%}",
        f"{np.mean([len(step) == 1 for step in shapes]):.0%}",
        f"{delay:.1f} s",
    ]


def write_sequences(path: str, count: int, median: int, widths: dict[str, int]) -> None:
    rng = np.random.default_rng(0)
    with tf.io.TFRecordWriter(path) as writer:
        for length in np.ceil(rng.lognormal(np.log(median), 0.5, count)).astype(int):
            record = tf.train.SequenceExample()
            record.context.feature["label"].int64_list.value.append(length % 2)
            for key, width in widths.items():
                for frame in rng.random((length, width)).tolist():
                    record.feature_lists.feature_list[key].feature.add().float_list.value.extend(frame)
            writer.write(record.SerializeToString())


def by_hand(path: str, widths: dict[str, int], lengths: list[int], size: int) -> tf.data.Dataset:
    """As TensorFlow's guides have it. It checks nothing, and lets the order vary."""
    lists = {key: tf.io.FixedLenSequenceFeature([width], tf.float32) for key, width in widths.items()}

    def parse(record: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        context, frames = tf.io.parse_single_sequence_example(
            record, {"label": tf.io.FixedLenFeature([], tf.int64)}, lists
        )
        return frames, context["label"]

    examples = tf.data.TFRecordDataset(path).repeat().shuffle(1000).map(parse, tf.data.AUTOTUNE, False)
    return examples.bucket_by_sequence_length(
        lambda frames, _: tf.shape(next(iter(frames.values())))[0],
        [length + 1 for length in lengths],
        [size] * (len(lengths) + 1),
        pad_to_bucket_boundary=True,
    ).prefetch(tf.data.AUTOTUNE)


def sequence_rows(folder: str, name: str) -> list[list[object]]:
    (count, median, widths, size), path = SEQUENCES[name], f"{folder}/{name}"
    write_sequences(path, count, median, widths)
    fn = oi.InputFn(path, "features", "train", size, params={"label": "label"}, batching=oi.Bucket("auto"))
    peer = functools.partial(by_hand, path, widths, list(pipeline_of(fn).batching.lengths), size)
    pipelines = {"hand-written": peer, "ours": fn}
    rates, costs = timing.rates_in_turns(pipelines, size, turns=TURNS.value, seconds=SECONDS.value)
    return [
        [
            f"{name}, {who}",
            timing.rate(own),
            timing.duration(costs[who]),
            timing.ratio(own, rates["hand-written"]),
        ]
        for who, own in rates.items()
    ]


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        paths = [f"--input={INPUT.value}", f"--target={TARGET.value}", f"--output={folder}/ids"]
        with contextlib.redirect_stdout(io.StringIO()):
            if run(["convert", "text", *paths, "--num_shards=8"]):
                raise SystemExit(1)
        timing.print_table(
            [
                "Lengths",
                "Window",
                "Shapes",
                "Padding",
                f"Steps with one shape on {HOSTS} hosts",
                "First batch",
            ],
            [padding_row(f"{folder}/ids-*", name) for name in BUCKETS],
        )
        print()
        timing.print_table(
            ["Feature lists in buckets", "Examples", "Processor time", "Against hand-written"],
            [row for name in SEQUENCES for row in sequence_rows(folder, name)],
        )


if __name__ == "__main__":
    app.run(main)
