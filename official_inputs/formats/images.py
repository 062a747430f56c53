"""Images in a folder for each class, or listed with their labels in a CSV file.

Usage: official-inputs convert images --input=FOLDER|FILE.csv --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, shuffled, and PREFIX_classes.txt, and lists what it leaves out. A
CSV file's other columns become features. A folder of bare images, or a list of bare paths, gives no labels.
"""

import dataclasses
import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from official_inputs.errors import DataError
from official_inputs.files import anywhere, delimited, listing
from official_inputs.files.finding import has_word, is_companion
from official_inputs.files.image_keys import CLASS_NAME_KEY, IMAGE_FEATURES, LABEL_KEY
from official_inputs.files.listing import IMAGE_SUFFIX, looks_like_image
from official_inputs.files.split_names import (
    ALL,
    holds_annotations,
    images_and_annotations,
    is_split,
    split_of,
    splits_among,
    words_of,
)
from official_inputs.files.text import MAY_BE_PACKED, first_lines
from official_inputs.formats import options as shared
from official_inputs.formats.batches import IMAGE, LABEL, PLACE, RESERVED, image_files, named_places
from official_inputs.formats.image_files import Found, ImageFiles
from official_inputs.formats.image_lists import ImageList, ListRow, names_paths, names_people
from official_inputs.formats.options import described
from official_inputs.formats.plan import Plan
from official_inputs.info.class_lists import class_list_of, class_name, several_labels, some_classes
from official_inputs.problems import Problem, Refusal, Report, WrongOptions, option

ALSO_READS = ("csv", "text", "jsonl")
LABELS = ("one", "several", "none")
# Those that data configs have as fields.
IMAGE_OPTIONS = ("classes", "labels", "images", "path_column", "label_column")

_LIST = re.compile(r"\.(csv|tsv|txt|lst)" + MAY_BE_PACKED, re.IGNORECASE)
_NAMES_AN_IMAGE = re.compile(rf"{IMAGE_SUFFIX}\b", re.IGNORECASE)
_WORDS_FOR_LABELS = {"metadata", "label", "labels", "classes", "annotations", "truth", "groundtruth"}
_BATCH = re.compile(
    r"((batch|part|shard|chunk|folder|dir|set|data|images?|imgs?|photos)[\W_]*)+\d+", re.IGNORECASE
)
_TAKEN_KEYS = {*IMAGE_FEATURES, LABEL_KEY, CLASS_NAME_KEY, *RESERVED}
_IF_CLASSES = f"If they are classes, list them in {option('classes')}."
_IF_FOLDERS = f"If the folders are the classes, list them in {option('classes')}."
_FILES_TRIED, _ROWS_TRIED, _IMAGES_IN_A_PART = 10_000, 500, 2**14


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(shared.DepthOptions, shared.ShrinkOptions, shared.LabelOptions, shared.QuoteOptions):
    labels: str = described("one", "How many labels each image has: one, several or none.", choices=LABELS)
    images: str | None = described(
        None,
        "The folder that a list's paths start from. By default the list's own.",
        path=True,
        exists=True,
        of_split=True,
    )
    path_column: str | None = described(None, "A list's column of paths, where its header doesn't show it.")
    label_column: str | None = described(None, "A list's column of labels, likewise.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_column and self.labels == "none":
            raise WrongOptions(f"{option('label_column')} would be ignored with {option('labels', 'none')}")


class ListedImage(NamedTuple):
    name: str  # As the user knows it: its path within the folder.
    path: str
    labels: tuple[str, ...] | None  # None if the set has no labels.
    cells: Sequence[str] = ()  # Of a list's other columns.
    place: int = 0  # Its rank among a list's rows, or a folder's sorted paths.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImagePlan(Plan):
    """`source` is the folder or list that is read, which may lie within the input."""

    source: str

    @property
    def images(self) -> list[ListedImage]:
        """All of them, in the order of the records."""
        return list(itertools.chain.from_iterable(self.parts))


def recognises(path: str) -> bool:
    try:
        if anywhere.isdir(path):
            is_jsonl = anywhere.exists(os.path.join(path, "metadata.jsonl"))
            return not is_jsonl and any(map(looks_like_image, _some_files(path)))
        lines = first_lines(path, "latin-1") if _LIST.search(path) and anywhere.isfile(path) else []
        naming = [line for line in lines if _NAMES_AN_IMAGE.search(line) and "://" not in line]
        if not lines or 2 * len(naming) >= len(lines):
            return bool(lines)
        rows = [re.split(f"[{delimited.SEPARATORS} /]", line.replace('"', "").strip()) for line in lines]
        if not names_paths(rows[0]):
            return False
        names = map(os.path.basename, filter(looks_like_image, _some_files(os.path.dirname(path) or ".")))
        there = {each for name in names for each in (name, os.path.splitext(name)[0])}
        return 2 * sum(not there.isdisjoint(cells) for cells in rows) >= len(rows)
    except (DataError, OSError):  # Reading it names the cause.
        return False


def _some_files(folder: str) -> Iterator[str]:
    return itertools.islice(listing.files_below(folder), _FILES_TRIED)


def plan(options: Options, report: Report) -> ImagePlan:
    if not anywhere.exists(path := options.path):
        raise Refusal(path, "it is no folder or file", "Give one folder or list, and no pattern.")
    known = class_list_of(options.classes)
    if anywhere.isdir(path):
        return _Folder(options, known, report).plan(path, options.split)
    files = ImageFiles(options.images or os.path.dirname(path) or ".")
    return _plan_list(path, files, options, known, report)


def read(
    plan: ImagePlan, part: Sequence[ListedImage], columns: Collection[str], report: Report
) -> Iterator[pa.RecordBatch]:
    names, paths, labels, cells, _ = zip(*part, strict=True)
    arrays = {PLACE: named_places(names)}
    if IMAGE in columns:
        arrays[IMAGE] = image_files(names, paths)
    if plan.label and plan.options.labels == "several":
        arrays[LABEL] = pa.array(labels, pa.list_(pa.string()))
    elif plan.label:
        arrays[LABEL] = pa.array([name for (name,) in labels], pa.string())
    others = (name for name in plan.columns if name not in RESERVED)
    yield pa.record_batch(arrays | dict(zip(others, map(pa.array, zip(*cells, strict=True)), strict=True)))


def shuffle_key(name: str) -> bytes:
    """The sort key that shuffles the images: a hash of the name, so the order is the same on any machine."""
    return hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()


def _plan_of(
    source: str,
    options: Options,
    images: list[ListedImage],
    classes: Collection[str],
    others: Iterable[str],
    columns: Sequence[str] = (),
) -> ImagePlan:
    """`images` are in the user's order, and `others` are further files and folders that were read."""
    placed = (ListedImage(*image[:-1], place) for place, image in enumerate(images))
    images = sorted(placed, key=lambda image: shuffle_key(image.name))
    label = LABEL if images and images[0].labels is not None else None
    class_list = [options.classes] if isinstance(options.classes, str) else []
    return ImagePlan(
        options=options,
        source=source,
        parts=[images[at : at + _IMAGES_IN_A_PART] for at in range(0, len(images), _IMAGES_IN_A_PART)],
        files=[source, *class_list, *others, *(image.path for image in images)],
        columns=[IMAGE, *filter(None, [label]), *columns],
        count=len(images),
        noun="image",
        label=label,
        classes=classes,
        labels_are_names=True,
        are_cells=not anywhere.isdir(source),
        has_strays=anywhere.isdir(source),
        is_shuffled=True,
    )


def _plan_list(path: str, files: ImageFiles, options: Options, known: list[str], report: Report) -> ImagePlan:
    table = ImageList(path, options, files, known, report)
    entries, missing = dict[str, ListRow](), list[ListRow]()
    matches = files.settled([files.find(entry.name) for entry in table.entries], report)
    for entry, found in zip(table.entries, matches, strict=True):
        if not isinstance(found, Found):
            report.leave_out(found.at(table.place(entry.line)))
            missing.append(entry)
        elif (first := entries.setdefault(found.path, entry)) is not entry:
            entries[found.path] = _merged(table, first, entry, options, report)
    if missing and not entries:
        way_out = f"Give {option('images')} the folder that paths start from."
        first_lost = report.first_lost.get("example")
        way_out += f" The first: {first_lost.text(option)}" if first_lost else ""
        raise Refusal(path, f"it names no file in {files.folder}", way_out)
    if missing and not known and not table.classes and options.max_left_out < 1:
        lost = {name for entry in missing for name in entry.labels or ()}
        lost -= {name for entry in entries.values() for name in entry.labels or ()}
        # Numbers to predict are no classes, and a great loss has a message of its own.
        lost = {name for name in lost if not re.fullmatch(r"-?\d*\.\d+", name)}
        if lost and len(missing) <= max(2, options.max_left_out * len(matches)):
            raise lost_classes(path, lost, report)
    columns: dict[str, int] = {}
    for column in table.other_columns:
        if not any(entry.cells[column] for entry in entries.values()):
            continue
        if (name := table.header[column]) in _TAKEN_KEYS or columns.setdefault(name, column) != column:
            report.note(f"Column {column + 1} of {path} is not kept, since its name {name!r} is taken.")
    if table.header:
        label_column = None if table.label is None else table.header[table.label] or None
        path_column = table.header[table.paths] if table.header[1:] else options.path_column
        options = dataclasses.replace(options, path_column=path_column or None, label_column=label_column)
    kept = list(columns.values())
    images = [
        ListedImage(_name_in(files.folder, file), file, entry.labels, [entry.cells[n] for n in kept])
        for file, entry in entries.items()
    ]
    return _plan_of(path, options, images, table.classes, [files.folder], list(columns))


def _merged(table: ImageList, first: ListRow, entry: ListRow, options: Options, report: Report) -> ListRow:
    """Returns one entry for two rows that name the same image."""
    if first.labels == entry.labels:
        report.pass_over(Problem(table.place(entry.line), f"it repeats line {first.line}"))
        return first
    labels = (*(first.labels or ()), *(entry.labels or ()))
    if options.labels != "several":
        cause = f"{entry.name} has the labels {labels[0]!r} (line {first.line}) and {labels[1]!r}"
        way_out = f"Remove a line, or if it has both, pass {option('labels', 'several')}."
        raise Refusal(table.place(entry.line), cause, way_out)
    for name in (table.header[n] for n in table.other_columns if first.cells[n] != entry.cells[n]):
        if names_people(name):
            cause = f"{entry.name} has another {name!r} than on line {first.line}"
            raise Refusal(table.place(entry.line), cause, "Correct one of them.")
        report.note(f"Rows of one image differ in {name!r}. Each image keeps the value of its first row.")
    return first._replace(labels=tuple(sorted(set(labels))))


def _name_in(folder: str, path: str) -> str:
    """`os.path.relpath`, which is slow."""
    name = path.removeprefix(folder + os.sep)
    return name if name != path and name == anywhere.normpath(name) else os.path.relpath(path, folder)


def lost_classes(path: str, names: Iterable[str], report: Report) -> Refusal:
    """The refusal for classes whose images are all left out."""
    way_out = f"Mend them, or to go on without them, pass {option('max_left_out', 1)}."
    if first := report.first_lost.get("example"):
        way_out += f" The first that is left out: {first.text(option)}"
    return Refusal(path, f"no image of {some_classes(sorted(names))} can be used", way_out)


class _Folder:
    """Plans a folder. A name among the `known` classes is one, whatever it sounds like."""

    def __init__(self, options: Options, known: list[str], report: Report) -> None:
        self._options, self._known, self._report = options, known, report
        self._images: list[ListedImage] = []

    def plan(self, root: str, split: str | None) -> ImagePlan:
        options, entries = self._options, listing.entries(root)
        folders = [entry.name for entry in entries if entry.is_dir()]
        unknown = [name for name in folders if class_name(name) not in self._known]
        if (splits := splits_among(unknown)) and split is None:
            raise _several_splits(root, splits)
        inner = self._of_split(root, unknown, split) if split not in (None, ALL) else None
        may_have_list = options.labels != "none" and (unknown or not folders)
        if may_have_list and (found := self._plan_by_list(entries, options.images or inner or root, split)):
            return found
        if inner:
            return self.plan(inner, None)
        for name in ("images", "path_column", "label_column"):
            if getattr(options, name):
                raise WrongOptions(f"{option(name)} goes with a CSV file, and {root} is a folder")
        if splits and split == ALL:  # The classes lie within them.
            within = [each for name in splits for each in listing.entries(os.path.join(root, name))]
            entries = within + [entry for entry in entries if entry.name not in splits]
        classes = self._add_classes(root, entries, unknown)
        inner_folders = self._keep_split(root, split, has_classes=bool(classes))
        if len(classes) == 1 and len(inner_folders) > 1 and not self._known and not splits:
            way_out = "If it holds the classes' folders, give that folder itself. "
            way_out += f"If not, name it in {option('classes')}."
            raise Refusal(root, f"{min(classes)!r} is the only class", way_out)
        self._images.sort(key=lambda image: image.name)
        listed = (os.path.join(root, name) for name in sorted({*folders, *inner_folders}))
        return _plan_of(root, options, self._images, classes, listed)

    def _of_split(self, root: str, folders: list[str], split: str) -> str | None:
        """Returns the folder of `split` in `root`, if there is one."""
        names = [name for name in folders if not holds_annotations(name)]
        found = (
            [name for name in folders if name == split]
            or [
                name
                for name in names
                if has_word(name, split) and (is_split(name) or name in splits_among(names))
            ]
            or [name for name in names if is_split(name) and split_of(name) == split_of(split)]
        )
        if found[1:]:
            raise Refusal(root, f"{found[0]} and {found[1]} are both for the split {split!r}", "Give one.")
        return os.path.join(root, found[0]) if found else None

    def _plan_by_list(self, entries: list[listing.Entry], folder: str, split: str | None) -> ImagePlan | None:
        """Returns the plan for a list among `entries`, if the folders don't tell the same labels."""
        wanted = (None, split_of(split)) if split not in (None, ALL) else None
        lists = [
            entry.path
            for entry in entries
            if re.search(r"\.[ct]sv$", entry.name, re.IGNORECASE)
            and not re.search("submission|predict", entry.name, re.IGNORECASE)
            and (not wanted or split_of(entry.name) in wanted)
        ]
        files = ImageFiles(folder)
        lists = [path for path in lists if self._overrules_folders(path, files)]
        if lists[1:]:
            way_out = f"Give one in place of the folder, or choose it with {option('split')}."
            raise Refusal(folder, f"both {lists[0]} and {lists[1]} have labels for its images", way_out)
        if not lists:
            return None
        self._report.note(f"Taking the labels from {lists[0]}.")
        return _plan_list(lists[0], files, self._options, self._known, self._report)

    def _overrules_folders(self, path: str, files: ImageFiles) -> bool:
        """Whether the list at `path` has the images' labels. It raises if that only may be so."""
        name, options = os.path.basename(path), dataclasses.replace(self._options, split=ALL)
        is_for_labels = is_split(os.path.splitext(name)[0]) or _WORDS_FOR_LABELS & set(words_of(name))
        folders = [entry.name for entry in listing.entries(files.folder) if entry.is_dir()]
        are_batches, is_unread = _are_batches(folders), f"If {path} has the images' labels, give it instead."
        if folders and set(map(class_name, folders)) <= set(self._known):
            return False
        if not is_for_labels and not (folders and (are_batches or _are_numbered(folders))):
            self._report.note(is_unread)
            return False
        try:
            table = ImageList(path, options, files, self._known, Report(quiet=True))
        except Refusal as error:
            if is_for_labels and folders and are_batches and recognises(path):
                raise
            self._report.note(f"{is_unread} As it is, {error.problem.cause}.")
            return False
        sample = table.entries[:: len(table.entries) // _ROWS_TRIED + 1] if table.has_labels else []
        pairs = {
            (_name_in(files.folder, found.path).partition(os.sep)[0], entry.labels)
            for entry in sample
            if isinstance(found := files.find(entry.name), Found)
        }
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({labels for _, labels in pairs})
        if all(labels == (class_name(folder),) for folder, labels in pairs):
            return False
        if is_one_to_one and not are_batches:
            return False
        if not table.is_label_sure and (table.has_captions or not are_batches):
            self._report.note(is_unread)
            return False
        if not is_for_labels:
            way_out = f"If its labels are meant, give it instead. {_IF_FOLDERS}"
            raise Refusal(path, f"it has other labels than the folders in {files.folder} tell", way_out)
        return True

    def _add_classes(self, root: str, entries: list[listing.Entry], unknown: list[str]) -> set[str]:
        """Adds the images of each folder among `entries`. Returns their classes."""
        folders = [entry for entry in entries if entry.is_dir()]
        if self._options.labels != "none" and (unknown or not folders):
            self._refuse_layouts(root, unknown)
        if self._options.labels == "none" or not folders:
            self._add(root, listing.entries_below(root), None)
            return set()
        for entry in entries:
            if not entry.is_dir():
                self._leave_out(root, entry, "it is in no class's folder")
        names = {folder.name: (class_name(folder.name),) for folder in folders}
        for folder in folders:
            if re.search("[\udc80-\udcff]", folder.name) or not class_name(folder.name):
                cause = f"The name of {os.fsencode(folder.path)!r} is blank or not UTF-8"
                raise Refusal("", cause, "Rename the folder.")
        is_several = self._options.labels == "several"
        labels = several_labels(root, set(names), self._known, self._report) if is_several else names
        above = frozenset([anywhere.realpath(root)])
        for folder in folders:
            self._add(root, listing.entries_below(folder.path, above), labels[folder.name])
        return {name for each in labels.values() for name in each}

    def _refuse_layouts(self, root: str, folders: list[str]) -> None:
        if pair := images_and_annotations(folders):
            raise Refusal(
                root,
                f"its folders {pair[0]} and {pair[1]} are images and their annotations, not classes",
                "Give a folder that has a folder for each class, or a CSV file of labels. For boxes and "
                f"masks, use `convert coco`, `voc`, `yolo` or `segmentation`. {_IF_CLASSES}",
            )
        # Hugging Face's folders may keep their labels in such files.
        inner = [os.path.join(each, name) for each in folders for name in ("metadata.csv", "metadata.jsonl")]
        for path in (os.path.join(root, name) for name in ["metadata.jsonl", *inner]):
            if not (lines := first_lines(path) if anywhere.isfile(path) else []):
                continue
            way_out = f"Read it with `official-inputs convert {'jsonl' if path.endswith('l') else 'images'}`."
            if (_are_batches(folders) or _are_numbered(folders)) and re.search(
                r"\b(labels?|class|category)\b", lines[0], re.IGNORECASE
            ):
                raise Refusal(path, "it has the images' labels", f"{way_out} {_IF_FOLDERS}")
            self._report.note(f"{path} is not read. {way_out}")
            return

    def _add(self, root: str, files: Iterable[listing.Entry], labels: tuple[str, ...] | None) -> None:
        start = len(os.path.join(root, ""))
        for file in files:
            if file.is_file():
                self._images.append(ListedImage(file.path[start:], file.path, labels))
            else:
                self._leave_out(root, file, "it is a broken link, or no ordinary file")

    def _leave_out(self, root: str, file: listing.Entry, cause: str) -> None:
        problem = Problem(_name_in(root, file.path), cause)
        if looks_like_image(file.name):
            self._report.leave_out(problem)
        elif anywhere.exists(file.path) or is_companion(file.name) or self._options.max_left_out == 1:
            self._report.pass_over(problem)
        else:  # It may stand for any number of images, and for a class.
            way_out = f"Mount its disk, or to go on without it, pass {option('max_left_out', 1)}."
            raise Refusal(file.path, "it is a link that leads nowhere", way_out)

    def _keep_split(self, root: str, split: str | None, *, has_classes: bool) -> set[str]:
        """Keeps the images of `split`, where each class has a folder for it. Returns the images' folders."""
        folders = {image.name.rpartition(os.sep)[0] for image in self._images}
        names = sorted({name for folder in folders for name in folder.split(os.sep)[1:]})
        if split is None and (splits := splits_among(names)):
            raise _several_splits(root, splits)
        if split is None and has_classes and (pair := images_and_annotations(names)):
            raise Refusal(
                root,
                f"its classes have the folders {pair[0]} and {pair[1]}, which would be read as one",
                f"Choose one, as with {option('split', pair[0])}, or take all with {option('split', ALL)}.",
            )
        if split is None or split == ALL:
            return folders
        chosen = self._of_split(root, names, split)
        if (
            not chosen
            and split_of(split)
            and split_of(os.path.basename(anywhere.abspath(root))) == split_of(split)
        ):
            return folders
        if not chosen:
            held = ", ".join(sorted({folder.partition(os.sep)[0] for folder in folders})[:20])
            raise Refusal(
                root, f"it has no folder for the split {split!r}", f"It holds: {held or 'no folder'}."
            )
        folders = {folder for folder in folders if os.path.basename(chosen) in folder.split(os.sep)[1:]}
        self._images = [image for image in self._images if image.name.rpartition(os.sep)[0] in folders]
        return folders


def _several_splits(root: str, splits: list[str]) -> Refusal:
    first = next((name for name in splits if split_of(name) == "train"), splits[0])
    return Refusal(
        root,
        f"it holds several splits ({', '.join(splits)}), which would be read as one",
        f"Choose one, as with {option('split', first)}, or take all with {option('split', ALL)}. "
        + _IF_CLASSES,
    )


def _are_batches(folders: Collection[str]) -> bool:
    """Whether the folders tell no classes, as one alone, `train` and `test`, or `batch0` and `batch1`."""
    return len(folders) < 2 or all(is_split(name) or _BATCH.fullmatch(name) for name in folders)


def _are_numbered(folders: Collection[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in folders}) == 1
