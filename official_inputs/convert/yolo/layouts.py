"""Where a YOLO dataset keeps a split's images, and what its classes are called."""

import glob
import logging
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import yaml

from official_inputs.convert.json_values import whole_number
from official_inputs.errors import DataError, suggestion, warn
from official_inputs.files.documents import without_repeats
from official_inputs.files.images import folders
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.files.text import text_lines
from official_inputs.info.class_lists import class_name
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

_DESCRIPTIONS = ("data.yaml", "dataset.yaml", "*.yaml", "*.yml", "*.data")
_NAME_LISTS = ("_darknet.labels", "classes.txt", "*.names", "labels/classes.txt")
_SPLIT_KEY = r"train|(mini)?val|test"
_PATH_OF_SPLIT = re.compile(rf"\W*({_SPLIT_KEY})\w*\W*[:=](?!\s*(true|false)\b)", re.IGNORECASE)
_NULLS = ("", "~", "null", "Null", "NULL", "None")


class Layout(NamedTuple):
    """`sources` are folders of images, and files that list images. `names` is by YOLO's class number."""

    root: str
    sources: list[str]
    names: dict[int, str]
    keypoint_values: int = 0  # How many numbers follow each box.


def read_layout(given: str, split: str | None, classes: str | None) -> Layout:
    """`given` is a YAML file, Darknet's `.data` file, a list of images or a folder."""
    if os.path.isdir(given) and (described := _only_file(given, _DESCRIPTIONS, "--input", _describes)):
        _LOG.info("Reading %s", given := described)
    if os.path.isdir(given):
        layout = _of_folder(given, split)
    elif given.lower().endswith(".txt"):
        _refuse_other_split(given, split, "is one list of images")
        layout = Layout(os.path.dirname(given) or ".", [given], {})
    else:
        layout = _of_description(given, split, wants_names=not classes)
    if classes or layout.names:
        return layout._replace(names=_read_names(classes)) if classes else layout
    for place in (*filter(os.path.isdir, layout.sources), layout.root):
        if path := _only_file(place, _NAME_LISTS, "--classes"):
            _LOG.info("The classes' names are from %s", path)
            return layout._replace(names=_read_names(path))
    return layout


def _describes(path: str) -> bool:
    """Whether a file is about the dataset, unlike a model's or a training's settings."""
    return os.path.basename(path) in _DESCRIPTIONS or any(map(_PATH_OF_SPLIT.match, text_lines(path)))


def _only_file(
    folder: str, patterns: tuple[str, ...], flag: str, fits: Callable[[str], bool] = os.path.isfile
) -> str | None:
    for pattern in patterns:
        if found := sorted(filter(fits, glob.glob(os.path.join(glob.escape(folder), pattern)))):
            if found[1:]:
                raise DataError(f"There are both {found[0]} and {found[1]}. Give the right one as {flag}.")
            return found[0]
    return None


def _chosen(origin: str, splits: list[str], split: str | None) -> str:
    """The one of `splits` that `--split` means. "val", "valid" and "validation" are the same."""
    if split is None and len(splits) == 1:
        return splits[0]
    if split is None:
        raise DataError(
            f"{origin} has the splits {', '.join(splits)}. Choose one, as in "
            f"--split={quoted('train' if 'train' in splits else splits[0])}"
        )
    usual = folders.split_of(split) if split.isalpha() else None
    alike = [name for name in splits if usual and folders.split_of(name) == usual]
    if split not in splits and len(alike) != 1:
        raise DataError(f"{origin} has no split {split!r}. {suggestion(split, splits)}")
    return split if split in splits else alike[0]


def _of_folder(folder: str, split: str | None) -> Layout:
    found = {entry.name.lower(): entry.path for entry in folders.entries(folder) if entry.is_dir()}
    images = found.get("images") or found.get("jpegimages") or folder
    for place in (folder, images):
        splits = {
            entry.name.removesuffix(".txt"): entry.path
            for entry in sorted(folders.entries(place), key=os.DirEntry.is_dir)
            if (entry.is_dir() or (entry.name.endswith(".txt") and _lists_images(entry.path)))
            and folders.is_split(entry.name.removesuffix(".txt"))
        }
        if splits:
            return Layout(folder, [splits[_chosen(place, list(splits), split)]], {})
    _refuse_other_split(folder, split, "has no data.yaml and no folders for splits")
    return Layout(folder, [images], {})


def _refuse_other_split(path: str, split: str | None, reason: str) -> None:
    """For an input that is one set of images, `--split` may only repeat what its name says."""
    own = folders.split_of(os.path.basename(os.path.abspath(path)))
    if split is not None and (own is None or own != folders.split_of(split)):
        raise DataError(f"{path} {reason}. For all of it, drop --split.")


def _lists_images(path: str) -> bool:
    is_named = folders.is_split(os.path.basename(path).removesuffix(".txt"))
    return is_named and any(looks_like_image(line.strip()) for line in text_lines(path))


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that the classes `no` and `007` keep their names."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        return without_repeats(self.construct_pairs(node, deep))


def _description(path: str) -> dict[str, Any]:
    lines = list(text_lines(path))
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in lines if not line.lstrip().startswith(("#", ";")))
        found = {key.strip(): value.strip() for key, _, value in pairs}
        return found | {"nc": found.get("classes", "")}
    try:
        document = yaml.load("".join(lines), _TextLoader)
    except (yaml.YAMLError, ValueError, TypeError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise DataError(f"{path} is not valid YAML: {cause}") from None
    return document if isinstance(document, dict) else {}


def _of_description(path: str, split: str | None, *, wants_names: bool) -> Layout:
    document = {key: value for key, value in _description(path).items() if value and value not in _NULLS}
    splits = [key for key in document if key == split or re.match(_SPLIT_KEY, key)]
    if not splits:
        raise DataError(
            f"{path} names no split's images. Add a line such as `train: images/train`, or give their folder "
            "as --input."
        )
    key, top = _chosen(path, splits, split), document.get("path", "")
    entries = document[key] if isinstance(document[key], list) else [document[key]]
    if not all(isinstance(each, str) and each for each in [*entries, top or "."]):
        raise DataError(f"{path}: `path` has to be a path, and `{key}` a path or a list of them. Correct it.")
    sources = [_located(path, key, top, entry) for entry in entries]
    if key != "train" and document[key] == document.get("train"):
        warn(f"In {path}, `{key}` has the images of `train`, so scores on it will be too good.")
    try:
        names = _names_in(path, document) if wants_names else {}
        keypoint_values = _keypoint_values(document.get("kpt_shape", [0, 0]))
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path}: in `names`, `nc` or `kpt_shape`, {error}. Correct it.") from None
    here = os.path.dirname(path) or "."
    root = os.path.normpath(os.path.join(here, top))
    return Layout(root if os.path.isdir(root) else here, sources, names, keypoint_values)


def _keypoint_values(shape: Any) -> int:
    if not isinstance(shape, list) or len(shape) != 2:
        raise ValueError(f"{shape} is not two numbers, like [17, 3]")
    return whole_number(shape[0]) * whole_number(shape[1])


def _located(description: str, key: str, top: str, entry: str) -> str:
    """The file or folder that `entry` means, which is often written as another machine saw it."""
    here = os.path.dirname(description) or "."
    top, entry = (os.path.expanduser(each.replace("\\", "/")) for each in (top, entry))
    written = os.path.normpath(os.path.join(top, entry))
    exact = os.path.normpath(os.path.join(here, written))
    # Roboflow writes ../train/images for what lies beside the file.
    beside = os.path.normpath(os.path.join(here, top, entry.removeprefix("../")))
    if os.path.exists(exact):
        if os.path.exists(beside) and not os.path.samefile(exact, beside):
            raise DataError(f"{description}: `{key}` may be {exact} or {beside}. Write its whole path.")
        return exact
    parts = [part for part in written.split("/") if part.strip(".")]
    # Without its split's name, the end of a path could be any split's.
    last = max((n for n, part in enumerate(parts) if folders.is_split(part)), default=len(parts) - 1)
    places = [beside, *(os.path.join(here, *parts[start:]) for start in range(last + 1))]
    places += [os.path.join(here, up, written) for up in ("..", "datasets", "../datasets")] + [written]
    for place in filter(os.path.exists, map(os.path.normpath, places)):
        if place != beside:
            _LOG.info("Found %s at %s", written, place)
        return place
    raise DataError(f"{description}: `{key}` is at {exact}, which doesn't exist. Correct the path.")


def _names_in(path: str, document: dict[str, Any]) -> dict[int, str]:
    given, count = document.get("names"), whole_number(document.get("nc", 0))
    if given is None:
        return {number: str(number) for number in range(count)}
    if isinstance(given, str):
        names = _read_names(_located(path, "names", "", given))
    else:
        pairs = given.items() if isinstance(given, dict) else enumerate(given)
        names = {whole_number(number): name for number, name in pairs}
        for number, name in names.items():
            if not isinstance(name, str) or not name.strip():
                raise DataError(f"{path}: the class {number} has no plain name. Write one, in quotes.")
    if count and count != len(names):
        raise DataError(
            f"{path} says that there are {count} classes, but there are {len(names)} names. With a name too "
            "many or too few, those after it are wrong. Correct the one or the other."
        )
    return {number: class_name(name) for number, name in names.items()}


def _read_names(path: str) -> dict[int, str]:
    """Unlike a class list of ours, YOLO's may have a name twice."""
    if path.lower().endswith((".yaml", ".yml")):
        return _names_in(path, {key: value for key, value in _description(path).items() if value})
    names = list(map(class_name, re.split(r"\r\n?|\n", "".join(text_lines(path)).rstrip())))
    if "" in names:
        raise DataError(
            f"{path}, line {names.index('') + 1} is blank, but each line is a class. Name it or remove it."
        )
    return dict(enumerate(names))
