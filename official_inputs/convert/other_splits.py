"""Warns where a split gets other ids than the training data, which makes every score wrong."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterable, Mapping

from official_inputs.errors import DataError, warn
from official_inputs.files.images.folders import split_of
from official_inputs.files.storage import absolute
from official_inputs.info.class_lists import CLASSES_SUFFIX, labels_of, read_class_list
from official_inputs.terminal import quoted


def is_other_split(prefix: str) -> bool:
    """Whether `prefix` sounds like a split that is not for training."""
    return split_of(os.path.basename(prefix)) not in (None, "train")


def files_beside(prefix: str, suffix: str) -> list[str]:
    """The files that end in `suffix` and belong to other prefixes in the same folder."""
    pattern = os.path.join(glob.escape(os.path.dirname(prefix)), "*" + suffix)
    return sorted(set(glob.glob(pattern)) - {prefix + suffix})


def warn_unless_training(prefix: str, what: str, flag: str) -> None:
    """For a split that has learned `what` by itself, where `--flag` would have given it."""
    if is_other_split(prefix):
        warn(
            f"{prefix} doesn't sound like training data, but it gets {what} of its own. For those of the "
            f"training data, pass its --{flag}."
        )


def warn_of_other_labels(
    prefix: str,
    suffix: str,
    labels: Mapping[str, int],
    read: Callable[[str], Mapping[str, int]],
    flag: str,
    *,
    are_own: bool,
    noun: str = "labels",
) -> None:
    """Compares `labels` with the files beside `prefix` that end in `suffix`, which `--flag` would take.

    With no such file, it goes by the split's name, if the labels `are_own`: numbered from this split alone.
    """
    paths = files_beside(absolute(prefix), suffix)
    if are_own and not paths:
        warn_unless_training(prefix, noun, flag)
    for path in paths:
        with contextlib.suppress(DataError):  # It need not be one of ours.
            theirs = read(path)
            names = {label: name for name, label in theirs.items()}
            clashes = [
                f"{name!r} is {theirs[name]} there and {label} here"
                if name in theirs
                else f"{label} is {names[label]!r} there and {name!r} here"
                for name, label in sorted(labels.items(), key=lambda item: item[0] not in theirs)
                if theirs.get(name, label) != label or (name not in theirs and label in names)
            ]
            if clashes and labels.keys() & theirs.keys():  # With no class in common, it is another dataset.
                warn(
                    f"{path} gives these classes other labels: {clashes[0]}. "
                    f"To share them, pass --{flag}={quoted(path)}"
                )


def warn_of_other_classes(prefix: str, classes: Iterable[str], *, are_own: bool = True) -> None:
    """The same for a class list."""

    def read(path: str) -> dict[str, int]:
        return labels_of(read_class_list(path))

    warn_of_other_labels(prefix, CLASSES_SUFFIX, labels_of(classes), read, "classes", are_own=are_own)
