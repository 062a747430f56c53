"""The class names in a table's cell, or in a folder's name."""

import collections
import contextlib
import functools
import re
from collections.abc import Collection

from official_inputs.info.class_lists import class_name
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
    """Returns the class names in each of `cells`. One that is a `known` class as a whole is not split."""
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
