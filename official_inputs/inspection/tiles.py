"""From parsed examples back to pictures with captions."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import IGNORED, Mark
from official_inputs.terminal import printable

_CHANNELS = (1, 3)
_MIN_SIDE = 4


class Segments(NamedTuple):
    labels: np.ndarray  # int32, one for each pixel.
    names: dict[int, str]  # Of the classes that occur, the largest first.
    caption: str

    @classmethod
    def of(cls, labels: np.ndarray, names: Mapping[int, str]) -> "Segments":
        found, counts = np.unique(labels[labels != IGNORED], return_counts=True)
        shares = collections.Counter(
            dict(zip(found.tolist(), counts / counts.sum(), strict=True))
        ).most_common()
        shown = {label: printable(names.get(label, f"class {label}")) for label, _ in shares}
        caption = ", ".join(
            f"{shown[label]} {f'{share:.0%}' if share >= 0.01 else '<1%'}" for label, share in shares
        )
        return cls(labels, shown, caption or "all ignored")


class Tile(NamedTuple):
    pixels: np.ndarray  # uint8, `[height, width, 3]`.
    caption: str
    marks: list[tuple[Mark, str]]  # With their classes' names.
    segments: Segments | None = None


def tiles_of(examples: Sequence[Any], preview: Preview, names: Mapping[int, str]) -> list[Tile]:
    """A tile for each example, or an empty list if the examples hold no image."""
    tiles = []
    for example, pixels in zip(examples, _pixels(examples, preview), strict=False):
        labels = example[1] if isinstance(example, tuple) and example[1:] else None
        found = preview.marks(labels, pixels.shape[:2]) if isinstance(labels, Mapping) else []
        marks = [(mark, printable(names.get(mark.label, str(mark.label)))) for mark in found]
        by_pixel = preview.segments(labels, pixels.shape[:2]) if isinstance(labels, Mapping) else None
        segments = None if by_pixel is None else Segments.of(by_pixel, names)
        if segments:
            caption = segments.caption
        elif isinstance(labels, np.ndarray):
            caption = _class_caption(labels, names)
        else:
            counts = collections.Counter(name for _, name in marks).most_common()
            caption = ", ".join(f"{name} x{count}" if count > 1 else name for name, count in counts)
        tiles.append(Tile(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), caption, marks, segments))
    return tiles


def _pixels(examples: Sequence[Any], preview: Preview) -> list[np.ndarray]:
    """The images as uint8, with normalisation undone. For a user's parser, it is guessed from their range."""
    if preview.image:
        return [_as_uint8(preview.image(example)) for example in examples]
    images = [image for image in map(_image_in, examples) if image is not None]
    if len(images) < len(examples) or not images:
        return []
    finite = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    low, high = min(image.min() for image in finite), max(image.max() for image in finite)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 and images[0].dtype.kind == "f" else 255
    return [_as_uint8((image - low) * 255 / (high - low or 1)) for image in finite]


def _image_in(example: Any) -> np.ndarray | None:
    """The first of the inputs that has the shape of an image, with its channels last."""
    for x in tf.nest.flatten(example[0] if isinstance(example, tuple) else example):
        if x is not None and x.ndim == 4 and len(x):  # A video: its first frames, side by side.
            x = np.hstack(list(x[:4]))
        if x is not None and x.ndim == 3 and x.dtype.kind in "fiu":
            for image in (x, np.moveaxis(x, 0, -1)):
                if image.shape[2] in _CHANNELS and min(image.shape[:2]) >= _MIN_SIDE:
                    return image
    return None


def _as_uint8(image: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(image), 0, 255).astype(np.uint8)


def _class_caption(label: np.ndarray, names: Mapping[int, str]) -> str:
    def named(number: int) -> str:
        return printable(f"{names[number]} ({number})" if number in names else str(number))

    if label.size == 1:
        value = label.item()
        return (
            named(value)
            if isinstance(value, int)
            else printable(value if isinstance(value, bytes) else f"{value:.4g}")
        )
    if label.ndim != 1 or label.dtype.kind != "f" or label.min(initial=0) < 0:
        return ""
    # Label smoothing gives every class a little.
    floor = label.min() if label.min() < label.max() and np.sum(label == label.min()) > 1 else 0
    numbers = sorted(np.flatnonzero(label > floor).tolist(), key=lambda number: -label[number])
    return ", ".join(named(n) + ("" if label[n] == 1 else f" {label[n]:.0%}") for n in numbers)
