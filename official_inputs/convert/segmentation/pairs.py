"""Gives each image its mask, also where their names differ by a word, as `7_sat.jpg` and `7_mask.png` do."""

import collections
import itertools
import logging
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from official_inputs.convert import voc_sets
from official_inputs.errors import DataError
from official_inputs.files.images import folders
from official_inputs.files.images.spellings import looks_like_image, loose
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

_MASKS_TRIED = 1000
_WORD = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)
_FIRST_LETTERS, _LAST_WORD = re.compile(r"^\D*"), re.compile(r"([-_. ][^-_. ]+)?$")


class Pair(NamedTuple):
    name: str  # The image's, within its folder.
    path: str
    mask: str


class _Affixes(NamedTuple):
    """What stands before and after the part of a name that an image shares with its mask."""

    before: str = ""
    after: str = ""

    def core_of(self, stem: str) -> str | None:
        fits = stem.startswith(self.before) and stem[len(self.before) :].endswith(self.after)
        return stem[len(self.before) : len(stem) - len(self.after)] or None if fits else None


def find_pairs(
    images: str, masks: str, suffix: str | None, image_set: str | None, left_out: list[str]
) -> list[Pair]:
    """Pairs the files below `images` and `masks`, which may be one folder. `suffix` ends a mask's name."""
    image_names, mask_names = _names(images, masks, "images"), _names(masks, images, "masks")
    _refuse_other_splits(images, masks, image_names, is_one_split=image_set is None)
    is_shared = os.path.samefile(images, masks)
    if suffix:
        ending = loose(suffix)
        mask_names = [
            name for name in mask_names if loose(name).endswith(ending) or _stem(name).endswith(ending)
        ]
        if not mask_names:
            raise DataError(f"No file in {masks} ends in --mask_suffix={suffix}. Check it.")
        image_names = sorted(set(image_names) - set(mask_names)) if is_shared else image_names
    of_images, of_masks = _affixes(image_names, mask_names, masks, may_be_alike=bool(suffix) or not is_shared)
    if is_shared and not suffix:
        mask_names = [name for name in mask_names if of_masks.core_of(_stem(name))]
        image_names = sorted(set(image_names) - set(mask_names))
    if image_set is None:
        voc_sets.warn_of_sets(masks, images, "Segmentation")
    else:
        image_names = _in_set(
            voc_sets.read_image_set(image_set, masks, images, "Segmentation"), image_names, left_out
        )

    by_core = _by_core(mask_names, of_masks)
    pairs = []
    for core, names in _by_core(image_names, of_images).items():
        for name in names:
            found = _mask_for(name, names, by_core.get(core, []) if core else [])
            if isinstance(found, ValueError):
                left_out.append(f"{name}: {found}")
            else:
                pairs.append(Pair(name, os.path.join(images, name), os.path.join(masks, found)))
        if core:
            by_core.pop(core, None)
    if image_set is None:
        spare = (name for core, names in by_core.items() for name in names)
        left_out += [f"{os.path.join(masks, name)}: no image has its name" for name in spare]
    if not pairs:
        raise DataError(f"No image has a mask. Check --images and --masks. The first: {left_out[0]}")
    if of_images != of_masks:
        _LOG.info("Each image goes with its mask as %s does with %s", *pairs[0][1:])
    return sorted(pairs)


def _stem(name: str) -> str:
    """A file's loose name without its folder and extension. `a.jpg.png` has two of those."""
    stem = os.path.splitext(os.path.basename(name))[0]
    return loose(os.path.splitext(stem)[0] if looks_like_image(stem) else stem)


def _names(folder: str, other: str, flag: str) -> list[str]:
    """The images below `folder`, but for those of the `other` folder if that lies in it."""
    start = len(os.path.join(folder, ""))
    inner = os.path.join(os.path.relpath(other, folder), "")
    names = (path[start:] for path in folders.files_below(folder) if looks_like_image(path))
    if found := [name for name in names if not name.startswith(inner)]:
        return found
    raise DataError(
        f"--{flag}={folder} holds no image file. Check the path, and save any arrays as PNG. For polygons, "
        "use `official-inputs convert coco` or `official-inputs convert yolo`."
    )


def _refuse_other_splits(images: str, masks: str, names: list[str], *, is_one_split: bool) -> None:
    places = [os.path.abspath(each) for each in (images, masks)]
    own = [
        folders.split_of(os.sep.join(os.path.relpath(each, os.path.commonpath(places)).split(os.sep)[-2:]))
        for each in places
    ]
    if None not in own and own[0] != own[1]:
        raise DataError(f"--images={images} and --masks={masks} are of different splits. Correct one.")
    inner = sorted({name.partition(os.sep)[0] for name in names if os.sep in name})
    if is_one_split and (splits := folders.splits_among(inner)):
        raise DataError(
            f"The folders in {images} are splits ({', '.join(splits)}). Convert each by itself, as in "
            f"--images={quoted(os.path.join(images, splits[0]))} "
            f"--masks={quoted(os.path.join(masks, splits[0]))}"
        )


def _affixes(
    images: list[str], masks: list[str], folder: str, *, may_be_alike: bool
) -> tuple[_Affixes, _Affixes]:
    """Those of the images and of the masks that make the most pairs."""
    stems = list(map(_stem, images))
    # Neighbours stay together, so that each kind of mask is seen as often as the others.
    starts = range(0, len(masks), max(len(masks) * 50 // _MASKS_TRIED, 50))
    tried = [name for start in starts for name in masks[start : start + 50]]
    trials = []
    for own in _usual_affixes(stems):
        cores = set(map(own.core_of, stems))
        kinds: dict[_Affixes, list[str]] = collections.defaultdict(list)
        for name in tried:
            for kind, core in _cuts(_stem(name)):
                if core in cores and (may_be_alike or kind != own) and not _are_other_splits(own, kind):
                    kinds[kind].append(name)
        trials.append((own, sorted(kinds.items(), key=lambda item: (-len(item[1]), len("".join(item[0]))))))
    own, ranked = max(trials, key=lambda trial: len(trial[1][0][1]) if trial[1] else 0)
    if not ranked:
        raise DataError(
            f"No mask's name fits an image's: there are {images[0]} and {masks[-1]}. Give both the same "
            "name, or add one word to each mask's. If they share a folder, pass --mask_suffix, such as .png."
        )
    (best, most), *others = ranked
    for rivals in (sorted(set(names) - set(most)) for _, names in others):
        if 2 * len(rivals) >= len(most) and best != own:  # A mask of the image's very name wins.
            likely, (name, *_) = max(ranked, key=lambda item: "label" in item[0].after)
            ending = name[-len(likely.after + os.path.splitext(name)[1]) :]
            raise DataError(
                f"{folder} has several kinds of mask, such as {most[0]} and {rivals[0]}. Say how the names "
                f"of those with the classes end, as in --mask_suffix={quoted(ending)}"
            )
    return own, best


def _usual_affixes(stems: list[str]) -> list[_Affixes]:
    """None, and those that most of `stems` have."""
    firsts, lasts = (["", *_usual_parts(pattern, stems)] for pattern in (_FIRST_LETTERS, _LAST_WORD))
    return [_Affixes(*pair) for pair in itertools.product(firsts, lasts)]


def _usual_parts(pattern: re.Pattern[str], stems: list[str]) -> Iterator[str]:
    found = collections.Counter(match[0] for stem in stems if (match := pattern.search(stem)))
    for text, count in found.most_common(2):
        is_own_number = count == 1 and text[1:].isdecimal()
        if text and 2 * count >= len(stems) and not is_own_number:
            yield text


def _cuts(stem: str) -> Iterator[tuple[_Affixes, str]]:
    """Each way to cut `stem` into affixes and a core, between words and numbers."""
    ends = [0, *itertools.accumulate(map(len, _WORD.findall(stem)))]
    for start, end in itertools.combinations(ends, 2):
        yield _Affixes(stem[:start], stem[end:]), stem[start:end]


def _are_other_splits(first: _Affixes, second: _Affixes) -> bool:
    return len({folders.split_of(" ".join(each)) for each in (first, second)} - {None}) > 1


def _by_core(names: list[str], affixes: _Affixes) -> dict[str | None, list[str]]:
    found = collections.defaultdict(list)
    for name in names:
        found[affixes.core_of(_stem(name))].append(name)
    return found


def _mask_for(image: str, namesakes: list[str], masks: list[str]) -> str | ValueError:
    """The image's own among the `masks` that fit its name. Where a name repeats, the folders decide."""

    def folder(name: str) -> str:
        return loose(os.path.dirname(name))

    if not masks:
        return ValueError("it has no mask")
    if len(namesakes) > 1 or len(masks) > 1:
        near = [name for name in masks if folder(name) == folder(image)]
        rival = next((name for name in namesakes if name != image and folder(name) == folder(image)), None)
        if len(near) != 1:
            return ValueError(
                f"its mask may be {near[0]} or {near[1]}" if near else "it has no mask in its folder"
            )
        return ValueError(f"{rival} fits its mask too") if rival else near[0]
    if folder(image) and folder(masks[0]) and folder(image) != folder(masks[0]):
        return ValueError(f"the only mask of its name is in another folder: {masks[0]}")
    return masks[0]


def _in_set(wanted: list[str], names: list[str], left_out: list[str]) -> list[str]:
    by_id = collections.defaultdict(list)
    for name in names:
        for key in {loose(os.path.splitext(name)[0]), _stem(name)}:
            by_id[key].append(name)
    chosen = set()
    for image_id in wanted:
        found = by_id.get(loose(image_id)) or by_id.get(loose(image_id.rpartition("/")[2]), [])
        if len(found) == 1:
            chosen.add(found[0])
        else:
            problem = f"it may be {found[0]} or {found[1]}" if found else "no image has that name"
            left_out.append(f"{image_id} of --image_set: {problem}")
    return sorted(chosen)
