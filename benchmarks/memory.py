"""Whether memory stays flat over many epochs.

python -m benchmarks.memory
"""

import itertools
import statistics

import numpy as np
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import timing
from benchmarks.processes import in_new_process, megabytes


def memory_by_epoch(folder: str, parser: str, batch: int) -> list[float]:
    """Resident MB in epochs 5 and 50, each the median over the epoch's steps."""
    fn = oi.InputFn(
        folder, parser, "train", batch, params={"output_size": 64} if parser != "features" else {}
    )
    iterator, medians = iter(fn()), []
    for _ in range(50):
        steps = itertools.islice(iterator, fn.steps_per_epoch)
        medians.append(statistics.median(megabytes("VmRSS") for _ in steps))
    return [medians[4], medians[49]]


def flat_memory(scratch: str) -> None:
    rng, rows = np.random.default_rng(0), []

    def image() -> dict[str, bytes | int]:
        pixels = rng.integers(0, 256, [*rng.integers(60, 160, 2), 3], np.uint8)
        return {"image": tf.io.encode_jpeg(pixels).numpy(), "label": 1}

    cases = [
        ("classification", 1000, 50, image),
        ("features", 100_000, 1000, lambda: {"x": rng.random(8)}),
    ]
    for parser, count, batch, features in cases:
        (path,) = oi.write((features() for _ in range(count)), f"{scratch}/{parser}", num_shards=1)
        early, late = in_new_process(memory_by_epoch, path, parser, batch)
        rows.append(
            [
                f"`{parser}`, {count:,} records",
                f"{early:,.0f} MB",
                f"{late:,.0f} MB",
                f"{late / early - 1:+.1%}",
            ]
        )
    timing.print_table(["Training input", "Memory in epoch 5", "In epoch 50", "Growth"], rows)


def main(_: list[str]) -> None:
    with timing.scratch_folder() as scratch:
        flat_memory(scratch)


if __name__ == "__main__":
    app.run(main)
