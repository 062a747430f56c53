"""Tells which columns of a table of images hold the paths and the labels."""

import collections
import contextlib
import functools
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from official_inputs.errors import DataError, suggestion
from official_inputs.files.images.folders import split_of, words_of
from official_inputs.files.images.image_files import Found, ImageFiles
from official_inputs.files.images.labelled import OnDoubt
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

# As in a header that is reduced to its letters. Of each kind, the first that a table has is taken.
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename")
_SHORT_PATHS = ("img", "imgpath", "imgname", "imagefile", "imagefilename", "fname", "picture", "photo")
_LIKELY_PATHS = (*_SHORT_PATHS, *(name + "s" for name in (*_PATHS, *_SHORT_PATHS)))
_IMAGE_IDS = ("imageid", "imgid", "photoid", "fileid", "imageids")
_IDS = (*_IMAGE_IDS, "id", "ids")
_NO_PATHS = {"mask", "masks", "annotation", "segmentation", "idx", "index", "unnamed"}
_ONE_LABEL = ("label", "class", "classname", "category", "target")
_LABELS = (*_ONE_LABEL, "labels", "classes", "classnames", "categories", "targets")
_SURE_SPLITS = ("split", "splits", "isvalid", "partition")
_SPLITS = (*_SURE_SPLITS, "set", "subset", "dataset", "usage")
# Who is shown, then perhaps a word for an identifier. Short forms and vaguer words need that one.
_PERSON = "patient|subject|subj|person|participant|individual|volunteer|donor"
_IDENTIFIER = "u?u?id|identifier|no|nr|num|number|name|code|key|idx|index|hash|barcode"
_PEOPLE = re.compile(
    rf"(anon|anonymi[sz]ed|anonymous|unique|hashed)?"
    rf"((id)?({_PERSON})(s?({_IDENTIFIER})s?)?|(pat|pt|case|people)(u?u?id)s?|mrn)"
)
_GROUPS = {"patient", "subject", "id", "group", "fold"}  # Words of columns that are no class.
_ROWS_TRIED = 50

Table = Sequence[Sequence[str]]


class Named(NamedTuple):
    """What `--path_column` and `--label_column` say."""

    path: str | None = None
    label: str | None = None


class Columns(NamedTuple):
    """There is a `label`, or `one_hot` has a column of 0 and 1 for each class, or there are no labels."""

    path: int
    label: int | None
    one_hot: Sequence[int] = ()

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot)

    def others(self, header: Sequence[str]) -> list[int]:
        taken = {self.path, self.label, *self.one_hot}
        return [n for n, name in enumerate(header) if name and n not in taken]


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _called(header: Sequence[str], names: Sequence[str]) -> list[int]:
    words = list(map(_word, header))
    return [words.index(name) for name in names if name in words]


def names_people(column: str) -> bool:
    """Whether a column tells who is shown, as `patient` and `SubjectID` do, and `patient_age` doesn't."""
    return _PEOPLE.fullmatch(_word(column)) is not None


def known_names(cells: Sequence[str], named: Named) -> int:
    """For how many of the path and the label `cells` have a name, which shows them to be the header."""
    if any(map(looks_like_image, cells)) or (len(cells) == 2 and any(map(str.isdecimal, cells))):
        return 0
    labels = [_word(named.label)] if named.label else _LABELS
    return is_header_of_paths(cells, named) + bool(_called(cells, labels))


def is_header_of_paths(cells: Sequence[str], named: Named) -> bool:
    return bool(_called(cells, [_word(named.path)] if named.path else (*_PATHS, *_LIKELY_PATHS, *_IDS)))


def _holds_images(rows: Table, column: int) -> bool:
    cells = [row[column] for row in rows[:_ROWS_TRIED] if row[column]]
    return 2 * sum(map(looks_like_image, cells)) > len(cells)


def columns_without_header(path: str, rows: Table, labels: str) -> Columns:
    first = int(_holds_images(rows, 1) and not _holds_images(rows, 0))
    if labels == "none" or not any(row[1 - first] for row in rows):
        _LOG.info("%s has no header. Taking the paths from column %d, with no labels.", path, first + 1)
        return Columns(first, None)
    _LOG.info(
        "%s has no header. Taking the paths from column %d, and the labels from the other.", path, first + 1
    )
    return _checked(path, Columns(first, 1 - first), rows)


def columns_under(
    path: str,
    header: Sequence[str],
    rows: Table,
    named: Named,
    files: ImageFiles,
    labels: str,
    on_doubt: OnDoubt,
) -> Columns:
    """Finds the columns by their names, and where those leave a choice, by what they hold."""
    given_path, label = (_given(path, header, name) for name in named)
    if label is None:
        label = next((each for each in _called(header, _LABELS) if each != given_path), None)
    paths = _path_column(path, header, rows, label, files) if given_path is None else given_path
    if labels == "none":
        columns = Columns(paths, None)
    else:
        columns = _label_columns(
            path, header, rows, Columns(paths, label), named, several=labels == "several"
        )
    if columns.label is not None:
        taken = f"the labels from {header[columns.label]!r}"
        if not named.label and names_people(header[columns.label]):
            on_doubt(
                f"In {path}, each {header[columns.label]!r} is taken for a class. If the images have no "
                "labels, set labels to none."
            )
    elif columns.one_hot:
        taken = f"the labels from each 1 in the {len(columns.one_hot)} columns of classes"
    else:
        taken = "no labels"
    _LOG.info("Taking the paths from the column %r, and %s.", header[paths], taken)
    if any(_holds_splits(header, rows, n) for n in _called(header, _SPLITS) if n != columns.label):
        on_doubt(f"{path} has a column for the split, but all rows are taken. Make a file for each split.")
    return _checked(path, columns, rows)


def _holds_splits(header: Sequence[str], rows: Table, column: int) -> bool:
    """A column with a vague name, such as `dataset`, may as well tell the hospital. Its values decide."""
    values = {row[column] for row in rows} - {"", header[column]}
    return len(values if _word(header[column]) in _SURE_SPLITS else set(map(split_of, values))) > 1


def _label_columns(
    path: str, header: Sequence[str], rows: Table, found: Columns, named: Named, *, several: bool
) -> Columns:
    """`found` has the paths, and the labels if a column's name shows them."""
    paths, label, _ = found
    others = [n for n in range(len(header)) if n != paths and (header[n] or n)]
    ids = [n for n in _called(header, _IDS) if any(is_set(row[n]) is None for row in rows)]
    groups = [n for n in others if _GROUPS & set(words_of(header[n])) and not _holds_marks(rows, n)]
    one_hot = [n for n in others if n not in (*_called(header, _SPLITS), *ids, *groups)]
    if label is None and len(others) == 1 and not (others[0] in ids and _are_distinct(rows, others[0])):
        label = others[0]
    # A class may be called "target". Two columns of 0 and 1 give the same labels either way.
    if label in one_hot and len(one_hot) > 2 and not named.label and _share_of_one_hot(rows, one_hot) == 1:
        label = None if sum(any(is_set(row[n]) for row in rows) for n in one_hot) > 2 else label
    if label is not None or not others:
        return Columns(paths, label if label is not None and any(row[label] for row in rows) else None)
    if several:
        one_hot = [n for n in one_hot if header[n] and _holds_marks(rows, n)]
    are_classes = len(one_hot) > 1 and all(header[n] for n in one_hot)
    if are_classes and (several or _share_of_one_hot(rows, one_hot) >= 0.5):
        return Columns(paths, None, one_hot)
    has_marks = not several and sum(_holds_marks(rows, n) for n in one_hot) > 1
    raise DataError(
        f"{path} has no column called label. If the images have none, pass --labels=none. "
        + "If each column of 0 and 1 is a class, pass --labels=several. " * has_marks
        + "Otherwise name the one that holds the labels with --label_column. "
        f"The choices are: {', '.join(quoted(header[n]) for n in others)}"
    )


def _holds_marks(rows: Table, column: int) -> bool:
    """Whether a column is one of 0 and 1. A few other cells are mistakes, whose rows are left out."""
    cells = collections.Counter(row[column] for row in rows if row[column])
    odd = [count for cell, count in cells.items() if is_set(cell) is None]
    return 10 * sum(odd) < cells.total()


def _given(path: str, header: Sequence[str], name: str | None) -> int | None:
    if name is None:
        return None
    for column in [header.index(name)] if name in header else _called(header, [_word(name)]):
        return column
    raise DataError(f"{path} has no column {name!r}. {suggestion(name, filter(None, header))}")


def _path_column(path: str, header: Sequence[str], rows: Table, label: int | None, files: ImageFiles) -> int:
    for column in _called(header, _PATHS):
        return column
    sample = rows[:: len(rows) // _ROWS_TRIED + 1]
    others = [n for n in range(len(header)) if n != label]
    plausible = [n for n in others if header[n] and not _NO_PATHS & set(words_of(header[n]))]
    with_suffixes = [n for n in plausible if _holds_images(rows, n)]
    likely, ids = _called(header, _LIKELY_PATHS), _called(header, _IDS)[:1]

    @functools.cache
    def files_of(column: int) -> tuple[str | None, ...]:
        found = (files.find(row[column]) for row in sample)
        return tuple(each.path if isinstance(each, Found) else None for each in found)

    # Ages and sizes are the names of files too, but they repeat.
    unique = [] if _called(header, _IMAGE_IDS) else [n for n in plausible if _are_distinct(rows, n)]
    complete = [n for n in unique if n not in (*likely, *ids) and all(files_of(n))]
    candidates = [n for n in dict.fromkeys([*likely, *with_suffixes, *ids, *complete]) if n != label]
    if not candidates and len(others) > 1:
        choices = ", ".join(quoted(header[n]) for n in others)
        raise DataError(f"{path} has no column called path. Give --path_column one of these: {choices}")
    candidates = candidates or others
    # A row's number may well be the name of another row's file, so an id gives way to paths.
    for column in likely:
        if column in with_suffixes and not (ids and any(files_of(ids[0])) and not any(files_of(column))):
            return column
    readings = {found: column for column in reversed(candidates) if any(found := files_of(column))}
    if len(readings) > 1:
        choices = " or ".join(f"--path_column={quoted(header[n])}" for n in sorted(readings.values()))
        raise DataError(f"In {path}, more than one column names files in {files.folder}. Pass {choices}")
    return next(iter(readings.values()), candidates[0])


def _are_distinct(rows: Table, column: int) -> bool:
    return len({row[column] for row in rows}) == len(rows)


@functools.lru_cache(maxsize=64)
def is_set(cell: str) -> bool | None:
    """Whether a cell of a one-hot table says 1, or None if it says neither 0 nor 1."""
    with contextlib.suppress(ValueError):
        return {1.0: True, 0.0: False}.get(float(cell or 0))
    return {"true": True, "false": False}.get(cell.lower())


def _share_of_one_hot(rows: Table, columns: Sequence[int]) -> float:
    """The share of the rows that have a single 1 in `columns`. Those of attributes may be 0 and 1 too."""
    marks = ([is_set(row[n]) for n in columns] for row in rows)
    return sum(None not in row and row.count(True) == 1 for row in marks) / len(rows)


def _checked(path: str, columns: Columns, rows: Table) -> Columns:
    if columns.label is not None and _holds_images(rows, columns.label):
        raise DataError(
            f"The labels in {path} are names of images, such as {rows[0][columns.label]!r}, and not classes. "
            "Give it a column called label, with each image's class."
        )
    return columns
