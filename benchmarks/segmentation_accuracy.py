"""What `small_segmentation` learns of drawn shapes, from folders of images and masks on.

python -m benchmarks.segmentation_accuracy

Each shape has a colour by chance, so only its outline tells its class.
"""

import pathlib
import time

import numpy as np
from absl import app, flags
from PIL import Image, ImageDraw

from benchmarks import timing
from official_inputs.cli.main import run

IMAGES = flags.DEFINE_integer("images", 500, "How many to draw. A tenth is held out.")
MODEL_DIR = flags.DEFINE_string("model_dir", None, "A new folder, to keep the model in.")

SIZE = (96, 128)
CLASSES = ("background", "disc", "square", "triangle")


def drawn(seed: int) -> tuple[Image.Image, Image.Image]:
    """One to three shapes, which may overlap, on a mottled ground, and their mask."""
    random = np.random.default_rng(seed)
    ground = Image.fromarray(random.integers(0, 110, (4, 5, 3), np.uint8))
    image, mask = ground.resize(SIZE[::-1], Image.Resampling.BICUBIC), Image.new("L", SIZE[::-1])
    for label in random.integers(1, len(CLASSES), random.integers(1, 4)).tolist():
        radius = int(random.integers(14, 28))
        y, x = random.integers(radius, np.subtract(SIZE, radius)).tolist()
        colour, turn = tuple(random.integers(90, 256, 3).tolist()), int(random.integers(360))
        for picture, fill in ((image, colour), (mask, label)):
            ImageDraw.Draw(picture).regular_polygon((x, y, radius), (64, 4, 3)[label - 1], turn, fill)
    return image, mask


def write_folders(folder: pathlib.Path, seeds: range) -> None:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for seed in seeds:
        image, mask = drawn(seed)
        image.save(folder / f"images/{seed}.jpg", quality=90)
        mask.save(folder / f"masks/{seed}.png")
    (folder / "names.txt").write_text("\n".join(CLASSES))


def main(_: list[str]) -> int:
    with timing.scratch_folder() as folder:
        write_folders(pathlib.Path(folder), range(IMAGES.value))
        start = time.perf_counter()
        paths = {"images": "images", "masks": "masks", "classes": "names.txt", "output": "data/shapes"}
        status = run(["convert", "segmentation", *(f"--{flag}={folder}/{to}" for flag, to in paths.items())])
        model_dir = MODEL_DIR.value or f"{folder}/run"
        training = [f"--train_data={folder}/data/shapes-*", f"--model_dir={model_dir}"]
        status = status or run(["train", "--experiment=small_segmentation", *training])
    print(f"Converting and training took {time.perf_counter() - start:.0f} s.")
    return status


if __name__ == "__main__":
    app.run(main)
