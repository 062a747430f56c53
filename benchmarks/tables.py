"""Training input for click logs: ours, Model Garden's, and tf.data written by hand.

python -m benchmarks.tables
"""

import os

import numpy as np
import pyarrow as pa
import tensorflow as tf
from absl import app, flags
from official.core import config_definitions, input_reader

import official_inputs as oi
from benchmarks import timing
from official_inputs.prepare.serializer import framed, serialized
from official_inputs.prepare.writer import Output

COUNTS, CATEGORIES = 13, 26
FIELDS = COUNTS + CATEGORIES
FILES = 8
CORES = os.cpu_count() or 1
# The batch size for each number of rows a record.
BATCH = {1: 4096, 1000: 4000}


def made_up_rows(count: int) -> pa.Table:
    """Shaped like Criteo's: a few fields have most of the ids, and low ids are the most frequent."""
    random = np.random.default_rng(0)
    sizes = np.concatenate(
        [np.ones(COUNTS), random.permutation(np.geomspace(4, 300_000, CATEGORIES))]
    ).round()
    ids = (sizes ** random.random((count, FIELDS)) - 1 + np.cumsum(sizes) - sizes).astype(np.int64)
    values = np.where(np.arange(FIELDS) < COUNTS, random.random((count, FIELDS), np.float32), np.float32(1))
    return pa.table(
        {
            "feat_ids": pa.FixedSizeListArray.from_arrays(ids.ravel(), FIELDS),
            "feat_vals": pa.FixedSizeListArray.from_arrays(values.ravel(), FIELDS),
            "label": (random.random(count) < 0.25).astype(np.float32),
        }
    )


def write_records(folder: str, table: pa.Table, rows: int) -> str:
    output, count = Output(f"{folder}/by{rows}", [], overwrite=False), len(table) // rows
    grouped = {}
    for name in table.column_names:
        column = table[name][: count * rows].combine_chunks()
        values = column.flatten() if pa.types.is_nested(column.type) else column
        grouped[name] = pa.FixedSizeListArray.from_arrays(values, len(values) // count)
    batches = pa.table(grouped).to_batches(2**16 // rows)
    output.write((framed(serialized(each)) for each in batches), num_shards=FILES, count=count)
    return f"{output.prefix}-*"


def decode(records: tf.Tensor, rows: int = 1) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """One record or a batch of them, with no check of the ids' range."""
    features = {
        "feat_ids": tf.io.FixedLenFeature([rows * FIELDS], tf.int64),
        "feat_vals": tf.io.FixedLenFeature([rows * FIELDS], tf.float32),
        "label": tf.io.FixedLenFeature([rows], tf.float32),
    }
    parsed = tf.io.parse_example(records, features)
    parsed["feat_ids"] = tf.cast(parsed["feat_ids"], tf.int32)
    if rows > 1:
        parsed = {name: tf.reshape(x, [BATCH[rows], -1]) for name, x in parsed.items()}
    label = parsed.pop("label")
    return parsed, label


def garden(files: str) -> tf.data.Dataset:
    config = config_definitions.DataConfig(input_path=files, is_training=True, global_batch_size=BATCH[1])
    return input_reader.InputReader(config, decoder_fn=decode).read()


def by_hand(files: str, rows: int) -> tf.data.Dataset:
    """Tuned for speed alone. It shuffles only runs of rows, within 16,000, and can't resume."""
    # Passing small records on one by one would take twice the CPU time.
    run = max(64 // rows, 1)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    return (
        tf.data.Dataset.list_files(files)
        .repeat()
        .interleave(
            lambda path: tf.data.TFRecordDataset(path).batch(run, drop_remainder=True),
            FILES,
            num_parallel_calls=min(CORES, FILES),
        )
        .shuffle(16_000 // (rows * run))
        .batch(BATCH[rows] // (rows * run), drop_remainder=True)
        .map(lambda runs: decode(tf.reshape(runs, [-1]), rows), num_parallel_calls=CORES)
        .prefetch(2)
        .with_options(options)
    )


def ours(files: str, rows: int, cache: str | bool = False) -> tf.data.Dataset:
    fn = oi.InputFn(
        oi.TFRecords(files, rows_per_record=rows), "click_logs", "train", BATCH[rows], cache=cache
    )
    for _ in fn().take(fn.steps_per_epoch) if cache else ():
        pass
    return fn()


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        table = made_up_rows(flags.FLAGS.rows // 1000 * 1000)
        single, many = (write_records(folder, table, rows) for rows in BATCH)
        pipelines = {
            ("Model Garden, a decoder for each record", 1): lambda: garden(single),
            ("Hand-written", 1): lambda: by_hand(single, 1),
            ("Ours", 1): lambda: ours(single, 1),
            ("Ours, decoded once", 1): lambda: ours(single, 1, "decoded"),
            ("Hand-written", 1000): lambda: by_hand(many, 1000),
            ("Ours", 1000): lambda: ours(many, 1000),
        }
        batches, costs = timing.rates_in_turns(
            pipelines, 1, turns=flags.FLAGS.turns, seconds=flags.FLAGS.seconds
        )
    rates = {key: [rate * BATCH[key[1]] for rate in batches[key]] for key in pipelines}
    baseline = next(iter(rates.values()))
    timing.print_table(
        [
            "Click logs",
            "Rows a record",
            "Rows",
            "Processor time",
            "Against Model Garden",
            "Against hand-written",
        ],
        [
            [
                name,
                f"{rows:,}",
                timing.rate(turns),
                timing.duration(costs[name, rows] / BATCH[rows]),
                timing.ratio(turns, baseline),
                timing.ratio(turns, rates["Hand-written", rows]) if name.startswith("Ours") else "",
            ]
            for (name, rows), turns in rates.items()
        ],
    )


if __name__ == "__main__":
    # Defined here, so that other benchmarks can import this one.
    flags.DEFINE_integer("rows", 400_000, "How many rows to make up.", lower_bound=8000)
    flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
    flags.DEFINE_float("seconds", 1.5, "The length of one timing.")
    app.run(main)
