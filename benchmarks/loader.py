"""`Loader` beside its bare dataset, and beside PyTorch's `DataLoader` on the same photos.

It needs JAX, PyTorch and torchvision, and no Model Garden:

python -m benchmarks.loader --photos=FOLDER
"""

import os
import pathlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from absl import app, flags
from PIL import Image
from torchvision import io
from torchvision.transforms import v2

import official_inputs as oi
from benchmarks import timing

PHOTOS = flags.DEFINE_string(
    "photos", None, "A folder of JPEG files, searched with its subfolders.", required=True
)
SIZE = flags.DEFINE_integer("size", 224, "The side of the output images.")
BATCH = flags.DEFINE_integer("batch", 64, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 21, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 2, "The length of one timing.")

# Photos are repeated up to this many, so that no pipeline is timed on its epoch boundaries.
EXAMPLES = 2000


class Photos(torch.utils.data.Dataset):
    """The usual recipe, with our parser's crop. Like the parser, it resizes without antialiasing."""

    def __init__(self, paths: list[str], decode: Callable[[str], torch.Tensor], size: int) -> None:
        self._paths, self._decode = paths, decode
        self._transform = v2.Compose(
            [
                v2.RandomResizedCrop(size, scale=(0.08, 1), ratio=(3 / 4, 4 / 3), antialias=False),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
            ]
        )

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        return self._transform(self._decode(self._paths[number])), number % 1000


def with_pillow(path: str) -> torch.Tensor:
    return v2.functional.pil_to_tensor(Image.open(path).convert("RGB"))


def with_torchvision(path: str) -> torch.Tensor:
    return io.decode_image(path, io.ImageReadMode.RGB)


def data_loader(paths: list[str], decode: Callable[[str], torch.Tensor]) -> Iterable[Any]:
    """Each timing starts workers of its own, which end with it, so that they never run beside another."""
    photos = Photos(paths, decode, SIZE.value)
    sampler = torch.utils.data.RandomSampler(photos, num_samples=10**9)
    return torch.utils.data.DataLoader(photos, BATCH.value, sampler=sampler, num_workers=os.cpu_count() or 1)


def ready(loader: oi.Loader) -> Iterator[Any]:
    for images, labels in loader:
        yield images.block_until_ready(), labels  # JAX would return before the batch has arrived.


def main(_: list[str]) -> None:
    found = sorted(str(path) for path in pathlib.Path(PHOTOS.value).rglob("[!.]*"))
    found = [path for path in found if path.lower().endswith((".jpg", ".jpeg"))]
    if not found:
        raise app.UsageError(f"--photos={PHOTOS.value} holds no JPEG file.")
    paths = [found[number % len(found)] for number in range(EXAMPLES)]
    with timing.scratch_folder() as folder:
        examples = (
            {"image/encoded": pathlib.Path(path).read_bytes(), "image/class/label": number % 1000}
            for number, path in enumerate(paths)
        )
        oi.write(examples, f"{folder}/train")
        params = {"output_size": SIZE.value, "num_classes": 1000}
        fn = oi.InputFn(f"{folder}/train-*", "classification", "train", BATCH.value, params=params)
        pipelines: dict[str, timing.Pipeline] = {
            "`Loader`, NumPy": lambda: oi.Loader(fn),
            "The bare dataset": fn,
            "`Loader`, PyTorch": lambda: oi.Loader(fn, to="torch"),
            "`Loader`, JAX": lambda: ready(oi.Loader(fn, to="jax")),
            "`DataLoader`, torchvision's decoder": lambda: data_loader(paths, with_torchvision),
            "`DataLoader`, Pillow": lambda: data_loader(paths, with_pillow),
        }
        rates, _costs = timing.rates_in_turns(
            pipelines, BATCH.value, turns=TURNS.value, seconds=SECONDS.value
        )
    bare, peer = rates["The bare dataset"], rates["`DataLoader`, torchvision's decoder"]
    timing.print_table(
        [f"Photos to {SIZE.value}", "Rate", "Against the bare dataset", "Against `DataLoader`"],
        [
            [name, timing.rate(own), timing.ratio(own, bare), timing.ratio(own, peer)]
            for name, own in rates.items()
        ],
    )


if __name__ == "__main__":
    app.run(main)
