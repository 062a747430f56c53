"""What a list of images says: its header, its columns of paths and labels, and each row's class names."""

import collections
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from official_inputs.errors import suggestion
from official_inputs.files import delimited
from official_inputs.files.delimited import Row
from official_inputs.files.listing import IMAGE_SUFFIX, looks_like_image
from official_inputs.files.split_names import ALL, is_split, split_of, words_of
from official_inputs.files.text import text_lines
from official_inputs.formats.image_files import Found, ImageFiles
from official_inputs.formats.inputs import SPLIT_COLUMNS, letters_of, with_split_column
from official_inputs.formats.plan import Plan
from official_inputs.info.class_lists import class_name, is_set, marked_classes, name_in_cell, several_labels
from official_inputs.problems import Problem, Refusal, Report, Unusable, option
from official_inputs.terminal import quoted

# As in a header that is reduced to its letters. Of each kind, the first that a list has is taken.
_PATHS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename")
_SHORT_PATHS = ("img", "imgpath", "imgname", "imagefile", "imagefilename", "fname", "picture", "photo")
_LIKELY_PATHS = (*_SHORT_PATHS, *(name + "s" for name in (*_PATHS, *_SHORT_PATHS)))
_IMAGE_IDS = ("imageid", "imgid", "photoid", "fileid", "imageids")
_IDS = (*_IMAGE_IDS, "id", "ids")
_NO_PATHS = {"mask", "masks", "annotation", "segmentation", "idx", "index", "unnamed"}
_ONE_LABEL = ("label", "class", "classname", "category", "target")
_LABELS = (*_ONE_LABEL, "labels", "classes", "classnames", "categories", "targets")
_GROUPS = {"patient", "subject", "id", "group", "fold"}  # Words of columns that are no class.
# Who is shown, then perhaps a word for an identifier. Short forms and vaguer words need that one.
_PERSON = "patient|subject|subj|person|participant|individual|volunteer|donor"
_IDENTIFIER = "u?u?id|identifier|no|nr|num|number|name|code|key|idx|index|hash|barcode"
_PEOPLE = re.compile(
    rf"(anon|anonymi[sz]ed|anonymous|unique|hashed)?"
    rf"((id)?({_PERSON})(s?({_IDENTIFIER})s?)?|(pat|pt|case|people)(u?u?id)s?|mrn)"
)
# A name may hold spaces, so the path ends with its extension if it has one.
_PATH_AND_LABEL = re.compile(rf"([^\t;,|]+?{IMAGE_SUFFIX}) +([^\s;,|].*)", re.IGNORECASE)
_TWO_WORDS = re.compile(r"([^\s;,|]+) +([^\s;,|]+)")
_SEVERAL_NUMBERS = re.compile(r"[\d.-]+[ ,]+[\d.-]+([ ,].*)?")
_MINUS_ONE = ("-1", "-1.0")
_ROWS_TRIED = 50


class ListRow(NamedTuple):
    """One row. `labels` is None if the list has none."""

    line: int
    name: str
    labels: tuple[str, ...] | None
    cells: list[str]


class ImageList:
    """A CSV file, or a list of `path label`.

    Attributes:
        header: It is empty if there is none.
        paths: The column of paths.
        label: The column of labels, if there is one.
        marks: Otherwise the columns of 0 and 1, one for each class, if there are any.
        classes: Those that the list declares, as columns of marks do.
        entries: The rows of the split that name an image and have a label.
    """

    def __init__(self, path: str, options: Any, files: ImageFiles, known: Collection[str], report: Report):
        self.path, self._options, self._files, self._report = path, options, files, report
        self._several = options.labels == "several"
        self.header, rows = self._header_and_rows()
        if not rows:
            raise Refusal(path, "it has a header, but no rows", "Export it again.")
        self._width = len(self.header) or 2
        self._table = [row.cells for row in rows]
        for cells in self._table:
            cells += [""] * (self._width - len(cells))
        self.label: int | None = None
        self.marks: list[int] = []
        self._find_columns()
        self.classes = [class_name(self.header[column]) for column in self.marks]
        rows = [row for row in rows if not self._repeats_header(row)]
        self._in_cell = self._labels_by_cell(rows, known)
        rows = self._of_split(rows)
        if self.label is not None and not any(row.cells[self.label] for row in rows):
            self.label = None
        self.entries = list(filter(None, map(self._entry, rows)))

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.marks)

    @property
    def is_label_sure(self) -> bool:
        """Whether the header shows the labels to be such, unlike captions in the only other column."""
        is_named = self._options.label_column or self.label in _called(self.header, _LABELS)
        return bool(self.marks or is_named or not self.header)

    @property
    def has_captions(self) -> bool:
        return self.label in _called(self.header, ("text", "caption", "captions", "prompt", "description"))

    @property
    def other_columns(self) -> list[int]:
        taken = {self.paths, self.label, *self.marks}
        return [n for n, name in enumerate(self.header) if name and n not in taken]

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _header_and_rows(self) -> tuple[list[str], list[Row]]:
        lines = list(text_lines(self.path, self._options.encoding))
        rows = self._split_at_spaces(lines) or self._split_at_separator(lines)
        first = rows[: delimited.FIRST_LINES]
        are_named = self._options.path_column or self._options.label_column
        header = next((row for row in first if self._known_names(row.cells) == 2), None)
        if header is None:
            top = next((row for row in first if sum(map(bool, row.cells)) > 1), None)  # Below any title.
            if top and self._known_names(top.cells):
                header = top
            elif _are_pairs(first) and not are_named:
                return [], rows
            # Only paths. One with a comma that is not quoted falls apart, and is left out.
            elif first and all(not any(row.cells[1:]) or looks_like_image(row.cells[-1]) for row in first):
                header = next((row for row in reversed(first) if self._names_paths(row.cells)), None)
                if header is None and _begin_with_images(first) and not are_named:
                    return ["path"], rows
        if header is None:
            if not (start := next(filter(None, map(str.strip, lines)), "")):
                raise Refusal(self.path, "it is empty", "Export it again.")
            raise Refusal(
                self.path,
                f"it begins with {start[:80]!r}, and its columns can't be told",
                "Give it a header that calls two of them path and label, or name them with "
                f"{option('path_column')} and {option('label_column')}.",
            )
        if above := [row for row in first if row.line < header.line]:
            if any(looks_like_image(cell) for row in above for cell in row.cells):
                cause = f"it names images above its header, which is on line {header.line}"
                raise Refusal(self.path, cause, "Move that up.")
            self._report.note(f"Taking line {header.line} for the header, and those above it for a title.")
        while not header.cells[-1] and not any(row.cells[len(header.cells) - 1 :] > [""] for row in first):
            header.cells.pop()
        return header.cells, [row for row in rows if row.line > header.line]

    def _split_at_separator(self, lines: list[str]) -> list[Row]:
        def score(separator: str) -> tuple[bool, bool, tuple[int, int]]:
            rows = delimited.rows_of(lines[: delimited.FIRST_LINES], separator, quotes=quotes)
            has_both_names = any(self._known_names(row.cells) == 2 for row in rows)
            return has_both_names, _are_pairs(rows), delimited.regularity(rows)

        quotes = self._options.quotes is not False
        separator = max(delimited.SEPARATORS, key=score)
        rows = delimited.rows_of(lines, separator, quotes=quotes)
        if quotes:
            width, trusted = delimited.usual_width(rows), bool(self._options.quotes)
            delimited.check_quotes(self.path, lines, separator, width, has_option=True, trusted=trusted)
        return rows

    def _split_at_spaces(self, lines: list[str]) -> list[Row]:
        """Returns the rows of a list of `path label`, or none if it is no such list."""

        def cells_of(line: str) -> list[str]:
            pair = _PATH_AND_LABEL.fullmatch(line) or _TWO_WORDS.fullmatch(line)
            return list(pair.groups()) if pair else [line]

        def rows_of(part: list[str]) -> list[Row]:
            return [Row(n, n, cells_of(line.strip())) for n, line in enumerate(part, 1) if line.strip()]

        if not _are_pairs(rows_of(lines[: delimited.FIRST_LINES])):
            return []
        whole = delimited.rows_of(lines[: delimited.FIRST_LINES], "\t")
        found = (isinstance(self._files.find(row.cells[0]), Found) for row in whole)
        if _begin_with_images(whole) and 2 * sum(found) > len(whole):
            return []  # Names that hold a space, with no labels.
        rows = rows_of(lines)
        cells = {row.cells[-1] for row in rows} if self._options.labels == "one" else set()
        if any(map(_SEVERAL_NUMBERS.fullmatch, cells)) and not marked_classes(cells):
            row = next(row for row in rows if _SEVERAL_NUMBERS.fullmatch(row.cells[-1]))
            raise Refusal(
                self.place(row.line),
                f"it has several numbers after its path: {row.cells[-1][:40]!r}",
                f"If they are classes, pass {option('labels', 'several')}. For boxes, use `convert coco` or "
                "`convert voc`.",
            )
        return rows

    def _known_names(self, cells: Sequence[str]) -> int:
        """For how many of the path and the label `cells` have a name, which shows them to be the header."""
        if any(map(looks_like_image, cells)) or (len(cells) == 2 and any(map(str.isdecimal, cells))):
            return 0
        given = self._options.label_column
        return self._names_paths(cells) + bool(_called(cells, [letters_of(given)] if given else _LABELS))

    def _names_paths(self, cells: Sequence[str]) -> bool:
        given = self._options.path_column
        return bool(_called(cells, [letters_of(given)])) if given else names_paths(cells)

    def _find_columns(self) -> None:
        """Finds them by their names, and where those leave a choice, by what they hold."""
        header, options = self.header, self._options
        if not header:
            self.paths = int(self._holds_images(1) and not self._holds_images(0))
            self.label = None if options.labels == "none" else 1 - self.paths
            self._report.note(f"{self.path} has no header. Taking the paths from column {self.paths + 1}.")
        else:
            paths, label = self._given(options.path_column), self._given(options.label_column)
            if label is None:
                label = next((each for each in _called(header, _LABELS) if each != paths), None)
            self.paths = self._path_column(label) if paths is None else paths
            if options.labels != "none":
                self.label, self.marks = self._label_columns(label)
        if self.label is None:
            return
        if self._holds_images(self.label):
            cause = f"its labels are names of images, such as {self._table[0][self.label]!r}, and not classes"
            raise Refusal(self.path, cause, "Give it a column called label, with each image's class.")
        if header and not options.label_column and names_people(name := header[self.label]):
            raise Refusal(
                self.path,
                f"each {name!r} would be a class",
                f"If that is meant, pass {option('label_column', name)}. If the images have no labels, pass "
                f"{option('labels', 'none')}.",
            )

    def _given(self, name: str | None) -> int | None:
        if name is None:
            return None
        if name in self.header:
            return self.header.index(name)
        if found := _called(self.header, [letters_of(name)]):
            return found[0]
        raise Refusal(self.path, f"it has no column {name!r}", suggestion(name, filter(None, self.header)))

    def _path_column(self, label: int | None) -> int:
        header = self.header
        if called := _called(header, _PATHS):
            return called[0]
        sample = self._table[:: len(self._table) // _ROWS_TRIED + 1]
        others = [n for n in range(len(header)) if n != label]
        plausible = [n for n in others if header[n] and not _NO_PATHS & set(words_of(header[n]))]
        with_suffixes = list(filter(self._holds_images, plausible))
        likely, ids = _called(header, _LIKELY_PATHS), _called(header, _IDS)[:1]

        @functools.cache
        def files_of(column: int) -> tuple[str | None, ...]:
            found = (self._files.find(row[column]) for row in sample)
            return tuple(each.path if isinstance(each, Found) else None for each in found)

        # Ages and sizes are the names of files too, but they repeat.
        unique = [] if _called(header, _IMAGE_IDS) else list(filter(self._is_distinct, plausible))
        complete = [n for n in unique if n not in (*likely, *ids) and all(files_of(n))]
        candidates = [n for n in dict.fromkeys([*likely, *with_suffixes, *ids, *complete]) if n != label]
        if not candidates and len(others) > 1:
            way_out = f"Give {option('path_column')} one of these: {self._choices(others)}"
            raise Refusal(self.path, "it has no column called path", way_out)
        candidates = candidates or others
        # A row's number may well be the name of another row's file, so an id gives way to paths.
        for column in likely:
            if column in with_suffixes and not (ids and any(files_of(ids[0])) and not any(files_of(column))):
                return column
        readings = {found: column for column in reversed(candidates) if any(found := files_of(column))}
        if len(readings) > 1:
            choices = " or ".join(option("path_column", header[n]) for n in sorted(readings.values()))
            cause = f"more than one column names files in {self._files.folder}"
            raise Refusal(self.path, cause, f"Pass {choices}")
        return next(iter(readings.values()), candidates[0])

    def _label_columns(self, label: int | None) -> tuple[int | None, list[int]]:
        """Returns `label` and `marks`. It takes the column whose name shows it to be the labels, if any."""
        header, table = self.header, self._table
        others = [n for n in range(len(header)) if n != self.paths and (header[n] or n)]
        ids = [n for n in _called(header, _IDS) if any(is_set(row[n]) is None for row in table)]
        groups = [n for n in others if _GROUPS & set(words_of(header[n])) and not self._holds_marks(n)]
        marks = sorted(set(others).difference(_called(header, SPLIT_COLUMNS), ids, groups))
        if label is None and len(others) == 1 and not (others[0] in ids and self._is_distinct(others[0])):
            label = others[0]
        # A class may be called "target". Two columns of 0 and 1 give the same labels either way.
        if label in marks and not self._options.label_column:
            used = sum(any(is_set(row[n]) for row in table) for n in marks) if marks[2:] else 0
            label = None if used > 2 and self._share_of_one_hot(marks) == 1 else label
        if label is not None or not others:
            return label, []
        if self._several:
            marks = [n for n in marks if header[n] and self._holds_marks(n)]
        if len(marks) > 1 and all(header[n] for n in marks):
            if {row[n] for row in table for n in marks} <= {"1", "1.0", *_MINUS_ONE}:  # So -1 says no.
                for row, n in itertools.product(table, marks):
                    row[n] = "0" if row[n] in _MINUS_ONE else "1"
            if self._several or self._share_of_one_hot(marks) >= 0.5:
                return None, marks
        hints = [f"If the images have none, pass {option('labels', 'none')}."]
        if not self._several and sum(map(self._holds_marks, marks)) > 1:
            hints.append(f"If each column of 0 and 1 is a class, pass {option('labels', 'several')}.")
        hints.append(f"Otherwise name the one that holds the labels with {option('label_column')}.")
        hints.append(f"The choices are: {self._choices(others)}")
        raise Refusal(self.path, "it has no column called label", " ".join(hints))

    def _choices(self, columns: Sequence[int]) -> str:
        return ", ".join(quoted(self.header[n]) for n in columns)

    def _holds_images(self, column: int) -> bool:
        cells = [row[column] for row in self._table[:_ROWS_TRIED] if row[column]]
        return 2 * sum(map(looks_like_image, cells)) > len(cells)

    def _holds_marks(self, column: int) -> bool:
        """Whether a column is one of 0 and 1. Rows with -1, or with a few other cells, are left out."""
        cells = collections.Counter(row[column] for row in self._table if row[column])
        odd = [count for cell, count in cells.items() if is_set(cell) is None and cell not in _MINUS_ONE]
        return 10 * sum(odd) < cells.total()

    def _is_distinct(self, column: int) -> bool:
        return len({row[column] for row in self._table}) == len(self._table)

    def _share_of_one_hot(self, columns: Sequence[int]) -> float:
        """The share of the rows that have a single 1 in `columns`. Those of attributes may be 0 and 1 too."""
        marks = ([is_set(row[n]) for n in columns] for row in self._table)
        return sum(None not in row and row.count(True) == 1 for row in marks) / len(self._table)

    @functools.cached_property
    def _header_words(self) -> list[str]:
        return list(map(delimited.header_word, self.header))

    def _repeats_header(self, row: Row) -> bool:
        name, names = delimited.header_word(row.cells[self.paths]), self._header_words
        if name not in names or not delimited.is_header(row.cells, self.header):
            return False
        words = list(map(delimited.header_word, row.cells[: self._width]))
        if name != names[self.paths] or (self.marks and words != names):
            cause = "it is the header again, in another order"
            raise Refusal(self.place(row.line), cause, "Join the files anew.")
        self._report.pass_over(Problem(self.place(row.line), "it repeats the header"))
        return True

    def _of_split(self, rows: list[Row]) -> list[Row]:
        """Returns the rows of the split, by a column for that or else by the folders in their paths."""

        def read(
            _plan: Plan, _part: None, columns: Sequence[str], _report: Report
        ) -> Iterator[pa.RecordBatch]:
            index = self.header.index(columns[0])
            yield pa.record_batch({columns[0]: pa.array([row.cells[index] for row in rows], pa.string())})

        split, names = self._options.split, [self.header[n] for n in self.other_columns]
        if split not in (None, ALL) and not _called(names, SPLIT_COLUMNS):
            if chosen := [row for row in rows if _lies_in_split(row.cells[self.paths], split)]:
                return chosen
            if _lies_in_split(os.path.basename(self._files.folder) + "/", split):
                return rows
        plan = with_split_column(
            Plan(options=self._options, parts=[None], files=[self.path], columns=names), read
        )
        if not plan.rows:
            return rows
        column, values = self.header.index(plan.rows[0]), plan.rows[1]
        return [row for row in rows if row.cells[column] in values]

    def _labels_by_cell(self, rows: list[Row], known: Collection[str]) -> Mapping[str, tuple[str, ...]]:
        cells = set() if self.label is None else {row.cells[self.label] for row in rows}
        if not cells.intersection(known) and (marked := marked_classes(cells)):
            self.classes, in_cell = marked
            if known and len(known) != len(self.classes):
                cause = f"each label marks one of {len(self.classes)} classes, but {len(known)} are named"
                raise Refusal(self.path, cause, f"Correct {option('classes')}.")
            return in_cell
        if self._several:
            pairs = {(row.cells[self.paths], row.cells[self.label or 0]) for row in rows}
            has_a_row_for_each = len({name for name, _ in pairs}) < len(pairs)
            in_cell = several_labels(self.path, cells, known, self._report, at_spaces=not has_a_row_for_each)
        else:
            in_cell = {cell: (name,) if (name := name_in_cell(cell)) else () for cell in cells}
        self._refuse_unsplit({name for names in in_cell.values() for name in names}, known)
        return in_cell

    def _refuse_unsplit(self, names: set[str], known: Collection[str]) -> None:
        for name in sorted(names.difference(known)):
            parts = set(re.findall(r"[^\s,;|\[\]']+", name))
            if len(parts) > 1 and (parts <= names or name.startswith("[") or "|" in name):
                if_several = (
                    "use one sign between all" if self._several else f"pass {option('labels', 'several')}"
                )
                way_out = f"If it is, {if_several}. If it is one class, list all in {option('classes')}."
                raise Refusal(self.path, f"{name!r} looks like several labels", way_out)

    def _entry(self, row: Row) -> ListRow | None:
        """Returns None for a row that is left out."""
        cells, name = row.cells, row.cells[self.paths]
        try:
            if any(cells[self._width :]):
                raise Unusable(f"it has over {self._width} cells", "Quote those that hold the separator.")
            labels = self._labels_in(cells) if name and self.has_labels else None
        except Unusable as problem:
            self._report.leave_out(problem.at(self.place(row.line)))
            return None
        if name and (labels != () or self._several):
            return ListRow(row.line, name, labels, cells)
        self._report.pass_over(Problem(self.place(row.line), "it has no label" if name else "it has no path"))
        return None

    def _labels_in(self, cells: list[str]) -> tuple[str, ...]:
        if self.label is not None:
            labels = self._in_cell[cells[self.label]]
        else:
            marks = [is_set(cells[column]) for column in self.marks]
            if None in marks:
                column = self.marks[marks.index(None)]
                cause = f"the class {self.header[column]!r} has {cells[column]!r}"
                raise Unusable(cause, "Write 1 where an image has the class, and 0 where it hasn't.")
            labels = tuple(name for name, mark in zip(self.classes, marks, strict=True) if mark)
        if labels[1:] and not self._several:
            way_out = f"If images have several, pass {option('labels', 'several')}."
            raise Unusable(f"it has the labels {labels[0]!r} and {labels[1]!r}", way_out)
        return labels


def names_people(column: str) -> bool:
    """Whether a column tells who is shown, as `patient` and `SubjectID` do, and `patient_age` doesn't."""
    return _PEOPLE.fullmatch(letters_of(column)) is not None


def names_paths(header: Sequence[str]) -> bool:
    return bool(_called(header, (*_PATHS, *_LIKELY_PATHS, *_IDS)))


def _called(header: Sequence[str], names: Sequence[str]) -> list[int]:
    words = list(map(letters_of, header))
    return [words.index(name) for name in names if name in words]


def _are_pairs(rows: Sequence[Row]) -> bool:
    pairs = [cells for _, _, cells in rows if cells[1:] and all(cells[:2]) and not any(cells[2:])]
    return 2 * len(pairs) > len(rows)


def _begin_with_images(rows: Sequence[Row]) -> bool:
    return 2 * sum(looks_like_image(row.cells[0]) for row in rows) > len(rows)


def _lies_in_split(name: str, split: str) -> bool:
    folders = re.split(r"[/\\]", name)[:-1]
    return split in folders or any(is_split(each) and split_of(each) == split_of(split) for each in folders)
