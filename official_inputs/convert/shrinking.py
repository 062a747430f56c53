"""Smaller images, which decode faster."""

import dataclasses

from PIL import Image

from official_inputs.files.images import pictures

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
