"""Settles what the masks' values mean, from what they all hold and from `--classes`. In doubt, it asks."""

import logging

from official_inputs.convert.segmentation.classes import (
    IGNORE,
    IGNORE_NAME,
    VOC_VOID,
    MaskClasses,
    read_classes,
)
from official_inputs.convert.segmentation.codes import TRANSPARENT, colour_code, is_colour, spelled
from official_inputs.convert.segmentation.survey import Survey, Tally
from official_inputs.errors import DataError, counted, warn

_LOG = logging.getLogger(__name__)

_WHITES = (255, 65535)
_HIGH = 64  # A few values from here up are greys that were chosen to be seen, and no class numbers.
_VALUES_SHOWN = 8
_THRESHOLD = "If they show one class on a dark ground, pass --threshold=128."
_TABLE = "a table as --classes, with a value or a colour and a name on each line"


def _voc_colour(label: int) -> int:
    """Pascal VOC deals a label's bits to red, green and blue in turn, from their highest bit down."""
    return colour_code(
        *((label >> channel & 1) << 7 | (label >> channel + 3 & 1) << 6 for channel in range(3))
    )


_VOC_COLOURS = [_voc_colour(label) for label in range(21)]


def classes_of(survey: Survey, listed: str | None) -> MaskClasses:
    """`listed` is the file that `--classes` gives."""
    if lossy := survey.signs.get("lossy"):
        raise DataError(
            f"Masks such as {lossy} are JPEG files, which change values along the edges. {_THRESHOLD} "
            "Otherwise export them as PNG, or check that --images and --masks are not swapped."
        )
    classes = _as_listed(survey, listed) if listed else _as_found(survey)
    tally = tally_for(survey, classes)
    if len({classes.labels.get(code) for code in tally.first}) == 1:
        warn(f"Every pixel of every mask gives the same label, such as {classes.spelled(min(tally.first))}.")
    elif (white := _white_of_two(tally)) and classes.labels.get(white) == IGNORE:
        warn(f"The masks are black and white, and white is ignored. If it is a class, name 255 in {listed}.")
    return classes


def tally_for(survey: Survey, classes: MaskClasses) -> Tally:
    return survey.colours if classes.by_colour else survey.values


def _as_listed(survey: Survey, path: str) -> MaskClasses:
    classes = read_classes(path, has_colours=survey.has_colours)
    tally, labels = tally_for(survey, classes), classes.labels
    if survey.has_colours and not classes.by_colour:
        raise DataError(
            f"{tally.first[next(filter(is_colour, tally.first))]} has colours or transparency, and {path} "
            "gives no colours. Write one before each name, as in #804080,road. Without --classes, the "
            "converter writes such a table for you to fill in."
        )
    if classes.by_colour:
        if TRANSPARENT in tally.first and 0 in labels:
            labels.setdefault(TRANSPARENT, labels[0])  # As black.
    elif (white := _white_of_two(tally)) and list(labels) == [0, 1]:
        _LOG.info("The masks have only 0 and %d, so %d is %r.", white, white, classes.name_of(labels[1]))
        labels[white] = labels.pop(1)
    else:
        labels.setdefault(IGNORE, IGNORE)
    if not classes.by_colour and (other := survey.signs.get("another palette")):
        warn(
            f"{other} has another palette than the masks before it. The indexes count, since {path} has no "
            "colours."
        )
    unknown = [code for code, _ in tally.masks.most_common() if code not in labels]
    # A few masks with stray pixels are left out. Leaving out many would lose a class.
    if unknown and 10 * tally.masks[unknown[0]] > survey.count:
        _refuse_blends(tally, classes.by_colour)
        raise DataError(
            f"In {counted(tally.masks[unknown[0]], 'mask')}, such as {tally.first[unknown[0]]}, there is "
            f"{classes.spelled(unknown[0])}, which {path} lacks. Add it, with the name {IGNORE_NAME} if it "
            "is no class. A plain list of names begins with that of 0, which is often the background."
        )
    return classes


def _as_found(survey: Survey) -> MaskClasses:
    if other := survey.signs.get("another palette"):
        _LOG.info(
            "%s has another palette than the masks before it, so colours count, and not indexes.", other
        )
    if other or survey.has_colours:
        return _of_colours(survey)
    tally = survey.values
    if white := _white_of_two(tally):
        _LOG.info("The masks have only 0 and %d, so %d becomes the label 1.", white, white)
        return MaskClasses.numbering([(0, "class 0"), (white, "class 1")], by_colour=False)
    _refuse_blends(tally, False)
    values = sorted(tally.first.keys() - {IGNORE}) or [0]
    if values[-1] > IGNORE or (values[-1] >= _HIGH and 16 * len(values) <= values[-1]):
        raise DataError(
            f"The masks have the values {_some(tally, False)}, which seem not to be labels from 0 up. Say "
            f"what each is in {_TABLE}. With the name {IGNORE_NAME}, a value is no class."
        )
    if tally.first.keys() - {0} == {1, IGNORE} and "1 with 255" not in survey.signs:
        raise DataError(
            f"{tally.first[1]} has the value 1 and {tally.first[IGNORE]} has 255, and no mask has both. If "
            f"they are one class, pass --threshold=1. If 255 is to be ignored, say 255,{IGNORE_NAME} in "
            f"{_TABLE}."
        )
    named = [(value, f"class {value}") for value in range(values[-1] + 1)]
    return MaskClasses.numbering([*named, (IGNORE, IGNORE_NAME)], by_colour=False)


def _white_of_two(tally: Tally) -> int | None:
    """The value of white, if the masks are black and white."""
    return next((white for white in _WHITES if tally.first.keys() - {0} == {white}), None)


def _of_colours(survey: Survey) -> MaskClasses:
    tally = survey.colours
    _refuse_blends(tally, True)
    if grey := survey.signs.get("grey"):
        raise DataError(
            f"{grey} is grey, and {tally.first[max(tally.first)]} has colours. Save all masks in one way, or "
            f"say what each grey and colour is in {_TABLE}."
        )
    codes = sorted(tally.first)
    if set(codes) <= {*_VOC_COLOURS, VOC_VOID} and len(codes) > 2:  # Two could be anyone's.
        _LOG.info("The masks have Pascal VOC's colours, which get its labels.")
        highest = max(_VOC_COLOURS.index(code) for code in codes if code != VOC_VOID)
        named = [(_VOC_COLOURS[label], f"class {label}") for label in range(highest + 1)]
        return MaskClasses.numbering([*named, (VOC_VOID, IGNORE_NAME)], by_colour=True)
    _LOG.info("The masks have %s, which become labels in sorted order.", counted(len(codes), "colour"))
    return MaskClasses.numbering(((code, f"class {n}") for n, code in enumerate(codes)), by_colour=True)


def _refuse_blends(tally: Tally, by_colour: bool) -> None:
    """Raises if edges were smoothed, which makes many values that are no class."""
    thin = tally.first.keys() - tally.solid
    are_edges = (
        2 * len(thin) >= len(tally.first) > 4
        and 4 * sum(map(tally.pixels.__getitem__, thin)) < tally.pixels.total()
    )
    is_high = by_colour or max(thin, default=0) > 200
    is_every_grey = tally.first.keys() >= set(range(200, 256)) and tally.pixels[255] > 10 * tally.pixels[200]
    if (are_edges and is_high) or is_every_grey or (by_colour and len(tally.first) > IGNORE):
        raise DataError(
            f"The masks have blended edges, such as {tally.first[min(thin or tally.first)]}: their values "
            f"are {_some(tally, by_colour)}. {_THRESHOLD} Otherwise export them with no smoothing, and "
            f"resize them only by the nearest pixel. If each value is a class, give {_TABLE}. If "
            "they are photos, swap --images and --masks."
        )


def _some(tally: Tally, by_colour: bool) -> str:
    codes = sorted(code for code, _ in tally.pixels.most_common(_VALUES_SHOWN))
    more = len(tally.first) - len(codes)
    shown = ", ".join(spelled(code, as_colour=by_colour) for code in codes)
    return f"{shown} and {more:,} more" if more else shown
