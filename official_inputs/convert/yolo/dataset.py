"""A YOLO split as annotated images, after a look at all its labels for signs of another convention."""

import collections
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping

from official_inputs.convert import categories
from official_inputs.convert.detection import AnnotatedImage, AnnotatedSet, Annotation
from official_inputs.convert.yolo.labels import Shape, read_labels
from official_inputs.convert.yolo.layouts import Layout
from official_inputs.convert.yolo.pairs import Pairs, find_pairs
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.images import folders
from official_inputs.files.images.image_files import Found
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)

_ROUNDING = 0.01  # So far outside the image, a box is not yet a sign of another convention.
_FEWEST_ALIKE = 5  # Fewer polygons may have equally many points by chance.
_TURNED_BOX = 4  # Its points.


@dataclasses.dataclass
class _Survey:
    """What a first reading of all label files shows."""

    lines: int = 0
    per_class: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    polygons: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)  # By points.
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

    def annotation(name: str, found: Shape | ValueError) -> Annotation:
        if isinstance(found, ValueError):
            raise found
        if found.number not in names:
            raise ValueError(f"its class is {found.number}, and there is no such class")
        if found.number not in class_ids:
            raise ValueError(f"its class {names[found.number]!r} is not in the label map")
        mask = found.mask if found.polygon else None
        note = Annotation.ONLY_A_BOX if survey.polygons and not mask else ""
        return Annotation(name, class_ids[found.number], found.box, mask=mask, note=note)

    def images() -> Iterator[AnnotatedImage]:
        for number, (path, label) in enumerate(pairs.labels.items(), 1):
            name = path[len(os.path.join(pairs.base, "")) :]
            image = AnnotatedImage(name, Found(name, path), str(number), None, in_fractions=True)
            for found, lines in read_labels(label, layout.keypoint_values).items() if label else ():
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
        id_offset=0 if ids else 1,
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
    if not bare:
        return
    told = f"{counted(len(bare), 'image')} with no label file, such as {bare[0]}, got no objects."
    if len(pairs.labels) < 2 * len(bare) < 2 * len(pairs.labels):
        warn(f"{told} That is most of them. If they have objects, check where their label files are.")
    else:
        _LOG.info("%s", told)


def _surveyed(pairs: Pairs, keypoint_values: int) -> _Survey:
    survey, labels = _Survey(), list(filter(None, pairs.labels.values()))
    for path in progress_bar("Reading labels", iterable=labels, unit="file", delay=1):
        for found, lines in read_labels(path, keypoint_values).items():
            survey.lines += 1
            survey.repeats += len(lines) - 1
            if isinstance(found, Shape):
                survey.per_class[found.number] += 1
                survey.polygons.update([len(found.polygon) // 2] if found.polygon else [])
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
    for points, count in survey.polygons.items():
        if count == used.total() >= _FEWEST_ALIKE and points != _TURNED_BOX:
            warn(
                f"Every line has {2 * points + 1} numbers, which are taken for a class and a polygon. If "
                "they are a box and keypoints, give kpt_shape in data.yaml. If they end in a score and a "
                "track's id, remove those."
            )
    if used and not names:
        warn(
            "No file names the classes, so their numbers stand for names. To name them, give the dataset's "
            "data.yaml as --input, or pass --classes."
        )
    if survey.repeats:
        _LOG.info("%s that repeated another in its file counted once.", counted(survey.repeats, "line"))
    if layout.keypoint_values:
        _LOG.info("The objects have keypoints, of which only the boxes are converted.")
