"""Class names: as a list has them, with label n on line n + 1, and as a cell or a folder's name has them."""

import collections
import contextlib
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from official_inputs.errors import DataError
from official_inputs.files.suffixes import Suffix
from official_inputs.files.text import text_lines
from official_inputs.problems import Refusal, Report, option

Labels = dict[str, tuple[str, ...]]  # By cell.

# The first that any cell has is taken, since a name may hold those after it, as "tench, Tinca tinca" does.
_SEPARATORS = "|;,"
# As Python, NumPy and JSON write a list, and Python a tuple or a set.
_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"][^,'"]*)""")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\((.*?)\)(?=,|$)")
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+", re.IGNORECASE)
_WHOLE_AS_FLOAT = re.compile(r"[+-]?\d{1,18}([.,]0+|\.)|\d(\.\d+)?[Ee]\+0\d")


def class_name(text: str) -> str:
    """`text` with its accents and spaces normalised, so that a no-break space makes no second class."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loosely(name: str) -> str:
    """`name` without case or final dots, to find names that may be one, typed in two ways."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def names_in_file(path: str) -> list[str]:
    """The name on each line, without the blank lines at the end."""
    return list(map(class_name, re.split(r"\r\n?|\n", "".join(text_lines(path)).rstrip())))


def read_class_list(path: str) -> list[str]:
    lines: dict[str, int] = {}
    for line, name in enumerate(names_in_file(path), 1):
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
    return {Suffix.CLASSES: "".join(f"{name}\n" for name in names)} if names else {}


def as_class_list(names: Iterable[str]) -> list[str]:
    """Another format's names by label, as a class list can hold them: none blank, and none twice."""
    classes: dict[str, None] = {}
    for label, name in enumerate(map(class_name, names)):  # ImageNet has two classes "crane".
        classes[f"{name} ({label})".lstrip() if name in classes or not name else name] = None
    return list(classes)


def some_classes(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"the {'classes' if names[1:] else 'class'} {shown}"


def name_in_cell(cell: str, *, decimal_comma: bool = False) -> str:
    """Returns the class name in a cell. A whole number that was written as 1.0 or 1E+00 is "1"."""
    is_number = _WHOLE_AS_FLOAT.fullmatch(cell) and (decimal_comma or "," not in cell)
    if is_number and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return class_name(cell)


@functools.lru_cache(maxsize=64)
def is_set(cell: str) -> bool | None:
    """Returns whether a cell says 1, or None if it says neither 0 nor 1."""
    with contextlib.suppress(ValueError):
        return {1.0: True, 0.0: False}.get(float(cell or 0))
    return {"true": True, "false": False}.get(cell.lower())


def marked_classes(cells: set[str]) -> tuple[list[str], Labels] | None:
    """If all cells have a 0 or a 1 for each class, as `[0, 0, 1]` has, returns them and each cell's."""
    marks = {}
    for cell in cells - {""}:
        items = _items(cell[1:-1]) if _BRACKETED.fullmatch(cell) else re.split(r"[\s,;|]+", cell)
        marks[cell] = list(map(is_set, items))
        if None in marks[cell]:
            return None
    lengths = set(map(len, marks.values()))
    # Where each cell is [0, 1], it may as well list those two classes.
    if len(lengths) != 1 or lengths <= {0, 1} or all(each == [False, True] for each in marks.values()):
        return None
    labels = {cell: tuple(str(n) for n, mark in enumerate(each) if mark) for cell, each in marks.items()}
    return list(map(str, range(lengths.pop()))), labels | {"": ()}


def several_labels(
    place: str, cells: set[str], known: Collection[str], report: Report, *, at_spaces: bool = True
) -> Labels:
    """Splits cells that may each name several classes.

    Args:
        place: Where they are from, for messages.
        cells: The distinct cells.
        known: The classes that are given. A cell that is one as a whole is not split.
        report: Hears how they are split.
        at_spaces: Whether spaces may be guessed to separate the classes.

    Returns:
        The class names in each cell.
    """
    known = set(known)
    lists = {cell for cell in cells if class_name(cell) not in known and _BRACKETED.fullmatch(cell)}
    plain = {cell for cell in cells - lists if class_name(cell) not in known}
    separator = next((each for each in _SEPARATORS if any(each in cell for cell in plain)), None)
    if separator or (phrases := sorted(cell for cell in plain if cell.split()[1:])):
        if separator or known or (at_spaces and _are_lists_of_words(plain)):
            report.note(f"Cells are split into labels at {repr(separator) if separator else 'spaces'}.")
        else:
            report.note(
                f"{phrases[0]!r} is one class. If its words are classes, list all in {option('classes')}."
            )
            plain = set()

    def parts(cell: str) -> list[str]:
        return _items(cell[1:-1]) if cell in lists else cell.split(separator) if cell in plain else [cell]

    for cell in sorted(lists):
        if any(re.fullmatch(r"0?\.\d*[1-9]\d*", part) and part not in known for part in parts(cell)):
            way_out = "Write the classes that each image has, or a 0 or a 1 for each class."
            raise Refusal(place, f"{cell[:60]!r} holds shares, which are no classes", way_out)
    return {
        cell: tuple(sorted({name_in_cell(part.strip()) for part in parts(cell)} - {""})) for cell in cells
    }


def _are_lists_of_words(cells: set[str]) -> bool:
    """Whether most cells of several words combine classes, as "cat dog" does, and "polar bear" doesn't.

    A word shows itself to be a class if it is a number or a letter, if it stands at different places in
    cells, or if the combinations are as many as their words.
    """
    places = collections.defaultdict(set)
    for words in map(str.split, cells):
        for number, word in enumerate(words):
            places[word].add((number, len(words)))
    phrases = [words for words in map(str.split, cells) if words[1:]]
    if len(phrases) >= len({word for words in phrases for word in words}):
        return True
    lists = [
        words
        for words in phrases
        if all(len(w) == 1 or name_in_cell(w).isdecimal() for w in words)
        or any(len(places[w]) > 1 for w in words)
    ]
    return 2 * len(lists) > len(phrases)


def _items(text: str) -> list[str]:
    text = _NUMPY_SCALAR.sub(r"\1", text)
    if not re.search("""[,'"]""", text):
        return [item.removesuffix(".") for item in text.split()]  # NumPy writes 1.0 as "1.".
    items = ("".join(groups) for groups in _ITEM.findall(text))
    return [_ESCAPE.sub(_unescaped, item) for item in items]


def _unescaped(escapes: re.Match[str]) -> str:
    """JSON writes a letter outside ASCII as its UTF-16 in hexadecimal."""
    return bytes.fromhex(escapes[0].lower().replace("\\u", "")).decode("utf-16-be", "replace")
