"""What a host with many cores can expect: whether all its threads get work, and what only one can do.

python -m benchmarks.threads --photos=FOLDER
"""

import time

import psutil
import tensorflow as tf
from absl import app

import official_inputs as oi
from benchmarks import classification, tables, timing

THREADS = 64
WAIT_SECONDS = 0.125


def wait(records: tf.Tensor) -> tf.Tensor:
    """A parser that holds its thread and uses no processor, so that two cores can stand for many."""
    return tf.numpy_function(lambda: time.sleep(WAIT_SECONDS) or 0, [], tf.int64)


def busy_threads(fn: oi.InputFn, calls_a_batch: int) -> str:
    batches, _ = timing.batches_per_second(fn(), 32 * WAIT_SECONDS)
    return f"{batches * calls_a_batch * WAIT_SECONDS:.1f}"


def serial_cost(fn: oi.InputFn, count: int) -> list[str]:
    """A batch's processor time, and the busiest thread's part of it, which no number of cores can shorten."""

    def times() -> dict[int, float]:
        return {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}

    batches = iter(fn())
    for _ in range(count // 2):
        next(batches)
    before, start = times(), time.process_time()
    for _ in range(count):
        next(batches)
    whole = (time.process_time() - start) / count
    serial = max(seconds - before.get(thread, 0) for thread, seconds in times().items()) / count
    return [timing.duration(whole), timing.duration(serial), f"{fn.global_batch_size / serial:,.0f}/s"]


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        photos = classification.write_records(classification.read_photos(classification.PHOTOS.value), folder)
        clicks = tables.write_records(folder, tables.made_up_rows(400_000), 1)
        waiting = oi.InputFn(clicks, wait, "train", 64, threads=THREADS)
        rows = [
            [f"`each`, batches of {size}", busy_threads(waiting.replace(global_batch_size=size), size)]
            for size in (8, 64, 128)
        ]
        rows.append(["`batch` alone", busy_threads(waiting.replace(parser=oi.Parser(batch=wait)), 1)])
        timing.print_table(["A parser that only waits", f"Busy threads, of {THREADS}"], rows)
        print()
        rows = [
            ["64 photos", *serial_cost(classification.ours(photos).replace(threads=THREADS), 60)],
            [
                "4,096 click-log rows",
                *serial_cost(oi.InputFn(clicks, "click_logs", "train", 4096, threads=THREADS), 384),
            ],
        ]
    timing.print_table(
        ["A batch of", "Processor time", "Of it, the busiest thread", "The rate that this allows"], rows
    )


if __name__ == "__main__":
    app.run(main)
