"""Images that a CSV file lists with their labels."""

import collections
import csv
import functools
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from official_inputs.convert.class_lists import class_name, read_text
from official_inputs.convert.classification import LabelledImage, LabelledSet
from official_inputs.errors import DataError, warn

# In a header, reduced to its letters. The first that a table has is taken.
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imageid", "id")
_LABEL_NAMES = ("label", "class", "classname", "category", "target")
_DELIMITERS = ",;\t|"
_FIRST_LINES = 20  # Room for a title above the header.


class _Layout(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is none.
    width: int
    path: int
    label: int


def read_image_table(path: str, folder: str) -> LabelledSet:
    """Lists the images and labels that the CSV file `path` names. Relative paths start from `folder`."""
    text, finder, dataset = read_text(path), _Finder(folder), LabelledSet()
    layout = _layout(path, text)
    seen: dict[str, tuple[int, str]] = {}
    for line, cells in _rows(path, text, layout.delimiter):
        if line <= layout.header_line:
            continue
        cells += [""] * (layout.width - len(cells))
        name, label = cells[layout.path], _label(cells[layout.label])
        try:
            if any(cells[layout.width :]):
                raise ValueError(
                    f"it has over {layout.width} cells. Quote those that hold {layout.delimiter!r}."
                )
            if not name or not label:
                raise ValueError(f"it has no {'label' if name else 'path'}")
            found = finder.find(name)
        except ValueError as error:
            dataset.left_out.append(f"{path}, line {line}: {error}")
            continue
        first_line, first_label = seen.setdefault(found, (line, label))
        if first_label != label:
            raise DataError(
                f"{path} gives {name} the labels {first_label!r} (line {first_line}) and {label!r} "
                f"(line {line}). An image has one class: remove a line."
            )
        if first_line != line:
            dataset.left_out.append(f"{path}, line {line}: it repeats line {first_line}")
            continue
        dataset.images.append(LabelledImage(os.path.relpath(found, folder), found, label))
        dataset.class_names.add(label)
    if not dataset.images:
        first = f" The first: {dataset.left_out[0]}" if dataset.left_out else ""
        raise DataError(
            f"{path} names no file in {folder}. Give --images the folder that paths start from.{first}"
        )
    return dataset


def _label(cell: str) -> str:
    """The class name in a cell. A whole number that was written as 1.0 or 1E+00 is "1"."""
    if re.fullmatch(r"\d+\.0+|\d(\.\d+)?[Ee]\+0\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return class_name(cell)


def _rows(path: str, text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row that isn't blank, with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Check its quotation marks.") from None


def _layout(path: str, text: str) -> _Layout:
    """Finds the delimiter and the columns of paths and labels.

    It takes a header that names both columns, or else a table that has just two.
    """
    start = "\n".join(text.lstrip().split("\n", _FIRST_LINES)[:_FIRST_LINES])
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
    tables = {each: list(_rows(path, "\n" * blank_lines + start, each, strict=False)) for each in _DELIMITERS}
    for delimiter, rows in tables.items():
        for line, cells in rows:
            paths, labels = _column(cells, _PATH_NAMES), _column(cells, _LABEL_NAMES)
            if paths is not None and labels is not None:
                if _column(cells, ["split"]) is not None:
                    warn(
                        f"{path} has a column for the split, which is not heeded. Make a file for each split."
                    )
                return _Layout(delimiter, line, len(cells), paths, labels)
    for delimiter, rows in tables.items():
        pairs = [(line, cells) for line, cells in rows if all(cells[:2]) and cells[1:] and not any(cells[2:])]
        if 2 * len(pairs) > len(rows):
            line, cells = pairs[0]
            if (paths := _column(cells, _PATH_NAMES)) in (0, 1) and "." not in cells[0]:
                return _Layout(delimiter, line, 2, paths, 1 - paths)
            if (labels := _column(cells, _LABEL_NAMES)) in (0, 1) and "." not in cells[0]:
                return _Layout(delimiter, line, 2, 1 - labels, labels)
            return _Layout(delimiter, 0, 2, 0, 1)
    first_line = start.partition("\n")[0][:80]
    raise DataError(
        f"{path} begins with {first_line!r}, and its columns can't be told. Give it a header that calls two "
        "of them path and label."
    )


def _column(header: list[str], names: Sequence[str]) -> int | None:
    words = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    return next((words.index(name) for name in names if name in words), None)


class _Finder:
    """Finds a file whose path was written on another system, or without its extension."""

    def __init__(self, folder: str) -> None:
        self._folder, self._listing = folder, functools.cache(_listing)

    def find(self, name: str) -> str:
        path = os.path.normpath(os.path.join(self._folder, name.replace("\\", "/")))
        found = self._spellings(path)
        if len(found) > 1:
            raise ValueError(f"{name} may be {found[0]} or {found[1]}. Write the whole name.")
        if not found or not os.path.isfile(found[0]):
            raise ValueError(f"there is no file {path}")
        return found[0]

    def _spellings(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if os.path.exists(path) or not name:
            return [path]
        folders = filter(os.path.isdir, self._spellings(folder or "."))
        key = _comparable(name)
        return [os.path.join(each, real) for each in folders for real in self._listing(each).get(key, [])]


def _comparable(name: str) -> str:
    """A file name in a form that ignores how accents are encoded (macOS differs) and no-break spaces."""
    return unicodedata.normalize("NFKC", name)


def _listing(folder: str) -> dict[str, list[str]]:
    """The names in `folder` in comparable form, with and without the extension."""
    names = collections.defaultdict(list)
    for name in sorted(os.listdir(folder)):
        for key in {_comparable(name), _comparable(os.path.splitext(name)[0])}:
            names[key].append(name)
    return names
