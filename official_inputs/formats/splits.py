"""Picks one of a dataset's named splits, and reads Pascal VOC's lists of them in `ImageSets`."""

import os
import pathlib
import re
from collections.abc import Collection, Iterable

from official_inputs.errors import suggestion
from official_inputs.files import anywhere
from official_inputs.files.listing import IMAGE_SUFFIX
from official_inputs.files.split_names import ALL, split_of, words_of
from official_inputs.files.text import text_lines
from official_inputs.problems import Refusal, option


def chosen_splits(place: str, names: Collection[str], split: str | None) -> list[str]:
    """Returns the one of `names` that the option `split` means, or all of them if it says so.

    "val", "valid" and "validation" are the same, and "train" is also "train2017", but "trainval" only alone.
    """
    if split in names:
        return [str(split)]
    if split == ALL or (split is None and len(names) == 1):
        return list(names)
    if split is None:
        first = next((name for name in sorted(names) if split_of(name) == "train"), min(names))
        way_out = f"Take one, as with {option('split', first)}, or all as one with {option('split', ALL)}."
        raise Refusal(place, f"it has the splits {', '.join(names)}", way_out)
    alike = [name for name in names if split.isalpha() and (split_of(name) or 0) == split_of(split)]
    alike = [name for name in alike if "trainval" not in words_of(name)] or alike
    if alike[1:]:
        way_out = f"Name one, as with {option('split', alike[0])}."
        raise Refusal(place, f"its split {split!r} may be {' or '.join(alike)}", way_out)
    if not alike:
        raise Refusal(place, f"it has no split {split!r}", suggestion(split, names))
    return alike


def refuse_other_split(path: str, split: str | None) -> None:
    """For an input that is one set, `split` may only repeat what the end of its path says."""
    own = {split_of(part) for part in pathlib.Path(anywhere.abspath(path)).parts[-2:]} - {None}
    if split not in (None, ALL) and split_of(str(split)) not in own:
        raise Refusal(path, f"it is one set, with no split {split!r}", f"Leave out {option('split')}.")


def image_sets(annotations: str, images: str, task: str = "Main") -> dict[str, str]:
    """Returns the path of each list by its name, from an `ImageSets` in or beside one of the two folders."""
    places = [anywhere.abspath(each) for each in (annotations, images)]
    for root in (*places, *(anywhere.parent(place) for place in places)):
        for folder in (f"ImageSets/{task}", "ImageSets/Main", "ImageSets", "ImageSets/Segmentation"):
            if found := sorted(anywhere.glob(root, f"{folder}/*.txt")):
                return {os.path.basename(path).removesuffix(".txt"): path for path in found}
    return {}


def whole_sets(sets: Collection[str]) -> list[str]:
    """Returns the names of `sets` without VOC's lists for each class, such as cat_train."""
    return [name for name in sets if "_" not in name or name.rpartition("_")[2] not in sets]


def chosen_set(sets: dict[str, str], image_set: str | None, split: str | None) -> str | None:
    """Returns the list that the options `image_set` or `split` name, or None if all images are taken."""
    names = whole_sets(sets)
    if image_set is not None:
        if anywhere.isfile(path := sets.get(image_set.removesuffix(".txt"), image_set)):
            return path
        way_out = suggestion(image_set, names) if sets else "No ImageSets lies beside the annotations."
        raise Refusal("", f"{option('image_set', image_set)} is no image set, and no file", way_out)
    if not sets or split == ALL or (split is None and not names[1:]):
        return None
    if split in sets:
        return sets[split]
    return sets[chosen_splits(os.path.dirname(sets[names[0]]), names, split)[0]]


def read_image_set(path: str) -> list[str]:
    """Returns the ids in a list, each once and without an extension."""
    lines = [line.strip().replace("\\", "/") for line in text_lines(path) if line.strip()]
    # A class's list marks each image with 1, with 0 if the object is difficult, or with -1 if it has none.
    marked = [re.fullmatch(r"(.*?\S)\s+(-1|0|1)", line) for line in lines]
    if all(marked):
        lines = [each[1] for each in marked if each and each[2] != "-1"]
    if not lines:
        raise Refusal(path, "it lists no image", "Choose another set.")
    return list(dict.fromkeys(re.sub(rf"(?i)({IMAGE_SUFFIX}|\.xml)$", "", line) for line in lines))


def split_words(names: Iterable[str]) -> list[str]:
    """Returns which of "train", "validation" and "test" the `names` stand for."""
    return list(dict.fromkeys(filter(None, map(split_of, names))))
