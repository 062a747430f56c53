"""Reads Pascal VOC's XML annotations."""

import os
import pathlib
from xml.etree import ElementTree

from official_inputs.convert.class_lists import class_name
from official_inputs.convert.detection import AnnotatedImage, AnnotatedSet, Annotation
from official_inputs.errors import DataError
from official_inputs.parsers.vision.label_maps import read_label_map

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(annotations: str, folder: str, label_map: str | None) -> AnnotatedSet:
    """Lists the images in `folder` and their objects. `annotations` is a folder of XML files, or one file."""
    given = pathlib.Path(annotations)
    paths = (
        [given] if given.is_file() else sorted(p for p in given.glob("[!.]*") if p.suffix.lower() == ".xml")
    )
    if not paths:
        raise DataError(f"--annotations={annotations} holds no .xml file. Give the folder that has them.")
    roots = [_parse(path) for path in paths]
    found = {class_name(_text(each, "name")) for root in roots for each in root.iterfind("{*}object")} - {""}
    ids = read_label_map(label_map) if label_map else {name: n for n, name in enumerate(sorted(found), 1)}
    ids = {class_name(name): number for name, number in ids.items()}
    by_stem = {
        p.stem: p for p in sorted(pathlib.Path(folder).iterdir()) if p.suffix.lower() in _IMAGE_SUFFIXES
    }

    images, left_out = [], []
    for number, (path, root) in enumerate(zip(paths, roots, strict=True), 1):
        # Files are often renamed in pairs after annotating, which leaves <filename> pointing at another.
        named = pathlib.PureWindowsPath(_text(root, "filename")).name
        has_own = pathlib.PurePath(named).stem == path.stem and os.path.isfile(os.path.join(folder, named))
        name = by_stem[path.stem].name if path.stem in by_stem and not has_own else named or path.stem
        image = AnnotatedImage(name, os.path.join(folder, name), str(number), _size(path, root))
        for place, element in enumerate(root.iterfind("{*}object"), 1):
            try:
                image.annotations.append(_annotation(f"object {place}", element, ids))
            except ValueError as error:
                left_out.append(f"{path.name}: object {place}: {error}")
        images.append(image)
    return AnnotatedSet(images, {number: name for name, number in reversed(ids.items())}, left_out)


def _parse(path: pathlib.Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not XML: {error}. Correct that place, or export the file again."
        ) from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise DataError(f"{path} is not in VOC's format: it begins with <{root.tag}>, not <annotation>.")
    return root


def _text(element: ElementTree.Element, *tags: str) -> str:
    return (element.findtext("/".join("{*}" + tag for tag in tags)) or "").strip()


def _number(element: ElementTree.Element, *tags: str) -> float:
    try:
        return float(_text(element, *tags))
    except ValueError:
        raise ValueError(f"its <{tags[-1]}> is {_text(element, *tags)!r}, which is no number") from None


def _size(path: pathlib.Path, root: ElementTree.Element) -> tuple[int, int] | None:
    try:
        width, height = (
            round(_number(root, "size", tag)) if _text(root, "size", tag) else 0
            for tag in ("width", "height")
        )
    except ValueError as error:
        raise DataError(f"{path}: {error}. Correct it.") from None
    return (width, height) if width and height else None  # Some tools write 0.


def _annotation(name: str, element: ElementTree.Element, ids: dict[str, int]) -> Annotation:
    label, difficult = class_name(_text(element, "name")), _text(element, "difficult")
    if label not in ids:
        raise ValueError(f"its class {label!r} is not in the label map" if label else "it has no <name>")
    if difficult.lower() not in _FLAGS:
        raise ValueError(f"its <difficult> is {difficult!r}, and not 0 or 1")
    box = tuple(_number(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    return Annotation(name, ids[label], box, difficult=_FLAGS[difficult.lower()])
