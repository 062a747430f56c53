"""Times `convert images` and `convert coco` on 10,000 and 100,000 small images, as a user runs them.

python -m benchmarks.converters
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
from absl import app, flags
from PIL import Image

COUNTS = flags.DEFINE_list("counts", ["10000", "100000"], "The numbers of images.")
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


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """The seconds, the cores that were busy, and the peak megabytes of the command's processes together."""
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "official_inputs", *arguments], stdout=subprocess.DEVNULL)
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


def main(_: list[str]) -> None:
    print("| Converter | Images | Time | Cores busy | Peak memory |\n| --- | --- | --- | --- | --- |")
    for count in (1, *map(int, COUNTS.value)):  # One image shows what it takes to start.
        with tempfile.TemporaryDirectory() as folder:
            for name, given in write_set(pathlib.Path(folder), count).items():
                seconds, cores, peak = measure(["convert", name, *given, f"--output={folder}/out/{name}"])
                print(
                    f"| `{name}` | {count:,} | {seconds:.1f} s | {cores:.2f} | {peak:,.0f} MB |", flush=True
                )


if __name__ == "__main__":
    app.run(main)
