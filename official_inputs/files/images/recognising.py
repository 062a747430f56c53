"""Tells a folder or list of images from records, for commands and configs that take either."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable

from official_inputs.errors import DataError
from official_inputs.files import finding, framing
from official_inputs.files.images import folders
from official_inputs.files.images.spellings import IMAGE_SUFFIX, looks_like_image
from official_inputs.files.storage import absolute, is_remote

_LIST = re.compile(r"\.(csv|tsv|txt|lst)(\.(gz|bz2|lz4|zst))?$", re.IGNORECASE)
_NAMES_AN_IMAGE = re.compile(IMAGE_SUFFIX.encode() + rb"\b", re.IGNORECASE)
_FILES_TRIED = 10_000


def images_at(files: finding.Files, split: str | None = None) -> str | None:
    """The one folder or list of images that `files` names, or None. `split` picks a folder in it."""
    names = list(files) if isinstance(files, list | tuple) else [files]
    if (
        len(names) != 1
        or not isinstance(names[0], str | os.PathLike)
        or is_remote(path := absolute(names[0]))
    ):
        return None
    with contextlib.suppress(OSError):  # Reading it as records names the cause.
        if os.path.isdir(path) and not _has_records(path) and _has_images(path):
            return path if split is None else _split_in(path, split)
        if os.path.isfile(path) and split is None and _is_list_of_images(path):
            return path
    return None


def is_only_records(path: str) -> bool:
    """Whether `path` is a TFRecord file, or a folder that has one and no image."""
    with contextlib.suppress(OSError):  # Reading it as images names the cause.
        if os.path.isdir(path):
            return not _has_images(path) and _has_records(path)
        return framing.begins_like_records(path)
    return False


def _has_records(folder: str) -> bool:
    beside = (
        each.path for each in folders.entries(folder) if each.is_file() and not looks_like_image(each.name)
    )
    return any(map(_is_records, itertools.islice(beside, _FILES_TRIED)))


def _has_images(folder: str) -> bool:
    names: Iterable[str] = itertools.islice(folders.files_below(folder), _FILES_TRIED)
    return any(map(looks_like_image, names))


def _is_records(path: str) -> bool:
    """By its name too, so that damaged records beside a picture are still records."""
    name = os.path.basename(path)
    if finding.is_companion(name):
        return False
    if finding.SHARD_NAME.fullmatch(name) or re.search(r"\.(tf)?rec", name, re.IGNORECASE):
        return True
    return framing.begins_like_records(path)


def _is_list_of_images(path: str) -> bool:
    if not _LIST.search(path) or framing.begins_like_records(path):
        return False
    with open(path, "rb") as file:
        return bool(_NAMES_AN_IMAGE.search(file.read(2**16))) or _has_images(os.path.dirname(path))


def _split_in(folder: str, split: str) -> str:
    names = [entry.name for entry in folders.entries(folder) if entry.is_dir()]
    found = [split] if split in names else [name for name in names if finding.has_word(name, split)]
    if len(found) != 1:
        raise DataError(
            f"{folder} has {len(found) or 'no'} folders for the split {split!r}. Give the path of one. "
            f"It holds: {', '.join(names[:20]) or 'no folder'}."
        )
    return os.path.join(folder, found[0])
