"""The class names in a list's cell, or in a folder's name."""

import logging
import re
from collections.abc import Collection, Iterable

from official_inputs.info.class_lists import class_name

_LOG = logging.getLogger(__name__)

# The first that any cell has is taken, since a name may hold those after it, as "tench, Tinca tinca" does.
_SEPARATORS = "|;,"
# As Python, NumPy and JSON write a list, and Python a tuple or a set.
_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}", re.DOTALL)
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"][^,'"]*)""")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\((.*?)\)(?=,|$)")
_ESCAPE = re.compile(r"(?:\\u[0-9a-f]{4})+", re.IGNORECASE)


def one_label(cell: str) -> str:
    """The class name in a cell. A whole number that was written as 1.0 or 1E+00 is "1"."""
    if re.fullmatch(r"\d+\.0+|\d(\.\d+)?[Ee]\+0\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return class_name(cell)


def several_labels(cells: Iterable[str], known: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The class names in each of `cells`. One that is a `known` class as a whole is not parted."""
    distinct, known = set(cells), set(known)
    whole = {cell for cell in distinct if class_name(cell) in known}
    plain = "\n".join(cell for cell in distinct - whole if not _BRACKETED.fullmatch(cell))
    separator = next((each for each in _SEPARATORS if each in plain), None)
    if plain:
        _LOG.info("Parting the labels at %s.", repr(separator) if separator else "spaces")

    def parts(cell: str) -> list[str]:
        if cell in whole:
            return [cell]
        return _items(cell[1:-1]) if _BRACKETED.fullmatch(cell) else cell.split(separator)

    names = ((one_label(part.strip()) for part in parts(cell)) for cell in distinct)
    return {cell: tuple(sorted(set(each) - {""})) for cell, each in zip(distinct, names, strict=True)}


def _items(text: str) -> list[str]:
    text = _NUMPY_SCALAR.sub(r"\1", text)
    if not re.search("""[,'"]""", text):
        return [item.removesuffix(".") for item in text.split()]  # NumPy writes 1.0 as "1.".
    items = ("".join(groups) for groups in _ITEM.findall(text))
    return [_ESCAPE.sub(_unescaped, item) for item in items]


def _unescaped(escapes: re.Match[str]) -> str:
    """JSON writes a letter outside ASCII as its UTF-16 in hexadecimal."""
    return bytes.fromhex(escapes[0].lower().replace("\\u", "")).decode("utf-16-be", "replace")
