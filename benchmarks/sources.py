"""Small records through each kind of source, beside what it replaces.

python -m benchmarks.sources
"""

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl import app, flags

import official_inputs as oi
from benchmarks import timing

RECORDS = flags.DEFINE_integer("records", 300_000, "How many records to make.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1, "The length of one timing.")

BATCH = 256
SHARDS = 16
SHUFFLE_BUFFER = 10_000
FEATURES = {"x": tf.io.FixedLenFeature([8], tf.float32), "label": tf.io.FixedLenFeature([], tf.int64)}


def write_tfds(data_dir: str) -> tfds.core.DatasetBuilder:
    """Writes the shards directly, which is many times quicker than TFDS's own generation."""
    folder, rng = f"{data_dir}/rows/1.0.0", np.random.default_rng(0)
    tf.io.gfile.makedirs(folder)
    lengths = [len(part) for part in np.array_split(np.arange(RECORDS.value), SHARDS)]
    for shard, length in enumerate(lengths):
        with tf.io.TFRecordWriter(f"{folder}/rows-train.tfrecord-{shard:05}-of-{SHARDS:05}") as writer:
            for row in rng.random((length, 8)).tolist():
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(row)
                example.features.feature["label"].int64_list.value.append(int(row[0] * 10))
                writer.write(example.SerializeToString())
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=tfds.features.FeaturesDict(
            {"x": tfds.features.Tensor(shape=[8], dtype=np.float32), "label": np.int64}
        ),
        split_infos=[tfds.core.SplitInfo("train", lengths, num_bytes=0)],
        check_data=False,
    )
    return tfds.builder_from_directory(folder)


def parse_batch(records: tf.Tensor) -> dict[str, tf.Tensor]:
    return tf.io.parse_example(records, FEATURES)


def tfds_load(data_dir: str) -> tf.data.Dataset:
    examples = tfds.load("rows", split="train", data_dir=data_dir, shuffle_files=True)
    return examples.repeat().shuffle(SHUFFLE_BUFFER).batch(BATCH).prefetch(tf.data.AUTOTUNE)


def chain_by_hand(paths: list[str]) -> tf.data.Dataset:
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    records = files.interleave(tf.data.TFRecordDataset, cycle_length=16, num_parallel_calls=tf.data.AUTOTUNE)
    batches = records.shuffle(SHUFFLE_BUFFER).batch(BATCH, drop_remainder=True)
    return batches.map(parse_batch, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        builder = write_tfds(folder)
        paths = list(map(str, builder.info.splits["train"].filepaths))
        whole = oi.InputFn(paths, oi.Parser(batch=parse_batch), "train", BATCH)
        pipelines = {
            "tfds.load": lambda: tfds_load(folder),
            "Tfds": whole.replace(source=oi.Tfds(builder, "train"), parser=None),
            "the whole source": whole,
            "A 90% subset": whole.replace(source=whole.source.holdout(0.1)[0]),
            "cache=True": whole.replace(cache=True),
            "the same chain by hand": lambda: chain_by_hand(paths),
            "Stream": whole.replace(source=oi.Stream(paths)),
        }
        rates, costs = timing.rates_in_turns(pipelines, BATCH, turns=TURNS.value, seconds=SECONDS.value)
    peers = {
        "Tfds": "tfds.load",
        "A 90% subset": "the whole source",
        "cache=True": "the whole source",
        "Stream": "the same chain by hand",
    }
    rows = [
        [
            ours,
            timing.duration(costs[ours]),
            peer,
            timing.rate(rates[peer]),
            timing.ratio(rates[ours], rates[peer]),
        ]
        for ours, peer in peers.items()
    ]
    timing.print_table(["Ours", "Processor time", "Beside", "Its rate", "Ratio"], rows)


if __name__ == "__main__":
    app.run(main)
