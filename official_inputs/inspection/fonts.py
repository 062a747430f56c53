"""Fonts for class names in any script."""

import contextlib
import functools
import itertools
import os

import matplotlib
from matplotlib import font_manager, ft2font
from PIL import ImageFont

from official_inputs.errors import warn

# Pillow's own font has no letters beyond English.
_USUAL = os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def legible(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """`text` and a font that has all its letters. If none has, code points stand for those that lack."""
    for path in itertools.chain([_USUAL], _installed() if _lacking(_USUAL, text) else ()):
        with contextlib.suppress(OSError, RuntimeError):  # A font that can't be read, or not at this size.
            if not _lacking(path, text):
                return text, ImageFont.truetype(path, size)
    warn(
        "No font on this machine has all the letters of the class names, so the sheet gives code points for "
        "some. Install one that has them, such as Noto Sans."
    )
    lacking = _lacking(_USUAL, text)
    return "".join(ascii(c)[1:-1] if c in lacking else c for c in text), ImageFont.truetype(_USUAL, size)


@functools.cache
def _installed() -> list[str]:
    # Such a font claims every letter, and draws a box for each.
    return sorted(path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower())


@functools.lru_cache(maxsize=4096)
def _lacking(path: str, text: str) -> set[str]:
    font = ft2font.FT2Font(path)
    return {letter for letter in text if not font.get_char_index(ord(letter))}
