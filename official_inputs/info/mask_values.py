"""Which label each of the masks' values or colours stands for, and the table that says so."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from official_inputs import limits
from official_inputs.files.delimited import check_quotes, is_formula, regularity, rows_of, separator_of
from official_inputs.files.masks import COLOUR, TRANSPARENT, colour_code, is_colour
from official_inputs.files.text import text_lines
from official_inputs.info.class_lists import class_name, read_class_list
from official_inputs.problems import Refusal, option

IGNORE, IGNORE_NAME = 255, "ignore"  # Model Garden's `ignore_label`.
VOC_VOID = colour_code(224, 224, 192)
# These are classes in some sets, so they are ignored only at the value that usually is.
_VOID_NAMES = ("void", "ignored", "unlabeled", "unlabelled")

_LINES = "a value or a colour and a name, like 1,road or #804080,road or 128,64,128,road"
# A line's cells are joined by tabs. Spaces and colons may separate too.
_PARTS = {
    "colour": r"(?P<colour>#[0-9a-f]{6}|transparent|[(\[]?\d+(?:\.0)?(?:[\s,]+\d+(?:\.0)?){2}[)\]]?)",
    "value": r"(?P<value>\d+)(?:\.0*)?",
    "name": r"(?P<name>[^\t]+?)",
    "gap": r"\s*[\s:]\s*",
    "tab": r" *[\t:] *",  # "Zone 1" is a name, and no name with a value.
}
_FORMS = [
    re.compile(form.format(**_PARTS), re.IGNORECASE)
    for form in (
        "{value}{gap}{colour}{gap}{name}",
        "{colour}{gap}{name}",
        "{value}{tab}{name}{gap}{colour}",
        "{name}{tab}{value}{gap}{colour}",
        "{name}{gap}{colour}(?::.*)?",  # CVAT adds two fields.
        "{value}{gap}{name}",
        "{name}{tab}{value}",
    )
]
_HEADER = re.compile(
    r"((pixel|value|class|name|label|id|index|colou?r|hex|code|[rgb]|red|green|blue|rgb|bgr|mask)e?s?\b[\W_]*)+",
    re.IGNORECASE,
)


class MaskClasses(NamedTuple):
    """`labels` is by code. With `by_colour`, a palette's colours count, and not its indexes."""

    names: list[str]
    labels: dict[int, int]
    by_colour: bool

    @classmethod
    def numbering(cls, named: Iterable[tuple[int, str]], *, by_colour: bool) -> "MaskClasses":
        """Numbers the names from 0, as they come. Codes with one name share its label."""
        names: dict[str, int] = {}
        labels = {}
        for code, name in named:
            is_void = name.lower() in _VOID_NAMES and code == (VOC_VOID if by_colour else IGNORE)
            is_ignored = is_void or name.lower() == IGNORE_NAME
            labels[code] = IGNORE if is_ignored else names.setdefault(name, len(names))
        if len(names) > IGNORE:
            cause = f"There are {len(names):,} classes, and Model Garden's masks hold at most {IGNORE}"
            way_out = f"In a table for {option('classes')}, give some one name, or the name {IGNORE_NAME}."
            raise Refusal("", cause, way_out)
        return cls(list(names), labels, by_colour)

    def name_of(self, label: int) -> str:
        return IGNORE_NAME if label == IGNORE else self.names[label]

    def spelled(self, code: int) -> str:
        return spelled(code, as_colour=self.by_colour)

    def table_text(self) -> str:
        """A table that gives these classes again."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["colour" if self.by_colour else "value", "name"])
        for code, label in self.labels.items():
            name = self.name_of(label)
            writer.writerow([self.spelled(code), f"'{name}" if is_formula(name.lstrip("'")) else name])
        return text.getvalue()


def spelled(code: int, *, as_colour: bool) -> str:
    """A code as a table has it."""
    if code == TRANSPARENT:
        return "transparent"
    if code >= COLOUR:
        return f"#{code - COLOUR:06x}"
    return f"#{code * 0x010101:06x}" if as_colour and code < 256 else str(code)


def read_mask_classes(path: str, *, has_colours: bool) -> MaskClasses:
    """Reads a class list, or a table of names with values or colours. With both, `has_colours` chooses."""
    lines: list[str] = []
    for line in text_lines(path):
        if not lines and line.lstrip().startswith(("{", "[{", '["', "[\n", "[\r")):
            raise Refusal(path, "it seems to be JSON", f"Write lines with {_LINES}.")
        limits.CLASS_LINE.check(len(line), path, f"Write lines with {_LINES}.")
        limits.CLASSES.check(len(lines), path, "Check that it is the table of classes.")
        lines.append("\n" if re.match(r"#\s", line) else line)
    header, rows = _rows(path, lines)
    form = max(_FORMS, key=lambda form: sum(bool(form.fullmatch(text)) for text in rows.values()))
    found = {number: form.fullmatch(text) for number, text in rows.items()}
    if header and not any(found.values()):
        first = f", and line {min(rows)} is {lines[min(rows) - 1].strip()[:60]!r}" if rows else ""
        way_out = f"Write lines with {_LINES}. A plain list of names has no header."
        raise Refusal(path, f"it has a header{first}", way_out)
    if 2 * sum(map(bool, found.values())) <= len(rows) and not _have_numbers(rows.values()):
        return MaskClasses.numbering(enumerate(read_class_list(path)), by_colour=False)

    by_colour = "colour" in form.groupindex and (has_colours or "value" not in form.groupindex)
    is_reversed = bool(re.search(r"bgr|\bb(lue)?\W+g(reen)?\W+r(ed)?\b", header))
    named: dict[int, str] = {}
    for number, match in found.items():
        code = _code(match["colour" if by_colour else "value"], is_reversed) if match else None
        if match is None or code is None:
            cause = f"line {number} is {lines[number - 1].strip()[:60]!r}"
            raise Refusal(path, cause, f"Write all lines in one way, with {_LINES}.")
        name = class_name(match["name"])
        name = name.removeprefix("'") if is_formula(name.lstrip("'")) else name
        if named.setdefault(code, name) != name:
            cause = f"it gives {spelled(code, as_colour=by_colour)} to {named[code]!r} and to {name!r}"
            raise Refusal(path, cause, "Remove one.")
    return MaskClasses.numbering(named.items() if by_colour else sorted(named.items()), by_colour=by_colour)


def _rows(path: str, lines: list[str]) -> tuple[str, dict[int, str]]:
    """The header, if any, and the other rows by line, without the columns of unknown names."""
    separator = separator_of(lines, regularity)
    check_quotes(path, lines, separator, width=2)
    rows = {row.line: row.cells for row in rows_of(lines, separator)}
    first = rows[min(rows)] if rows else []
    others = [n for n, cell in enumerate(first) if cell and not _HEADER.fullmatch(cell.replace("_", " "))]
    has_header = bool(first) and (not others or sum(map(bool, first)) - len(others) >= 2)
    texts = {
        line: "\t".join(cell for n, cell in enumerate(cells) if cell and not (has_header and n in others))
        for line, cells in rows.items()
    }
    return texts.pop(min(texts)).lower() if has_header else "", texts


def _have_numbers(rows: Iterable[str]) -> bool:
    """Whether there are cells with only a number beside others, which a list of names has not."""
    return any("\t" in row and re.search(r"(^|\t)[-+]?\d[\d.eE+-]*(\t|$)", row) for row in rows)


def _code(text: str, is_reversed: bool) -> int | None:
    if text.lower() == "transparent":
        return TRANSPARENT
    if text.startswith("#"):
        return colour_code(*bytes.fromhex(text[1:]))
    numbers = list(map(int, re.findall(r"(?<![.\d])\d+", text)))
    if len(numbers) == 1:
        return None if is_colour(numbers[0]) else numbers[0]
    return colour_code(*numbers[:: -1 if is_reversed else 1]) if max(numbers) < 256 else None
