"""Records that training misses and evaluation drops, on several hosts: ours and Model Garden's.

python -m benchmarks.correctness
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from absl import app, flags
from official.core import config_definitions, input_reader

import official_inputs as oi
from benchmarks import timing

HOSTS = flags.DEFINE_integer("hosts", 4, "The simulated hosts, with one replica each.")
BATCH = flags.DEFINE_integer("batch", 64, "The global batch size.")

RECORDS = 10_007
# The files' sizes are in these proportions.
LAYOUTS = {"8 equal files": [1] * 8, "7 uneven files": [5, 1, 3, 8, 2, 4, 6]}
SEED = 1
UNSEEDED_RUNS = 9

Reader = Callable[[tf.distribute.InputContext], tf.data.Dataset]


def write_numbers(prefix: str, proportions: Sequence[int]) -> str:
    """Each record holds its own number."""
    edges = np.cumsum([0, *proportions]) * RECORDS // sum(proportions)
    for file, (start, stop) in enumerate(itertools.pairwise(edges)):
        with tf.io.TFRecordWriter(f"{prefix}-{file:05}") as writer:
            for number in range(start, stop):
                writer.write(b"%d" % number)
    return f"{prefix}-*"


def model_garden(files: str, training: bool, seed: int | None = None, **options: object) -> Reader:
    data = config_definitions.DataConfig(
        input_path=files, is_training=training, global_batch_size=BATCH.value, seed=seed, **options
    )
    # Each host makes a reader of its own, as it would in a process of its own.
    return lambda context: input_reader.InputReader(data).read(context)


def ours(files: str, training: bool, seed: int | None = None) -> Reader:
    seeded = {} if seed is None else {"seed": seed}
    return oi.InputFn(files, None, oi.Mode.TRAIN if training else oi.Mode.EVAL, BATCH.value, **seeded)


def batches_of_hosts(reader: Reader, steps: int | None = None) -> list[list[np.ndarray]]:
    contexts = (tf.distribute.InputContext(HOSTS.value, host, HOSTS.value) for host in range(HOSTS.value))
    return [list(itertools.islice(reader(context).as_numpy_iterator(), steps)) for context in contexts]


def count_unseen(given: list[list[np.ndarray]]) -> int:
    return len(set(range(RECORDS)) - {int(record) for own in given for batch in own for record in batch})


def not_seen(given: list[list[np.ndarray]]) -> str:
    count = count_unseen(given)
    return f"{count:,} ({count / RECORDS:.1%})" if count else "0"


def not_seen_without_seed(files: str, steps: int) -> str:
    """Model Garden's median and range, since each of its runs then differs. Ours has a default seed."""
    runs = (batches_of_hosts(model_garden(files, True), steps) for _ in range(UNSEEDED_RUNS))
    low, median, high = np.quantile([count_unseen(given) / RECORDS for given in runs], [0, 0.5, 1])
    return f"{median:.0%} ({low:.0%} to {high:.0%} in {UNSEEDED_RUNS} runs)"


def lengths(given: list[list[np.ndarray]]) -> str:
    counts = [len(batches) for batches in given]
    return f"{counts[0]} each" if len(set(counts)) == 1 else ", ".join(map(str, counts))


def rows_for(files: str) -> dict[str, list[str]]:
    """For each question, Model Garden's answer and ours."""
    readers, epoch = (model_garden, ours), -(-RECORDS // BATCH.value)
    default, own = (batches_of_hosts(reader(files, False)) for reader in readers)
    kept = batches_of_hosts(model_garden(files, False, drop_remainder=False))
    return {
        f"Records missed in an epoch's {epoch} steps, no seed": [
            not_seen_without_seed(files, epoch),
            not_seen(batches_of_hosts(ours(files, True), epoch)),
        ],
        "The same, with one seed on all hosts": [
            not_seen(batches_of_hosts(reader(files, True, SEED), epoch)) for reader in readers
        ],
        "Records dropped in evaluation, by default": [not_seen(default), not_seen(own)],
        "The same, with Model Garden's `drop_remainder=False`": [not_seen(kept), not_seen(own)],
        "Evaluation batches for each host, by default": [lengths(default), lengths(own)],
    }


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        tables = [rows_for(write_numbers(f"{folder}/{n}", sizes)) for n, sizes in enumerate(LAYOUTS.values())]
    columns = [f"{name}: {reader}" for name in LAYOUTS for reader in ("Model Garden", "official_inputs")]
    timing.print_table(
        [f"{RECORDS:,} records, {HOSTS.value} hosts, global batch {BATCH.value}", *columns],
        [[question, *(cell for table in tables for cell in table[question])] for question in tables[0]],
    )


if __name__ == "__main__":
    app.run(main)
