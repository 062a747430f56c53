"""Columns and splits of millions of records, and the start and rate of 1,000 balanced classes.

python -m benchmarks.splits
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn import model_selection

import official_inputs as oi
from benchmarks import timing

RECORDS = flags.DEFINE_integer("records", 2_000_000, "How many small records to make.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each start and rate is timed.")

BATCH = 256
CLASSES = 1000
PATIENTS = 20_000
SHARDS = 8


def write(prefix: str, count: int, padding: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Writes records of patients, whose classes have a long tail. Returns each one's label and patient."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, CLASSES + 1)
    labels = np.append(np.arange(CLASSES), rng.choice(CLASSES, PATIENTS - CLASSES, p=odds / odds.sum()))
    patients = rng.permutation(count) % PATIENTS

    def record(patient: int) -> bytes:
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.extend(rng.random(8))
        example.features.feature["label"].int64_list.value.append(labels[patient])
        example.features.feature["patient"].bytes_list.value.append(b"P%05d" % patient)
        example.features.feature["padding"].bytes_list.value.append(bytes(padding))
        return example.SerializeToString()

    records = list(map(record, range(min(count, PATIENTS))))
    for shard, own in enumerate(np.array_split(patients, SHARDS)):
        with tf.io.TFRecordWriter(f"{prefix}-{shard}") as writer:
            for patient in own.tolist():
                writer.write(records[patient])
    return labels[patients], patients


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def splits(source: oi.TFRecords, labels: np.ndarray, patients: np.ndarray) -> None:
    rows = []
    for key, expected in (("label", labels), ("patient", np.char.mod(b"P%05d", patients))):
        for turn in ("first", "later"):
            seconds, column = timed(lambda key=key: source.column(key))
            rows.append([f'`column("{key}")`, {turn}', seconds, f"As written: {(column == expected).all()}"])

    seconds, (rest, held) = timed(lambda: source.holdout(0.1, group="patient"))
    shared = set(rest.column("patient")) & set(held.column("patient"))
    rows.append(["`holdout(0.1, group=)`", seconds, f"Patients on both sides: {len(shared)}"])

    seconds, (_, held) = timed(lambda: source.holdout(0.1, group=False, stratify="label"))
    _, theirs = model_selection.train_test_split(labels, test_size=0.1, stratify=labels, random_state=0)
    gap = np.abs(np.bincount(held.column("label")) - np.bincount(theirs)).max()
    rows.append(
        ["`holdout(0.1, stratify=)`", seconds, f"Largest gap to `train_test_split` in a class: {gap}"]
    )

    seconds, _ = timed(lambda: source.folds(5, group="patient", stratify="label"))
    rows.append([f"`folds(5, group=, stratify=)`, {PATIENTS:,} groups", seconds, ""])
    timing.print_table(
        [f"{len(source):,} records", "Time", "Checked"], [[a, f"{b:.2f} s", c] for a, b, c in rows]
    )


def starts_and_rates(title: str, files: str) -> list[object]:
    """From the files' names to the first batch. The index and the column are stored already."""
    features = {"label": tf.io.FixedLenFeature([], tf.int64)}
    parser = oi.Parser(batch=lambda records: tf.io.parse_example(records, features))
    makers = {
        "plain": lambda: oi.InputFn(oi.TFRecords(files), parser, "train", BATCH)(),
        "balanced": lambda: oi.InputFn(oi.TFRecords(files).balanced("label"), parser, "train", BATCH)(),
    }
    starts: dict[str, list[float]] = {name: [] for name in makers}
    for _ in range(TURNS.value):
        for name, make in makers.items():
            timing.wait_until_idle()
            starts[name].append(timed(lambda make=make: next(iter(make())))[0])
    rates, _ = timing.rates_in_turns(makers, BATCH, turns=TURNS.value, seconds=0.4)
    return [
        title,
        *(f"{statistics.median(each):.2f} s" for each in starts.values()),
        timing.ratio(starts["balanced"], starts["plain"]),
        *map(timing.rate, rates.values()),
    ]


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        written = write(f"{folder}/many", RECORDS.value)
        splits(oi.TFRecords(f"{folder}/many-*"), *written)
        write(f"{folder}/few", 100_000)
        write(f"{folder}/large", 5000, padding=60_000)
        titles = {"many": f"{RECORDS.value:,} small", "few": "100,000 small", "large": "5,000 of 60 KB"}
        rows = [starts_and_rates(title, f"{folder}/{name}-*") for name, title in titles.items()]
    print()
    timing.print_table(
        [f"Records in {CLASSES:,} classes", "Plain start", "Balanced start", "Ratio", "Plain", "Balanced"],
        rows,
    )


if __name__ == "__main__":
    app.run(main)
