"""Where a YOLO dataset keeps a split's images and label files, and what its classes are called."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import yaml

from official_inputs import limits
from official_inputs.errors import counted
from official_inputs.files import anywhere
from official_inputs.files.access import is_folder
from official_inputs.files.documents import read_yaml, without_repeats
from official_inputs.files.listing import entries, files_below, looks_like_image
from official_inputs.files.split_names import ALL, is_split, split_of
from official_inputs.files.text import first_lines, text_lines
from official_inputs.formats.image_files import ImageFiles, loose
from official_inputs.formats.shapes import whole_number
from official_inputs.formats.splits import chosen_splits, refuse_other_split
from official_inputs.info.class_lists import class_name, names_in_file
from official_inputs.problems import Problem, Refusal, Report, Unusable, option

NAME_LISTS = ("_darknet.labels", "classes.txt", "*.names")
_DESCRIPTIONS = ("data.yaml", "dataset.yaml", "*.yaml", "*.yml", "*.data")
_SPLIT_KEY = r"train|(mini)?val|test"
_PATH_OF_SPLIT = re.compile(rf"\W*({_SPLIT_KEY})\w*\W*[:=](?!\s*(true|false)\b)", re.IGNORECASE)
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_IMAGE_FOLDERS = ("images", "jpegimages")
_NO_LABELS = re.compile(r"(classes|labels|readme.*|license.*|train|val|valid|test)\.txt", re.IGNORECASE)
_ENTRIES_TRIED = 20


class Layout(NamedTuple):
    root: str
    sources: list[str]  # Folders of images, and files that list images.
    names: dict[int, str]  # By YOLO's class number.
    files: list[str]  # Those that say so. The last gives the names, if there are any.
    keypoint_values: int = 0  # How many numbers follow each box.


def description_at(path: str) -> str | None:
    """Returns the YAML or `.data` file that `path` is or holds."""
    if anywhere.isdir(path):
        return only_file(path, _DESCRIPTIONS, "input", _describes)
    return None if path.lower().endswith(".txt") else path


def _describes(path: str) -> bool:
    """Whether a file is about the dataset, unlike a model's or a training's settings."""
    return os.path.basename(path) in _DESCRIPTIONS or any(map(_PATH_OF_SPLIT.match, first_lines(path)))


def only_file(
    folder: str, patterns: Iterable[str], name: str, fits: Callable[[str], bool] = anywhere.isfile
) -> str | None:
    """Returns the file of the first pattern that has one. Among several, the option `name` has to choose."""
    for pattern in patterns:
        if found := sorted(filter(fits, anywhere.glob(folder, pattern))):
            if found[1:]:
                way_out = f"Give the right one as {option(name)}."
                raise Refusal("", f"There are both {found[0]} and {found[1]}", way_out)
            return found[0]
    return None


def split_names(path: str) -> list[str]:
    """Returns the names of the splits that have images of their own."""
    if not (description := description_at(path)):
        return list(_split_folders(path)[1]) if anywhere.isdir(path) else []
    document, found = _description(description), []
    for key in filter(re.compile(_SPLIT_KEY).match, document):
        sources = _sources(description, document, key, Report(quiet=True), must_exist=False)
        if sources and not _is_trained_on(description, document, key, sources):
            found.append(key)
    return found


def read_layout(path: str, split: str | None, classes: str | None, report: Report) -> Layout:
    """`path` is a YAML file, Darknet's `.data` file, a list of images or a folder."""
    if description := description_at(path):
        if description != path:
            report.note(f"Reading {description}")
        layout = _of_description(description, split, report, wants_names=not classes)
    elif anywhere.isdir(path):
        place, folders = _split_folders(path)
        if not folders:
            refuse_other_split(path, split)
        chosen = [folders[name] for name in chosen_splits(place, folders, split)] if folders else [place]
        layout = Layout(path, chosen, {}, [path])
    else:
        refuse_other_split(path, split)
        layout = Layout(os.path.dirname(path) or ".", [path], {}, [])
    if not classes and not layout.names:
        places = *filter(anywhere.isdir, layout.sources), layout.root
        lists = (only_file(place, (*NAME_LISTS, "labels/classes.txt"), "classes") for place in places)
        if classes := next(filter(None, lists), None):
            report.note(f"The classes' names are from {classes}")
    if classes:
        return layout._replace(names=read_names(classes, report), files=[*layout.files, classes])
    return layout


def _split_folders(folder: str) -> tuple[str, dict[str, str]]:
    """Returns the folder that has the images, and in it the folder or the list of each split."""
    inner = {entry.name.lower(): entry.path for entry in entries(folder) if entry.is_dir()}
    images = inner.get("images") or inner.get("jpegimages") or folder
    for place in dict.fromkeys([folder, images]):
        found = {
            entry.name.removesuffix(".txt"): entry.path
            for entry in sorted(entries(place), key=lambda entry: entry.is_dir())
            if (entry.is_dir() or entry.name.endswith(".txt"))
            and is_split(entry.name.removesuffix(".txt"))
            and (entry.is_dir() or any(looks_like_image(line.strip()) for line in text_lines(entry.path)))
        }
        if found:
            return place, found
    return images, {}


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that the classes `no` and `007` keep their names."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        try:
            return without_repeats(self.construct_pairs(node, deep))
        except (ValueError, TypeError) as error:
            raise yaml.YAMLError(str(error).rstrip(".")) from None


def _description(path: str) -> dict[str, Any]:
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in text_lines(path) if not line.lstrip().startswith(("#", ";")))
        document = {key.strip(): value.strip() for key, _, value in pairs}
        document["nc"] = document.get("classes", "")
    elif not isinstance(document := read_yaml(path, _TextLoader), dict):
        return {}
    return {key: value for key, value in document.items() if value and value not in _NULLS}


def _of_description(path: str, split: str | None, report: Report, *, wants_names: bool) -> Layout:
    document = _description(path)
    if not (keys := [key for key in document if key == split or re.match(_SPLIT_KEY, key)]):
        way_out = f"Add a line such as `train: images/train`, or give their folder as {option('input')}."
        raise Refusal(path, "it names no split's images", way_out)
    keys = chosen_splits(path, keys, split)
    sources = [source for key in keys for source in _sources(path, document, key, report)]
    if split != ALL and _is_trained_on(path, document, keys[0], sources):
        raise Refusal(
            path,
            f"`{keys[0]}` has the images of `train`, so scores on it would be too good",
            f"Give it images of its own, or take {option('split', 'train')} and hold some of those out.",
        )
    names, origin = _names_in(path, document, report) if wants_names else ({}, path)
    try:
        if not isinstance(shape := document.get("kpt_shape", [0, 0]), list) or len(shape) != 2:
            raise Unusable(f"{shape!s:.60} is not two numbers, like [17, 3]")
        keypoint_values = whole_number(shape[0]) * whole_number(shape[1])
    except Unusable as problem:
        raise Refusal(path, f"in `kpt_shape`, {problem.args[0]}", "Correct it.") from None
    here = os.path.dirname(path) or "."
    root = anywhere.normpath(os.path.join(here, document.get("path", "")))
    return Layout(root if anywhere.isdir(root) else here, sources, names, [path, origin], keypoint_values)


def _sources(
    path: str, document: dict[str, Any], key: str, report: Report, *, must_exist: bool = True
) -> list[str]:
    top = document.get("path", "")
    written = document[key] if isinstance(document[key], list) else [document[key]]
    if not all(isinstance(each, str) and each for each in [*written, top or "."]):
        cause = f"`path` has to be a path, and `{key}` a path or a list of them"
        raise Refusal(path, cause, "Correct it.")
    places = [_located(path, key, top, each, report) for each in written]
    if must_exist and (missing := [place for place in places if not anywhere.exists(place)]):
        raise Refusal(path, f"`{key}` is at {missing[0]}, which doesn't exist", "Correct the path.")
    return list(filter(anywhere.exists, places))


def _is_trained_on(path: str, document: dict[str, Any], key: str, sources: list[str]) -> bool:
    """Whether another split has a folder of `train`, one in or around it, or a list with mostly its lines."""
    if "train" not in document or split_of(key) == "train":
        return False
    trained = _sources(path, document, "train", Report(quiet=True), must_exist=False)
    own, theirs = ([anywhere.realpath(place) for place in places] for places in (sources, trained))
    for pair in itertools.product(own, theirs):
        if anywhere.isdir(pair[0]) == anywhere.isdir(pair[1]) and anywhere.commonpath(pair) in pair:
            return True
    if not (lines := _lines_in(own)):
        return False
    return 2 * len(lines & _lines_in(theirs)) > len(lines)


def _lines_in(sources: list[str]) -> set[str]:
    lists = filter(anywhere.isfile, sources)
    return {os.path.join(os.path.dirname(path), name) for path in lists for name in _names_listed(path)}


def _located(description: str, key: str, top: str, entry: str, report: Report) -> str:
    """Returns the file or folder that `entry` means, which is often written as another machine saw it."""
    here = os.path.dirname(description) or "."
    top, entry = (os.path.expanduser(each.replace("\\", "/")) for each in (top, entry))
    written = anywhere.normpath(os.path.join(top, entry))
    exact = anywhere.normpath(os.path.join(here, written))
    # Roboflow writes ../train/images for what lies beside the file.
    beside = anywhere.normpath(os.path.join(here, top, entry.removeprefix("../")))
    if anywhere.exists(exact):
        if anywhere.exists(beside) and not anywhere.samefile(exact, beside):
            raise Refusal(description, f"`{key}` may be {exact} or {beside}", "Write its whole path.")
        return exact
    parts = [part for part in written.split("/") if part.strip(".")]
    # Without its split's name, the end of a path could be any split's.
    last = max((n for n, part in enumerate(parts) if is_split(part)), default=len(parts) - 1)
    places = [beside, *(os.path.join(here, *parts[start:]) for start in range(last + 1))]
    places += [os.path.join(here, up, written) for up in ("..", "datasets", "../datasets")] + [written]
    place = next(filter(anywhere.exists, map(anywhere.normpath, places)), None)
    if place not in (None, beside):
        report.note(f"Found {written} at {place}")
    return place or exact


def _names_in(path: str, document: dict[str, Any], report: Report) -> tuple[dict[int, str], str]:
    """Returns the names by number, and the file that has them."""
    given, origin = document.get("names"), path
    try:
        count = whole_number(document.get("nc", 0))
        limits.CLASSES.check(count, path, "Correct `nc`.")
        if given is None:
            return {number: str(number) for number in range(count)}, path
        if isinstance(given, str):
            is_path = path.lower().endswith(".data") or re.search(r"\.(names|txt|labels|ya?ml)$", given)
            if anywhere.isfile(place := _located(path, "names", "", given, report)):
                is_yaml = place.lower().endswith((".yaml", ".yml"))
                given, origin = _description(place).get("names", []) if is_yaml else _lines_of(place), place
            elif is_path:
                raise Refusal(path, f"`names` is at {place}, which doesn't exist", "Correct the path.")
            else:
                given = [given] if count == 1 else given.split(",")
        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        names = {whole_number(number): name for number, name in pairs}
    except Unusable as problem:
        raise Refusal(path, f"in `names` or `nc`, {problem.args[0]}", "Correct it.") from None
    for number, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise Refusal(path, f"the class {number} has no plain name", "Write one, in quotes.")
    if count and count != len(names):
        raise Refusal(
            path,
            f"it says that there are {count} classes, but there are {len(names)} names",
            "With a name too many or too few, those after it are wrong. Correct the one or the other.",
        )
    return {number: class_name(name) for number, name in names.items()}, origin


def read_names(path: str, report: Report) -> dict[int, str]:
    if path.lower().endswith((".yaml", ".yml")):
        return _names_in(path, _description(path), report)[0]
    return dict(enumerate(_lines_of(path)))


def _lines_of(path: str) -> list[str]:
    """Unlike a class list of ours, YOLO's may have a name twice."""
    names = names_in_file(path)
    if "" in names:
        place = f"{path}, line {names.index('') + 1}"
        raise Refusal(place, "it is blank, but each line is a class", "Name it or remove it.")
    return names


class Pairs(NamedTuple):
    base: str  # All images lie below it.
    labels: dict[str, str | None]  # Each image's path, with its label file's if it has one.
    folders: list[str]  # Those that were searched for label files.


def find_pairs(layout: Layout, label_folder: str | None, report: Report) -> Pairs:
    paths: list[str] = []
    for source in layout.sources:
        if anywhere.isdir(source):
            paths += filter(looks_like_image, files_below(source))
        else:
            paths += _listed(source, layout.root, report)
    if not (images := dict.fromkeys(map(anywhere.abspath, paths))):
        way_out = f"Give {option('input')} the dataset's data.yaml, or the folder of its images."
        if report.left_out:
            way_out += f" The first entry: {report.left_out[0].text(option)}"
        raise Refusal("", f"There is no image in {' or '.join(layout.sources)}", way_out)
    if repeats := len(paths) - len(images):
        report.note(f"{counted(repeats, 'image')} listed more than once will be converted once.")
    base = anywhere.commonpath(list({os.path.dirname(path) for path in images}))
    folders = _LabelFolders(base, label_folder)
    labels, unused = _paired(images, folders, report)
    # The labels of a list share their folder with other splits', and those in a given folder may.
    if all(map(anywhere.isdir, layout.sources)):
        for path in unused:
            (report.pass_over if label_folder else report.leave_out)(Problem(path, "no image has its name"))
    return Pairs(base, labels, list(folders.texts))


def _names_listed(path: str) -> list[str]:
    return [name for line in text_lines(path) if (name := line.strip().strip('"'))]


def _listed(path: str, root: str, report: Report) -> list[str]:
    names, here = _names_listed(path), os.path.dirname(path) or "."

    def found_from(folder: str) -> int:
        return sum(anywhere.isfile(os.path.join(folder, name)) for name in names[:_ENTRIES_TRIED])

    # Ultralytics' paths start at the list, and Darknet's at the program.
    start = max([here, root, os.path.join(here, os.pardir), os.curdir], key=found_from)
    files, paths = ImageFiles(start if found_from(start) else root), []
    for name, match in zip(names, files.settled(list(map(files.find, names)), report), strict=True):
        if isinstance(match, Unusable):
            report.leave_out(Problem(name, match.args[0]))
        else:
            paths.append(match.path)
    return paths


class _LabelFolders:
    """The folders in which the labels of a folder's images may be, and the text files in each."""

    def __init__(self, base: str, given: str | None) -> None:
        self._base, self._given = base, given
        self.of = functools.cache(self._of)
        self.texts: dict[str, set[str]] = {}

    def _of(self, folder: str) -> list[str]:
        if self._given:
            places = [anywhere.normpath(os.path.join(self._given, os.path.relpath(folder, self._base)))]
        else:
            places = [*_mirrors(folder), folder]
        places = list(filter(is_folder, places))
        for place in set(places) - self.texts.keys():
            self.texts[place] = {each.name for each in entries(place) if each.name.lower().endswith(".txt")}
        return places


def _mirrors(folder: str) -> list[str]:
    """Returns `folder` with `labels` in place of its last `images`."""
    parts = folder.split(os.sep)
    for last in reversed(range(len(parts))):
        if parts[last].lower() in _IMAGE_FOLDERS:
            return [os.sep.join([*parts[:last], name, *parts[last + 1 :]]) for name in ("labels", "Labels")]
    return []


def _paired(
    images: Collection[str], places: _LabelFolders, report: Report
) -> tuple[dict[str, str | None], list[str]]:
    """Returns each image's label file, and the label files that no image has."""
    labels: dict[str, str | None] = {}
    for path in images:
        folder, name = os.path.split(path)
        wanted = os.path.splitext(name)[0] + ".txt"
        found = (os.path.join(place, wanted) for place in places.of(folder) if wanted in places.texts[place])
        labels[path] = next(found, None)
    for label in filter(None, labels.values()):
        places.texts[os.path.dirname(label)].discard(os.path.basename(label))

    # Only a file that is no image's by its exact name may be one's by another spelling.
    free = collections.defaultdict(list)
    for place, names in places.texts.items():
        for name in sorted(names):
            free[place, loose(name[: -len(".txt")])].append(os.path.join(place, name))
    respelled = []
    if free:
        for path in [path for path, label in labels.items() if label is None]:
            folder, name = os.path.split(path)
            keys = [
                (place, loose(each))
                for place in places.of(folder)
                for each in (name, os.path.splitext(name)[0])
            ]
            if key := next((key for key in keys if len(free.get(key, ())) == 1), None):
                (labels[path],) = free.pop(key)
                respelled.append(labels[path])
    if respelled:
        count = counted(len(respelled), "label file")
        report.note(f"Found {count} under another spelling, such as {respelled[0]}")
    unused = [path for paths in free.values() for path in paths]
    return labels, sorted(path for path in unused if not _NO_LABELS.fullmatch(os.path.basename(path)))
