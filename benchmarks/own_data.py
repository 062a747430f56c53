"""`Indexable` with a Python function beside `DataLoader` and Grain, and `Arrays` beside `tf.data` by hand.

It needs PyTorch, torchvision, Albumentations and Grain, and no Model Garden:

python -m benchmarks.own_data --photos=FOLDER
"""

import functools
import os
import pathlib

import numpy as np
from absl import app, flags

from benchmarks import timing

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask its server.

PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG files.", required=True)
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "The length of one timing.")
PARTS = flags.DEFINE_list("parts", ["python", "arrays"], "What to time.")


class Transformed:
    """What `DataLoader` and Grain get: the data set and the function as one."""

    def __init__(self, dataset, function) -> None:
        self._dataset, self._function = dataset, function

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int):
        return self._function(*self._dataset[index])

    def __repr__(self) -> str:
        return "Transformed"


def cases(folder: str) -> dict:
    import albumentations
    import cv2
    import torch
    from torchvision.transforms import v2

    paths = [str(path) for path in sorted(pathlib.Path(folder).iterdir()) if "jp" in path.suffix.lower()] * 8
    compose = albumentations.Compose(
        [
            albumentations.RandomResizedCrop((224, 224)),
            albumentations.HorizontalFlip(),
            albumentations.Normalize(),
        ]
    )
    small = list(np.random.default_rng(0).integers(0, 256, (20_000, 3, 32, 32), np.uint8))
    crop = v2.Compose(
        [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    )
    labels = list(range(20_000))
    return {
        "Photos, Albumentations": (
            list(zip(paths, labels, strict=False)),
            lambda path, label: (compose(image=cv2.imread(path))["image"], label),
            64,
        ),
        "32 by 32, torchvision": (
            list(zip(small, labels, strict=True)),
            lambda pixels, label: (crop(torch.from_numpy(pixels)).numpy(), label),
            256,
        ),
        "32 by 32, one division": (
            list(zip(small, labels, strict=True)),
            lambda pixels, label: (pixels / np.float32(255), label),
            256,
        ),
    }


def python_functions() -> None:
    import grain
    import torch

    import official_inputs as oi

    def data_loader(dataset, size: int, workers: int):
        sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
        return torch.utils.data.DataLoader(dataset, size, sampler=sampler, num_workers=workers)

    def with_grain(dataset, size: int, threads: int, processes: int):
        batches = grain.MapDataset.source(dataset).shuffle(0).repeat().batch(size)
        batches = batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
        return batches.mp_prefetch(grain.MultiprocessingOptions(processes)) if processes else batches

    cores, rows = os.cpu_count() or 1, []
    for name, (dataset, function, size) in cases(PHOTOS.value).items():
        both = Transformed(dataset, function)
        fn = oi.InputFn(oi.Indexable(dataset), oi.Parser(python=function), "train", size)
        pipelines = {("ours", 0): functools.partial(oi.Loader, fn, to="torch")}
        for workers in (0, cores, cores + 1):
            pipelines["DataLoader", workers] = functools.partial(data_loader, both, size, workers)
        pipelines["Grain", "threads"] = functools.partial(with_grain, both, size, cores, 0)
        pipelines["Grain", "processes"] = functools.partial(with_grain, both, size, 1, cores)
        rates, _ = timing.rates_in_turns(pipelines, size, turns=TURNS.value, seconds=SECONDS.value)
        ours, row = rates["ours", 0], [name]
        for peer in ("DataLoader", "Grain"):
            best = max((key for key in rates if key[0] == peer), key=lambda key: np.median(rates[key]))
            row.append(f"{timing.ratio(ours, rates[best])}, with {best[1]}")
        rows.append([*row[:1], timing.rate(ours), *row[1:]])
    timing.print_table(
        ["Data and function", "Rate", "Against `DataLoader`'s best", "Against Grain's best"], rows
    )


def arrays() -> None:
    import tensorflow as tf

    import official_inputs as oi

    def sliced(data, count: int, size: int):
        return tf.data.Dataset.from_tensor_slices(data).shuffle(count).repeat().batch(size).prefetch(2)

    def gathered(data, count: int, size: int):
        columns = tf.nest.map_structure(tf.constant, data)
        epochs = tf.data.Dataset.range(2**30).map(lambda _: tf.random.shuffle(tf.range(count)))
        return (
            epochs.rebatch(size, drop_remainder=True)
            .map(lambda rows: tf.nest.map_structure(lambda x: tf.gather(x, rows), columns), tf.data.AUTOTUNE)
            .prefetch(2)
        )

    rng, rows = np.random.default_rng(0), []
    for name, data, count, size in [
        ("100 columns", {f"c{n}": rng.random(200_000, np.float32) for n in range(100)}, 200_000, 1024),
        (
            "Images of 32 by 32",
            (rng.integers(0, 256, (50_000, 32, 32, 3), np.uint8), np.arange(50_000)),
            50_000,
            256,
        ),
    ]:
        pipelines = {each: functools.partial(each, data, count, size) for each in (sliced, gathered)}
        pipelines["ours"] = oi.InputFn(oi.Arrays(data), None, "train", size)
        rates, _ = timing.rates_in_turns(pipelines, size, turns=TURNS.value, seconds=SECONDS.value)
        rows.append(
            [
                name,
                timing.rate(rates["ours"]),
                *(timing.ratio(rates["ours"], rates[each]) for each in (sliced, gathered)),
            ]
        )
    timing.print_table(
        ["`Arrays`", "Rate", "Against `from_tensor_slices`", "Against a hand-written gather"], rows
    )


def main(_: list[str]) -> None:
    for part in PARTS.value:
        {"python": python_functions, "arrays": arrays}[part]()
        print()


if __name__ == "__main__":
    app.run(main)
