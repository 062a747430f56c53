"""Class lists: one name a line, with label n on line n + 1."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from official_inputs.errors import DataError
from official_inputs.files.text import text_lines

CLASSES_SUFFIX = "_classes.txt"


def class_name(text: str) -> str:
    """`text` with its accents and spaces normalised, so that a no-break space makes no second class."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loosely(name: str) -> str:
    """`name` without case or final dots, to find names that may be one, typed in two ways."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def read_class_list(path: str) -> list[str]:
    lines: dict[str, int] = {}
    for line, name in enumerate(
        map(class_name, re.split(r"\r\n?|\n", "".join(text_lines(path)).rstrip())), 1
    ):
        if not name:
            raise DataError(f"{path}, line {line} is blank, but each line is a label. Name it or remove it.")
        if lines.setdefault(name, line) != line:
            raise DataError(f"{path} has {name!r} on lines {lines[name]} and {line}. Rename one.")
    return list(lines)


def class_list_of(classes: str | Sequence[str] | None) -> list[str]:
    """The names that the option `classes` gives: a file's, or its own."""
    if isinstance(classes, str):
        return read_class_list(classes) if classes else []
    names = list(map(class_name, classes or ()))
    if "" in names:
        raise ValueError("classes holds a blank name. Give each class one.")
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"classes holds {twice[0]!r} twice. Rename or remove one.")
    return names


def class_list_file(names: Sequence[str]) -> dict[str, str]:
    """The class list's text by its suffix, to write beside records. Without names, there is none."""
    return {CLASSES_SUFFIX: "".join(f"{name}\n" for name in names)} if names else {}


def as_class_list(names: Iterable[str]) -> list[str]:
    """Another format's names by label, as a class list can hold them: none blank, and none twice."""
    classes: dict[str, None] = {}
    for label, name in enumerate(map(class_name, names)):  # ImageNet has two classes "crane".
        classes[f"{name} ({label})".lstrip() if name in classes or not name else name] = None
    return list(classes)


def some_classes(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"the {'classes' if names[1:] else 'class'} {shown}"
