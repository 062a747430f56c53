"""Reads COCO's JSON annotations."""

import functools
import os
from typing import Any

import numpy as np
from pycocotools import mask as rle

from official_inputs.convert.class_lists import class_name
from official_inputs.convert.detection import AnnotatedImage, AnnotatedSet, Annotation
from official_inputs.errors import DataError
from official_inputs.parsers.documents import read_json


def read_document(path: str) -> dict[str, Any]:
    document = read_json(path, unique_keys=False)
    for key in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(key), list):
            raise DataError(f"{path} is not in COCO's format: it has no list {key!r} at its top.")
    return document


def class_offset(document: dict[str, Any]) -> int:
    """1 if the category ids start at 0, which is the background in records, and otherwise 0."""
    return int(any(whole_number(category["id"]) == 0 for category in document["categories"]))


def read_coco(path: str, folder: str) -> AnnotatedSet:
    document = read_document(path)
    try:
        offset = class_offset(document)
        names = _by_id(path, "categories", document, lambda entry: class_name(str(entry["name"])))
        class_names = {whole_number(number) + offset: name for number, name in names.items()}
        images = _by_id(path, "images", document, functools.partial(_image, folder))
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(
            f"{path}: an image or a category is incomplete: {_cause(error)}. Correct it."
        ) from None
    if "annotations" not in document:
        raise DataError(f"{path} has no list 'annotations'. For images with no labels, give it an empty one.")

    left_out = []
    for place, entry in enumerate(document["annotations"] or []):
        image, name = None, f"annotation {entry.get('id', place) if isinstance(entry, dict) else place}"
        try:
            image = images.get(_key(entry["image_id"]))
            if image is None:
                raise ValueError(f"no image has the id {entry['image_id']!r}")
            class_id = whole_number(entry["category_id"]) + offset
            if class_id not in class_names:
                raise ValueError(f"no category has the id {entry['category_id']!r}")
            image.annotations.append(_annotation(name, class_id, entry))
        except (KeyError, TypeError, ValueError) as error:
            left_out.append(f"{image.name if image else path}: {name}: {_cause(error)}")
    used = {each.class_id for image in images.values() for each in image.annotations}
    return AnnotatedSet(list(images.values()), _distinct(class_names, used), left_out)


def _distinct(names: dict[int, str], used: set[int]) -> dict[int, str]:
    """`names`, with the id added to each repeat of a name, since a label map needs each name once.

    Roboflow's exports give an unused category the name of a class, so a `used` one keeps the plain name.
    """
    owners = {names[number]: number for number in sorted(names, key=lambda number: (number in used, -number))}
    return {
        number: name if owners[name] == number else f"{name} ({number})" for number, name in names.items()
    }


def _cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def whole_number(value: Any) -> int:
    if float(value) != int(float(value)):
        raise ValueError(f"{value!r} is not a whole number")
    return int(float(value))


def _key(value: Any) -> str:
    """An id as text, in one spelling. Tools write the same id as 1, "1" or 1.0."""
    return str(whole_number(value) if isinstance(value, float) else value)


def _by_id(path: str, section: str, document: dict[str, Any], read: Any) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for entry in document[section]:
        if _key(entry["id"]) in entries:
            raise DataError(
                f"{path}: two {section} have the id {entry['id']!r}. Change one, and its annotations."
            )
        entries[_key(entry["id"])] = read(entry)
    return entries


def _image(folder: str, entry: dict[str, Any]) -> AnnotatedImage:
    name = entry["file_name"].replace("\\", "/")
    path = os.path.join(folder, name)
    is_from_elsewhere = os.path.isabs(name) or ":" in name  # A path on the machine that wrote the file.
    if is_from_elsewhere and not os.path.isfile(path):
        path = os.path.join(folder, os.path.basename(name))
    size = (
        (whole_number(entry["width"]), whole_number(entry["height"]))
        if entry.get("width") and entry.get("height")
        else None
    )
    return AnnotatedImage(name, path, _key(entry["id"]), size)


def _annotation(name: str, class_id: int, entry: dict[str, Any]) -> Annotation:
    if len(entry["bbox"]) != 4:
        raise ValueError(f"its bbox {entry['bbox']!r} is not four numbers")
    left, top, width, height = map(float, entry["bbox"])
    return Annotation(
        name,
        class_id,
        (left, top, left + width, top + height),
        area=float(entry.get("area") or 0),
        is_crowd=bool(whole_number(entry.get("iscrowd") or 0)),
        mask=functools.partial(_mask, entry["segmentation"]) if entry.get("segmentation") else None,
    )


def _mask(segmentation: Any, height: int, width: int) -> np.ndarray:
    try:
        if isinstance(segmentation, dict):
            if list(map(whole_number, segmentation["size"])) != [height, width]:
                raise ValueError(f"its size is {segmentation['size']}, and the image's is {[height, width]}")
            runs = {"size": [height, width], "counts": segmentation["counts"]}
            if isinstance(runs["counts"], list):
                runs = rle.frPyObjects(
                    runs | {"counts": list(map(whole_number, runs["counts"]))}, height, width
                )
            return np.ascontiguousarray(rle.decode(runs))
        nested = segmentation if isinstance(segmentation[0], list) else [segmentation]
        # pycocotools would take four numbers for a box.
        polygons = [list(map(float, polygon)) for polygon in nested if len(polygon) >= 6]
        if not polygons:
            raise ValueError("it has no polygon of three points")
        if not all(abs(value) < 10 * max(height, width) for polygon in polygons for value in polygon):
            raise ValueError("its polygon has a point that is NaN or far outside")  # pycocotools would crash.
        return np.ascontiguousarray(rle.decode(rle.merge(rle.frPyObjects(polygons, height, width))))
    except (KeyError, TypeError) as error:
        raise ValueError(_cause(error)) from None
