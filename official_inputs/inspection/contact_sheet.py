"""From parsed examples back to pictures with captions, side by side in one PNG."""

import collections
import colorsys
import contextlib
import functools
import io
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import tensorflow as tf
from matplotlib import font_manager, ft2font
from PIL import Image, ImageDraw, ImageFont

from official_inputs.errors import warn
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import IGNORED, Mark
from official_inputs.terminal import printable

_CHANNELS = (1, 3)
_MIN_SIDE = 4
_SIDE, _SIDE_WITH_MARKS = 224, 400
_GAP, _LINE = 6, 17
_HATCH = 6  # The pixels from one stripe to the next.
_COARSE = 4  # Names are placed on every fourth pixel.
# Pillow's own font has no letters beyond English.
_USUAL_FONT = os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


class LabelOverlay(NamedTuple):
    labels: np.ndarray  # int32, one for each pixel.
    names: dict[int, str]  # Of the classes that occur, the largest first.
    caption: str

    @classmethod
    def of(cls, labels: np.ndarray, names: Mapping[int, str]) -> "LabelOverlay":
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
    segments: LabelOverlay | None = None


def tiles_of(examples: Sequence[Any], preview: Preview, names: Mapping[int, str]) -> list[Tile]:
    """A tile for each example, or an empty list if the examples hold no image."""
    tiles = []
    for example, pixels in zip(examples, _pixels(examples, preview), strict=False):
        labels = example[1] if isinstance(example, tuple) and example[1:] else None
        found = preview.marks(labels, pixels.shape[:2]) if isinstance(labels, Mapping) else []
        marks = [(mark, printable(names.get(mark.label, str(mark.label)))) for mark in found]
        by_pixel = preview.segments(labels, pixels.shape[:2]) if isinstance(labels, Mapping) else None
        segments = None if by_pixel is None else LabelOverlay.of(by_pixel, names)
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
        if isinstance(value, int):
            return named(value)
        return printable(value if isinstance(value, bytes) else f"{value:.4g}")
    if label.ndim != 1 or label.dtype.kind != "f" or label.min(initial=0) < 0:
        return ""
    # Label smoothing gives every class a little.
    floor = label.min() if label.min() < label.max() and np.sum(label == label.min()) > 1 else 0
    numbers = sorted(np.flatnonzero(label > floor).tolist(), key=lambda number: -label[number])
    return ", ".join(named(n) + ("" if label[n] == 1 else f" {label[n]:.0%}") for n in numbers)


def contact_sheet(tiles: Sequence[Tile]) -> bytes:
    side = _SIDE_WITH_MARKS if any(tile.marks or tile.segments for tile in tiles) else _SIDE
    scale = side / max(max(tile.pixels.shape[:2]) for tile in tiles)
    pictures = [_picture(tile, scale) for tile in tiles]
    width = max(picture.width for picture in pictures) + _GAP
    captions = [_caption(f"{row}: {tile.caption}", width - _GAP) for row, tile in enumerate(tiles)]
    height = max(picture.height for picture in pictures) + _LINE * max(map(len, captions)) + _GAP
    across = min(len(tiles), max(4, math.ceil(math.sqrt(len(tiles)))))
    sheet = Image.new("RGB", (across * width + _GAP, math.ceil(len(tiles) / across) * height + _GAP), "white")
    for row, (caption, picture) in enumerate(zip(captions, pictures, strict=True)):
        left, top = row % across * width + _GAP, row // across * height + _GAP
        sheet.paste(picture, (left, top))
        for at, (line, font) in enumerate(caption):
            ImageDraw.Draw(sheet).text((left, top + picture.height + 3 + at * _LINE), line, "black", font)
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _caption(caption: str, width: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    parts = (legible(part, 13) for part in caption.split("\n"))
    return [(line, font) for text, font in parts for line in _lines(text, font, width)]


def _lines(caption: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """One or two, parted between classes."""
    first, *rest = caption.removesuffix(": ").split(", ")
    while rest and font.getlength(f"{first}, {rest[0]}") <= width:
        first += f", {rest.pop(0)}"
    return [_fitted(line, font, width) for line in (first, ", ".join(rest)) if line]


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    text = text[:200]
    while len(text) > 1 and font.getlength(text) > width:
        text = text[:-2] + "\N{HORIZONTAL ELLIPSIS}"
    return text


def _picture(tile: Tile, scale: float) -> Image.Image:
    height, width = (max(round(side * scale), 1) for side in tile.pixels.shape[:2])
    # Smoothing a small image would show more than the model gets.
    method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    picture = Image.fromarray(tile.pixels).resize((width, height), method)
    if tile.segments:
        _draw_segments(picture, tile.segments)
    for mark, _ in tile.marks:
        _tint(picture, mark, scale)
    draw = ImageDraw.Draw(picture)
    for mark, _ in tile.marks:
        draw.rectangle(_corners(mark.box, scale), outline=_colour(mark.label), width=2)
    for mark, given in tile.marks:  # Last, so that no line crosses a name.
        name, font = legible(given, 11)
        left, top, _, _ = _corners(mark.box, scale)
        place = max(min(left, width - round(font.getlength(name))), 0), max(top - font.size - 2, 0)
        draw.rectangle(draw.textbbox(place, name, font), fill=_colour(mark.label))
        draw.text(place, name, "black", font)
    return picture


def _tint(picture: Image.Image, mark: Mark, scale: float) -> None:
    if mark.mask is None or mark.mask_box is None:
        return
    left, top, right, bottom = _corners(mark.mask_box, scale)
    if left < right and top < bottom:
        opacity = Image.fromarray(mark.mask.astype(np.uint8) * 128).resize((right - left, bottom - top))
        picture.paste(_colour(mark.label), (left, top, right, bottom), opacity)


def _corners(box: np.ndarray, scale: float) -> tuple[int, ...]:
    return tuple(round(float(box[edge]) * scale) for edge in (1, 0, 3, 2))


def _colour(label: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep neighbouring classes far apart in hue.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.6, 1))


def _draw_segments(picture: Image.Image, segments: LabelOverlay) -> None:
    """Label 0, which is mostly the background, gets no tint. Ignored pixels are hatched."""
    labels = np.asarray(Image.fromarray(segments.labels).resize(picture.size, Image.Resampling.NEAREST))
    stripes = np.add(*np.indices(labels.shape)) % _HATCH == 0
    picture.paste("lightgrey", mask=Image.fromarray((labels == IGNORED) & stripes))
    for label in segments.names.keys() - {0}:
        region = labels == label
        opacity = np.where(_inside(region), 110, 255) * region
        picture.paste(_colour(label), mask=Image.fromarray(opacity.astype(np.uint8)))
    draw = ImageDraw.Draw(picture)
    for label, given in segments.names.items():
        if (region := labels[::_COARSE, ::_COARSE] == label).any():
            name, font = legible(given, 11)
            (y, x), length = _deepest(region) * _COARSE, font.getlength(name)
            place = max(min(x - length / 2, picture.width - length), 0), max(y - font.size / 2, 0)
            draw.rectangle(draw.textbbox(place, name, font), fill=_colour(label) if label else "white")
            draw.text(place, name, "black", font)


def _inside(region: np.ndarray) -> np.ndarray:
    """`region` without its outermost pixels."""
    padded = np.pad(region, 1)
    return region & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]


def _deepest(region: np.ndarray) -> np.ndarray:
    while (inside := _inside(region)).any():
        region = inside
    places = np.argwhere(region)
    return places[len(places) // 2]


def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """`text` and a font that has all its letters. If none has, code points stand for those that lack."""
    for path in itertools.chain([_USUAL_FONT], _installed() if _lacking(_USUAL_FONT, text) else ()):
        with contextlib.suppress(OSError, RuntimeError):  # A font that can't be read, or not at this size.
            if not _lacking(path, text):
                return text, ImageFont.truetype(path, size)
    warn(
        "No font on this machine has all the letters of the class names, so the sheet gives code points for "
        "some. Install one that has them, such as Noto Sans."
    )
    lacking = _lacking(_USUAL_FONT, text)
    return "".join(ascii(c)[1:-1] if c in lacking else c for c in text), ImageFont.truetype(_USUAL_FONT, size)


@functools.cache
def _installed() -> list[str]:
    # Such a font claims every letter, and draws a box for each.
    return sorted(path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower())


@functools.lru_cache(maxsize=4096)
def _lacking(path: str, text: str) -> set[str]:
    font = ft2font.FT2Font(path)
    return {letter for letter in text if not font.get_char_index(ord(letter))}
