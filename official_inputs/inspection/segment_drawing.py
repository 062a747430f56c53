"""Draws a label for each pixel over a picture: a tint, an outline and a name for each class."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from official_inputs.inspection.fonts import legible
from official_inputs.inspection.tiles import Segments
from official_inputs.parsers.vision.marks import IGNORED

_HATCH = 6  # The pixels from one stripe to the next.
_COARSE = 4  # Names are placed on every fourth pixel.


def draw_segments(
    picture: Image.Image, segments: Segments, colour_of: Callable[[int], tuple[int, ...]]
) -> None:
    """Label 0, which is mostly the background, gets no tint. Ignored pixels are hatched."""
    labels = np.asarray(Image.fromarray(segments.labels).resize(picture.size, Image.Resampling.NEAREST))
    stripes = np.add(*np.indices(labels.shape)) % _HATCH == 0
    picture.paste("lightgrey", mask=Image.fromarray((labels == IGNORED) & stripes))
    for label in segments.names.keys() - {0}:
        region = labels == label
        opacity = np.where(_inside(region), 110, 255) * region
        picture.paste(colour_of(label), mask=Image.fromarray(opacity.astype(np.uint8)))
    draw = ImageDraw.Draw(picture)
    for label, given in segments.names.items():
        if (region := labels[::_COARSE, ::_COARSE] == label).any():
            name, font = legible(given, 11)
            (y, x), length = _deepest(region) * _COARSE, font.getlength(name)
            place = max(min(x - length / 2, picture.width - length), 0), max(y - font.size / 2, 0)
            draw.rectangle(draw.textbbox(place, name, font), fill=colour_of(label) if label else "white")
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
