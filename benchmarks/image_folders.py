"""`oi.Images` against the same photos as records, and its first and later start on 100,000 files.

python -m benchmarks.image_folders --photos=FOLDER
"""

import contextlib
import io
import os
import pathlib
import time

import numpy as np
from absl import app, flags
from PIL import Image

import official_inputs as oi
from benchmarks import timing
from official_inputs.cli.main import run

PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG files.", required=True)
FILES = flags.DEFINE_integer("files", 100_000, "The number of small files whose starts are timed.")
TURNS = flags.DEFINE_integer("turns", 4, "How often each pipeline is timed.")

BATCH, CLASSES, PHOTO_FILES = 64, 10, 1000
SIDE, SECONDS = 64, 1.0


def small_photos() -> list[bytes]:
    random, files = np.random.default_rng(0), [io.BytesIO() for _ in range(CLASSES)]
    for file in files:
        coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file, "JPEG")
    return [file.getvalue() for file in files]


def write_folder(folder: str, photos: list[bytes], numbers: range) -> None:
    for label in range(CLASSES):
        os.makedirs(f"{folder}/{label}", exist_ok=True)
    for number in numbers:
        pathlib.Path(f"{folder}/{number % CLASSES}/{number}.jpg").write_bytes(photos[number % len(photos)])


def seconds_to_start(folder: str) -> str:
    """Up to the source, and from there to the first batch. Nothing is kept from one call to the next."""
    began = time.perf_counter()
    source = oi.Images(folder)
    made = time.perf_counter()
    next(iter(oi.InputFn(source, "classification", "train", BATCH, params={"output_size": SIDE})()))
    return f"{made - began:.1f} s, and {time.perf_counter() - made:.1f} s more to the first batch"


def print_rates(folder: str, records: str) -> None:
    def pipeline(source: object, *, native: bool) -> timing.Pipeline:
        return oi.InputFn(source, "classification", "train", BATCH, native=native)

    sources = {"records": oi.TFRecords(records), "images": oi.Images(folder)}
    if sorted(sources["records"]) != sorted(sources["images"]):  # The converter shuffles.
        raise RuntimeError("The folder and its records differ.")
    pipelines = {
        (name, native): pipeline(source, native=native)
        for native in (False, True)
        for name, source in sources.items()
    }
    rates, costs = timing.rates_in_turns(pipelines, BATCH, turns=TURNS.value, seconds=SECONDS)
    rows = [
        [
            f"`native={native}`",
            *(
                f"{timing.rate(rates[name, native])}, {timing.duration(costs[name, native])}"
                for name in sources
            ),
            timing.ratio(rates["images", native], rates["records", native]),
        ]
        for native in (False, True)
    ]
    timing.print_table(
        ["Training at 224", "Records: rate, processor time", "`Images`", "Ratio of rates"], rows
    )


def main(_: list[str]) -> None:
    paths = sorted(
        p for p in pathlib.Path(PHOTOS.value).rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg")
    )
    if not paths:
        raise app.UsageError(f"--photos={PHOTOS.value} holds no JPEG file.")
    with timing.scratch_folder() as scratch:
        photos, small = f"{scratch}/photos", f"{scratch}/small"
        write_folder(photos, [path.read_bytes() for path in paths[:PHOTO_FILES]], range(PHOTO_FILES))
        write_folder(small, small_photos(), range(FILES.value))
        rows = [
            [title, seconds_to_start(folder), seconds_to_start(folder)]
            for title, folder in (
                (f"{PHOTO_FILES:,} photos", photos),
                (f"{FILES.value:,} of {SIDE} pixels", small),
            )
        ]
        timing.print_table(["`oi.Images` on", "First start", "Later start"], rows)
        print()
        command = ["convert", "images", f"--input={photos}", f"--output={scratch}/records/train"]
        with contextlib.redirect_stdout(io.StringIO()):
            run(command)
        print_rates(photos, f"{scratch}/records")


if __name__ == "__main__":
    app.run(main)
