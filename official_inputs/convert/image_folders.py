"""Images in a folder for each class."""

import os
import re
from collections.abc import Iterator

from official_inputs.convert.class_lists import class_name
from official_inputs.convert.classification import LabelledImage, LabelledSet
from official_inputs.errors import DataError

# What macOS, Windows and Synology's servers leave in folders of photos.
_HIDDEN = re.compile(r"\..*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|@eaDir", re.IGNORECASE)
_SPLIT = re.compile(
    r"(.*[-_ ])?(train(ing)?|val(id(ation)?)?|eval|dev|test(ing)?)([-_ ]?(set|\d+))?", re.IGNORECASE
)


def read_image_folders(root: str) -> LabelledSet:
    """Lists the images in `root`. Each folder in it is a class, with all that lies below it."""
    dataset, entries = LabelledSet(), _entries(root)
    folders = [entry for entry in entries if entry.is_dir()]
    if not folders:
        raise DataError(
            f"{root} holds no folder. Put the images in a folder for each class, or give --input a CSV file "
            "of paths and labels."
        )
    _refuse_splits(root, folders)
    dataset.left_out += [
        f"{entry.name}: it is in no class's folder" for entry in entries if not entry.is_dir()
    ]
    for folder in folders:
        if re.search("[\udc80-\udcff]", folder.name) or not (name := class_name(folder.name)):
            raise DataError(
                f"The name of {os.fsencode(folder.path)!r} is blank or not UTF-8. Rename the folder."
            )
        dataset.class_names.add(name)
        for path in _files(folder.path, frozenset([os.path.realpath(root)])):
            relative = os.path.relpath(path, root)
            if os.path.isfile(path):
                dataset.images.append(LabelledImage(relative, path, name))
            else:
                dataset.left_out.append(f"{relative}: it is a broken link, or no ordinary file")
    return dataset


def _entries(folder: str) -> list[os.DirEntry[str]]:
    visible = (entry for entry in os.scandir(folder) if not _HIDDEN.fullmatch(entry.name))
    return sorted(visible, key=lambda entry: entry.name)


def _files(folder: str, above: frozenset[str]) -> Iterator[str]:
    """The paths of all files below `folder`. It follows links, except those to a folder `above`."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in _entries(folder):
            yield from _files(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def _refuse_splits(root: str, folders: list[os.DirEntry[str]]) -> None:
    splits = [folder for folder in folders if _SPLIT.fullmatch(folder.name)]
    # One such name may be a class, as a train is among vehicles.
    if len(splits) > 1 and any(entry.is_dir() for split in splits for entry in _entries(split.path)):
        names = ", ".join(split.name for split in splits)
        raise DataError(
            f"The folders in {root} are splits ({names}), not classes. Convert each by itself, "
            f"as in --input={splits[0].path}."
        )
