"""Tells whoever gives a converter another converter's input which command reads it."""

import codecs
import contextlib
import glob
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from official_inputs.errors import DataError, warn
from official_inputs.files.framing import read_file
from official_inputs.files.images.folders import entries, files_below, images_and_annotations
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.files.text import unpacked_name
from official_inputs.terminal import quoted

_HEAD_BYTES = 2**16
_MOST_ENTRIES = 200  # Of a folder, so many are looked at.
_BESIDE_DATA = re.compile(
    r"README.*|LICENSE.*|_SUCCESS|(dataset_info|state|.*_schema|.*_vocabulary)\.json|.*_classes\.txt|.*\.pbtxt",
    re.IGNORECASE,
)


class _Kind(NamedTuple):
    noun: str
    command: str
    flags: str = "--input={}"
    also_for: tuple[str, ...] = ()  # Commands that read it too, or have more to say about it.
    lead: str = "Use"


_PARQUET = _Kind("a Parquet file", "parquet")
_ARROW = _Kind("an Arrow or Feather file", "parquet")
_JSONL = _Kind("JSON Lines, with an object on each line", "jsonl")
_JSON = _Kind("JSON", "jsonl", also_for=("coco", "voc", "yolo", "webdataset", "images", "records"))
_COCO = _Kind("COCO's JSON", "coco", "--annotations={} --images=FOLDER")
_VOC = _Kind("Pascal VOC's XML", "voc", "--annotations={} --images=FOLDER")
_YOLO = _Kind("a YOLO dataset's YAML file", "yolo", "--input={} --split=train")
_DARKNET = _YOLO._replace(noun="Darknet's list of a dataset's files")
_YOLO_FOLDER = _Kind("a folder of images with YOLO's labels", "yolo", also_for=("images",))
_MASKS = _Kind("a folder of images and masks", "segmentation", also_for=("images",))
_TAR = _Kind("a tar archive", "webdataset", lead="Unpack it, or if it is a WebDataset shard, use")
_RECORDS = _Kind("a TFRecord file", "records", lead="It can be read as it is. To reshard it, use")
_CSV = _Kind("a CSV table", "csv", also_for=("criteo", "images"))
_PHOTOS = _Kind("a folder of images", "images", also_for=("segmentation", "yolo", "voc"))

_BY_START = {
    rb"PAR1\x15": _PARQUET,
    rb"ARROW1\0|\xff\xff\xff\xff..\0\0\x10\0\0\0": _ARROW,
    rb".{257}ustar[\0 ]": _TAR,
    rb"\s*(<\?xml[^>]*>\s*)?<annotation[\s>]": _VOC,
}


def refuse_other_input(command: str, given: str) -> None:
    """Raises if the file, folder or pattern `given` is plainly for another converter than `command`.

    Where it is in doubt, it leaves the input to that converter's own checks.
    """
    if "://" in given:
        return
    if command == "images":
        _warn_of_metadata(given)
    try:
        path, kind = _kind_of_input(given)
    except (OSError, ValueError, zlib.error, ImportError):  # A lean install has no pyarrow.
        return
    if kind is None or command == kind.command:
        return
    argument = {_VOC: os.path.dirname(path) or ".", _YOLO: path}.get(kind, given)
    use = f"`official-inputs convert {kind.command} {kind.flags.replace('{}', quoted(argument))}`"
    if command == "text":
        if kind in (_JSONL, _JSON, _PARQUET, _ARROW, _CSV):
            use = f"{use[:-1]} --tokenize=COLUMN`"
        # Text may be anything, so a name that says "text" has the last word.
        if kind is _CSV or (kind is _JSONL and unpacked_name(path).endswith(".txt")):
            warn(f"{path} seems to be {kind.noun}, whose syntax is tokenized too. For its values, use {use}.")
            return
    if command not in kind.also_for:
        raise DataError(f"{path} is {kind.noun}. {kind.lead} {use}.")


def _warn_of_metadata(folder: str) -> None:
    """Hugging Face's folders of images keep their labels in such a file."""
    for pattern in ("metadata.jsonl", "*/metadata.jsonl"):
        for name in sorted(glob.glob(pattern, root_dir=folder))[:1]:
            path = os.path.join(folder, name)
            use = f"`official-inputs convert jsonl --input={quoted(path)}`"
            warn(f"{path} is not read. For the images with its labels and other columns, use {use}.")


def _kind_of_input(given: str) -> tuple[str, _Kind | None]:
    """The kind that all of `given` has, and a path that shows it."""
    if os.path.isdir(given):
        return _kind_of_folder(given)
    return _shared_kind([given] if os.path.exists(given) else sorted(glob.glob(given, recursive=True)))


def _kind_of_folder(folder: str) -> tuple[str, _Kind | None]:
    described = os.path.join(folder, "data.yaml")
    if _kind_of_file(described) is _YOLO and not glob.glob("*.xml", root_dir=folder):
        return described, _YOLO
    paths = list(itertools.islice(_files_near(folder), _MOST_ENTRIES))
    if any(_kind_of_file(path) for path in paths if not looks_like_image(path)):
        return _shared_kind(paths)
    if pair := images_and_annotations([each.name for each in entries(folder) if each.is_dir()]):
        images, annotations = (os.path.join(folder, name) for name in pair)
        if found := list(itertools.islice(files_below(annotations), _MOST_ENTRIES)):
            if all(path.endswith(".txt") for path in found):
                return folder, _YOLO_FOLDER
            if all(map(looks_like_image, found)):
                flags = f"--images={quoted(images)} --masks={quoted(annotations)}"
                return folder, _MASKS._replace(flags=flags)
    return folder, _PHOTOS if paths and all(map(looks_like_image, paths)) else None


def _files_near(folder: str) -> Iterator[str]:
    """Any list of the images, then the files in `folder`, and then the first few of each folder in it."""
    for pattern in ("metadata.*", "*/metadata.*"):
        yield from (os.path.join(folder, path) for path in glob.glob(pattern, root_dir=folder))
    found = [entry for entry in entries(folder) if not _BESIDE_DATA.fullmatch(entry.name)]
    yield from sorted((entry.path for entry in found if not entry.is_dir()), key=looks_like_image)
    for inner in (entry.path for entry in found if entry.is_dir()):
        with os.scandir(inner) as listing:
            names = (
                each.name for each in listing if each.name[0] != "." and not _BESIDE_DATA.fullmatch(each.name)
            )
            yield from (os.path.join(inner, name) for name in itertools.islice(names, 3))


def _shared_kind(paths: list[str]) -> tuple[str, _Kind | None]:
    kind = _kind_of_file(paths[0]) if paths else None
    if kind is None or any(_kind_of_file(path) is not kind for path in paths[1:_MOST_ENTRIES]):
        return "", None
    return paths[0], kind


def _kind_of_file(path: str) -> _Kind | None:
    if not os.path.isfile(path):  # Reading a pipe would use it up.
        return None
    with contextlib.suppress(DataError):
        if isinstance(next(read_file(os.path.abspath(path)), None), bytes):
            return _RECORDS
    head = _head_of(path).removeprefix(codecs.BOM_UTF8)
    suffix = os.path.splitext(unpacked_name(path))[1].lower()
    for start, kind in _BY_START.items():
        if re.match(start, head, re.DOTALL):
            return kind
    if re.match(rb'\s*(\[\s*)?\{\s*"', head):
        return _kind_of_json(head, suffix)
    if suffix in (".yaml", ".yml") and re.search(rb"(?m)^names\s*:", head):
        return _YOLO
    if suffix == ".data" and re.search(rb"(?m)^classes\s*=", head) and re.search(rb"(?m)^train\s*=", head):
        return _DARKNET
    return _CSV if suffix in (".csv", ".tsv") else None


def _head_of(path: str) -> bytes:
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x1f\x8b"):
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, _HEAD_BYTES)
    if unpacked_name(path) == path:
        return head
    import pyarrow as pa

    with pa.input_stream(path) as unpacked:
        return unpacked.read(_HEAD_BYTES)


def _kind_of_json(head: bytes, suffix: str) -> _Kind | None:
    first, *others = filter(bytes.strip, head.split(b"\n"))
    if suffix in (".jsonl", ".ndjson"):
        return _JSONL
    with contextlib.suppress(ValueError, RecursionError):
        if others and others[0].lstrip().startswith(b"{") and isinstance(json.loads(first), dict):
            return _JSONL
    is_object = head.lstrip().startswith(b"{")
    if is_object and re.search(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{\s*"', head):
        return _COCO
    return _JSON if suffix == ".json" else None
