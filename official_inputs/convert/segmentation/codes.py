"""A mask's pixels as codes: one whole number for each grey value, palette index or colour.

A grey colour has the code of its grey value, so it makes no difference whether a tool saved one channel or
three. Each `ValueError` here ends a sentence about one mask.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from official_inputs.files.images import pictures

_COLOUR = 1 << 24
TRANSPARENT = -1
_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "I;16L", "F")


def colour_code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR | red << 16 | green << 8 | blue


def is_colour(code: int) -> bool:
    return code >= _COLOUR or code == TRANSPARENT


def spelled(code: int, *, as_colour: bool) -> str:
    """A code as a table of classes has it."""
    if code == TRANSPARENT:
        return "transparent"
    if code >= _COLOUR:
        return f"#{code - _COLOUR:06x}"
    return f"#{code * 0x010101:06x}" if as_colour and code < 256 else str(code)


class Mask(NamedTuple):
    """`palette` has the colour's code for each index, if `codes` are a palette's indexes."""

    codes: np.ndarray
    palette: np.ndarray | None
    is_grey_file: bool
    is_lossy: bool
    was_turned: bool

    def by_colour(self) -> np.ndarray:
        return self.codes if self.palette is None else self.palette[self.codes]


def read_mask(path: str, threshold: int | None) -> Mask:
    """The mask, turned as its own EXIF data says. With a `threshold`, its codes are 0 and 1."""
    picture = pictures.opened(pictures.read_file(path))
    is_lossy, is_grey = picture.format in ("JPEG", "MPO"), picture.mode in _GREY_MODES
    with pictures.naming_damage():
        pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
    if pages > 1:
        raise ValueError(f"it has {pages} pages. Join them into one, with a value for each class.")
    with pictures.naming_damage(picture):
        if was_turned := picture.format != "TIFF" and pictures.is_turned(picture):  # Pillow turns a TIFF.
            ImageOps.exif_transpose(picture, in_place=True)
        has_indexes = picture.mode == "P" and threshold is None
        is_plain = has_indexes or (is_grey and picture.mode != "1")
        pixels = np.asarray(picture if is_plain else picture.convert("L" if picture.mode == "1" else "RGBA"))
        palette = _palette_of(picture) if has_indexes else None
    if threshold is not None:
        light = pixels if pixels.ndim == 2 else pixels[..., :3].max(-1) * (pixels[..., 3] / 255)
        return Mask((light >= threshold).astype(np.uint8), None, True, False, was_turned)
    codes = _of_colours(pixels) if pixels.ndim == 3 else _of_numbers(pixels)
    return Mask(codes, palette, is_grey, is_lossy, was_turned)


def _of_numbers(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "u":
        return pixels
    if not (pixels.min() >= 0 and pixels.max() < _COLOUR and (pixels == pixels.round()).all()):
        raise ValueError("it has negative or fractional values, which are no classes. Save it with 8 bits.")
    return pixels.astype(np.int32)


def _of_colours(pixels: np.ndarray) -> np.ndarray:
    red, green, blue, alpha = (pixels[..., channel].astype(np.int32) for channel in range(4))
    codes = np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)
    if not alpha.any() and (codes != codes.flat[0]).any():  # The fourth channel was only never filled in.
        return codes
    return np.where(alpha == 0, TRANSPARENT, codes)


def _palette_of(picture: Image.Image) -> np.ndarray:
    strip = picture.crop((0, 0, 256, 1))  # It keeps the palette and its transparency.
    strip.putdata(range(256))
    return _of_colours(np.asarray(strip.convert("RGBA")))[0]


def runs_of(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct codes, and each run's place among them and length. Runs are few, and quick to sort."""
    flat = codes.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: flat.size])
    distinct, places = np.unique(flat[starts], return_inverse=True)
    return distinct, places, np.diff(starts, append=flat.size)
