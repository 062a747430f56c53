"""Reads COCO's JSON annotations."""

import collections
import contextlib
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from official_inputs.convert import categories, coco_shapes
from official_inputs.convert.detection import (
    AnnotatedImage,
    AnnotatedSet,
    Annotation,
    turn_in,
    turned_corners,
)
from official_inputs.convert.json_values import field, numbers, shown, whole_number
from official_inputs.errors import DataError, counted, warn
from official_inputs.files.documents import read_json
from official_inputs.files.images.image_files import ImageFiles
from official_inputs.info.class_lists import class_name

_LOG = logging.getLogger(__name__)


def read_document(path: str) -> dict[str, Any]:
    document = read_json(path, unique_keys=False)
    for key in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise DataError(f"{path} is not in COCO's format: it has no list {key!r} at its top.")
    return document


def class_offset(document: dict[str, Any]) -> int:
    """1 if the category ids start at 0, which is the background in records, and otherwise 0."""
    return int(any(whole_number(category["id"]) == 0 for category in document["categories"]))


def read_coco(path: str, folder: str, ids: Mapping[str, int] | None = None) -> AnnotatedSet:
    """Lists the images in `folder` and their objects. `ids` is a label map, to number the classes by name."""
    document, files = read_document(path), ImageFiles(folder)
    names = _by_id(path, "categories", document, whole_number, _category_name)
    images = _by_id(path, "images", document, _key, functools.partial(_image, files))
    for image, found in zip(
        images.values(), files.settled([each.file for each in images.values()]), strict=True
    ):
        image.file = found
    entries = document.get("annotations") or []
    if "annotations" not in document or not isinstance(entries, list):
        raise DataError(f"{path} has no list 'annotations'. For images with no labels, give it an empty one.")
    if entries and isinstance(entries[0], dict) and "segments_info" in entries[0]:
        raise DataError(
            f"{path} is a panoptic file, whose masks are PNG files and whose classes include the "
            "background's. Give the file of instances, such as instances_train2017.json."
        )

    left_out, kept = [], []
    for place, entry in enumerate(entries):
        owner, name = None, f"annotation {entry.get('id', place) if isinstance(entry, dict) else place}"
        try:
            if (owner := images.get(_key(field(entry, "image_id")))) is None:
                raise ValueError(f"no image has the id {entry['image_id']!r}")
            if (category := whole_number(field(entry, "category_id"))) not in names:
                raise ValueError(f"no category has the id {entry['category_id']!r}")
            kept.append((owner, _annotation(name, category, entry)))
        except ValueError as error:
            left_out.append(f"{owner.name if owner else path}: {name}: {error}")

    if (offset := class_offset(document)) and not ids:
        _LOG.info("A category has the id 0, which is the background in records. All ids move up by one.")
    class_ids, class_names = categories.numbered(names, {each.class_id for _, each in kept}, offset, ids)
    for owner, each in kept:
        if each.class_id in class_ids:
            each.class_id = class_ids[each.class_id]
            owner.annotations.append(each)
        elif ids:
            left_out.append(
                f"{owner.name}: {each.name}: its class {names[each.class_id]!r} is not in the label map"
            )
        else:
            problem = f"its category has the id {each.class_id}, which no class can have. Pass a --label_map."
            left_out.append(f"{owner.name}: {each.name}: {problem}")
    _warn_of_angles(path, entries)
    result = AnnotatedSet.in_pixels(
        list(images.values()), class_names, left_out, has_annotations=bool(entries)
    )
    result.id_offset = 0 if ids else offset
    return result


def _category_name(entry: dict[str, Any]) -> str:
    if name := class_name("" if entry.get("name") is None else str(entry["name"])):
        return name
    warn(f"The category {entry['id']} has no name, so its id stands for one.")
    return str(whole_number(entry["id"]))


def _key(value: Any) -> str:
    """An id as text, in one spelling. Tools write the same id as 1, "1" or 1.0."""
    return str(whole_number(value) if isinstance(value, float) else value)


def _by_id(
    path: str,
    section: str,
    document: dict[str, Any],
    key_of: Callable[[Any], Any],
    read: Callable[[Any], Any],
) -> dict[Any, Any]:
    entries = {}
    for place, entry in enumerate(document[section], 1):
        try:
            key, value = key_of(field(entry, "id")), read(entry)
        except ValueError as error:
            raise DataError(
                f"{path}: entry {place:,} of its {section}, {shown(entry)}: {error}. Correct it."
            ) from None
        if key in entries:
            raise DataError(
                f"{path}: two {section} have the id {entry['id']!r}. Change one, and its annotations."
            )
        entries[key] = value
    return entries


def _image(files: ImageFiles, entry: dict[str, Any]) -> AnnotatedImage:
    if not isinstance(name := field(entry, "file_name"), str):
        raise ValueError("its file_name is no text")
    size = (
        (whole_number(entry["width"]), whole_number(entry["height"]))
        if entry.get("width") and entry.get("height")
        else None
    )
    return AnnotatedImage(name.replace("\\", "/"), files.find(name), _key(entry["id"]), size)


def _annotation(name: str, category: int, entry: dict[str, Any]) -> Annotation:
    box, shape, note = box_and_shape(entry)
    return Annotation(
        name,
        category,
        box,
        area=numbers([entry.get("area") or 0], "area")[0],
        is_crowd=bool(whole_number(entry.get("iscrowd") or 0)),
        difficult=is_difficult(entry),
        mask=functools.partial(coco_shapes.mask_of, shape) if shape else None,
        note=note,
    )


def is_difficult(entry: dict[str, Any]) -> bool:
    """Whether an annotation has VOC's `difficult`, under any of the names that converters to COCO give it."""
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    marks = entry.get("difficult"), entry.get("ignore"), attributes.get("difficult")
    return any(str(mark).lower() in ("1", "1.0", "true") for mark in marks)


def box_and_shape(entry: dict[str, Any]) -> tuple[tuple[float, ...], Any, str]:
    """An annotation's left, top, right and bottom, its segmentation, and a note if the box is worked out."""
    shape = entry.get("segmentation")
    if shape and not any(numbers(entry.get("bbox") or [], "bbox")):
        return coco_shapes.box_around(shape), shape, "with no bbox got the box around the segmentation"
    if len(given := numbers(field(entry, "bbox"), "bbox")) != 4:
        raise ValueError(f"its bbox {shown(entry['bbox'])} is not four numbers")
    box = (given[0], given[1], given[0] + given[2], given[1] + given[3])
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    if not (degrees := turn_in(attributes.get("rotation"))):
        return box, shape, ""
    corners = turned_corners(box, degrees)
    with contextlib.suppress(ValueError):  # A shape that is unusable is named when its mask is made.
        if shape and _is_outline(shape, box):
            shape = [corners.ravel().tolist()]
        elif shape and np.allclose(coco_shapes.box_around(shape), box, atol=1.5):
            return box, shape, ""  # The shape has been turned already, and the box was drawn around it.
    return (*corners.min(0), *corners.max(0)), shape, Annotation.TURNED


def _is_outline(shape: Any, box: tuple[float, ...]) -> bool:
    """Whether `shape` is a polygon of just the box's corners."""
    if isinstance(shape, dict):
        return False
    values = np.concatenate(coco_shapes.polygons_of(shape))
    sides = [(values[axis::2, None], box[axis::2]) for axis in (0, 1)]
    return len(values) >= 8 and all(np.isclose(*side, atol=0.5).any(1).all() for side in sides)


def _warn_of_angles(path: str, entries: list[Any]) -> None:
    found = collections.Counter(
        key for entry in entries if isinstance(entry, dict) for key in ("rotation", "angle") if entry.get(key)
    )
    for key, count in found.items():
        warn(
            f"{path} has {counted(count, 'annotation')} with {key!r}, whose unit isn't known, so those boxes "
            "are stored unturned. To turn them, give degrees as attributes.rotation."
        )
