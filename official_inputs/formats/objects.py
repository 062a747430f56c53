"""What COCO, VOC and YOLO share: the column `OBJECTS`, and a plan that holds their annotations as batches."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted
from official_inputs.files import anywhere
from official_inputs.formats import options as shared
from official_inputs.formats.batches import IMAGE, OBJECTS, PLACE, SIZE, SIZE_TYPE, image_files, named_places
from official_inputs.formats.options import described
from official_inputs.formats.plan import Plan
from official_inputs.formats.shapes import Box
from official_inputs.ops.limits import MAX_PIXELS
from official_inputs.problems import Problem, Refusal, Report, Unusable, WrongOptions, option

SOURCE_ID = "image/source_id"
_IMAGES_IN_A_PART = 256


class Annotation(NamedTuple):
    """One object in an image. Its fields are those of `OBJECT_TYPE`."""

    name: str  # Such as "annotation 7".
    category: str  # The input's own number for its class, which may have any number of digits.
    box: Box
    area: float = 0  # In pixels, or 0 if it isn't given.
    is_crowd: bool = False
    difficult: bool = False
    polygons: Sequence[Sequence[float]] | None = None  # Each is x, y, x, y and so on.
    runs: str | None = None  # The JSON of a shape that is no polygon, which should be COCO's run lengths.


OBJECT_TYPE = pa.struct(
    {
        "name": pa.string(),
        "category": pa.string(),
        "box": pa.list_(pa.float64(), 4),
        "area": pa.float64(),
        "is_crowd": pa.bool_(),
        "difficult": pa.bool_(),
        "polygons": pa.list_(pa.list_(pa.float64())),
        "runs": pa.string(),
    }
)


class AnnotatedImage(NamedTuple):
    name: str
    path: str
    source_id: str
    size: tuple[int, int] | None  # The width and the height that the annotations give.
    annotations: list[Annotation]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnnotationOptions(shared.DepthOptions, shared.TurnOptions, shared.BoxOptions, shared.CommonOptions):
    pass


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelBoxOptions(AnnotationOptions):
    """Of the formats whose annotations name their images, and give boxes in pixels."""

    annotations: str | None = described(
        None,
        "In place of --input: COCO's JSON file, or the folder of VOC's XML files.",
        path=True,
        exists=True,
        of_split=True,
    )
    images: str | None = described(
        None,
        "The folder of the images. By default it is sought beside the annotations.",
        path=True,
        exists=True,
        of_split=True,
    )

    @property
    def path(self) -> str:
        if path := self.annotations or self.input:
            return path
        raise WrongOptions(f"{option('input')} or {option('annotations')} is required")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectPlan(Plan):
    """Its parts are batches, and `class_names[OBJECTS]` has the names by the input's own numbers.

    Attributes:
        used: The numbers that objects have.
        id_offset: What to add to a number for its id, since 0 is the background in records.
        has_masks: Whether any object has a shape.
        in_fractions: Whether boxes and polygons are in fractions of the image's sides, and not in pixels.
        shares_numbers: Whether all splits number their classes alike, even those that they don't name.
    """

    used: Collection[int]
    id_offset: int = 0
    has_masks: bool
    in_fractions: bool = False
    shares_numbers: bool = False


def object_plan(
    options: Any, images: Iterable[AnnotatedImage], names: Mapping[int, str], files: Iterable[str]
) -> ObjectPlan:
    """Returns the plan for `images`. They are taken a few at a time, since Arrow needs far less memory."""
    images, parts, paths = iter(images), [], []
    used, has_masks = set[str](), False
    while some := list(itertools.islice(images, _IMAGES_IN_A_PART)):
        parts.append(_batch_of(some))
        paths += [image.path for image in some]
        objects = parts[-1][OBJECTS].flatten()
        used.update(objects.field("category").unique().to_pylist())
        has_masks |= any(objects.field(name).null_count < len(objects) for name in ("polygons", "runs"))
    return ObjectPlan(
        options=options,
        parts=parts,
        files=list(dict.fromkeys([*files, *map(os.path.dirname, paths), *paths])),
        columns=[IMAGE, SIZE, OBJECTS, SOURCE_ID],
        count=len(paths),
        noun="image",
        class_names={OBJECTS: names},
        used=set(map(int, used)),
        has_masks=has_masks,
    )


def _batch_of(images: Sequence[AnnotatedImage]) -> pa.RecordBatch:
    names, paths, source_ids, sizes, annotations = zip(*images, strict=True)
    return pa.record_batch(
        {
            PLACE: named_places(names),
            IMAGE: image_files(names, paths),
            SIZE: pa.array(sizes, SIZE_TYPE),
            OBJECTS: pa.array(annotations, pa.list_(OBJECT_TYPE)),
            SOURCE_ID: pa.array(map(os.fsencode, source_ids), pa.binary()),
        }
    )


def read(
    plan: Plan, part: pa.RecordBatch, columns: Collection[str], report: Report
) -> Iterator[pa.RecordBatch]:
    yield part


def pixel_plan(
    options: PixelBoxOptions,
    images: Sequence[AnnotatedImage],
    names: Mapping[int, str],
    files: Iterable[str],
    report: Report,
) -> ObjectPlan:
    """`object_plan` for annotations that name their images, and give boxes in pixels."""
    plan = object_plan(options, _without_rivals(images, report), names, files)
    boxes = [part[OBJECTS].flatten().field("box").flatten() for part in plan.parts]
    extremes = pc.min_max(pa.chunked_array(boxes, pa.float64())).as_py()
    annotations = (each for image in images for each in image.annotations)
    is_small = extremes["max"] is not None and extremes["max"] <= 2
    if is_small and all(0 <= edge <= 1 for each in annotations for edge in each.box[:2]):
        cause = "all boxes lie from 0 to 1, but they have to be in pixels"
        raise Refusal(options.path, cause, "Multiply them by each image's size.")
    return plan


def _without_rivals(images: Sequence[AnnotatedImage], report: Report) -> Iterator[AnnotatedImage]:
    """Leaves out entries that give one file different objects: each would teach the others' as background."""
    entries = collections.defaultdict(list)
    for image in images:
        entries[image.path].append(image)
    rivals = {}
    for path, (first, *others) in entries.items():
        if other := next((each for each in others if _objects_of(each) != _objects_of(first)), None):
            rivals[path] = f"it has different objects under the ids {first.source_id} and {other.source_id}"
        elif others:
            report.note(
                "Some images are listed more than once, with the same objects. Each time is a record."
            )
    for image in images:
        if image.path in rivals:
            way_out = "If it is one image, join them, and if not, correct a name."
            report.leave_out(Problem(image.name, rivals[image.path], way_out))
        else:
            yield image


def _objects_of(image: AnnotatedImage) -> list[tuple[str, Box]]:
    return sorted((each.category, each.box) for each in image.annotations)


def size_of(width: float, height: float) -> tuple[int, int] | None:
    """Returns an image's annotated size, or None for the 0 that some tools write."""
    if not (abs(width) <= MAX_PIXELS and abs(height) <= MAX_PIXELS):
        raise Unusable(f"no image has the size {width} by {height}")
    return (round(width), round(height)) if round(width) and round(height) else None


def merge_names(names: dict[int, str], others: Mapping[int, str]) -> dict[int, int]:
    """Adds to `names` those of `others` that it lacks. Returns what each number of `others` is there."""
    numbers, free = {name: number for number, name in names.items()}, max(names, default=-1) + 1
    for number, name in others.items():
        if name not in numbers:
            numbers[name] = free if number in names else number
            names[numbers[name]], free = name, max(free, numbers[name] + 1)
    return {number: number if names.get(number) == name else numbers[name] for number, name in others.items()}


def note_counts(counts: Mapping[str, int], report: Report) -> None:
    """`counts` has a number of annotations for each end of a sentence about them."""
    for ending, count in counts.items():
        if ending:
            report.note(f"{counted(count, 'annotation')} {ending}.")


def require_folder(name: str, path: str | None) -> None:
    if path and not anywhere.isdir(path):
        raise Refusal("", f"{option(name, path)} is not a folder", "Check the path.")
