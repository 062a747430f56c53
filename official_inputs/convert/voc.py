"""Reads Pascal VOC's XML annotations."""

import collections
import os
import pathlib
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from lxml import etree

from official_inputs.convert import voc_sets
from official_inputs.convert.detection import (
    AnnotatedImage,
    AnnotatedSet,
    Annotation,
    turn_in,
    turned_corners,
)
from official_inputs.errors import DataError, StorageError
from official_inputs.files.access import read_bytes
from official_inputs.files.images import folders
from official_inputs.files.images.image_files import Found, ImageFiles
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.files.text import HEAD_BYTES, refuse_other_format
from official_inputs.info.class_lists import class_name
from official_inputs.terminal import quoted

Element = Any  # lxml gives its class no public name.

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class _File(NamedTuple):
    name: pathlib.PurePath  # Within the folder of the annotations.
    root: Element

    @property
    def id(self) -> str:
        return self.name.with_suffix("").as_posix()


def read_voc(
    annotations: str, folder: str, ids: Mapping[str, int] | None, image_set: str | None
) -> AnnotatedSet:
    """Lists the images in `folder` and their objects. `annotations` is a folder of XML files, or one file."""
    wanted = None if image_set is None else voc_sets.read_image_set(image_set, annotations, folder)
    left_out: list[str] = []
    documents = _documents(pathlib.Path(annotations), left_out, is_one_split=wanted is None)
    numbered = list(enumerate(documents, 1))
    if wanted is not None:
        chosen = _in_set(wanted, documents, left_out)
        numbered = [(number, each) for number, each in numbered if each.name in chosen]
    elif os.path.isdir(annotations):
        voc_sets.warn_of_sets(annotations, folder)

    files, images, has_objects = ImageFiles(folder), [], False
    claims = files.settled([_image_of(each, files) for _, each in numbered])
    # The files of all sets have a part in the classes' and the images' numbers, so that those agree.
    pairs = list(zip(numbered, claims, strict=True))
    strays = {each.name for (_, each), claim in pairs if each.name.parts[1:] and not isinstance(claim, Found)}
    ids = ids or _class_ids([each for each in documents if wanted or each.name not in strays])
    for (number, each), claim in pairs:
        name = os.path.relpath(claim.path, folder) if isinstance(claim, Found) else str(each.name)
        images.append(AnnotatedImage(name, claim, str(number), _size(each)))
        for place, element in enumerate(each.root.iterfind("{*}object"), 1):
            has_objects = True
            try:
                images[-1].annotations.append(_annotation(f"object {place}", element, ids))
            except ValueError as error:
                left_out.append(f"{each.name}: object {place}: {error}")
    names = {number: name for name, number in reversed(list(ids.items()))}
    return AnnotatedSet.in_pixels(images, names, left_out, has_annotations=has_objects)


def _class_ids(documents: list[_File]) -> dict[str, int]:
    found = {class_name(_text(each, "name")) for _, root in documents for each in root.iterfind("{*}object")}
    return {name: number for number, name in enumerate(sorted(found - {""}), 1)}


def _documents(given: pathlib.Path, left_out: list[str], *, is_one_split: bool) -> list[_File]:
    if given.is_file():
        return [_File(pathlib.PurePath(given.name), _parse(given))]
    paths = [pathlib.Path(path) for path in folders.files_below(str(given)) if path.lower().endswith(".xml")]
    names = sorted((path.relative_to(given) for path in paths), key=lambda name: (len(name.parts) > 1, name))
    if not names:
        raise DataError(f"--annotations={given} holds no .xml file. Give the folder that has them.")
    has_own, inner = len(names[0].parts) == 1, sorted({part for name in names for part in name.parts[:-1]})
    if is_one_split and not has_own and (splits := folders.splits_among(inner)):
        first = next(name for name in names if splits[0] in name.parts).parts
        raise DataError(
            f"The folders in {given} are splits ({', '.join(splits)}). Convert each by itself, as in "
            f"--annotations={quoted(str(given.joinpath(*first[: first.index(splits[0]) + 1])))}"
        )
    documents = []
    for name in names:
        try:
            if is_one_split and has_own and any(map(folders.is_split, name.parts[:-1])):
                raise DataError(f"{name}: its folder is named like a split. Convert that by itself.")
            documents.append(_File(name, _parse(given / name)))
        except DataError as error:
            # Further down, there may well be XML files of other kinds.
            if len(name.parts) == 1 or isinstance(error, StorageError):
                raise
            left_out.append(str(error))
    return documents


def _in_set(wanted: list[str], documents: list[_File], left_out: list[str]) -> set[pathlib.PurePath]:
    by_id, chosen = collections.defaultdict(list), set()
    for each in documents:
        for key in {each.id, "/" + each.name.stem}:
            by_id[unicodedata.normalize("NFC", key)].append(each.name)
    for image_id in (unicodedata.normalize("NFC", each) for each in wanted):
        namesakes = by_id.get("/" + image_id.rpartition("/")[2], [])  # Where only one side has folders.
        names = by_id.get(image_id) or [
            name for name in namesakes if "/" not in image_id or not name.parts[1:]
        ]
        if len(names) == 1:
            chosen.add(names[0])
        else:
            problem = f"it may be {names[0]} or {names[1]}" if names else "no XML file has that name"
            left_out.append(f"{image_id} of --image_set: {problem}")
    return chosen


def _image_of(file: _File, files: ImageFiles) -> Found | ValueError:
    """Files are often renamed in pairs after annotating, so the image of the file's own name comes first."""
    named = pathlib.PureWindowsPath(_text(file.root, "filename"))
    with_suffix, plain = (files.find(file.id + suffix) for suffix in (named.suffix, ""))
    own = [
        claim
        for claim, is_named in ((with_suffix, bool(named.suffix)), (plain, False))
        if isinstance(claim, Found) and (is_named or looks_like_image(claim.path))
    ]
    for claim in own:
        if claim.is_in_place:
            return claim._replace(is_as_written=True)
    spellings = [
        str(named) if named.parent.name else f"{_text(file.root, 'folder') or '.'}/{named.name}",
        str(file.name.parent / named.name),
    ]
    others = [claim for claim in map(files.find, spellings * bool(named.name)) if isinstance(claim, Found)]
    if others:
        other = max(others, key=lambda claim: min(claim.fit, 2))  # The first whose folder fits.
        if not own or (other.fit > own[0].fit and (named.stem != file.name.stem or other.fit > 1)):
            # Whatever the name in it says, a file that has the image's own name wins.
            return Found(f"<filename> {other.name.removeprefix('./')}", other.path, fit=0)
    if own:
        return own[0]
    return with_suffix if isinstance(with_suffix, ValueError) else ValueError("no image has its name")


def _parse(path: pathlib.Path) -> Element:
    refuse_other_format(str(path), (stored := read_bytes(str(path)))[:HEAD_BYTES])
    try:
        root = etree.fromstring(stored, etree.XMLParser(remove_comments=True, remove_pis=True))
    except etree.XMLSyntaxError as error:
        if "ENCODING" in error.error_log.last_error.type_name:
            raise DataError(
                f"{path} is not in the encoding that its first line names, or in UTF-8 if that names none "
                f"({error.msg}). Save it as UTF-8."
            ) from None
        raise DataError(
            f"{path} is not XML: {error.msg}. Correct that place, or export the file again."
        ) from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise DataError(f"{path} is not in VOC's format: it begins with <{root.tag}>, not <annotation>.")
    return root


def _text(element: Element, *tags: str) -> str:
    return (element.findtext("/".join("{*}" + tag for tag in tags)) or "").strip()


def _number(element: Element, *tags: str) -> float:
    try:
        return float(_text(element, *tags))
    except ValueError:
        raise ValueError(f"its <{tags[-1]}> is {_text(element, *tags)!r}, which is no number") from None


def _size(file: _File) -> tuple[int, int] | None:
    try:
        width, height = (
            round(_number(file.root, "size", tag)) if _text(file.root, "size", tag) else 0
            for tag in ("width", "height")
        )
    except (ValueError, OverflowError) as error:
        raise DataError(f"{file.name}: {error}. Correct it.") from None
    return (width, height) if width and height else None  # Some tools write 0.


def _annotation(name: str, element: Element, ids: Mapping[str, int]) -> Annotation:
    label, difficult = class_name(_text(element, "name")), _text(element, "difficult")
    if label not in ids:
        raise ValueError(f"its class {label!r} is not in the label map" if label else "it has no <name>")
    if difficult.lower() not in _FLAGS:
        raise ValueError(f"its <difficult> is {difficult!r}, and not 0 or 1")
    box, note = tuple(_number(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax")), ""
    for attribute in element.iterfind("{*}attributes/{*}attribute"):  # As CVAT writes them.
        if _text(attribute, "name") == "rotation" and (degrees := turn_in(_text(attribute, "value"))):
            corners = turned_corners(box, degrees)
            box, note = (*corners.min(0), *corners.max(0)), Annotation.TURNED
    return Annotation(name, ids[label], box, difficult=_FLAGS[difficult.lower()], note=note)
