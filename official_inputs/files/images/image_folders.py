"""Images in a folder for each class."""

import logging
import os
import re
from collections.abc import Collection, Iterable

from official_inputs.errors import DataError, warn
from official_inputs.files.finding import is_companion
from official_inputs.files.images import folders
from official_inputs.files.images.label_cells import several_labels
from official_inputs.files.images.labelled import LabelledImage, LabelledSet, LeftOut, OnDoubt
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.info.class_lists import class_name
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

_IF_CLASSES = "If they are classes, list them in --classes."


def read_image_folders(
    root: str, labels: str, known: Collection[str], on_doubt: OnDoubt = warn
) -> LabelledSet:
    """Lists the images in `root`. Each folder in it is a class, with all that lies below it.

    A name among the `known` classes is one, whatever it sounds like. With no folder, there are no labels.
    """
    dataset, entries = LabelledSet(), folders.entries(root)
    classes = [entry for entry in entries if entry.is_dir()]
    if labels == "none" or not classes:
        if labels != "none":
            _point_out_no_labels(root, entries)
        _add(dataset, root, folders.entries_below(root), None, on_doubt)
        return dataset
    _refuse_layouts(root, [entry.name for entry in classes if class_name(entry.name) not in known])
    for entry in entries:
        if not entry.is_dir():
            _leave_out(dataset, entry, f"{entry.name}: it is in no class's folder", (), on_doubt)
    parted = several_labels((entry.name for entry in classes), known) if labels == "several" else {}
    for folder in classes:
        if re.search("[\udc80-\udcff]", folder.name) or not (name := class_name(folder.name)):
            raise DataError(
                f"The name of {os.fsencode(folder.path)!r} is blank or not UTF-8. Rename the folder."
            )
        dataset.class_names.update(names := parted.get(folder.name, (name,)))
        files = folders.entries_below(folder.path, frozenset([os.path.realpath(root)]))
        _add(dataset, root, files, names, on_doubt)
    _check_layouts_below(root, dataset, on_doubt)
    return dataset


def _add(
    dataset: LabelledSet,
    root: str,
    files: Iterable[os.DirEntry[str]],
    names: tuple[str, ...] | None,
    on_doubt: OnDoubt,
) -> None:
    start = len(os.path.join(root, ""))
    for file in files:
        if file.is_file():
            dataset.images.append(LabelledImage(file.path[start:], file.path, names))
        else:
            message = f"{file.path[start:]}: it is a broken link, or no ordinary file"
            _leave_out(dataset, file, message, names or (), on_doubt)


def _leave_out(
    dataset: LabelledSet, file: os.DirEntry[str], message: str, names: tuple[str, ...], on_doubt: OnDoubt
) -> None:
    dataset.left_out.append(LeftOut(file.path, message))
    if looks_like_image(file.name):
        dataset.lost.append(names)
    elif not is_companion(file.name) and not os.path.exists(file.path):
        on_doubt(f"{file.path} is a link that leads nowhere. Mount its disk, or remove the link.")


def _point_out_no_labels(root: str, entries: list[os.DirEntry[str]]) -> None:
    if table := next((entry.path for entry in entries if entry.name.lower().endswith(".csv")), None):
        warn(
            f"{root} holds no folder, so its images get no labels. If {quoted(table)} has them, give that "
            "file in place of the folder."
        )
    else:
        _LOG.info("%s holds no folder, so its images get no labels.", root)


def _refuse_layouts(root: str, names: list[str]) -> None:
    if splits := folders.splits_among(names):
        first = os.path.join(root, splits[0])
        if any(entry.is_dir() for entry in folders.entries(first)):
            way_out = f"Otherwise give each by itself, such as {quoted(first)}"
        else:
            way_out = f"Otherwise give a CSV file of one split's labels, with --images={quoted(first)}"
        raise DataError(
            f"The folders in {root} are splits ({', '.join(splits)}), not classes. {_IF_CLASSES} {way_out}"
        )
    if pair := folders.images_and_annotations(names):
        raise DataError(
            f"The folders {pair[0]} and {pair[1]} in {root} are images and their annotations, not classes. "
            "Give a folder that has a folder for each class, or a CSV file of labels. For boxes and "
            f"masks, use `convert coco`, `voc`, `yolo` or `segmentation`. {_IF_CLASSES}"
        )


def _check_layouts_below(root: str, dataset: LabelledSet, on_doubt: OnDoubt) -> None:
    inner = {image.name.rpartition(os.sep)[0] for image in dataset.images}
    names = sorted({name for folder in inner for name in folder.split(os.sep)[1:]})
    if found := folders.splits_among(names) or folders.images_and_annotations(names):
        on_doubt(
            f"The classes in {root} have the folders {' and '.join(found)}, and all are taken as one "
            "set. To take only some, give a CSV file of their paths and labels."
        )
