"""Times the converters at two sizes, one ten times the other, as a user runs them.

python -m benchmarks.converters
python -m benchmarks.converters --formats=parquet,parquet_images
python -m benchmarks.converters --formats=jsonl,write
"""

import io
import json
import pathlib
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import pyarrow as pa
from absl import app, flags
from PIL import Image
from pyarrow import parquet

COUNTS = flags.DEFINE_list("counts", ["10000", "100000"], "The numbers of images, for `images` and `coco`.")
FORMATS = flags.DEFINE_list("formats", [], "In place of those two: parquet, parquet_images, jsonl or write.")
SIDE, CLASSES, OBJECTS = 64, 10, 3


def write_set(folder: pathlib.Path, count: int) -> dict[str, list[str]]:
    """JPEG files in a folder for each class, with polygons on them. Returns each converter's flags."""
    random, photos = np.random.default_rng(0), []
    for label in range(CLASSES):
        (folder / f"images/{label}").mkdir(parents=True)
        coarse = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
        photos.append(file.getvalue())
    images, annotations = [], []
    for number in range(count):
        name = f"{number % CLASSES}/{number}.jpg"
        (folder / "images" / name).write_bytes(photos[number % CLASSES])
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        for x, y in random.integers(0, SIDE - 20, (OBJECTS, 2)).tolist():
            shape = {"bbox": [x, y, 20, 20], "segmentation": [[x, y, x + 20, y, x + 10, y + 20]]}
            annotations.append({"id": len(annotations), "image_id": number, "category_id": 1} | shape)
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}
    (folder / "coco.json").write_text(json.dumps(document))
    return {
        "images": [f"--input={folder}/images"],
        "coco": [f"--annotations={folder}/coco.json", f"--images={folder}/images"],
    }


def table(count: int) -> pa.Table:
    """Rows of an id, a float, a category, a sentence and a list of up to 15 numbers."""
    random = np.random.default_rng(0)
    ends = np.cumsum(np.r_[0, random.integers(0, 16, count)])
    words = pa.array([f"sentence {n} has a few more words in it" for n in range(1000)])
    return pa.table(
        {
            "id": np.arange(count),
            "x": random.normal(size=count).round(3),
            "city": pa.array(["Oslo", "Rome", "Bern"]).take(random.integers(0, 3, count)),
            "text": words.take(random.integers(0, len(words), count)),
            "visits": pa.ListArray.from_arrays(ends, random.integers(0, 10**6, ends[-1])),
        }
    )


def converting(path: str, *more: str) -> list[str]:
    command = pathlib.Path(path).suffix[1:]
    return ["-m", "official_inputs", "convert", command, f"--input={path}", f"--output={path}.out", *more]


def parquet_table(folder: str, count: int) -> list[str]:
    parquet.write_table(table(count), path := f"{folder}/in.parquet", row_group_size=count)  # The worst case.
    return converting(path, "--categorical=city")


def parquet_images(folder: str, count: int) -> list[str]:
    noise = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG")
    # Bytes after a JPEG's end make each different, so that Parquet stores them all.
    images = [{"bytes": file.getvalue() + b"%d" % n, "path": f"{n}.jpg"} for n in range(count)]
    rows = pa.table({"image": images, "label": np.arange(count) % CLASSES})
    parquet.write_table(rows, path := f"{folder}/in.parquet", row_group_size=100)  # As Hugging Face does.
    return converting(path)


def json_lines(folder: str, count: int) -> list[str]:
    text = "".join(json.dumps(row) + "\n" for row in table(count // 100).to_pylist())
    with open(path := f"{folder}/in.jsonl", "w") as file:
        file.writelines([text] * 100)
    return converting(path, "--categorical=city")


def generated(folder: str, count: int) -> list[str]:
    examples = f"({{'id': n, 'x': n / 7, 'text': 'word ' * 100, 'visits': [n] * 8}} for n in range({count}))"
    return ["-c", f"import official_inputs as oi; oi.write({examples}, {folder!r} + '/out')"]


# Each with its title, its smaller number of rows, and what makes its input and gives Python's arguments.
TYPED = {
    "parquet": ("`parquet`, a table", 300_000, parquet_table),
    "parquet_images": ("`parquet`, images", 3_000, parquet_images),
    "jsonl": ("`jsonl`", 150_000, json_lines),
    "write": ("`oi.write`", 100_000, generated),
}


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """The seconds, the cores that were busy, and the peak megabytes of the command's processes together."""
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            process.wait(0.2)
        except (psutil.NoSuchProcess, psutil.TimeoutExpired):
            continue
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if process.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed.")
    return (
        seconds,
        (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / seconds,
        peak / 1e6,
    )


def print_row(title: str, count: int, arguments: list[str]) -> None:
    seconds, cores, peak = measure(arguments)
    print(f"| {title} | {count:,} | {seconds:.1f} s | {cores:.2f} | {peak:,.0f} MB |", flush=True)


def main(_: list[str]) -> None:
    print("| Converter | Examples | Time | Cores busy | Peak memory |\n| --- | --- | --- | --- | --- |")
    for title, smaller, make in (TYPED[name] for name in FORMATS.value):
        for count in (smaller, 10 * smaller):
            with tempfile.TemporaryDirectory() as folder:
                print_row(title, count, make(folder, count))
    if FORMATS.value:
        return
    for count in (1, *map(int, COUNTS.value)):  # One image shows what it takes to start.
        with tempfile.TemporaryDirectory() as folder:
            for name, given in write_set(pathlib.Path(folder), count).items():
                command = ["-m", "official_inputs", "convert", name, *given, f"--output={folder}/out/{name}"]
                print_row(f"`{name}`", count, command)


if __name__ == "__main__":
    app.run(main)
