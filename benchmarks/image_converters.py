"""Times `convert webdataset`, `yolo` and `segmentation` at two sizes, to show how their memory grows.

python -m benchmarks.image_converters
"""

import io
import json
import pathlib
import tarfile
import tempfile

import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks.converters import measure

COUNTS = flags.DEFINE_list("images", ["1000", "10000"], "The numbers of images.")
SIDE, OBJECTS, PER_TAR = 160, 3, 1000


def encoded(pixels: np.ndarray, form: str, **options: int) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def write_sets(folder: pathlib.Path, count: int) -> dict[str, list[str]]:
    """The same photos in each format. Returns each converter's flags."""
    random = np.random.default_rng(0)
    # Noise makes a photo 30 kB, so a converter that kept them would show it.
    photo = encoded(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8), "JPEG", quality=95)
    mask = encoded(random.integers(0, 5, (8, 8), np.uint8).repeat(SIDE // 8, 0).repeat(SIDE // 8, 1), "PNG")
    for name in ("images", "labels", "masks", "tars"):
        (folder / name).mkdir()
    (folder / "data.yaml").write_text("train: images\nnames: [thing]\n")
    for number in range(count):
        (folder / f"images/{number}.jpg").write_bytes(photo)
        (folder / f"masks/{number}.png").write_bytes(mask)
        lines = (f"0 {x:.6f} {y:.6f} 0.2 0.2\n" for x, y in random.uniform(0.1, 0.9, (OBJECTS, 2)))
        (folder / f"labels/{number}.txt").write_text("".join(lines))
    for start in range(0, count, PER_TAR):
        with tarfile.open(folder / f"tars/{start // PER_TAR:06}.tar", "w") as archive:
            for number in range(start, min(start + PER_TAR, count)):
                fields = {
                    "cls": b"%d" % (number % 10),
                    "jpg": photo,
                    "json": json.dumps({"n": number}).encode(),
                }
                for field, content in fields.items():
                    header = tarfile.TarInfo(f"{number}.{field}")
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
    return {
        "webdataset": [f"--input={folder}/tars"],
        "yolo": [f"--input={folder}/data.yaml"],
        "segmentation": [f"--images={folder}/images", f"--masks={folder}/masks"],
    }


def main(_: list[str]) -> None:
    print("| Converter | Images | Time | Cores busy | Peak memory |\n| --- | --- | --- | --- | --- |")
    for count in map(int, COUNTS.value):
        with tempfile.TemporaryDirectory() as folder:
            for name, given in write_sets(pathlib.Path(folder), count).items():
                command = ["-m", "official_inputs", "convert", name, *given, f"--output={folder}/out/{name}"]
                seconds, cores, peak = measure(command)
                print(
                    f"| `{name}` | {count:,} | {seconds:.1f} s | {cores:.2f} | {peak:,.0f} MB |", flush=True
                )


if __name__ == "__main__":
    app.run(main)
