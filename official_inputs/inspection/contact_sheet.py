"""Draws tiles side by side, as one PNG."""

import colorsys
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from official_inputs.inspection.fonts import legible
from official_inputs.inspection.segment_drawing import draw_segments
from official_inputs.inspection.tiles import Tile
from official_inputs.parsers.vision.marks import Mark

_SIDE, _SIDE_WITH_MARKS = 224, 400
_GAP, _LINE = 6, 17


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
        draw_segments(picture, tile.segments, _colour)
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
