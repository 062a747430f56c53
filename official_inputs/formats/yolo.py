"""Images with YOLO's boxes or polygons, as Ultralytics, Roboflow and Darknet lay them out.

Usage: official-inputs convert yolo data.yaml --split=train --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
Class 0 becomes 1, since 0 is the background in records. An image with no label file has no objects.
"""

import collections
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from official_inputs import limits
from official_inputs.errors import DataError, counted
from official_inputs.files import anywhere
from official_inputs.files.access import entries_of
from official_inputs.files.listing import looks_like_image, sample_below
from official_inputs.files.split_names import is_split, split_of
from official_inputs.files.text import first_lines, text_lines
from official_inputs.formats import objects, yolo_layouts
from official_inputs.formats.batches import OBJECTS
from official_inputs.formats.objects import AnnotatedImage, Annotation, ObjectPlan
from official_inputs.formats.options import described
from official_inputs.formats.shapes import Box
from official_inputs.formats.splits import split_words
from official_inputs.formats.yolo_layouts import NAME_LISTS, Layout, Pairs, read_names
from official_inputs.problems import Problem, Refusal, Report, Unusable, option
from official_inputs.progress import progress_bar

ALSO_READS = ("images", "segmentation", "csv", "text")
read = objects.read

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_MOST_FRACTION = 2  # A larger number is in pixels or in per cent.
_ROUNDING = 0.01  # So far outside the image, a box is not yet a sign of another convention.
_FEW = 2  # So few say nothing about a set.
_FEWEST_ALIKE = 5  # Fewer polygons may have equally many points by chance.
_TURNED_BOX = 8  # Its numbers.
_FILES_TRIED = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(objects.AnnotationOptions):
    classes: str | None = described(
        None,
        "A file with a class's name on each line, where the dataset's own is not found or is wrong.",
        path=True,
        exists=True,
    )
    labels: str | None = described(
        None,
        "The folder of the label files, if they are neither in a folder `labels` nor beside the images.",
        path=True,
        exists=True,
        of_split=True,
    )
    max_unlabelled: float = described(
        0.25, "The share of the images that may have no label file, as backgrounds do.", low=0, high=1
    )
    trust_labels: bool = described(
        False, "The labels are YOLO's boxes and polygons, although they look like corners or keypoints."
    )


class Shape(NamedTuple):
    """The object of one line."""

    number: int  # Its class as YOLO counts, from 0.
    box: Box
    polygon: tuple[float, ...] = ()


def recognises(path: str) -> bool:
    try:
        description = yolo_layouts.description_at(path)
    except DataError:  # It has two, and reading it says so.
        return True
    if description and anywhere.isfile(description) and re.search(r"(?i)\.(ya?ml|data)$", description):
        head = "".join(first_lines(description, "latin-1"))
        if re.search(r"(?m)^\W*(names|nc|classes|train|val|test)\W*[:=]", head.removeprefix("\xef\xbb\xbf")):
            return True
    files = list(sample_below(path)) if anywhere.isdir(path) else []
    texts = itertools.islice((each for each in files if each.lower().endswith(".txt")), _FILES_TRIED)
    lines = (line for each in texts for line in first_lines(each)[:1])
    is_label = re.compile(r"\d+(\s+(0?\.\d+|[01]\.?0*)){4,}\s*").fullmatch
    return any(map(looks_like_image, files)) and any(map(is_label, lines))


def splits(path: str) -> list[str]:
    try:
        return split_words(yolo_layouts.split_names(path))
    except DataError:  # Reading it names the cause.
        return []


def plan(options: Options, report: Report) -> ObjectPlan:
    objects.require_folder("labels", options.labels)
    layout = yolo_layouts.read_layout(options.path, options.split, options.classes, report)
    pairs = yolo_layouts.find_pairs(layout, options.labels, report)
    _check_unlabelled(pairs, layout, options, report)
    names, lists = dict(layout.names), {} if options.classes else _own_lists(pairs, layout)
    numbers = _renumbering(names, set(lists.values()), layout, report)
    reader = _LabelReader(layout.keypoint_values, report)
    images = reader.images(
        pairs, {folder: numbers[path] for folder, path in lists.items() if path in numbers}
    )
    files = [*layout.files, *layout.sources, *pairs.folders, *lists.values(), *pairs.labels.values()]
    if options.apply_exif is None:
        options = dataclasses.replace(options, apply_exif=True)
    found = objects.object_plan(options, images, names, filter(None, files))
    _check_numbering(options.path, names, set(found.used))
    reader.check_shapes(options)
    if not names:
        names = {number: str(number) for number in sorted(found.used) if number >= 0}
        report.note(f"No file names the classes, so their numbers stand for names. {option('classes')} can.")
    return dataclasses.replace(
        found, class_names={OBJECTS: names}, id_offset=1, in_fractions=True, shares_numbers=True
    )


def _check_unlabelled(pairs: Pairs, layout: Layout, options: Options, report: Report) -> None:
    if not (bare := [path for path, label in pairs.labels.items() if label is None]):
        return
    total, found = len(pairs.labels), f"{counted(len(bare), 'image')} with no label file, such as {bare[0]}"
    ends = (part for source in layout.sources for part in source.removesuffix(".txt").split(os.sep)[-2:])
    is_test = any(is_split(part) and split_of(part) == "test" for part in ends)
    if len(bare) == total:
        if options.max_unlabelled < 1 and not is_test and (not options.labels or entries_of(options.labels)):
            raise Refusal(
                "",
                f"No image in {pairs.base} has a label file, beside it or with `labels` in place of `images` "
                "in its path",
                f"Give their folder as {option('labels')}, or if there are none, pass "
                f"{option('max_unlabelled', 1)}. For a folder for each class, use `convert images`.",
            )
    elif len(bare) > max(_FEW, options.max_unlabelled * total):
        share = -(-100 * len(bare) // total) / 100
        raise Refusal(
            options.path,
            f"among its {total:,} images are {found}",
            f"If they show objects, add their label files. If they are backgrounds, pass "
            f"{option('max_unlabelled', share)}, or give each an empty one.",
        )
    report.note(f"{found}, got no objects.")


def _own_lists(pairs: Pairs, layout: Layout) -> dict[str, str]:
    """Returns the nearest list of names below the dataset's root, for each folder of label files."""
    root = os.path.join(anywhere.abspath(layout.root), "")
    list_in = functools.cache(lambda folder: yolo_layouts.only_file(folder, NAME_LISTS, "classes"))
    folders = {os.path.dirname(label): os.path.dirname(path) for path, label in pairs.labels.items() if label}
    lists = {}
    for folder, of_images in folders.items():
        own = [anywhere.abspath(each) for each in (folder, of_images)]
        above = (each for place in own for each in _folders_between(root, place))
        if path := next(filter(None, map(list_in, [*own, *above])), None):
            lists[folder] = path
    return lists


def _folders_between(root: str, folder: str) -> Iterator[str]:
    """Those above `folder` and below `root`, which ends with a slash. The nearest comes first."""
    while (folder := os.path.dirname(folder)).startswith(root) and folder != root:
        yield folder


def _renumbering(
    names: dict[int, str], lists: set[str], layout: Layout, report: Report
) -> dict[str, dict[int, int]]:
    """Adds the classes of the folders' `lists` to `names`. Returns the numbers of those that differ."""
    own = {path: read_names(path, report) for path in sorted(lists)}
    if names and anywhere.abspath(layout.files[-1]) not in own:
        # The dataset's names may be a translation, so only a name with another number shows another order.
        known = set(names.values())
        own = {
            path: each
            for path, each in own.items()
            if any(name in known and names.get(number) != name for number, name in each.items())
        }
        if own:
            _refuse_stale_list(min(own), lists, layout, report)
    numbers = {path: objects.merge_names(names, each) for path, each in own.items()}
    numbers = {path: each for path, each in numbers.items() if list(each) != list(each.values())}
    if numbers:
        report.note(f"{min(numbers)} numbers the classes in its own way. They are joined by name.")
    return numbers


def _refuse_stale_list(path: str, lists: set[str], layout: Layout, report: Report) -> None:
    """If all folders have one list, it may be from before their labels were given the dataset's numbers."""
    found = (anywhere.glob(layout.root, f"{up}/{name}") for up in ("*", "*/*") for name in NAME_LISTS)
    everywhere = lists.union(*found)
    if len({tuple(read_names(each, report).values()) for each in everywhere}) == 1:
        raise Refusal(
            path,
            f"it numbers the classes otherwise than {layout.files[-1]}",
            f"Give the one that the label files go by as {option('classes')}.",
        )


def _check_numbering(path: str, names: dict[int, str], used: set[int]) -> None:
    if 0 in names and 0 not in used and max(used, default=0) == max(names) + 1:
        raise Refusal(
            path,
            f"the labels have the class {max(used)} and never 0, while the names go from 0 to {max(names)}",
            "If they count from 1, number the names from 1 too, as in `names: {1: cat, 2: dog}`. If not, "
            "add the missing name.",
        )
    if names and 0 not in names and 0 in used and max(names) not in used:
        cause = f"the labels have the class 0, while the names begin at {min(names)}"
        raise Refusal(path, cause, "Number the names from 0.")


class _LabelReader:
    """Reads label files, and counts the signs that they all follow another convention."""

    def __init__(self, keypoint_values: int, report: Report) -> None:
        self._keypoint_values, self._report = keypoint_values, report
        self._objects = self._overhanging = self._repeats = self._like_keypoints = 0
        self._polygons = collections.Counter[int]()  # By their count of numbers.
        self._like_boxes: list[str] = []  # The places of polygons that may be several boxes.

    def images(self, pairs: Pairs, numbers: dict[str, dict[int, int]]) -> Iterator[AnnotatedImage]:
        """`numbers` has the plan's class numbers for the folders that count in their own way."""
        start, owners = len(os.path.join(pairs.base, "")), collections.Counter(pairs.labels.values())
        listed = progress_bar("Reading labels", iterable=pairs.labels.items(), unit="image")
        for source_id, (path, label) in enumerate(listed, 1):
            if label and owners[label] > 1:
                way_out = "If they are different photos, rename one, and if not, remove one."
                self._report.leave_out(Problem(path, f"{label} may be for its namesake too", way_out))
                continue
            annotations = self._annotations(label, numbers.get(os.path.dirname(label))) if label else []
            yield AnnotatedImage(path[start:], path, str(source_id), None, annotations)

    def _annotations(self, path: str, numbers: dict[int, int] | None) -> list[Annotation]:
        found: dict[Shape, Annotation] = {}
        for line, text in enumerate(text_lines(path), 1):
            if not (words := _words(text)):
                continue
            try:
                shape = _shape(words, self._keypoint_values)
                if (number := shape.number if numbers is None else numbers.get(shape.number)) is None:
                    raise Unusable(f"its class is {shape.number}, and its folder's list has no such class")
            except Unusable as problem:
                self._report.leave_out(problem.at(f"{path}: line {line}"), "object")
                continue
            if shape in found:
                self._repeats += 1
                continue
            polygons = [shape.polygon] if shape.polygon else None
            found[shape] = Annotation(f"line {line} of its labels", str(number), shape.box, polygons=polygons)
            self._objects += 1
            self._overhanging += _overhangs(shape.box)
            if shape.polygon:
                self._polygons[len(shape.polygon)] += 1
                self._like_keypoints += _is_box_and_more(shape.polygon)
                if _boxes_in([shape.number, *shape.polygon]):
                    self._like_boxes.append(f"{path}: line {line}")
        return list(found.values())

    def check_shapes(self, options: Options) -> None:
        """Raises if the labels seem to follow another convention."""
        if self._repeats:
            self._report.note(f"{counted(self._repeats, 'line')} that repeated another counted once.")
        if self._keypoint_values:
            self._report.note("The objects have keypoints, of which only the boxes are converted.")
        if options.trust_labels:
            return
        confirm = f"If they are right, pass {option('trust_labels', True)}."
        if self._like_boxes and len(self._like_boxes) == self._polygons.total():
            cause = "it may be a polygon, which no other kind of line is, or several boxes"
            raise Refusal(self._like_boxes[0], cause, f"If it is boxes, put each on a line. {confirm}")
        if 5 * self._overhanging > self._objects and self._overhanging > min(_FEW, self._objects - 1):
            raise Refusal(
                options.path,
                f"{self._overhanging:,} of {self._objects:,} boxes reach outside their images",
                "YOLO's numbers are the centre's x and y, the width and the height: if these are corners, "
                f"all boxes are wrong. {confirm}",
            )
        for length, count in self._polygons.items():
            are_alike = count == self._objects >= _FEWEST_ALIKE and length != _TURNED_BOX
            if are_alike and 5 * self._like_keypoints >= 4 * count:
                raise Refusal(
                    options.path,
                    f"every line has {length + 1} numbers, which may be a polygon, or a box and more",
                    "For keypoints, give kpt_shape in data.yaml. Remove a score and a track's id. If they "
                    f"are polygons, pass {option('trust_labels', True)}.",
                )


def _words(line: str) -> list[str]:
    words = line.replace(";", " ").split()
    if "," not in line:
        return words
    # Some tools write numbers as their country does, and others put commas between them.
    joined = " ".join(words)
    return (_DECIMAL_COMMA.sub(".", joined) if len(words) >= 5 else joined).replace(",", " ").split()


def _shape(words: list[str], keypoint_values: int) -> Shape:
    try:
        number, *values = map(float, words)
    except ValueError:
        raise Unusable(f"{' '.join(words)[:60]!r} is not all numbers") from None
    if not number.is_integer() or abs(number) >= limits.CLASSES.most:
        raise Unusable(f"it begins with {words[0][:60]}, which is no class's number")
    if keypoint_values:
        if len(values) not in (4, 4 + keypoint_values):
            raise Unusable(f"it has {len(words)} numbers, and kpt_shape asks for {5 + keypoint_values}")
        values = values[:4]
    boxes = _boxes_in([number, *values]) if len(values) > 4 else []
    # A polygon on the image's edge has whole numbers too, but then hardly all such boxes lie inside.
    if boxes and (len(values) % 2 or max(values) > 1 + _ROUNDING or not any(map(_overhangs, boxes))):
        raise Unusable(f"it holds {len(boxes)} boxes", "Put each on a line of its own.")
    if len(values) < 4 or len(values) % 2:
        way_out = "If one is a score or a track's id, remove it." if len(values) == 5 else ""
        if len(values) > 4 and len(values) % 3 == 1:
            way_out = "For keypoints, give kpt_shape in data.yaml."
        raise Unusable(f"it has {len(words)} numbers, but a box has 5 and a polygon 7, 9 or so on", way_out)
    if not all(abs(value) <= _MOST_FRACTION for value in values):
        raise Unusable("its numbers have to be fractions from 0 to 1", "Divide pixels by the image's size.")
    if len(values) == 4:
        return Shape(int(number), _corners(*values))
    xs, ys = values[::2], values[1::2]
    return Shape(int(number), (min(xs), min(ys), max(xs), max(ys)), tuple(values))


def _corners(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _overhangs(box: Box) -> bool:
    return min(box) < -_ROUNDING or max(box) > 1 + _ROUNDING


def _boxes_in(line: Sequence[float]) -> list[Box]:
    """Returns the boxes that a line's numbers are if each fifth is a class, as where line ends were lost."""
    if len(line) % 5 or not all(number % 1 == 0 for number in line[::5]):
        return []
    groups = [line[start + 1 : start + 5] for start in range(0, len(line), 5)]
    are_boxes = all(0 < value <= 1 for group in groups for value in group)
    return [_corners(*group) for group in groups] if are_boxes else []


def _is_box_and_more(values: Sequence[float]) -> bool:
    """Whether a polygon's numbers can be a box with keypoints in it, or with a score and a track's id."""
    left, top, right, bottom = box = _corners(*values[:4])
    rest = values[4:]
    if _overhangs(box):
        return False
    has_flags = len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1, 2}
    if has_flags or (len(rest) == 2 and rest[1] % 1 == 0):
        return True
    points = zip(rest[::2], rest[1::2], strict=True)
    return all((left <= x <= right and top <= y <= bottom) or x == y == 0 for x, y in points)
