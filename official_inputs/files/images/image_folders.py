"""Images in a folder for each class."""

import os
import re
from collections.abc import Collection

from official_inputs.errors import DataError, warn
from official_inputs.files.images import folders
from official_inputs.files.images.class_lists import class_name
from official_inputs.files.images.labelled import LabelledImage, LabelledSet
from official_inputs.terminal import quoted

_IF_CLASSES = "If they are classes, name them in a --classes file."


def read_image_folders(root: str, known: Collection[str] = ()) -> LabelledSet:
    """Lists the images in `root`. Each folder in it is a class, with all that lies below it.

    A name among the `known` classes is one, whatever it sounds like.
    """
    dataset, entries = LabelledSet(), folders.entries(root)
    classes = [entry for entry in entries if entry.is_dir()]
    if not classes:
        table = next((entry.path for entry in entries if entry.name.lower().endswith(".csv")), None)
        raise DataError(
            f"{root} holds no folder. Put the images in a folder for each class, or give --input a CSV file "
            f"of paths and labels{f', as in --input={quoted(table)}' if table else '.'}"
        )
    _refuse_layouts(root, [entry.name for entry in classes if class_name(entry.name) not in known])
    dataset.left_out += [
        f"{entry.name}: it is in no class's folder" for entry in entries if not entry.is_dir()
    ]
    for folder in classes:
        if re.search("[\udc80-\udcff]", folder.name) or not (name := class_name(folder.name)):
            raise DataError(
                f"The name of {os.fsencode(folder.path)!r} is blank or not UTF-8. Rename the folder."
            )
        dataset.class_names.add(name)
        for path in folders.files_below(folder.path, frozenset([os.path.realpath(root)])):
            relative = folder.name + path.removeprefix(folder.path)
            if os.path.isfile(path):
                dataset.images.append(LabelledImage(relative, path, name))
            else:
                dataset.left_out.append(f"{relative}: it is a broken link, or no ordinary file")
    _warn_of_layouts_below(root, dataset)
    return dataset


def _refuse_layouts(root: str, names: list[str]) -> None:
    if splits := folders.splits_among(names):
        first = os.path.join(root, splits[0])
        if any(entry.is_dir() for entry in folders.entries(first)):
            way_out = f"Otherwise convert each by itself, as in --input={quoted(first)}"
        else:
            way_out = (
                f"Otherwise give --input a CSV file of one split's labels, with --images={quoted(first)}"
            )
        raise DataError(
            f"The folders in {root} are splits ({', '.join(splits)}), not classes. {_IF_CLASSES} {way_out}"
        )
    if pair := folders.images_and_annotations(names):
        raise DataError(
            f"The folders {pair[0]} and {pair[1]} in {root} are images and their annotations, not classes. "
            "Give --input a folder that has a folder for each class, or a CSV file of labels. For boxes and "
            f"masks, use `convert coco` or `convert voc`. {_IF_CLASSES}"
        )


def _warn_of_layouts_below(root: str, dataset: LabelledSet) -> None:
    inner = {os.path.dirname(image.name) for image in dataset.images}
    names = sorted({name for folder in inner for name in folder.split(os.sep)[1:]})
    if found := folders.splits_among(names) or folders.images_and_annotations(names):
        warn(
            f"The classes in {root} have the folders {' and '.join(found)}, and all are converted as one "
            "set. To take only some, give --input a CSV file of their paths and labels."
        )
