"""Each kind of source, in training and in evaluation."""

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.data.numbered import to_number, traced
from compatibility.observing import digest, exact_split, facts, host, records_at, run
from compatibility.upgrades import run_without_weight


def _both_modes(source):
    train = oi.InputFn(source, traced, "train", 12, seed=5, start_step=7)
    test = oi.InputFn(source, traced, "eval", 12)
    return {"train": run(train, host(1, 2, 4)) | records_at(train, 0, 8), "eval": run(test, host(2, 3))}


def _numbers(source):
    return [int(record) for record in source]


@case
def gzip():
    return _both_modes(numbered.gzipped())


@case
def zlib():
    return _both_modes(oi.TFRecords(numbered.deflated(), compression="zlib"))


@case
def remote():
    numbered.write_numbered("ram://compatibility/remote", [40, 0, 61])
    source = oi.TFRecords("ram://compatibility/remote/part-*")
    return {"block_bytes": source.block_bytes, **_both_modes(source)}


@case
def ways_to_name_files():
    small, other = numbered.small(), numbered.other()
    numbered.write_numbered("ram://compatibility/shards", [2, 3])
    for shard in range(2):
        name = f"ram://compatibility/shards/train-{shard:05}-of-00002"
        tf.io.gfile.rename(f"ram://compatibility/shards/part-{shard:03}", name)
    sources = {
        "file": oi.TFRecords(f"{small}/part-003"),
        "pattern": oi.TFRecords(f"{small}/part-00[02]"),
        "list": oi.TFRecords([small, other]),
        "commas": oi.TFRecords(f"{small}/part-002,{other}/*"),
        "shards": oi.TFRecords("ram://compatibility/shards/train@2"),
        "split": oi.TFRecords("ram://compatibility/shards", split="train"),
    }
    return {name: [len(source), int(source[1]), _numbers(source)] for name, source in sources.items()}


@case
def chosen_records():
    source, exact = oi.TFRecords(numbered.small()), exact_split()
    subsets = {
        "select": [source.select([90, 3, 30, 31])],
        "where in Python": [source.where(lambda record: int(record) % 7 == 0)],
        "where in TensorFlow": [source.where(lambda record: to_number(record) % 9 == 0)],
        "holdout of a count": source.holdout(10, **exact),
        "holdout of a fraction": source.holdout(0.25, seed=4, **exact),
        "holdout of a holdout": source.holdout(40, **exact)[1].holdout(0.5, seed=1, **exact),
        "folds": [part for fold in source.folds(3, seed=2, **exact) for part in fold],
    }
    return {
        name: [{"numbers": _numbers(part), **facts(oi.InputFn(part, None, "train", 2))} for part in parts]
        for name, parts in subsets.items()
    }


@case
def subset():
    return _both_modes(oi.TFRecords(numbered.small()).holdout(0.3, seed=1, **exact_split())[0])


@case
def subset_of_a_large_source():
    rest, held = oi.TFRecords(numbered.many()).holdout(1000, **exact_split())
    fn = oi.InputFn(rest, traced, "train", 12, start_step=40_000)
    return {"held": digest(b"".join(held)), **run(fn, host(0, 2)), **records_at(fn, 0, 49_919)}


@case
def mix():
    held = oi.TFRecords(numbered.small()).holdout(20, **exact_split())[1]
    source = oi.Mix([(held, 3), (numbered.other(), 1), (numbered.gzipped(), 2)])
    return run(oi.InputFn(source, traced, "train", 12, seed=1, start_step=9), host(1, 2, 4), limit=12)


@case
def stream():
    """Only unshuffled, since the order of a shuffled `Stream` is no stored format."""
    fn = oi.InputFn(oi.Stream(numbered.small()), traced, "eval", 12, remainder="pad")
    lines = oi.Stream(f"{numbered.lines()}/*.txt", tf.data.TextLineDataset)
    return [
        run_without_weight(fn, host(1, 2, 4)),
        run(oi.InputFn(lines, to_number, "predict", 8, cache=True, epochs=2)),
    ]


@case
def stream_in_training():
    source = oi.Stream(numbered.gzipped(), cycle_length=2, block_length=3, shuffle_buffer=20)
    fn = oi.InputFn(source, to_number, "train", 8, epochs=1)
    dataset = fn(host(0, 2))
    numbers = sorted(
        number for each in (dataset, fn(host(1, 2))) for batch in each for number in batch.numpy()
    )
    return {"spec": repr(dataset.element_spec), "numbers": list(map(int, numbers)), **facts(fn)}


@case
def rows_per_record():
    def rows(record, seed):
        return {"flat": to_number(record) * 10 + tf.range(6, dtype=tf.int64), "seed": tf.stack([seed] * 3)}

    fn = oi.InputFn(oi.TFRecords(numbered.other(), rows_per_record=3), rows, "train", 12, start_step=4)
    padded = fn.replace(
        mode="eval",
        parser=lambda record: (tf.fill([3], to_number(record)),) * 2,
        remainder="pad",
        start_step=4,
    )
    return [run(fn, host(1, 2)) | records_at(fn, 5), run(padded, host(1, 2))]


@case
def tfds():
    def source(split, **options):
        return oi.Tfds("toy", split, data_dir=examples.tfds_folder(), download=False, **options)

    def seeded(features, seed):
        return features, seed

    return {
        "function": run(oi.InputFn(source("train[10%:90%]"), seeded, "train", 6, start_step=2), host(1, 2)),
        "supervised": run(oi.InputFn(source("test+train[:4]", as_supervised=True), None, "eval", 4)),
        "encoded": run(oi.InputFn(source("test", skip_decoding="image"), None, "predict", 4)),
        "named": run(
            oi.InputFn(
                source("train"), "classification", "train", 4, params={"output_size": 8, "aug_crop": False}
            )
        ),
    }
