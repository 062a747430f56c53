"""Stores photos so that they fit their boxes or masks."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from official_inputs.convert import orientations
from official_inputs.convert.outcome import Outcome
from official_inputs.files.images import depths, pictures
from official_inputs.files.images.image_records import Converted, converted


@dataclasses.dataclass(frozen=True)
class Reading:
    """What `--apply_exif` and `--bits` say. `turned_like` names a tool that turns such photos."""

    apply_exif: bool | None = None
    bits: int | None = None
    turned_like: str = ""


class Conversion:
    """Makes the records of images that have a `name` and a `path`, on all cores.

    `convert` takes the reading, an image, and whether its bytes may be kept. `sizes` gives each path with the
    size that it was annotated at, and is read only if some photo's own size leaves a doubt.
    """

    def __init__(
        self,
        convert: Callable[[Reading, Any, bool], Converted],
        reading: Reading,
        sizes: Iterable[tuple[str, orientations.Size]],
    ) -> None:
        self.outcome = Outcome()
        self._convert, self._reading = convert, reading
        self._usual = functools.cache(lambda: orientations.usual_reading(sizes))
        self._guessed: list[str] = []

    def records(self, images: Iterable[Any], count: int) -> Iterator[bytes]:
        ahead, behind = itertools.tee(images)
        results = converted(functools.partial(self._convert, self._reading), ahead, count=count)
        for result, image in zip(results, behind, strict=True):
            if result.may_be_turned:
                self._guessed.append(image.name)
                if self._usual():
                    result = self._convert(dataclasses.replace(self._reading, apply_exif=True), image, False)
            self.outcome.add(image.name, result)
            if result.record:
                yield result.record

    def warn_of_guesses(self, drawn: str) -> None:
        """`drawn` is "boxes" or "masks"."""
        if self._guessed:
            orientations.warn_of_guess(self._guessed, drawn, self._usual(), self._reading.turned_like)
        depths.warn_of_dark(self.outcome.dark_bits)


def load(
    path: str, annotated: orientations.Size | None, reading: Reading, *, may_keep: bool
) -> tuple[pictures.Stored, Converted]:
    """The file's bytes, encoded anew only where TensorFlow would not show what was annotated.

    The `Converted` has what was found out about the image, and no record yet.
    """
    original = pictures.read_file(path)
    picture = pictures.opened(encoded := depths.stretched(original, reading.bits))
    size, is_turned = picture.size, orientations.was_turned(picture, annotated)
    choices = (is_turned, reading.apply_exif, bool(reading.turned_like))
    upright = next(choice for choice in choices if choice is not None)
    stored = pictures.for_tensorflow(encoded, picture, upright=upright, may_keep=may_keep)
    if annotated not in (None, stored.size):
        raise ValueError(f"the annotations are for a size of {annotated}, but the image has {size}")
    return stored, Converted(
        is_original=stored.encoded is original,
        may_be_turned=is_turned is None and reading.apply_exif is None,
        dark_bits=0 if reading.bits else depths.dark_bits(encoded, picture),
    )
