"""Images that a CSV file, or a list of `path label`, gives with their labels."""

import logging
import os
import re
from collections.abc import Sequence

from official_inputs.errors import DataError, warn
from official_inputs.files import delimited
from official_inputs.files.delimited import Row
from official_inputs.files.images import image_columns
from official_inputs.files.images.class_lists import class_name
from official_inputs.files.images.image_columns import Columns, Named, known_names
from official_inputs.files.images.image_files import Found, ImageFiles
from official_inputs.files.images.labelled import LabelledImage, LabelledSet
from official_inputs.files.images.spellings import IMAGE_SUFFIX, looks_like_image
from official_inputs.files.text import text_lines

_LOG = logging.getLogger(__name__)

# A name may hold spaces, so the path ends with its extension if it has one.
_PATH_AND_LABEL = re.compile(rf"([^\t;,|]+?{IMAGE_SUFFIX}) +([^\s;,|].*)", re.IGNORECASE)
_TWO_WORDS = re.compile(r"([^\s;,|]+) +([^\s;,|]+)")
_SEVERAL_NUMBERS = re.compile(r"[\d.-]+[ ,]+[\d.-]+([ ,].*)?")


def read_image_table(path: str, folder: str, named: Named) -> LabelledSet:
    """Lists the images and labels that the file `path` names. Relative paths start from `folder`."""
    files, dataset, problems = ImageFiles(folder), LabelledSet(), {}
    header, rows = _header_and_rows(path, named)
    if not rows:
        raise DataError(f"{path} has a header, but no rows. Export it again.")
    width = len(header) or 2
    table = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    if header:
        columns = image_columns.columns_under(path, header, table, named, files)
    else:
        columns = image_columns.columns_without_header(path, table)
    dataset.class_names.update(class_name(header[column]) for column in columns.one_hot)

    listed = []
    for row, cells in zip(rows, table, strict=True):
        try:
            listed.append((row.line, *_path_and_label(path, row.line, cells, header, columns)))
        except DataError:
            raise
        except ValueError as error:
            problems[row.line] = str(error)
    seen: dict[str, tuple[int, str]] = {}
    claims = files.settled([files.find(name) for _, name, _ in listed])
    for (line, name, label), found in zip(listed, claims, strict=True):
        if not isinstance(found, Found):
            problems[line] = str(found)
            continue
        first_line, first_label = seen.setdefault(found.path, (line, label))
        if first_label != label:
            raise DataError(
                f"{path} gives {name} the labels {first_label!r} (line {first_line}) and {label!r} "
                f"(line {line}). An image has one class: remove a line."
            )
        if first_line != line:
            problems[line] = f"it repeats line {first_line}"
            continue
        dataset.images.append(LabelledImage(os.path.relpath(found.path, folder), found.path, label))
        dataset.class_names.add(label)
    dataset.left_out = [f"{path}, line {line}: {problems[line]}" for line in sorted(problems)]
    if not dataset.images:
        first = f" The first: {dataset.left_out[0]}" if dataset.left_out else ""
        raise DataError(
            f"{path} names no file in {folder}. Give --images the folder that paths start from.{first}"
        )
    _warn_of_lists(path, dataset.class_names)
    return dataset


def _path_and_label(
    path: str, line: int, cells: list[str], header: list[str], columns: Columns
) -> tuple[str, str]:
    """Raises a `ValueError` for a row that is left out."""
    width, name = len(header) or 2, cells[columns.path]
    if header and delimited.is_header(cells, header):
        if delimited.header_word(name) != delimited.header_word(header[columns.path]) or (
            columns.one_hot
            and (list(map(delimited.header_word, cells[:width])) != list(map(delimited.header_word, header)))
        ):
            raise DataError(
                f"{path}, line {line} is the header again, in another order. Join the files anew."
            )
        raise ValueError("it repeats the header")
    if any(cells[width:]):
        raise ValueError(f"it has over {width} cells. Quote those that hold the separator.")
    if columns.label is None:
        marks = {header[column]: image_columns.is_set(cells[column]) for column in columns.one_hot}
        labels = [class_name(each) for each, is_set in marks.items() if is_set]
        if None in marks.values():
            raise ValueError("a class has something else than 0 or 1")
        if labels[1:]:
            raise ValueError(f"it has the labels {labels[0]!r} and {labels[1]!r}, and an image has one class")
        label = "".join(labels)
    else:
        label = _label(cells[columns.label])
    if not name or not label:
        raise ValueError(f"it has no {'label' if name else 'path'}")
    return name, label


def _label(cell: str) -> str:
    """The class name in a cell. A whole number that was written as 1.0 or 1E+00 is "1"."""
    if re.fullmatch(r"\d+\.0+|\d(\.\d+)?[Ee]\+0\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return class_name(cell)


def _warn_of_lists(path: str, names: set[str]) -> None:
    for name in sorted(names):
        parts = set(re.findall(r"[^\s,;|\[\]']+", name))
        if len(parts) > 1 and (parts <= names or name.startswith("[")):
            warn(f"In {path}, {name!r} looks like several labels, but is one class. An image has only one.")
            return


def _header_and_rows(path: str, named: Named) -> tuple[list[str], list[Row]]:
    """The header, which is empty if there is none, and the rows below it."""
    lines = list(text_lines(path))

    def score(rows: Sequence[Row]) -> tuple[bool, bool, tuple[int, int]]:
        has_both_names = any(known_names(row.cells, named) == 2 for row in rows)
        return has_both_names, _are_pairs(rows), delimited.regularity(rows)

    if (rows := _parted_at_spaces(path, lines)) is None:
        separator = delimited.separator_of(lines, score)
        rows = list(delimited.rows_of(lines, separator))
        delimited.check_quotes(path, enumerate(lines, 1), separator, delimited.usual_width(rows))
    first = rows[: delimited.FIRST_LINES]
    header = next((row for row in first if known_names(row.cells, named) == 2), None)
    if header is None:
        top = next((row for row in first if sum(map(bool, row.cells)) > 1), None)  # Below any title.
        if top and known_names(top.cells, named):
            header = top
        elif _are_pairs(first) and not any(named):
            return [], rows
    if header is None:
        start = next(filter(None, map(str.strip, lines)), "")
        if not start:
            raise DataError(f"{path} is empty. Export it again.")
        raise DataError(
            f"{path} begins with {start[:80]!r}, and its columns can't be told. Give it a header that calls "
            "two of them path and label, or name them with --path_column and --label_column."
        )
    if above := [row for row in first if row.line < header.line]:
        if any(looks_like_image(cell) for row in above for cell in row.cells):
            raise DataError(
                f"{path} names images above its header, which is on line {header.line}. Move that up."
            )
        _LOG.info("Taking line %d for the header, and those above it for a title.", header.line)
    while not header.cells[-1] and not any(row.cells[len(header.cells) - 1 :] > [""] for row in first):
        header.cells.pop()
    return header.cells, [row for row in rows if row.line > header.line]


def _are_pairs(rows: Sequence[Row]) -> bool:
    pairs = [cells for _, _, cells in rows if cells[1:] and all(cells[:2]) and not any(cells[2:])]
    return 2 * len(pairs) > len(rows)


def _parted_at_spaces(path: str, lines: list[str]) -> list[Row] | None:
    """The rows of a list of `path label`, or None if the lines are none."""

    def cells_of(line: str) -> list[str]:
        pair = _PATH_AND_LABEL.fullmatch(line) or _TWO_WORDS.fullmatch(line)
        return list(pair.groups()) if pair else [line]

    def rows_of(part: list[str]) -> list[Row]:
        return [Row(n, n, cells_of(line.strip())) for n, line in enumerate(part, 1) if line.strip()]

    if not _are_pairs(rows_of(lines[: delimited.FIRST_LINES])):
        return None
    rows = rows_of(lines)
    for row in rows:
        if _SEVERAL_NUMBERS.fullmatch(row.cells[-1]):
            raise DataError(
                f"{path}, line {row.line} has several numbers after its path: {row.cells[-1][:40]!r}. "
                "Give each image one class. For boxes, use `convert coco` or `convert voc`."
            )
    return rows
