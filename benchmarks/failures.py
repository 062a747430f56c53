"""What it costs to be able to name or skip a bad record, and what a batch with one costs.

python -m benchmarks.failures --photos=FOLDER

The cost is too small to show in the rate of a real pipeline. So it is timed with a parser that does nothing,
and set against the processor time of a real batch.
"""

import statistics
import time
from collections.abc import Callable
from unittest import mock

import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import classification, timing
from official_inputs.parsing import Parsing
from official_inputs.parsing.stacking import Work
from official_inputs.prepare.writing import record_of

TURNS = 3


def unguarded(self: Parsing, batches: tf.data.Dataset, size: int, cores: int | None) -> tf.data.Dataset:
    """The cheapest way to run the parser, with which a failure would have no name."""
    stacker = self.stacker
    if stacker.each:
        return batches.interleave(lambda rows: stacker.whole(Work.of(rows, 0)), 2, num_parallel_calls=2)
    return batches.map(lambda rows: stacker.at_once(Work.of(rows, 0)), num_parallel_calls=2)


def timer(fn: oi.InputFn, count: int) -> Callable[[], float]:
    """Returns a function that gives the processor milliseconds of one more batch, over `count` of them."""
    iterator = iter(fn())

    def milliseconds() -> float:
        start = time.process_time()
        for _ in range(count):
            next(iterator)
        timing.wait_until_idle()
        return (time.process_time() - start) * 1000 / count

    milliseconds()
    return milliseconds


def costs(title: str, idle: oi.InputFn, real: oi.InputFn, count: int) -> list[str]:
    with mock.patch.object(Parsing, "apply", unguarded):
        plain = timer(idle, 500)
    timers = [plain, timer(idle, 500), timer(idle.replace(on_error="skip"), 500), timer(real, count)]
    turns = [[milliseconds() for milliseconds in timers] for _ in range(TURNS)]
    whole = statistics.median(turn[3] for turn in turns)
    extras = [statistics.median(turn[kind] - turn[0] for turn in turns) for kind in (1, 2)]
    return [title, f"{whole:.1f} ms", *(f"{extra:.2f} ms, {extra / whole:.1%}" for extra in extras)]


def bad_batches(photos: list[bytes], folder: str) -> None:
    """RetinaNet with RandAugment, where each batch has a record that is no image."""
    box = {
        f"image/object/bbox/{edge}": [at]
        for edge, at in (("xmin", 0.1), ("ymin", 0.1), ("xmax", 0.6), ("ymax", 0.7))
    }
    params, timers = {"aug_type": {"type": "randaug"}}, []
    for bad_share in (0, 1):
        images = (b"no image" if n % 8 < bad_share else photos[n % len(photos)] for n in range(64))
        rows = ({"image/encoded": image, "image/object/class/label": [1], **box} for image in images)
        oi.write(rows, f"{folder}/bad{bad_share}", num_shards=1)
        source = f"{folder}/bad{bad_share}-*"
        fn = oi.InputFn(source, "retinanet", "train", 8, params=params, shuffle=False, on_error="skip")
        timers.append(timer(fn, 16))
    good, bad = zip(*([milliseconds() for milliseconds in timers] for _ in range(TURNS)), strict=True)
    row = ["8 images for RetinaNet", *(f"{statistics.median(each):.0f} ms" for each in (good, bad))]
    timing.print_table(
        ["A batch of", "Good", "With a bad record", "Ratio"], [[*row, timing.ratio(bad, good)]]
    )


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        photos = classification.write_records(classification.read_photos(classification.PHOTOS.value), folder)
        row = {"feat_ids": range(0, 39_000, 1000), "feat_vals": [1.0] * 39, "label": 0.0}
        with tf.io.TFRecordWriter(clicks := f"{folder}/clicks") as writer:
            for record in [record_of(row)] * 400_000:
                writer.write(record)
        idle = oi.InputFn(clicks, tf.strings.length, "train", 8, num_examples=10_000, cache=True)
        idle_batch = idle.replace(parser=oi.Parser(batch=tf.strings.length))
        rows = [
            costs("64 photos", idle, oi.InputFn(photos, "classification", "train", 64), 10),
            costs("4,096 click-log rows", idle_batch, oi.InputFn(clicks, "click_logs", "train", 4096), 96),
        ]
    timing.print_table(["A batch of", "Processor time", "Of it, for naming", 'With `"skip"`'], rows)
    print()
    with timing.scratch_folder() as folder:
        bad_batches(classification.read_photos(classification.PHOTOS.value), folder)


if __name__ == "__main__":
    app.run(main)
