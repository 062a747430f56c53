"""Training input with a decoded cache, beside hand-written chains and FFCV's raw pixels.

python -m benchmarks.decoded --photos=FOLDER [--peers_python=PYTHON]
"""

import collections
import itertools
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import classification, peer_process, peers, timing
from benchmarks.classification import BATCH, MIN_RECORDS, PHOTOS, SECONDS, SIZE, TURNS, filled, ours
from benchmarks.recipe import MEAN, SHORT_SIDE, STDDEV

PARTS = flags.DEFINE_list("parts", "ten_epochs,later_epochs,large_photos,small_images", "The tables to make.")

EPOCHS, SLOW_TURNS = 10, 3
SMALL_IMAGES, SMALL_SIDE, SMALL_BATCH = 50_000, 32, 256
FFCV = "FFCV's raw pixels"


def ten_epochs(photos: list[bytes], folder: str) -> None:
    """From the files' names to the last batch, each time with an empty cache."""
    files, caches = classification.write_records(photos, folder), itertools.count()
    steps = EPOCHS * MIN_RECORDS // BATCH.value

    def rate(make: Callable[[], tf.data.Dataset]) -> float:
        timing.wait_until_idle()
        start = time.perf_counter()
        collections.deque(make().take(steps), 0)
        return steps * BATCH.value / (time.perf_counter() - start)

    def cached(short_side: int | None) -> tf.data.Dataset:
        return ours(files).replace(cache=oi.Decoded(short_side, f"{folder}/cache-{next(caches)}"))()

    next(iter(cached(SHORT_SIDE)))  # What a process pays once is left out, as is importing.
    pipelines = {
        "Hand-written": lambda: peers.photos_by_hand(files, SIZE.value, BATCH.value),
        f"`Decoded({SHORT_SIDE})`": lambda: cached(SHORT_SIDE),
        "`Decoded()`": lambda: cached(None),
    }
    rates = np.transpose([list(map(rate, pipelines.values())) for _ in range(SLOW_TURNS)])
    rows = [
        [name, timing.rate(own), timing.ratio(own, rates[0])]
        for name, own in zip(pipelines, rates, strict=True)
    ]
    timing.print_table([f"Ten epochs of {MIN_RECORDS:,} photos", "Rate", "Against hand-written"], rows)


def compare(title: str, pipelines: dict, batch: int, baselines: list[str]) -> None:
    rates, costs = timing.rates_in_turns(pipelines, batch, turns=TURNS.value, seconds=SECONDS.value)
    timing.print_against(title, rates, costs, [name for name in baselines if name in rates])


def later_epochs(photos: list[bytes], folder: str) -> None:
    files, size, batch = classification.write_records(photos, folder), SIZE.value, BATCH.value
    small = classification.prepared(files, folder)
    with peer_process.loaders([FFCV], photos, MIN_RECORDS, size, batch) as others:
        pipelines = {
            "Hand-written, in memory": lambda: peers.decoded_photos_by_hand(small, size, batch),
            "Ours": lambda: filled(ours(files).replace(cache=oi.Decoded(SHORT_SIDE))),
            **others,
        }
        compare("Later epochs", pipelines, batch, ["Hand-written, in memory", FFCV])


def large_photos(photos: list[bytes], folder: str) -> None:
    files = classification.write_records(classification.phone_photos(photos, 8), folder, count=128)
    pipelines = {
        "Hand-written": lambda: peers.photos_by_hand(files, SIZE.value, 16),
        "Ours": lambda: filled(ours(files, 16).replace(cache=oi.Decoded(SHORT_SIDE))),
    }
    compare("Later epochs of 12 megapixels", pipelines, 16, ["Hand-written"])


def small_images(_: list[bytes], folder: str) -> None:
    """The usual chain takes arrays that are in memory, and crops, flips and normalises each image."""
    pixels = np.random.default_rng(0).integers(0, 256, [SMALL_IMAGES, SMALL_SIDE, SMALL_SIDE, 3], np.uint8)
    labels = np.arange(SMALL_IMAGES) % 10
    pngs = tf.io.encode_png(pixels, compression=1).numpy()
    oi.write(({"image": png, "label": label} for png, label in zip(pngs, labels, strict=True)), f"{folder}/a")

    def augmented(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), [SMALL_SIDE, SMALL_SIDE, 3])
        return (tf.cast(tf.image.random_flip_left_right(image), tf.float32) - MEAN) / STDDEV, label

    def usual() -> tf.data.Dataset:
        rows = tf.data.Dataset.from_tensor_slices((pixels, labels)).shuffle(SMALL_IMAGES).repeat()
        return rows.map(augmented, tf.data.AUTOTUNE).batch(SMALL_BATCH).prefetch(tf.data.AUTOTUNE)

    fn = oi.InputFn(
        f"{folder}/a-*", "classification", "train", SMALL_BATCH, params={"output_size": SMALL_SIDE}
    )
    pipelines = {
        "The usual chain": usual,
        "Ours": lambda: filled(fn.replace(cache="decoded")),
        "Ours, no cache": fn,
    }
    compare(f"Images of {SMALL_SIDE} by {SMALL_SIDE}", pipelines, SMALL_BATCH, ["The usual chain"])


def main(_: list[str]) -> None:
    photos = classification.read_photos(PHOTOS.value)
    parts = {part.__name__: part for part in (ten_epochs, later_epochs, large_photos, small_images)}
    for name in PARTS.value:
        with timing.scratch_folder() as folder:
            parts[name](photos, folder)
        print()


if __name__ == "__main__":
    app.run(main)
