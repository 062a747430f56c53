"""Reads all masks once, since only the whole set shows whether 255 is a class or marks what to ignore."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from official_inputs.convert.segmentation.codes import is_colour, read_mask, runs_of
from official_inputs.errors import StorageError
from official_inputs.files import workers
from official_inputs.files.retrying import patiently
from official_inputs.progress import progress_bar

_CHUNK_MASKS, _MASKS_FOR_PROCESSES = 32, 500
_MOST_CODES = 2048  # Blurred masks have millions of colours, and so many show that well enough.


@dataclasses.dataclass
class Tally:
    """For each code, its pixels, how many masks have it, and the first of those.

    A code is `solid` if it fills 2 by 2 pixels somewhere, which the blend along an edge rarely does.
    """

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    masks: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    first: dict[int, str] = dataclasses.field(default_factory=dict)
    solid: set[int] = dataclasses.field(default_factory=set)

    def add(self, other: "Tally") -> None:
        for code, path in other.first.items():
            if code in self.first or len(self.first) < _MOST_CODES:
                self.first.setdefault(code, path)
                self.pixels[code] += other.pixels[code]
                self.masks[code] += other.masks[code]
        self.solid |= other.solid & self.first.keys()


@dataclasses.dataclass
class Survey:
    """`values` counts a palette's indexes, and `colours` its colours. `signs` has a mask for each trait."""

    values: Tally = dataclasses.field(default_factory=Tally)
    colours: Tally = dataclasses.field(default_factory=Tally)
    palette: dict[int, int] = dataclasses.field(default_factory=dict)
    signs: dict[str, str] = dataclasses.field(default_factory=dict)
    count: int = 0

    @property
    def has_colours(self) -> bool:
        return any(map(is_colour, self.values.first))

    def add(self, other: "Survey") -> None:
        self.values.add(other.values)
        self.colours.add(other.colours)
        for index, colour in other.palette.items():
            if self.palette.setdefault(index, colour) != colour:
                self.signs.setdefault("another palette", other.values.first.get(index, ""))
        self.signs = other.signs | self.signs
        self.count += other.count


def survey_masks(paths: Sequence[str], threshold: int | None) -> Survey:
    """It passes over damaged masks, which are named when they are converted."""
    survey, work = Survey(), functools.partial(_of_masks, threshold)
    chunks = (paths[start : start + _CHUNK_MASKS] for start in range(0, len(paths), _CHUNK_MASKS))
    with (
        workers.Processes() if len(paths) >= _MASKS_FOR_PROCESSES else contextlib.nullcontext() as pool,
        progress_bar("Reading masks", total=len(paths), unit="mask", delay=1) as bar,
    ):
        for part in workers.in_parallel(lambda chunk: pool.run(work, chunk) if pool else work(chunk), chunks):
            survey.add(part)
            bar.update(part.count)
    return survey


def _of_masks(threshold: int | None, paths: Sequence[str]) -> Survey:
    survey = Survey()
    for path in paths:
        try:
            survey.add(patiently(path, functools.partial(_of_mask, path, threshold), was_there=True))
        except StorageError:
            raise
        except ValueError:
            continue
    return survey


def _of_mask(path: str, threshold: int | None) -> Survey:
    mask = read_mask(path, threshold)
    values = _tally(mask.codes, path)
    traits = {
        "lossy": mask.is_lossy,
        "grey": mask.is_grey_file and values.first.keys() != {0},
        "1 with 255": values.first.keys() >= {1, 255},
    }
    survey = Survey(values, values, signs={trait: path for trait, holds in traits.items() if holds}, count=1)
    if mask.palette is not None:
        survey.colours = _tally(mask.by_colour(), path)
        survey.palette = {index: int(mask.palette[index]) for index in values.first}
    return survey


def _tally(codes: np.ndarray, path: str) -> Tally:
    distinct, places, lengths = runs_of(codes)
    found, pixels = distinct[:_MOST_CODES].tolist(), np.bincount(places, lengths).astype(int).tolist()
    corner = codes[:-1, :-1]
    is_solid = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
    return Tally(
        collections.Counter(dict(zip(found, pixels, strict=False))),
        collections.Counter(found),
        dict.fromkeys(found, path),
        set(runs_of(corner[is_solid])[0].tolist()),
    )
