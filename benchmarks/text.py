"""Training input for translation: ours with buckets and without, Model Garden's, and tf.data by hand.

python -m benchmarks.text --input=train.en.gz --target=train.de.gz
"""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_text
from absl import app, flags
from official.nlp.data.wmt_dataloader import WMTDataConfig, WMTDataLoader

import official_inputs as oi
from benchmarks import timing
from official_inputs.cli.main import run

INPUT = flags.DEFINE_string("input", None, "A text file.", required=True)
TARGET = flags.DEFINE_string("target", None, "Its translation.", required=True)
BATCH = flags.DEFINE_integer("batch", 256, "The pairs of one step.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1, "The length of one timing.")

LENGTHS = [10, 12, 14, 16, 18, 20, 22, 24, 28, 32, 40, 48, 64]
HOSTS = 4
SHARDS = 8
COMPARED_STEPS = 128

Pipeline = Callable[[tf.distribute.InputContext], tf.data.Dataset]


def write_records(folder: str) -> int:
    """The pairs as `convert text` stores them, and as text alone, like TFDS. Returns the mean length."""
    given = [f"--input={INPUT.value}", f"--target={TARGET.value}", f"--num_shards={SHARDS}"]
    with contextlib.redirect_stdout(io.StringIO()):
        if run(["convert", "text", *given, f"--output={folder}/ids"]):
            raise RuntimeError("Converting failed.")
    stored = [tf.train.Example.FromString(each).features.feature for each in oi.TFRecords(f"{folder}/ids-*")]
    keys = ("inputs", "targets")
    texts = ({key: each[f"{key}_pretokenized"].bytes_list.value[0] for key in keys} for each in stored)
    oi.write(texts, f"{folder}/text", num_shards=SHARDS)
    return round(np.mean([len(each[key].int64_list.value) for each in stored for key in keys]))


def ours(files: str, model: str, bucketed: bool) -> Pipeline:
    params = {"sentencepiece_model_path": model, "max_seq_length": LENGTHS[-1]}
    batching = oi.Bucket(LENGTHS) if bucketed else None
    return oi.InputFn(files, "translation", "train", BATCH.value, params=params, batching=batching)


def garden(files: str, model: str, tokens: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
    config = WMTDataConfig(
        input_path=files,
        is_training=True,
        global_batch_size=tokens,
        sentencepiece_model_path=model,
        src_lang="inputs",
        tgt_lang="targets",
        max_seq_length=LENGTHS[-1],
    )
    with contextlib.redirect_stdout(io.StringIO()):  # It prints its tensors.
        return WMTDataLoader(config).load(context)


def by_hand(
    files: str, model: str | None, bucketed: bool, context: tf.distribute.InputContext
) -> tf.data.Dataset:
    """Parses and tokenizes in batches, checks nothing, and lets the order vary."""
    size = context.get_per_replica_batch_size(BATCH.value)
    feature = tf.io.FixedLenFeature([], tf.string) if model else tf.io.RaggedFeature(tf.int64)
    if model:
        tokenizer = tensorflow_text.SentencepieceTokenizer(tf.io.read_file(model).numpy(), add_eos=True)

    def parse(records: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = tf.io.parse_example(records, {"inputs": feature, "targets": feature})
        ids = tf.nest.map_structure(tokenizer.tokenize if model else lambda x: tf.cast(x, tf.int32), parsed)
        return {name: rows.to_tensor()[:, : LENGTHS[-1]] for name, rows in ids.items()}

    def with_buckets(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        lengths = tf.maximum(*(tf.math.count_nonzero(ids, axis=1, dtype=tf.int32) for ids in batch.values()))
        widened = {k: tf.pad(ids, [[0, 0], [0, LENGTHS[-1] - tf.shape(ids)[1]]]) for k, ids in batch.items()}
        return tf.gather(tf.constant(LENGTHS, tf.int64), tf.searchsorted(LENGTHS, lengths)), widened

    paths = sorted(tf.io.gfile.glob(files))[context.input_pipeline_id :: context.num_input_pipelines]
    dataset = tf.data.TFRecordDataset(paths).repeat().shuffle(10_000).batch(size, drop_remainder=True)
    dataset = dataset.map(parse, tf.data.AUTOTUNE, deterministic=False)
    if bucketed:  # Faster than bucket_by_sequence_length, which measures and pads each row alone.
        dataset = (
            dataset.map(with_buckets)
            .unbatch()
            .group_by_window(lambda length, _: length, lambda _, rows: rows.batch(size), size)
            .map(lambda lengths, batch: {name: ids[:, : lengths[0]] for name, ids in batch.items()})
        )
    return dataset.prefetch(tf.data.AUTOTUNE)


def shapes_on_hosts(pipeline: Pipeline) -> list[str]:
    """The share of cells that are padding, and of steps at which all hosts have the same lengths."""
    hosts = [pipeline(tf.distribute.InputContext(HOSTS, host, HOSTS)) for host in range(HOSTS)]
    steps = list(zip(*(host.take(COMPARED_STEPS).as_numpy_iterator() for host in hosts), strict=True))
    cells = np.concatenate([ids.ravel() for batch in itertools.chain(*steps) for ids in batch.values()])
    agree = [
        len({(batch["inputs"].shape[1], batch["targets"].shape[1]) for batch in step}) == 1 for step in steps
    ]
    return [f"{np.mean(cells == 0):.1%}", f"{np.mean(agree):.0%}"]


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        tokens = write_records(folder) * BATCH.value  # Model Garden's batch size counts tokens.
        texts, ids, model = f"{folder}/text-*", f"{folder}/ids-*", f"{folder}/ids.model"
        pipelines = {"Text, Model Garden's buckets": functools.partial(garden, texts, model, tokens)}
        for (stored, files), bucketed in itertools.product([("Text", texts), ("Ids", ids)], (True, False)):
            name = f"{stored}, {'buckets' if bucketed else 'no buckets'}"
            tokenizing = model if stored == "Text" else None
            pipelines[f"{name}, hand-written"] = functools.partial(by_hand, files, tokenizing, bucketed)
            pipelines[f"{name}, ours"] = ours(files, model, bucketed)
        # Stored ids are those of the text, and so are their shapes.
        shapes = {name: shapes_on_hosts(each) for name, each in pipelines.items() if name.startswith("Text")}
        alone = {
            name: functools.partial(each, tf.distribute.InputContext()) for name, each in pipelines.items()
        }
        rates, costs = timing.rates_in_turns(alone, BATCH.value, turns=TURNS.value, seconds=SECONDS.value)
        baseline = next(iter(pipelines))
        pairs = np.mean([len(batch["inputs"]) for batch in alone[baseline]().take(500)])
        rates[baseline] = [rate * pairs / BATCH.value for rate in rates[baseline]]
        costs[baseline] *= BATCH.value / pairs
    timing.print_table(
        [
            "Training input",
            "Pairs",
            "Processor time",
            "Against Model Garden",
            "Padding",
            f"Steps with one shape on {HOSTS} hosts",
        ],
        [
            [
                name,
                timing.rate(own),
                timing.duration(costs[name]),
                timing.ratio(own, rates[baseline]),
                *shapes[name.replace("Ids", "Text")],
            ]
            for name, own in rates.items()
        ],
    )


if __name__ == "__main__":
    app.run(main)
