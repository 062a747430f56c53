"""Reads YOLO's label files: a line for each object, with its class and a box or a polygon in fractions."""

import collections
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from official_inputs.convert import categories, coco_shapes
from official_inputs.convert.detection import AnnotatedImage, AnnotatedSet, Annotation
from official_inputs.convert.yolo.layouts import Layout
from official_inputs.convert.yolo.pairs import Pairs, find_pairs
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.images import folders
from official_inputs.files.images.image_files import Found
from official_inputs.files.text import not_text
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_MOST_FRACTION = 2  # A larger number is in pixels or in per cent.
_ROUNDING = 0.01  # So far outside the image, a box is not yet a sign of another convention.


class _Object(NamedTuple):
    number: int  # YOLO's, from 0.
    box: tuple[float, ...]
    polygon: tuple[float, ...] = ()


@dataclasses.dataclass
class _Survey:
    """What a first reading of all label files shows."""

    lines: int = 0
    per_class: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    polygons: int = 0
    overhanging: int = 0
    repeats: int = 0


def read_yolo(layout: Layout, label_folder: str | None, ids: Mapping[str, int] | None) -> AnnotatedSet:
    """A split's images and objects. `ids` is a label map, to number the classes by name.

    The label files are read twice, so that no object has to be kept in memory.
    """
    left_out: list[str] = []
    pairs = find_pairs(layout, label_folder, left_out)
    _tell_of_unlabelled(pairs, layout, is_asked_for=bool(label_folder) and not os.listdir(label_folder))
    survey = _surveyed(pairs, layout.keypoint_values)
    _check(survey, layout)
    names = layout.names or {number: str(number) for number in survey.per_class if number >= 0}
    class_ids, class_names = categories.numbered(names, survey.per_class, 1, ids)

    def annotation(name: str, found: _Object | ValueError) -> Annotation:
        if isinstance(found, ValueError):
            raise found
        if found.number not in names:
            raise ValueError(f"its class is {found.number}, and there is no such class")
        if found.number not in class_ids:
            raise ValueError(f"its class {names[found.number]!r} is not in the label map")
        mask = functools.partial(_mask_of, found.polygon) if found.polygon else None
        note = Annotation.ONLY_A_BOX if survey.polygons and not mask else ""
        return Annotation(name, class_ids[found.number], found.box, mask=mask, note=note)

    def images() -> Iterator[AnnotatedImage]:
        for number, (path, label) in enumerate(pairs.labels.items(), 1):
            name = path[len(os.path.join(pairs.base, "")) :]
            image = AnnotatedImage(name, Found(name, path), str(number), None, in_fractions=True)
            for found, lines in _objects(label, layout.keypoint_values).items() if label else ():
                try:
                    image.annotations.append(annotation(f"line {lines[0]} of its labels", found))
                except ValueError as error:
                    left_out.append(f"{label}: line {lines[0]}: {error}")
            yield image

    return AnnotatedSet(
        images(),
        len(pairs.labels),
        class_names,
        left_out,
        has_annotations=bool(survey.lines),
        has_masks=bool(survey.polygons),
        turned_like="Ultralytics",
    )


def _tell_of_unlabelled(pairs: Pairs, layout: Layout, *, is_asked_for: bool) -> None:
    bare = [path for path, label in pairs.labels.items() if label is None]
    ends = (part for source in layout.sources for part in source.removesuffix(".txt").split(os.sep)[-2:])
    is_test = any(folders.is_split(part) and folders.split_of(part) == "test" for part in ends)
    if len(bare) == len(pairs.labels) and not is_asked_for and not is_test:
        raise DataError(
            f"No image in {pairs.base} has a label file, beside it or with `labels` in place of `images` in "
            "its path. Give their folder as --labels, or an empty one if there are none. For photos in a "
            "folder for each class, use `official-inputs convert images`."
        )
    if bare:
        _LOG.info("%s with no label file, such as %s, got no objects.", counted(len(bare), "image"), bare[0])


def _surveyed(pairs: Pairs, keypoint_values: int) -> _Survey:
    survey, labels = _Survey(), list(filter(None, pairs.labels.values()))
    for path in progress_bar("Reading labels", iterable=labels, unit="file", delay=1):
        for found, lines in _objects(path, keypoint_values).items():
            survey.lines += 1
            survey.repeats += len(lines) - 1
            if isinstance(found, _Object):
                survey.per_class[found.number] += 1
                survey.polygons += bool(found.polygon)
                survey.overhanging += min(found.box) < -_ROUNDING or max(found.box) > 1 + _ROUNDING
    return survey


def _check(survey: _Survey, layout: Layout) -> None:
    """Looks for the signs that all labels follow another convention."""
    used, names = survey.per_class, layout.names
    if 0 in names and 0 not in used and max(used, default=0) == max(names) + 1:
        raise DataError(
            f"The labels have the class {max(used)} and never 0, while the names go from 0 to {max(names)}. "
            "If they count from 1, number the names from 1 too, as in `names: {1: cat, 2: dog}`. If not, "
            "add the missing name."
        )
    if 0 not in names and names and 0 in used and max(names) not in used:
        raise DataError(
            f"The labels have the class 0, while the names begin at {min(names)}. Number the names from 0."
        )
    if 5 * survey.overhanging > used.total():
        warn(
            f"{survey.overhanging:,} of {used.total():,} boxes reach outside their images. YOLO's numbers "
            "are the centre's x and y, the width and the height: if these are corners, all boxes are wrong. "
            "Look at some with `official-inputs preview`."
        )
    if used and not names:
        warn("No file names the classes, so their numbers stand for names. To name them, pass --classes.")
    if survey.repeats:
        _LOG.info("%s that repeated another in its file counted once.", counted(survey.repeats, "line"))
    if layout.keypoint_values:
        _LOG.info("The objects have keypoints, of which only the boxes are converted.")


def _objects(path: str, keypoint_values: int) -> dict[_Object | ValueError, list[int]]:
    """A label file's objects, or why a line is none, each with the lines that give it."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeError:
        raise not_text(path, None) from None
    if "\0" in text:
        raise not_text(path, None)
    found = collections.defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if words := _words(line):
            found[_object(words, keypoint_values)].append(number)
    return found


def _words(line: str) -> list[str]:
    words = line.replace(";", " ").split()
    if "," not in line:
        return words
    # Some tools write numbers as their country does, and others put commas between them.
    joined = " ".join(words)
    return (_DECIMAL_COMMA.sub(".", joined) if len(words) >= 5 else joined).replace(",", " ").split()


def _object(words: list[str], keypoint_values: int) -> _Object | ValueError:
    try:
        number, *values = map(float, words)
    except ValueError:
        return ValueError(f"{' '.join(words)[:60]!r} is not all numbers")
    if not number.is_integer():
        return ValueError(f"it begins with {words[0]}, which is no class's number")
    if keypoint_values and len(values) not in (4, 4 + keypoint_values):
        return ValueError(f"it has {len(words)} numbers, and kpt_shape asks for {5 + keypoint_values}")
    values = values[:4] if keypoint_values else values
    if len(values) < 4 or len(values) % 2:
        advice = ". If one is a score or a track's id, remove it" * (len(values) == 5)
        return ValueError(f"it has {len(words)} numbers, but a box has 5 and a polygon 7, 9 or so on{advice}")
    if not all(abs(value) <= _MOST_FRACTION for value in values):
        return ValueError("its numbers have to be fractions from 0 to 1. Divide pixels by the image's size")
    if len(values) == 4:
        x, y, width, height = values
        return _Object(int(number), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    xs, ys = values[::2], values[1::2]
    return _Object(int(number), (min(xs), min(ys), max(xs), max(ys)), tuple(values))


def _mask_of(polygon: tuple[float, ...], height: int, width: int) -> np.ndarray:
    in_pixels = np.reshape(polygon, (-1, 2)) * [width, height]
    return coco_shapes.mask_of([in_pixels.ravel().tolist()], height, width)
