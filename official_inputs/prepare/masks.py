"""Turns masks' values and colours into labels. Only the whole set shows what they mean, such as 255."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from official_inputs.errors import counted
from official_inputs.files import pictures
from official_inputs.files.masks import TRANSPARENT, colour_code, is_colour, read_mask, runs_of
from official_inputs.files.suffixes import Suffix
from official_inputs.files.workers import parallel_map
from official_inputs.formats.batches import MASK, changed, place_of
from official_inputs.formats.options import LabelOptions
from official_inputs.formats.plan import Plan
from official_inputs.info.class_lists import class_list_file, class_list_of
from official_inputs.info.mask_values import (
    IGNORE,
    IGNORE_NAME,
    VOC_VOID,
    MaskClasses,
    read_mask_classes,
    spelled,
)
from official_inputs.prepare.step import Batches, Read, Step
from official_inputs.problems import Refusal, Unusable, option
from official_inputs.terminal import quoted

_KEY = "image/segmentation/class"
_WHITES = (255, 65535)
_HIGH = 64  # A few values from here up are greys that were chosen to be seen, and no class numbers.
_MOST_CODES = 2048  # Blurred masks have millions of colours, and so many show that well enough.
_CODES_SHOWN = 8
_THRESHOLD = f"If they show one class on a dark ground, pass {option('threshold', 128)}."
_TABLE = f"a table as {option('classes')}, with a value or a colour and a name on each line"
# Pascal VOC deals a label's bits to red, green and blue in turn, from their highest bit down.
_VOC_COLOURS = [
    colour_code(*((label >> channel & 1) << 7 | (label >> channel + 3 & 1) << 6 for channel in range(3)))
    for label in range(21)
]


class MaskContents(NamedTuple):
    """One mask's distinct `values`, each with its colour and its number of pixels.

    A value is `solid` if it fills 2 by 2 pixels somewhere, which a blended edge or a slip rarely does.
    """

    path: str
    values: list[int]
    colours: list[int]
    pixels: list[int]
    solid: list[bool]
    has_palette: bool
    is_grey_file: bool
    is_lossy: bool


@dataclasses.dataclass
class CodeCounts:
    """For each code of a set: its pixels, how many masks have it, and the first of those."""

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    masks: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    first: dict[int, str] = dataclasses.field(default_factory=dict)
    solid: set[int] = dataclasses.field(default_factory=set)

    def add(self, codes: list[int], mask: MaskContents) -> None:
        for code, pixels, is_solid in zip(codes, mask.pixels, mask.solid, strict=True):
            if code in self.first or len(self.first) < _MOST_CODES:
                self.first.setdefault(code, mask.path)
                self.pixels[code] += pixels
                if is_solid:
                    self.solid.add(code)
        self.masks.update(self.first.keys() & codes)

    def white(self) -> int | None:
        """The code of white, if the masks are black and white but for stray pixels."""
        for white in self.first.keys() & _WHITES:
            others = self.first.keys() - {0, white}
            if not others & self.solid and 100 * sum(self.pixels[n] for n in others) < self.pixels[white]:
                return white
        return None

    def some(self, *, as_colour: bool) -> str:
        codes = sorted(code for code, _ in self.pixels.most_common(_CODES_SHOWN))
        shown, more = ", ".join(spelled(n, as_colour=as_colour) for n in codes), len(self.first) - len(codes)
        return f"{shown} and {more:,} more" if more else shown


class MaskSurvey:
    """What all masks hold. `values` counts a palette's indexes, and `colours` its colours."""

    def __init__(self, masks: Iterable[MaskContents]) -> None:
        self.values, self.colours = CodeCounts(), CodeCounts()
        self.count = self.black_and_white = 0
        self.has_1_with_255 = False
        self.lossy = self.grey = self.other_palette = ""  # The first mask that is so.
        palette: dict[int, int] = {}
        for mask in masks:
            self.values.add(mask.values, mask)
            self.colours.add(mask.colours, mask)
            self.count += 1
            self.black_and_white += set(mask.values) - {0} == {255}
            self.has_1_with_255 |= {1, 255} <= set(mask.values)
            if mask.is_lossy:
                self.lossy = self.lossy or mask.path
            if mask.is_grey_file and mask.values != [0]:
                self.grey = self.grey or mask.path
            shown = zip(mask.values, mask.colours, strict=True) if mask.has_palette else ()
            if [value for value, colour in shown if palette.setdefault(value, colour) != colour]:
                self.other_palette = self.other_palette or mask.path
        self.has_colours = any(map(is_colour, self.values.first))

    def counts_for(self, classes: MaskClasses) -> CodeCounts:
        return self.colours if classes.by_colour else self.values

    @property
    def has_two_tone_palette(self) -> bool:
        """Whether indexes only stand for black and white. Tools put either first."""
        is_binary = self.values.solid <= {0, 1, 255} and not self.has_1_with_255
        return is_binary and self.colours.white() == 255 and self.values.pixels != self.colours.pixels


class Masks(Step):
    option_groups = (LabelOptions,)
    purpose = "images or text with labels"
    suffixes = (Suffix.CLASSES, Suffix.MASK_VALUES)
    reads = (MASK,)

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return MASK in plan.columns

    def fit(self, read: Read) -> None:
        self._upright = self.options.apply_exif is not False
        paths = itertools.chain.from_iterable(map(_paths_in, read(self.reads, "Reading masks")))
        look = functools.partial(_contents, self.options.threshold, self._upright)
        found = parallel_map(look, paths, self.plan.count, lambda _: 2**15)  # Decoded, each is large.
        self._found = MaskSurvey(filter(None, found))
        if self._found.lossy:
            raise Refusal(
                "",
                f"Masks such as {self._found.lossy} are JPEG files, which change values along the edges",
                f"{_THRESHOLD} Otherwise export them as PNG, or check that {option('images')} and "
                f"{option('masks')} are not swapped.",
            )
        self._classes = self._listed_classes() if self.options.classes else self._found_classes()
        self._check_classes()

    def _listed_classes(self) -> MaskClasses:
        found, listed = self._found, self.options.classes
        if isinstance(listed, str):
            classes = read_mask_classes(listed, has_colours=found.has_colours)
        else:
            classes = MaskClasses.numbering(enumerate(class_list_of(listed)), by_colour=False)
        labels = classes.labels
        if classes.by_colour:
            if TRANSPARENT in found.colours.first and 0 in labels:
                labels.setdefault(TRANSPARENT, labels[0])  # As black.
            return classes
        white = found.values.white() or (255 if found.has_two_tone_palette else None)
        if list(labels) == [0, 1] and white:
            self.report.note(f"The masks are black and white, so white is {classes.name_of(labels[1])!r}.")
            labels[white] = labels.pop(1)
        if found.has_two_tone_palette and len(classes.names) <= 2:
            labels.setdefault(IGNORE, IGNORE)
            return classes._replace(by_colour=True)
        if found.has_colours and not found.values.white():
            first = found.values.first[next(filter(is_colour, found.values.first))]
            raise Refusal(
                first,
                f"it has colours or transparency, and {self._list_name} gives no colours",
                f"Write one before each name, as in #804080,road. Without {option('classes')}, the converter "
                "writes such a table for you to fill in.",
            )
        if found.other_palette and len(found.colours.first) <= len(found.values.first):
            raise Refusal(
                found.other_palette,
                f"its palette has the others' colours in another order, and {self._list_name} has no colours",
                "Write each class's colour in place of its value, as in #804080,road.",
            )
        labels.setdefault(IGNORE, IGNORE)
        return classes

    @property
    def _list_name(self) -> str:
        return self.options.classes if isinstance(self.options.classes, str) else option("classes")

    def _found_classes(self) -> MaskClasses:
        found, values = self._found, self._found.values
        if white := 255 if found.has_two_tone_palette else values.white():
            self.report.note("The masks are black and white, so white becomes the label 1.")
            named = [(0, "class 0"), (white, "class 1")]
            return MaskClasses.numbering(named, by_colour=found.has_two_tone_palette)
        if found.other_palette:
            self.report.note(f"{found.other_palette} has another palette than the first, so colours count.")
        if found.other_palette or found.has_colours:
            return self._classes_of_colours()
        _refuse_blends(values, by_colour=False)
        others = sorted(values.first.keys() - {0, IGNORE})
        highest = max(others, default=0)
        if highest > IGNORE or highest >= max(_HIGH, 16 * len(values.first.keys() - {IGNORE})):
            raise Refusal(
                "",
                f"The masks have the values {values.some(as_colour=False)}, which seem not to be labels",
                f"Say what each is in {_TABLE}. With the name {IGNORE_NAME}, a value is no class.",
            )
        way_out = (
            f"If they are one class, pass {option('threshold', 1)}. If 255 is to be ignored, say "
            f"255,{IGNORE_NAME} in {_TABLE}."
        )
        if others == [1] and IGNORE in values.first and not found.has_1_with_255:
            cause = f"{values.first[1]} has the value 1 and {values.first[IGNORE]} 255, and no mask has both"
            raise Refusal("", cause, way_out)
        if others and 2 * found.black_and_white > found.count:
            cause = f"it has the value {highest}, while most masks have only 0 and 255"
            raise Refusal(values.first[highest], cause, way_out)
        named = [(value, f"class {value}") for value in range(highest + 1)]
        return MaskClasses.numbering([*named, (IGNORE, IGNORE_NAME)], by_colour=False)

    def _classes_of_colours(self) -> MaskClasses:
        colours = self._found.colours
        _refuse_blends(colours, by_colour=True)
        if self._found.grey:
            cause = f"{self._found.grey} is grey, and {colours.first[max(colours.first)]} has colours"
            raise Refusal("", cause, f"Save all masks in one way, or say what each is in {_TABLE}.")
        codes = sorted(colours.first)
        if set(codes) <= {*_VOC_COLOURS, VOC_VOID} and len(codes) > 2:  # Two could be anyone's.
            self.report.note("The masks have Pascal VOC's colours, which get its labels.")
            highest = max(_VOC_COLOURS.index(code) for code in codes if code != VOC_VOID)
            named = [(_VOC_COLOURS[label], f"class {label}") for label in range(highest + 1)]
            return MaskClasses.numbering([*named, (VOC_VOID, IGNORE_NAME)], by_colour=True)
        self.report.note(f"The masks have {counted(len(codes), 'colour')}, numbered in sorted order.")
        return MaskClasses.numbering(((code, f"class {n}") for n, code in enumerate(codes)), by_colour=True)

    def _check_classes(self) -> None:
        """Raises if the labels would lose a class, or leave nothing to learn."""
        classes, listed = self._classes, self.options.classes
        counts = self._found.counts_for(classes)
        unknown = [code for code, _ in counts.masks.most_common() if code not in classes.labels]
        # A few masks with stray pixels are left out. Leaving out many would lose a class.
        if unknown and 10 * counts.masks[unknown[0]] > self._found.count:
            is_one_slip = counts.white() and counts.masks[unknown[0]] == 1 < self._found.count
            if not is_one_slip:
                raise self._lacking(unknown[0])
        white = counts.white()
        if white and classes.labels.get(white) == IGNORE and not self._says_to_ignore(white):
            raise Refusal(
                "",
                f"The masks are black and white, and white is ignored by {self._list_name}",
                f"Name {white} in {_TABLE}: as its class, or as {IGNORE_NAME} if that is meant.",
            )
        if len({classes.labels.get(code) for code in counts.first}) == 1:
            example = classes.spelled(min(counts.first))
            cause = f"Every pixel of every mask gives the same label, such as {example}"
            if not listed and (len(classes.names) == 1 or self.options.threshold):
                raise Refusal("", cause, f"Check the masks. If that is right, give {_TABLE}.")
            self.report.note(f"{cause}.")

    def _lacking(self, code: int) -> Refusal:
        counts = self._found.counts_for(self._classes)
        _refuse_blends(counts, by_colour=self._classes.by_colour)
        cause = f"In {counted(counts.masks[code], 'mask')}, such as {counts.first[code]}, there is "
        cause += self._classes.spelled(code)
        if not self.options.classes:
            way_out = f"{_THRESHOLD} Otherwise say what each value is in {_TABLE}."
            return Refusal("", f"{cause}, in stray pixels among black and white", way_out)
        return Refusal(
            "",
            f"{cause}, which {self._list_name} lacks",
            f"Add it, with the name {IGNORE_NAME} if it is no class. A plain list of names begins with that "
            "of 0, which is often the background.",
        )

    def _says_to_ignore(self, white: int) -> bool:
        """Whether the user has written so. A converter's table ignores 255 unasked."""
        path = self.options.classes
        if not isinstance(path, str) or path.endswith(Suffix.MASK_VALUES):
            return False
        return white in read_mask_classes(path, has_colours=self._found.has_colours).labels

    def apply(self, batches: Batches) -> Batches:
        ahead, behind = itertools.tee(batches)
        # The images wait for their masks, so their size limits how far the workers read ahead.
        items = ((path, batch.nbytes // len(batch)) for batch in ahead for path in _paths_in(batch))
        encode = functools.partial(_encoded, self._classes, self.options.threshold, self._upright)
        results = parallel_map(encode, items, self.plan.count, lambda item: item[1])
        with contextlib.closing(results):  # type: ignore[type-var]
            for batch in behind:
                kept = {}
                for (row, path), result in zip(enumerate(_paths_in(batch)), results, strict=False):
                    if isinstance(result, Unusable):
                        self.report.leave_out(result.at(f"{place_of(batch, row)}: its mask {path}"))
                    else:
                        kept[row] = result
                features = {
                    f"{_KEY}/encoded": pa.array(kept.values(), pa.large_binary()),
                    f"{_KEY}/format": pa.repeat("png", len(kept)),
                }
                rows = batch if len(kept) == len(batch) else batch.take(np.fromiter(kept, np.int64))
                yield changed(rows, [MASK], features)

    def companions(self) -> Mapping[str, str | bytes]:
        return {**class_list_file(self._classes.names), Suffix.MASK_VALUES: self._classes.table_text()}

    def summary(self, prefix: str) -> list[str]:
        classes, counts = self._classes, self._found.counts_for(self._classes)
        by_label = collections.defaultdict(list)
        for code in sorted(counts.first.keys() & classes.labels.keys()):
            by_label[classes.labels[code]].append(code)
        lines = [f"Label  Pixels  {'In the masks':12}  Name"]
        for label, codes in sorted(by_label.items()):
            share = sum(counts.pixels[code] for code in codes) / counts.pixels.total()
            shown = " ".join(map(classes.spelled, codes))
            lines.append(f"{label:5}  {share:6.1%}  {shown:12}  {classes.name_of(label)}")
        class_list = quoted(prefix + Suffix.CLASSES)
        return [*lines, f"The class list is {class_list}. Use num_classes={len(classes.names)}."]


def _paths_in(batch: pa.RecordBatch) -> Iterator[str]:
    return map(os.fsdecode, batch[MASK].field("path").to_pylist())


def _contents(threshold: int | None, upright: bool, path: str) -> MaskContents | None:
    """None for a damaged mask, which is named when it is converted."""
    try:
        mask = read_mask(path, threshold, upright=upright)
    except Unusable:
        return None
    distinct, places, lengths = runs_of(codes := mask.codes)
    corner = codes[:-1, :-1]
    is_solid = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
    values, pixels = distinct[:_MOST_CODES], np.bincount(places, lengths)[:_MOST_CODES].astype(int)
    return MaskContents(
        path,
        values.tolist(),
        mask.colours_of(values).tolist(),
        pixels.tolist(),
        np.isin(values, runs_of(corner[is_solid])[0]).tolist(),
        mask.palette is not None,
        mask.is_grey_file,
        mask.is_lossy,
    )


def _encoded(
    classes: MaskClasses, threshold: int | None, upright: bool, item: tuple[str, int]
) -> bytes | Unusable:
    """The labels as a grey PNG. TensorFlow would decode a palette to the brightness of its colours."""
    try:
        mask = read_mask(item[0], threshold, upright=upright)
    except Unusable as problem:
        return problem.with_traceback(None)
    distinct, places, lengths = runs_of(mask.codes)
    codes: Sequence[int] = (mask.colours_of(distinct) if classes.by_colour else distinct).tolist()
    if unknown := [code for code in codes if code not in classes.labels]:
        return Unusable(f"it has {classes.spelled(unknown[0])}, which is not among the classes")
    labels = np.array([classes.labels[code] for code in codes], np.uint8)
    return pictures.as_png(Image.fromarray(np.repeat(labels[places], lengths).reshape(mask.codes.shape)))


def _refuse_blends(counts: CodeCounts, *, by_colour: bool) -> None:
    """Raises if edges were smoothed, which makes many values that are no class."""
    thin = counts.first.keys() - counts.solid
    are_edges = 2 * len(thin) >= len(counts.first) > 4
    are_edges &= 4 * sum(counts.pixels[code] for code in thin) < counts.pixels.total()
    is_high = by_colour or max(thin, default=0) > 200
    is_every_grey = (
        counts.first.keys() >= set(range(200, 256)) and counts.pixels[255] > 10 * counts.pixels[200]
    )
    if (are_edges and is_high) or is_every_grey or (by_colour and len(counts.first) > IGNORE):
        raise Refusal(
            "",
            f"The masks have blended edges, such as {counts.first[min(thin or counts.first)]}: their values "
            f"are {counts.some(as_colour=by_colour)}",
            f"{_THRESHOLD} Otherwise export them with no smoothing, and resize them only by the nearest "
            f"pixel. If each value is a class, give {_TABLE}. If they are photos, swap {option('images')} "
            f"and {option('masks')}.",
        )
