"""FFCV, DALI and Grain, each as fast as we could make it on a CPU. It runs in their own environment.

All read the same JPEG files, draw our crops, flip, and give normalised float32 batches with labels.
`benchmarks.peer_process` starts this, and asks for each timing.
"""

import argparse
import functools
import itertools
import json
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import ffcv
import grain
import numpy as np
from ffcv.fields import IntField, RGBImageField, decoders, rgb_image
from nvidia import dali

from benchmarks import timing
from benchmarks.recipe import AREA, ASPECT_RATIO, MEAN, SHORT_SIDE, STDDEV, random_crop

CORES = len(os.sched_getaffinity(0))


def decode(jpeg: np.ndarray) -> np.ndarray:
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def grain_batches(paths: list[str], size: int, batch: int) -> Iterator[Any]:
    """Threads are faster than processes here, since OpenCV lets others run. It can't decode a crop."""
    table = ((np.arange(256, dtype=np.float32)[:, None] - MEAN) / STDDEV)[None]

    def parse(number: int) -> tuple[np.ndarray, int]:
        image = decode(np.fromfile(paths[number], np.uint8))
        top, left, height, width = random_crop(*image.shape[:2], AREA, ASPECT_RATIO)
        image = cv2.resize(image[top : top + height, left : left + width], (size, size))
        return cv2.LUT(cv2.flip(image, 1) if np.random.random() < 0.5 else image, table), number

    batches = grain.MapDataset.range(len(paths)).shuffle(0).repeat().map(parse).batch(batch)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES)))


def dali_batches(paths: list[str], size: int, batch: int) -> Iterator[Any]:
    fn = dali.fn

    @dali.pipeline_def(batch_size=batch, num_threads=CORES, device_id=None)
    def pipeline() -> tuple[Any, Any]:
        jpegs, labels = fn.readers.file(files=paths, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(jpegs, use_fast_idct=True, adjust_orientation=False)
        images = fn.resize(images, size=[size, size], antialias=False)
        flips = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mean=MEAN.tolist(), std=STDDEV.tolist(), mirror=flips), labels

    built = pipeline()
    return (built.run() for _ in itertools.count())


class _OurCrops(decoders.RandomResizedCropRGBImageDecoder):
    get_crop_generator = staticmethod(random_crop)


def ffcv_batches(paths: list[str], size: int, batch: int, *, is_raw: bool) -> Iterator[Any]:
    """From a file of FFCV's own, with the JPEGs as they are, or with raw pixels at our short side."""

    def as_it_is(destination: np.ndarray, jpeg: np.ndarray, malloc: Callable[[int], Any]) -> None:
        destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
        destination["height"], destination["width"] = decode(jpeg).shape[:2]
        destination["data_ptr"], storage = malloc(jpeg.nbytes)
        storage[:] = jpeg

    class Examples:
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
            image = np.fromfile(paths[number], np.uint8)
            if is_raw and (scale := SHORT_SIDE / min((image := decode(image)).shape[:2])) < 1:
                image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            return image, number

    path, field = f"{os.path.dirname(paths[0])}-{is_raw}.ffcv", RGBImageField()
    if not is_raw:
        field.encode = as_it_is  # Its own would compress them anew, and so give it other files to decode.
    ffcv.DatasetWriter(path, {"image": field, "label": IntField()}, num_workers=CORES).from_indexed_dataset(
        Examples()
    )
    steps = [
        _OurCrops((size, size), AREA, ASPECT_RATIO),
        ffcv.transforms.RandomHorizontalFlip(),
        ffcv.transforms.NormalizeImage(MEAN, STDDEV, np.float32),
    ]
    loader = ffcv.Loader(
        path,
        batch,
        num_workers=CORES,
        order=ffcv.loader.OrderOption.RANDOM,
        indices=np.tile(np.arange(len(paths), dtype=np.uint64), 100),  # So that no epoch's start is timed.
        pipelines={"image": steps, "label": [decoders.IntDecoder()]},
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


LOADERS = {
    "FFCV": functools.partial(ffcv_batches, is_raw=False),
    "FFCV's raw pixels": functools.partial(ffcv_batches, is_raw=True),
    "DALI": dali_batches,
    "Grain with OpenCV": grain_batches,
}


def main() -> None:
    """Each line of the input names a loader and the seconds to time it for, and gets a line in answer."""
    parser = argparse.ArgumentParser()
    for name, kind in (("folder", pathlib.Path), ("size", int), ("batch", int)):
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print too.
    cv2.setNumThreads(0)
    paths = sorted(map(str, given.folder.glob("*.jpg")))
    opened = functools.cache(lambda name: LOADERS[name](paths, given.size, given.batch))
    for name, seconds in map(json.loads, sys.stdin):
        found = timing.batches_per_second(opened(name), seconds)
        timing.wait_until_idle()
        print(json.dumps(found), file=answers, flush=True)
    os._exit(0)  # Their threads would wait for ever to hand over a batch.


if __name__ == "__main__":
    main()
