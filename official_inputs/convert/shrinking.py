"""Smaller images, which decode faster."""

import dataclasses

from PIL import Image

from official_inputs.files.images import depths, pictures
from official_inputs.files.images.image_records import Converted

# Decoding takes about a sixth longer at 95, and a quarter less at 75.
_DEFAULT_QUALITY = 90
# Colour at full resolution takes about a sixth longer too.
_SUBSAMPLING = "4:2:0"


@dataclasses.dataclass(frozen=True)
class Shrinking:
    """What `--short_side` and `--quality` ask for."""

    short_side: int | None = None
    quality: int | None = None

    def __bool__(self) -> bool:
        return bool(self.short_side or self.quality)

    def size_for(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1, (self.short_side or min(size)) / min(size))
        return round(size[0] * scale), round(size[1] * scale)

    def changes(self, picture: Image.Image) -> bool:
        return self.quality is not None or self.size_for(picture.size) != picture.size

    def applied(self, pixels: Image.Image) -> pictures.Stored:
        size = self.size_for(pixels.size)
        # With the gap, a large photo is first averaged by whole factors, which is faster and looks the same.
        resized = pixels.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
        with pictures.naming_damage():
            encoded = pictures.as_jpeg(resized, self.quality or _DEFAULT_QUALITY, _SUBSAMPLING)
        return pictures.Stored(encoded, "jpeg", size)

    def stored(
        self, original: bytes, bits: int | None, *, may_keep: bool
    ) -> tuple[pictures.Stored, Converted]:
        """An image file as a classification record holds it, and what was found out about it."""
        picture = pictures.opened(encoded := depths.stretched(original, bits))
        if self.changes(picture):
            stored = self.applied(pictures.as_shown(picture, upright=True))
        else:
            stored = pictures.for_tensorflow(encoded, picture, upright=True, may_keep=may_keep)
        dark_bits = 0 if bits else depths.dark_bits(encoded, picture)
        return stored, Converted(is_original=stored.encoded is original, dark_bits=dark_bits)
