"""Images with Pascal VOC annotations.

Usage: official-inputs convert voc FOLDER --output=PREFIX [--split=train]

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
"""

import collections
import dataclasses
import itertools
import os
import pathlib
import re
import unicodedata
from typing import Any, NamedTuple

from official_inputs.files import anywhere
from official_inputs.files.access import read_bytes
from official_inputs.files.listing import entries, files_below, looks_like_image, sample_below
from official_inputs.files.split_names import ALL, holds_annotations, is_split, split_of, splits_among
from official_inputs.files.text import HEAD_BYTES, first_lines, refuse_other_format
from official_inputs.formats import objects, shapes
from official_inputs.formats import splits as choosing
from official_inputs.formats.image_files import Found, ImageFiles
from official_inputs.formats.objects import AnnotatedImage, Annotation, ObjectPlan
from official_inputs.formats.options import described
from official_inputs.info.class_lists import class_name
from official_inputs.problems import Problem, Refusal, Report, Unusable

ALSO_READS = ("images", "segmentation", "yolo", "coco", "csv", "text")
read = objects.read

Element = Any  # lxml gives its class no public name.

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img", "pngimages", "photos")
_FILES_TRIED = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(objects.PixelBoxOptions):
    image_set: str | None = described(
        None,
        "In place of --split: a set of ImageSets/Main, or a file that lists the images to take.",
        path=True,
        of_split=True,
    )


class XmlFile(NamedTuple):
    name: pathlib.PurePath  # Within the folder of the annotations.
    root: Element

    @property
    def id(self) -> str:
        return self.name.with_suffix("").as_posix()


class _OtherXml(Refusal):
    """A sound XML file that holds no annotation."""


def recognises(path: str) -> bool:
    files = filter(_is_xml, sample_below(path) if anywhere.isdir(path) else filter(anywhere.isfile, [path]))
    heads = ("".join(first_lines(each, "latin-1")) for each in itertools.islice(files, _FILES_TRIED))
    return any(re.search(r"<(\w+:)?annotation[\s>]", head.replace("\0", "")) for head in heads)


def splits(path: str) -> list[str]:
    if not anywhere.isdir(path) or not recognises(path):
        return []
    annotations = _annotations_in(path)
    sets = _image_sets(annotations, _images_near(annotations))
    return choosing.split_words(choosing.whole_sets(sets) or _split_folders(_xml_names(annotations)))


def _is_xml(path: str) -> bool:
    return path.lower().endswith(".xml")


def _annotations_in(folder: str) -> str:
    """Returns the one folder in a dataset that has all its XML files, such as VOC2012/Annotations."""
    found = entries(folder) if anywhere.isdir(folder) else []
    if any(_is_xml(entry.name) for entry in found):
        return folder
    holders = [entry for entry in found if entry.is_dir() and any(map(_is_xml, sample_below(entry.path)))]
    holders = [entry for entry in holders if holds_annotations(entry.name)] or holders
    if len(holders) == 1 and not is_split(holders[0].name):
        return holders[0].path if holds_annotations(holders[0].name) else _annotations_in(holders[0].path)
    return folder


def _images_near(annotations: str) -> str:
    """Returns the annotations' own folder if it has images, or else its counterpart among the images."""
    folder = annotations if anywhere.isdir(annotations) else os.path.dirname(annotations) or "."
    if any(map(looks_like_image, sample_below(folder))):
        return folder
    name = os.path.basename(anywhere.abspath(folder))
    for up in ([os.pardir], [os.pardir] * 2)[: 1 + bool(split_of(name))]:
        above = anywhere.normpath(os.path.join(folder, *up))
        beside = {entry.name.lower(): entry.path for entry in entries(above) if entry.is_dir()}
        if images := next((beside[each] for each in _IMAGE_FOLDERS if each in beside), None):
            return _inner(images, name)
    return anywhere.normpath(os.path.join(folder, os.pardir)) if holds_annotations(name) else folder


def _inner(folder: str, name: str) -> str:
    return path if anywhere.isdir(path := os.path.join(folder, name)) else folder


def _image_sets(annotations: str, images: str) -> dict[str, str]:
    """Returns the lists that divide these annotations. One file, or a split's own folder, has none."""
    is_whole = anywhere.isdir(annotations) and not is_split(os.path.basename(anywhere.abspath(annotations)))
    return choosing.image_sets(annotations, images) if is_whole else {}


def _xml_names(folder: str) -> list[pathlib.PurePath]:
    start = len(os.path.join(folder, ""))
    names = [pathlib.PurePath(path[start:]) for path in files_below(folder) if _is_xml(path)]
    if not names:
        raise Refusal(folder, "it holds no .xml file", "Give the folder that has them.")
    return sorted(names, key=lambda name: (len(name.parts) > 1, name))


def _split_folders(names: list[pathlib.PurePath]) -> list[str]:
    """Returns the folders' names that stand for splits, if all XML files are in folders."""
    if not names[0].parts[1:]:
        return []
    inner = sorted({part for name in names for part in name.parts[:-1]})
    return splits_among(inner) or [name for name in inner if is_split(name) and not inner[1:]]


def plan(options: Options, report: Report) -> ObjectPlan:
    objects.require_folder("images", options.images)
    annotations = options.annotations or _annotations_in(options.path)
    images = options.images or _images_near(annotations)
    sets = choosing.image_sets(annotations, images) if options.image_set else _image_sets(annotations, images)
    listed = choosing.chosen_set(sets, options.image_set, options.split)
    if anywhere.isdir(annotations):
        folder, names = annotations, _xml_names(annotations)
    else:
        folder, names = os.path.dirname(annotations), [pathlib.PurePath(os.path.basename(annotations))]
    if not listed and options.split != ALL:
        if inner := _split_folders(names):
            (split,) = choosing.chosen_splits(annotations, inner, options.split)
            names = [name for name in names if split in name.parts[:-1]]
            if options.split and all(name.parts[0] == split for name in names):
                own = _annotations_in(os.path.join(annotations, split))
                given = options.images and _inner(options.images, split)
                return plan(dataclasses.replace(options, annotations=own, images=given), report)
        else:
            choosing.refuse_other_split(annotations, options.split)
            names = _without_other_splits(names, report)
    documents = _documents(folder, names, report)
    chosen = _in_set(listed, documents, report) if listed else None
    found, class_names = _images(documents, chosen, images, report)
    paths = [os.path.join(folder, name) for name in names]
    files = [options.path, images, *filter(None, [listed, *map(os.path.dirname, paths)]), *paths]
    options = dataclasses.replace(options, annotations=annotations, images=images)
    return objects.pixel_plan(options, found, class_names, files, report)


def _without_other_splits(names: list[pathlib.PurePath], report: Report) -> list[pathlib.PurePath]:
    """Passes over a folder such as `val` that lies among the XML files."""
    others = {name for name in names if not names[0].parts[1:] and any(map(is_split, name.parts[:-1]))}
    for name in sorted(others):
        report.pass_over(Problem(str(name), "its folder is named like a split", "Convert that by itself."))
    return [name for name in names if name not in others]


def _documents(folder: str, names: list[pathlib.PurePath], report: Report) -> list[XmlFile]:
    documents = []
    for name in names:
        try:
            documents.append(XmlFile(name, _parse(os.path.join(folder, name))))
        except Refusal as refusal:
            if not name.parts[1:]:
                raise
            # Further down, there may well be XML files of other kinds.
            (report.pass_over if isinstance(refusal, _OtherXml) else report.leave_out)(refusal.problem)
    return documents


def _in_set(listed: str, documents: list[XmlFile], report: Report) -> set[pathlib.PurePath]:
    by_id, chosen = collections.defaultdict(list), set()
    for each in documents:
        for key in {each.id, "/" + each.name.stem}:
            by_id[unicodedata.normalize("NFC", key)].append(each.name)
    for image_id in (unicodedata.normalize("NFC", each) for each in choosing.read_image_set(listed)):
        namesakes = by_id.get("/" + image_id.rpartition("/")[2], [])  # Where only one side has folders.
        names = by_id.get(image_id) or [
            name for name in namesakes if "/" not in image_id or not name.parts[1:]
        ]
        if len(names) == 1:
            chosen.add(names[0])
        else:
            cause = f"it may be {names[0]} or {names[1]}" if names else "no XML file has that name"
            report.leave_out(Problem(f"{image_id} of {listed}", cause))
    return chosen


def _images(
    documents: list[XmlFile], chosen: set[pathlib.PurePath] | None, folder: str, report: Report
) -> tuple[list[AnnotatedImage], dict[int, str]]:
    """Returns the images of the `chosen` files or of all, and the classes' names by number."""
    # The files of all sets have a part in the classes' and the images' numbers, so that those agree.
    numbered = [(n, each) for n, each in enumerate(documents, 1) if chosen is None or each.name in chosen]
    files, notes, images = ImageFiles(folder), collections.Counter[str](), []
    matches = files.settled([_image_of(each, files) for _, each in numbered], report)
    if chosen is None:  # A file in a subfolder that has no image, as a backup has none, adds no class.
        pairs = zip(documents, matches, strict=True)
        documents = [each for each, match in pairs if isinstance(match, Found) or not each.name.parts[1:]]
    names = {class_name(_text(each, "name")) for _, root in documents for each in root.iterfind("{*}object")}
    categories = {name: number for number, name in enumerate(sorted(names - {""}), 1)}
    for (number, file), match in zip(numbered, matches, strict=True):
        if isinstance(match, Unusable):
            report.leave_out(match.at(str(file.name)))
            continue
        image = AnnotatedImage(os.path.relpath(match.path, folder), match.path, str(number), _size(file), [])
        images.append(image)
        for place, element in enumerate(file.root.iterfind("{*}object"), 1):
            try:
                image.annotations.append(_annotation(f"object {place}", element, categories, notes))
            except Unusable as problem:
                report.leave_out(problem.at(f"{file.name}: object {place}"), "object")
    objects.note_counts(notes, report)
    return images, {number: name for name, number in categories.items()}


def _image_of(file: XmlFile, files: ImageFiles) -> Found | Unusable:
    """Files are often renamed in pairs after annotating, so the image of the file's own name comes first."""
    named = pathlib.PureWindowsPath(_text(file.root, "filename"))
    with_suffix, own = files.find(file.id + named.suffix), []
    if named.suffix and isinstance(with_suffix, Found):
        own.append(with_suffix)
    if not own or not own[0].is_in_place:
        plain = files.find(file.id)
        if isinstance(plain, Found) and looks_like_image(plain.path):
            own.append(plain)
    for match in own:
        if match.is_in_place:
            return match._replace(is_as_written=True)
    spellings = [
        str(named) if named.parent.name else f"{_text(file.root, 'folder') or '.'}/{named.name}",
        str(file.name.parent / named.name),
    ]
    others = [match for match in map(files.find, spellings if named.name else []) if isinstance(match, Found)]
    if others:
        other = max(others, key=lambda match: min(match.fit, 2))  # The first whose folder fits.
        if not own or (other.fit > own[0].fit and (named.stem != file.name.stem or other.fit > 1)):
            # Whatever the name in it says, a file that has the image's own name wins.
            return Found(f"<filename> {other.name.removeprefix('./')}", other.path, fit=0)
    if own:
        return own[0]
    return with_suffix if isinstance(with_suffix, Unusable) else Unusable("no image has its name")


def _parse(path: str) -> Element:
    from lxml import etree

    refuse_other_format(path, (stored := read_bytes(path))[:HEAD_BYTES])
    try:
        root = etree.fromstring(stored, etree.XMLParser(remove_comments=True, remove_pis=True))
    except etree.XMLSyntaxError as error:
        if "ENCODING" in error.error_log.last_error.type_name:
            cause = "it is not in the encoding that its first line names, or in UTF-8 if that names none"
            raise Refusal(path, f"{cause} ({error.msg})", "Save it as UTF-8.") from None
        way_out = "Correct that place, or export the file again."
        raise Refusal(path, f"it is not XML: {error.msg}", way_out) from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise _OtherXml(path, f"it is not in VOC's format: it begins with <{root.tag}>, not <annotation>")
    return root


def _text(element: Element, *tags: str) -> str:
    return (element.findtext("{*}" + "/{*}".join(tags)) or "").strip()


def _number(element: Element, *tags: str) -> float:
    try:
        return float(_text(element, *tags))
    except ValueError:
        raise Unusable(f"its <{tags[-1]}> is {_text(element, *tags)!r}, which is no number") from None


def _size(file: XmlFile) -> tuple[int, int] | None:
    root, tags = file.root, ("width", "height")
    try:
        return objects.size_of(
            *(_number(root, "size", tag) if _text(root, "size", tag) else 0 for tag in tags)
        )
    except Unusable as problem:
        raise Refusal(str(file.name), problem.args[0], "Correct it.") from None


def _annotation(
    name: str, element: Element, categories: dict[str, int], notes: collections.Counter[str]
) -> Annotation:
    label, difficult = class_name(_text(element, "name")), _text(element, "difficult")
    if not label:
        raise Unusable("it has no <name>")
    if difficult.lower() not in _FLAGS:
        raise Unusable(f"its <difficult> is {difficult!r}, and not 0 or 1")
    box = tuple(_number(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    for each in element.iterfind("{*}attributes/{*}attribute"):  # As CVAT writes them.
        if _text(each, "name") == "rotation" and (degrees := shapes.degrees_in(_text(each, "value"))):
            corners = shapes.turned_corners(box, degrees)
            box = (*corners.min(0), *corners.max(0))
            notes[shapes.TURNED] += 1
    return Annotation(name, str(categories[label]), box, difficult=_FLAGS[difficult.lower()])
