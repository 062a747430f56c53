"""Images that a CSV file, or a list of `path label`, gives with their labels and other columns."""

import logging
import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from official_inputs.errors import DataError, warn
from official_inputs.files import delimited
from official_inputs.files.delimited import Row
from official_inputs.files.images import image_columns
from official_inputs.files.images.image_columns import Columns, Named, Table, is_header_of_paths, known_names
from official_inputs.files.images.image_files import Found, ImageFiles
from official_inputs.files.images.label_cells import one_label, several_labels
from official_inputs.files.images.labelled import Asked, LabelledImage, LabelledSet, LeftOut, OnDoubt
from official_inputs.files.images.other_columns import features_of
from official_inputs.files.images.spellings import IMAGE_SUFFIX, looks_like_image
from official_inputs.files.text import text_lines
from official_inputs.info.class_lists import class_name

_LOG = logging.getLogger(__name__)

# A name may hold spaces, so the path ends with its extension if it has one.
_PATH_AND_LABEL = re.compile(rf"([^\t;,|]+?{IMAGE_SUFFIX}) +([^\s;,|].*)", re.IGNORECASE)
_TWO_WORDS = re.compile(r"([^\s;,|]+) +([^\s;,|]+)")
_SEVERAL_NUMBERS = re.compile(r"[\d.-]+[ ,]+[\d.-]+([ ,].*)?")


class _Entry(NamedTuple):
    line: int
    cells: list[str]
    labels: tuple[str, ...]


class _NoExampleError(ValueError):
    """A row is left out, and no labelled image is lost with it."""


def read_image_table(
    path: str, asked: Asked, known: Collection[str], on_doubt: OnDoubt = warn
) -> LabelledSet:
    """Lists the images that the file `path` names, with their labels and the other columns."""
    folder, named = asked.images or os.path.dirname(path) or ".", Named(asked.path_column, asked.label_column)
    files, dataset, problems = ImageFiles(folder), LabelledSet(), {}
    header, rows = _header_and_rows(path, named, files, asked.labels, on_doubt)
    if not rows:
        raise DataError(f"{path} has a header, but no rows. Export it again.")
    width = len(header) or 2
    table = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    if header:
        columns = image_columns.columns_under(path, header, table, named, files, asked.labels, on_doubt)
    else:
        columns = image_columns.columns_without_header(path, table, asked.labels)
    dataset.class_names.update(class_name(header[column]) for column in columns.one_hot)

    listed, several = [], asked.labels == "several"
    labels_in = _label_reader(header, table, columns, known, several=several)
    for row, cells in zip(rows, table, strict=True):
        try:
            _check_row(path, row.line, cells, header, columns)
            listed.append(_Entry(row.line, cells, labels_in(cells)))
        except DataError:
            raise
        except ValueError as error:
            problems[row.line] = str(error)
            if not isinstance(error, _NoExampleError):
                dataset.lost.append(())
    entries: dict[str, _Entry] = {}
    others = columns.others(header)
    unequal: dict[int, tuple[int, int]] = {}
    claims = files.settled([files.find(entry.cells[columns.path]) for entry in listed])
    for entry, found in zip(listed, claims, strict=True):
        if not isinstance(found, Found):
            problems[entry.line] = str(found)
            dataset.lost.append(entry.labels)
        elif (first := entries.setdefault(found.path, entry)) is entry:
            continue
        elif first.labels == entry.labels:
            problems[entry.line] = f"it repeats line {first.line}"
        elif several:
            entries[found.path] = first._replace(labels=tuple(sorted({*first.labels, *entry.labels})))
            unequal |= {n: (first.line, entry.line) for n in others if first.cells[n] != entry.cells[n]}
        else:
            raise DataError(
                f"{path} gives {found.name} the labels {first.labels[0]!r} (line {first.line}) and "
                f"{entry.labels[0]!r} (line {entry.line}). Remove a line, or if it has both, pass "
                "--labels=several."
            )
    for column, (kept, other) in unequal.items():
        (on_doubt if image_columns.names_people(header[column]) else warn)(
            f"In {path}, the rows of one image differ in {header[column]!r}, as lines {kept} and {other} do. "
            "Each image keeps the value of its first row."
        )
    features = features_of(path, header, others, [entry.cells for entry in entries.values()])
    for (file, entry), own in zip(entries.items(), features, strict=True):
        labels = entry.labels if columns.has_labels else None
        dataset.images.append(LabelledImage(_name_in(folder, file), file, labels, own))
        dataset.class_names.update(entry.labels)
    dataset.left_out = [LeftOut(path, f"{path}, line {line}: {problems[line]}") for line in sorted(problems)]
    if not dataset.images:
        example = f" The first: {dataset.left_out[0].message}" if dataset.left_out else ""
        raise DataError(
            f"{path} names no file in {folder}. Give --images the folder that paths start from.{example}"
        )
    _check_for_lists(path, dataset.class_names, known, on_doubt, several=several)
    return dataset


def _name_in(folder: str, path: str) -> str:
    """`os.path.relpath`, which is slow."""
    name = path.removeprefix(folder + os.sep)
    return name if name != path and name == os.path.normpath(name) else os.path.relpath(path, folder)


def _check_row(path: str, line: int, cells: list[str], header: list[str], columns: Columns) -> None:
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
        raise _NoExampleError("it repeats the header")
    if any(cells[width:]):
        raise ValueError(f"it has over {width} cells. Quote those that hold the separator.")
    if not name:
        raise _NoExampleError("it has no path")


def _label_reader(
    header: list[str], table: Table, columns: Columns, known: Collection[str], *, several: bool
) -> Callable[[list[str]], tuple[str, ...]]:
    """A function from a row to its class names, which raises a `ValueError` if the row is left out."""
    cells = set() if columns.label is None else {row[columns.label] for row in table}
    if several:
        in_cell = several_labels(cells, known)
    else:
        in_cell = {cell: (label,) if (label := one_label(cell)) else () for cell in cells}

    def labels_in(row: list[str]) -> tuple[str, ...]:
        if columns.label is None:
            marks = {header[column]: image_columns.is_set(row[column]) for column in columns.one_hot}
            if None in marks.values():
                raise ValueError("a class has something else than 0 or 1")
            labels = tuple(class_name(each) for each, is_set in marks.items() if is_set)
        else:
            labels = in_cell[row[columns.label]]
        if columns.has_labels and not several and len(labels) != 1:
            both = (
                labels
                and f"it has the labels {labels[0]!r} and {labels[1]!r}, and labels is not set to several"
            )
            raise ValueError(both) if both else _NoExampleError("it has no label")
        return labels

    return labels_in


def _check_for_lists(
    path: str, names: set[str], known: Collection[str], on_doubt: OnDoubt, *, several: bool
) -> None:
    advice = "Part all labels with the same sign." if several else "To part it, set labels to several."
    for name in sorted(names.difference(known)):
        parts = set(re.findall(r"[^\s,;|\[\]']+", name))
        if len(parts) > 1 and (parts <= names or name.startswith("[") or "|" in name):
            on_doubt(f"In {path}, {name!r} looks like several labels, but is one class. {advice}")
            return


def _header_and_rows(
    path: str, named: Named, files: ImageFiles, labels: str, on_doubt: OnDoubt
) -> tuple[list[str], list[Row]]:
    """The header, which is empty if there is none, and the rows below it."""
    lines = list(text_lines(path))

    def score(rows: Sequence[Row]) -> tuple[bool, bool, tuple[int, int]]:
        has_both_names = any(known_names(row.cells, named) == 2 for row in rows)
        return has_both_names, _are_pairs(rows), delimited.regularity(rows)

    if (rows := _parted_at_spaces(path, lines, files, labels)) is None:
        separator = delimited.separator_of(lines, score)
        rows = list(delimited.rows_of(lines, separator))
        width = delimited.usual_width(rows)
        delimited.check_quotes(path, lines, separator, width)
    first = rows[: delimited.FIRST_LINES]
    header = next((row for row in first if known_names(row.cells, named) == 2), None)
    if header is None:
        top = next((row for row in first if sum(map(bool, row.cells)) > 1), None)  # Below any title.
        if top and known_names(top.cells, named):
            header = top
        elif _are_pairs(first) and not any(named):
            return [], rows
        # Only paths. One with a comma that is not quoted falls apart, and is left out.
        elif first and all(not any(row.cells[1:]) or looks_like_image(row.cells[-1]) for row in first):
            header = next((row for row in reversed(first) if is_header_of_paths(row.cells, named)), None)
            if header is None and _are_images(first) and not any(named):
                return ["path"], rows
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


def _are_images(rows: Sequence[Row]) -> bool:
    return 2 * sum(looks_like_image(row.cells[0]) for row in rows) > len(rows)


def _parted_at_spaces(path: str, lines: list[str], files: ImageFiles, labels: str) -> list[Row] | None:
    """The rows of a list of `path label`, or None if the lines are none."""

    def cells_of(line: str) -> list[str]:
        pair = _PATH_AND_LABEL.fullmatch(line) or _TWO_WORDS.fullmatch(line)
        return list(pair.groups()) if pair else [line]

    def rows_of(part: list[str]) -> list[Row]:
        return [Row(n, n, cells_of(line.strip())) for n, line in enumerate(part, 1) if line.strip()]

    if not _are_pairs(rows_of(lines[: delimited.FIRST_LINES])):
        return None
    whole = list(delimited.rows_of(lines[: delimited.FIRST_LINES], "\t"))
    if _are_images(whole) and 2 * sum(isinstance(files.find(row.cells[0]), Found) for row in whole) > len(
        whole
    ):
        return None  # Names that hold a space, with no labels.
    rows = rows_of(lines)
    for row in rows if labels == "one" else ():
        if _SEVERAL_NUMBERS.fullmatch(row.cells[-1]):
            raise DataError(
                f"{path}, line {row.line} has several numbers after its path: {row.cells[-1][:40]!r}. "
                "If they are classes, pass --labels=several. For boxes, use `convert coco` or `convert voc`."
            )
    return rows
