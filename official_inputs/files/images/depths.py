"""16-bit images that use only their lower bits, as 10-bit and 12-bit sensors write them."""

import io
import re

import numpy as np
from PIL import ExifTags, Image

from official_inputs.errors import counted, warn
from official_inputs.files.images import pictures
from official_inputs.files.images.labelled import OnDoubt

# Of 16 bits the parsers keep the upper 8, so with so many, nothing is brighter than a quarter.
_MOST_DARK_BITS = 14
_PNG_DEPTH = 24  # The byte of the file that gives it.


def _has_16_bits(encoded: bytes, picture: Image.Image) -> bool:
    if picture.format == "PNG":
        return encoded[_PNG_DEPTH] == 16
    if picture.format == "PPM" and picture.mode == "RGB":  # Pillow stretches those of another maximum.
        return re.match(rb"P6\s.*?\s65535\s", encoded[:200], re.DOTALL) is not None
    depths = getattr(picture, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return pictures.is_deep_grey(picture) or (16 in depths and picture.mode in ("RGB", "RGBA"))


def dark_bits(encoded: bytes, picture: Image.Image) -> int:
    """How many bits a 16-bit image uses, if they are so few that it looks dark. Otherwise 0."""
    if not _has_16_bits(encoded, picture):
        return 0
    with pictures.naming_damage(picture):
        pixels, shift = (picture, 0) if pictures.is_deep_grey(picture) else (picture.convert("RGB"), 8)
        highest = int(np.asarray(pixels).max()) << shift
        if shift and not highest:
            highest = int(_deep_colours(encoded)[..., :3].max())
    return highest.bit_length() if highest.bit_length() <= _MOST_DARK_BITS else 0


def stretched(encoded: bytes, bits: int | None) -> bytes:
    """A 16-bit image as a PNG whose `bits` lower bits have become the upper. Others stay as they are."""
    if not bits or not _has_16_bits(encoded, picture := pictures.opened(encoded)):
        return encoded
    with pictures.naming_damage(picture):
        samples = np.array(picture, np.uint16) if pictures.is_deep_grey(picture) else _deep_colours(encoded)
    light = samples if samples.ndim == 2 else samples[..., :3]
    if light.max() >> bits:
        raise ValueError(f"it uses {int(light.max()).bit_length()} bits, more than --bits={bits}")
    light <<= 16 - bits
    if samples.ndim == 2:
        Image.fromarray(samples).save(file := io.BytesIO(), "PNG", exif=picture.info.get("exif"))
        return file.getvalue()
    import cv2

    return cv2.imencode(".png", samples)[1].tobytes()


def _deep_colours(encoded: bytes) -> np.ndarray:
    import cv2  # Pillow reads only 8 bits of a colour.

    return np.array(cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED), np.uint16)


def warn_of_dark(found: dict[str, int], how: str = "pass", on_doubt: OnDoubt = warn) -> None:
    """`found` has the `dark_bits` of each image that has any."""
    if found:
        bits = max(*found.values(), 8)
        bits += bits % 2  # As sensors have.
        on_doubt(
            f"{counted(len(found), '16-bit image')}, such as {min(found)}, would be nearly black to a model: "
            f"only the lower {bits} bits are used. To keep the picture, {how} --bits={bits}, or as many as "
            "the sensor has."
        )
