"""Whether a photo was annotated as it is stored, or as its EXIF data turns it. Tools differ."""

import contextlib
from collections.abc import Iterable

from PIL import Image

from official_inputs.errors import counted, warn
from official_inputs.files.images import pictures

Size = tuple[int, int]


def was_turned(picture: Image.Image, annotated: Size | None) -> bool | None:
    """What the `annotated` size shows, or None if the EXIF data turns the photo and both readings fit."""
    if annotated not in (None, picture.size):
        return True
    is_sideways = _orientation(picture) > 4 and picture.width != picture.height
    return False if _orientation(picture) == 1 or (annotated and is_sideways) else None


def _orientation(picture: Image.Image) -> int:
    # Pillow turns a TIFF as it reads it, and would decode all of a PNG to look for EXIF data.
    if picture.format == "TIFF" or (picture.format == "PNG" and "exif" not in picture.info):
        return 1
    with pictures.naming_damage():
        return pictures.orientation(picture)


def usual_reading(images: Iterable[tuple[str, Size]]) -> bool | None:
    """Whether the photos that lie on their side were annotated turned, or None unless they all agree."""
    readings = set()
    for path, annotated in images:
        if (picture := pictures.header_at(path)) is None:
            continue
        with contextlib.suppress(ValueError):
            if _orientation(picture) > 4 and sorted(annotated) == sorted(picture.size):
                readings.add(was_turned(picture, annotated))
    readings.discard(None)
    return readings.pop() if len(readings) == 1 else None


def warn_of_guess(names: list[str], drawn: str, usual: bool | None, turned_like: str) -> None:
    """`drawn` is "boxes" or "masks", and `turned_like` the tool that was followed, if any."""
    is_turned = usual or turned_like
    taken, other = ("turned", "--noapply_exif") if is_turned else ("stored, unturned", "--apply_exif")
    reason = "" if usual is None else ", like the set's other photos"
    reason = f", as {turned_like} takes them" if turned_like else reason
    warn(
        f"EXIF data turns {counted(len(names), 'photo')}, such as {names[0]}, whose size doesn't show "
        f"how the {drawn} were drawn. They are taken to be for the photo as {taken}{reason}. Look at one "
        f"with `official-inputs preview`, and if its {drawn} miss, pass {other}."
    )
