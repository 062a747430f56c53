"""Images with COCO annotations.

Usage: official-inputs convert coco FILE.json --output=PREFIX [--images=FOLDER]

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
In place of the file, it takes the dataset's folder and a --split.
"""

import collections
import contextlib
import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from official_inputs.errors import DataError
from official_inputs.files import anywhere
from official_inputs.files.documents import read_json
from official_inputs.files.listing import entries
from official_inputs.files.split_names import holds_annotations, split_of, telling_words
from official_inputs.files.text import first_lines
from official_inputs.formats import objects, shapes
from official_inputs.formats.image_files import ImageFiles
from official_inputs.formats.objects import AnnotatedImage, Annotation, ObjectPlan
from official_inputs.formats.options import described
from official_inputs.formats.shapes import Box, numbers, shown, whole_number
from official_inputs.formats.splits import chosen_splits, refuse_other_split, split_words
from official_inputs.info.class_lists import class_name
from official_inputs.problems import Refusal, Report, Unusable, option

ALSO_READS = ("jsonl", "csv", "text")
read = objects.read

_NAMES_TRIED = 20
_DEGREES = {"degrees": 1, "radians": 180 / math.pi, "ignore": 0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(objects.PixelBoxOptions):
    angles: str | None = described(
        None, "The unit of an annotation's `angle` or `rotation`, which turns its box.", choices=(*_DEGREES,)
    )


def recognises(path: str) -> bool:
    try:
        return bool(_files_in(path)) if anywhere.isdir(path) else _is_coco(path)
    except DataError:  # Reading it names the cause.
        return False


def splits(path: str) -> list[str]:
    return split_words(_files_in(path)) if anywhere.isdir(path) and recognises(path) else []


def _is_coco(path: str) -> bool:
    if not anywhere.isfile(path) or re.search(r"\.(jsonl|ndjson)\b", os.path.basename(path)):
        return False
    head = "".join(first_lines(path, "latin-1")).replace("\0", "").lstrip("\xef\xbb\xbf\xfe\xff \t\r\n")
    has_lists = re.search(r'"(images|annotations|categories)"\s*:\s*\[\s*\{\s*"', head)
    return head.startswith("{") and bool(has_lists) and not re.match(r".*\}\s*\n\{", head)


def _folders_in(root: str, depth: int = 2) -> list[str]:
    """Returns `root` and the folders below it whose names say a split, or only "images" or "annotations"."""
    inner = (
        entry.path
        for entry in (entries(root) if depth else ())
        if entry.is_dir()
        and (
            split_of(entry.name) or holds_annotations(entry.name) or telling_words(entry.name) <= {"default"}
        )
    )
    return [root, *(folder for each in inner for folder in _folders_in(each, depth - 1))]


def _files_in(root: str) -> dict[str, str]:
    """Returns the path of each annotation file, by the name that `split` gives it."""
    paths = [entry.path for folder in _folders_in(root) for entry in entries(folder)]
    paths = [path for path in paths if path.lower().endswith(".json") and _is_coco(path)]
    paths = [path for path in paths if os.path.basename(path).startswith("instances")] or paths
    names = [os.path.relpath(path, root)[: -len(".json")] for path in paths]
    short = [next(filter(split_of, re.split("[/_]", name)), name) for name in names]
    return dict(zip(short if len(set(short)) == len(names) else names, paths, strict=True))


def _folder_of_images(path: str, names: list[str]) -> str:
    """Returns the folder near the annotation file that has the most of these images."""

    def count_in(folder: str) -> int:
        return sum(anywhere.isfile(os.path.join(folder, name)) for name in names)

    root = here = os.path.dirname(path) or "."
    if count_in(here) == len(names):
        return here
    own_folder = os.path.basename(anywhere.abspath(here))
    if holds_annotations(own_folder):
        root = anywhere.normpath(os.path.join(here, os.pardir))
    split = split_of(os.path.basename(path)) or split_of(own_folder)
    folders = {*_folders_in(root), *(entry.path for entry in entries(root) if entry.is_dir())}
    fits = {}
    for folder in sorted(folders):
        its_split = split_of(os.path.relpath(folder, root))
        if (count := count_in(folder)) and (not split or its_split in (None, split)):
            fits[folder] = count, its_split == split
    best = [folder for folder, fit in fits.items() if fit == max(fits.values())]
    if len(set(map(anywhere.realpath, best))) > 1:
        way_out = f"Give the right folder as {option('images')}."
        raise Refusal(path, f"its images may be in {best[0]} or {best[1]}", way_out)
    return best[0] if best else root


def plan(options: Options, report: Report) -> ObjectPlan:
    objects.require_folder("images", options.images)
    paths = _chosen_files(options)
    images: list[AnnotatedImage] = []
    names: dict[int, str] = {}
    files = [options.path, *paths]
    for path in paths:
        document = read_document(path)
        own = _by_id(path, "categories", document, whole_number, lambda each: _category_name(each, report))
        listed = _by_id(path, "images", document, _key, _image)
        some = [image.name for image in listed.values()][:: len(listed) // _NAMES_TRIED + 1]
        files.append(folder := options.images or _folder_of_images(path, some))
        if not names:
            names.update(own)
        _annotate(path, document, listed, objects.merge_names(names, own), options.angles, report)
        images += _located(listed.values(), folder, report)
    if not paths[1:]:
        annotations = paths[0] if anywhere.isdir(options.path) else options.annotations
        options = dataclasses.replace(options, annotations=annotations, images=folder)
    elif len({image.source_id for image in images}) < len(images):  # Each file counts from its own start.
        images = [image._replace(source_id=str(number)) for number, image in enumerate(images, 1)]
    found = objects.pixel_plan(options, images, names, files, report)
    return dataclasses.replace(found, id_offset=int(0 in names))


def _chosen_files(options: Options) -> list[str]:
    if not anywhere.isdir(path := options.path):
        if not options.input or not options.annotations:  # With both, `split` is of the input.
            refuse_other_split(path, options.split)
        return [path]
    if not (files := _files_in(path)):
        raise Refusal(path, "it holds no JSON file in COCO's format", "Give the file itself.")
    return [files[name] for name in chosen_splits(path, files, options.split)]


def read_document(path: str) -> dict[str, Any]:
    document = read_json(path, unique_keys=False)
    for key in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise Refusal(path, f"it is not in COCO's format: it has no list {key!r} at its top")
    return document


def _field(entry: Any, key: str) -> Any:
    if not isinstance(entry, dict):
        raise Unusable(f"it is {shown(entry)}, and not an object")
    if entry.get(key) is None:
        raise Unusable(f"its {key} is null" if key in entry else f"it has no {key!r}")
    return entry[key]


def _key(value: Any) -> str:
    """Returns an id as text, in one spelling. Tools write the same id as 1, "1" or 1.0."""
    return str(whole_number(value) if isinstance(value, float) else value)


def _by_id(
    path: str,
    section: str,
    document: dict[str, Any],
    key_of: Callable[[Any], Any],
    value_of: Callable[[Any], Any],
) -> dict[Any, Any]:
    found = {}
    for number, entry in enumerate(document[section], 1):
        try:
            key, value = key_of(_field(entry, "id")), value_of(entry)
        except Unusable as problem:
            place = f"{path}: entry {number:,} of its {section}, {shown(entry)}"
            raise Refusal(place, problem.args[0], "Correct it.") from None
        if key in found:
            way_out = "Change one, and its annotations."
            raise Refusal(path, f"two {section} have the id {entry['id']!r}", way_out)
        found[key] = value
    return found


def _category_name(entry: dict[str, Any], report: Report) -> str:
    if name := class_name("" if entry.get("name") is None else str(entry["name"])):
        return name
    report.note(f"The category {entry['id']} has no name, so its id stands for one.")
    return str(whole_number(entry["id"]))


def _image(entry: dict[str, Any]) -> AnnotatedImage:
    """Returns the image with no path and no objects yet."""
    if not isinstance(name := _field(entry, "file_name"), str):
        raise Unusable("its file_name is no text")
    width, height = entry.get("width"), entry.get("height")
    size = objects.size_of(whole_number(width), whole_number(height)) if width and height else None
    return AnnotatedImage(name.replace("\\", "/"), "", _key(entry["id"]), size, [])


def _located(images: Iterable[AnnotatedImage], folder: str, report: Report) -> list[AnnotatedImage]:
    files, located = ImageFiles(folder), []
    matches = files.settled([files.find(image.name) for image in images], report)
    for image, match in zip(images, matches, strict=True):
        if isinstance(match, Unusable):
            report.leave_out(match.at(image.name))
        else:
            located.append(image._replace(path=match.path))
    return located


def _annotate(
    path: str,
    document: dict[str, Any],
    images: dict[str, AnnotatedImage],
    categories: dict[int, int],
    angles: str | None,
    report: Report,
) -> None:
    """Gives the `images` their objects. `categories` has the plan's number for each of the file's."""
    listed = document.get("annotations") or []
    if "annotations" not in document or not isinstance(listed, list):
        raise Refusal(
            path, "it has no list 'annotations'", "For images with no labels, give it an empty one."
        )
    if listed and isinstance(listed[0], dict) and "segments_info" in listed[0]:
        cause = "it is a panoptic file, whose masks are PNG files and whose classes include the background's"
        raise Refusal(path, cause, "Give the file of instances, such as instances_train2017.json.")
    notes = collections.Counter[str]()
    for number, entry in enumerate(listed):
        owner, name = None, f"annotation {entry.get('id', number) if isinstance(entry, dict) else number}"
        try:
            if (owner := images.get(_key(_field(entry, "image_id")))) is None:
                raise Unusable(f"no image has the id {entry['image_id']!r}")
            if (category := categories.get(whole_number(_field(entry, "category_id")))) is None:
                raise Unusable(f"no category has the id {entry['category_id']!r}")
            if angles is None and _angle_of(entry):
                _refuse_unknown_angle(f"{path}: {name}", entry)
            box, shape, note = box_and_shape(entry, angles)
            owner.annotations.append(_annotation(name, str(category), box, shape, entry))
            notes[note] += 1
        except Unusable as problem:
            report.leave_out(problem.at(f"{owner.name if owner else path}: {name}"), "object")
    objects.note_counts(notes, report)


def _annotation(name: str, category: str, box: Box, shape: Any, entry: dict[str, Any]) -> Annotation:
    polygons = runs = None
    if shape:
        try:
            polygons = shapes.polygons_of(shape)
        except Unusable:  # A shape that is unusable is named when its mask is made.
            runs = json.dumps(shape)
    (area,) = numbers([entry.get("area") or 0], "area")
    is_crowd = bool(whole_number(entry.get("iscrowd") or 0))
    return Annotation(name, category, box, area, is_crowd, is_difficult(entry), polygons, runs)


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    return entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}


def is_difficult(entry: dict[str, Any]) -> bool:
    """Whether an annotation has VOC's `difficult`, under any of the names that converters to COCO give it."""
    marks = entry.get("difficult"), entry.get("ignore"), _attributes(entry).get("difficult")
    return any(str(mark).lower() in ("1", "1.0", "true") for mark in marks if mark)


def _angle_of(entry: dict[str, Any]) -> float:
    angle = entry.get("rotation") or entry.get("angle")
    return float(angle) if angle and shapes.degrees_in(angle) else 0


def _refuse_unknown_angle(place: str, entry: dict[str, Any]) -> None:
    if box_and_shape(entry, "degrees")[2] == shapes.TURNED:
        raise Refusal(
            place,
            f"it has an angle of {_angle_of(entry):g}, whose unit isn't known",
            f"If it turns the box, pass {option('angles', 'degrees')} or {option('angles', 'radians')}, and "
            f"if not, {option('angles', 'ignore')}.",
        )


def box_and_shape(entry: dict[str, Any], angles: str | None = None) -> tuple[Box, Any, str]:
    """Returns an annotation's box, its segmentation, and a note if the box is worked out."""
    shape = entry.get("segmentation")
    if shape and not any(numbers(entry.get("bbox") or [], "bbox")):
        return shapes.box_around(shape), shape, "with no bbox got the box around the segmentation"
    if len(given := numbers(_field(entry, "bbox"), "bbox")) != 4:
        raise Unusable(f"its bbox {shown(entry['bbox'])} is not four numbers")
    box = (given[0], given[1], given[0] + given[2], given[1] + given[3])
    degrees = shapes.degrees_in(_attributes(entry).get("rotation", 0))
    if not (degrees := degrees or (_angle_of(entry) * _DEGREES[angles] if angles else 0)):
        return box, shape, ""
    corners = shapes.turned_corners(box, degrees)
    with contextlib.suppress(Unusable):
        if shape and _is_outline(shape, box):
            shape = [corners.ravel().tolist()]
        elif shape and np.allclose(shapes.box_around(shape), box, atol=1.5):
            return box, shape, ""  # The shape has been turned already, and the box was drawn around it.
    return (*corners.min(0), *corners.max(0)), shape, shapes.TURNED


def _is_outline(shape: Any, box: Box) -> bool:
    """Whether `shape` is a polygon of just the box's corners."""
    if isinstance(shape, dict):
        return False
    values = np.concatenate(shapes.polygons_of(shape))
    sides = [(values[axis::2, None], box[axis::2]) for axis in (0, 1)]
    return len(values) >= 8 and all(np.isclose(*side, atol=0.5).any(1).all() for side in sides)
