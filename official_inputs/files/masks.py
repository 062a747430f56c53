"""Reads a mask's pixels as codes: one whole number for each grey value, palette index or colour.

A grey colour has the code of its grey value, so it makes no difference whether a tool saved one channel or
three.
"""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from official_inputs.files import pictures
from official_inputs.files.retrying import retry_io
from official_inputs.problems import Unusable

COLOUR = 1 << 24  # Is added to a colour's three bytes.
TRANSPARENT = -1
_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "I;16L", "F")


def colour_code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def is_colour(code: int) -> bool:
    return code >= COLOUR or code == TRANSPARENT


class Mask(NamedTuple):
    """`palette` has the colour's code for each index, if `codes` are a palette's indexes."""

    codes: np.ndarray
    palette: np.ndarray | None = None
    is_grey_file: bool = True
    is_lossy: bool = False

    def colours_of(self, codes: np.ndarray) -> np.ndarray:
        return codes if self.palette is None else self.palette[codes]


def read_mask(path: str, threshold: int | None, *, upright: bool) -> Mask:
    """Returns the mask, or raises `Unusable`. With a `threshold`, its codes are 0 and 1."""
    return retry_io(
        path, lambda: _decoded(pictures.read_file(path), threshold, upright), retry_if_missing=True
    )


def _decoded(encoded: bytes, threshold: int | None, upright: bool) -> Mask:
    picture = pictures.opened(encoded)
    orientation = pictures.orientation_of(picture) if upright else 1
    is_grey, has_indexes = picture.mode in _GREY_MODES, picture.mode == "P" and threshold is None
    with pictures.naming_damage(picture):
        if picture.format == "TIFF" and (pages := getattr(picture, "n_frames", 1)) > 1:
            raise Unusable(f"it has {pages} pages", "Join them into one, with a value for each class.")
        if not is_grey and pictures.has_16_bits(encoded, picture):
            pixels = _deep_pixels(encoded)
        elif has_indexes or (is_grey and picture.mode != "1"):
            pixels = np.asarray(picture)
        else:
            pixels = np.asarray(picture.convert("L" if is_grey else "RGBA"))
        palette = _palette_of(picture) if has_indexes else None
    if threshold is not None:
        light = pixels if pixels.ndim == 2 else pixels[..., :3].max(-1) * (pixels[..., 3] / 255)
        return Mask(_turned((light >= threshold).astype(np.uint8), orientation))
    codes = _of_colours(pixels) if pixels.ndim == 3 else _of_numbers(pixels)
    return Mask(_turned(codes, orientation), palette, is_grey, picture.format in ("JPEG", "MPO"))


def _deep_pixels(encoded: bytes) -> np.ndarray:
    """The pixels of a file with 16-bit channels: as RGBA if a byte holds each channel, or else as greys."""
    samples = pictures.deep_colours(encoded)
    light, alpha = samples[..., 2::-1], samples[..., 3:] >> 8
    high, low = light >> 8, light & 255
    is_grey = (light == light[..., :1]).all()
    if not high.any():
        channels = low
    elif (high == low).all() or not (low.any() or is_grey):  # They were widened from 8 bits.
        channels = high
    elif is_grey:
        return light[..., 0]
    else:
        raise Unusable("its colours need 16 bits", "Save it with 8 bits, or with a grey for each class.")
    return np.dstack([channels, alpha if alpha.size else np.full(samples.shape[:2], 255)])


def _turned(codes: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == 1:
        return codes
    picture = Image.fromarray(codes.astype(np.int32))
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(picture))


def _of_numbers(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "u":
        return pixels
    if not (pixels.min() >= 0 and pixels.max() < COLOUR and (pixels == pixels.round()).all()):
        raise Unusable("it has negative or fractional values, which are no classes", "Save it with 8 bits.")
    return pixels.astype(np.int32)


def _of_colours(pixels: np.ndarray) -> np.ndarray:
    red, green, blue, alpha = (pixels[..., channel].astype(np.int32) for channel in range(4))
    codes = np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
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
