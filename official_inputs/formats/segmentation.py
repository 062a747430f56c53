"""Images with a mask each, whose grey values, palette indexes or colours stand for classes.

Usage: official-inputs convert segmentation --input=FOLDER --output=PREFIX [--split=train]

It finds the folders of images and masks, or takes them as --images and --masks. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_classes.txt and PREFIX_mask_values.csv, and prints the labels. To name,
join or ignore classes, edit that table and convert again with it as --classes.
"""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from PIL import Image

from official_inputs.errors import DataError
from official_inputs.files import anywhere, pictures
from official_inputs.files.listing import entries, files_below, looks_like_image
from official_inputs.files.split_names import (
    holds_annotations,
    images_and_annotations,
    is_split,
    split_of,
    splits_among,
)
from official_inputs.formats import splits as named_splits
from official_inputs.formats.batches import IMAGE, MASK, PLACE, SIZE, SIZE_TYPE, image_files, named_places
from official_inputs.formats.image_files import loose
from official_inputs.formats.options import CommonOptions, DepthOptions, LabelOptions, TurnOptions, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Problem, Refusal, Report, Unusable, WrongOptions, option

ALSO_READS = ("images", "voc", "yolo", "coco", "text")
# Folders of masks whose names don't simply say so, each with that of its images.
_KNOWN_FOLDERS = {"SegmentationClass": "JPEGImages", "gtFine": "leftImg8bit", "ann_dir": "img_dir"}
_TABLES = ("_classes.csv", "labelmap.txt", "class_dict.csv")
_WORD, _LETTERS_OR_DIGITS = re.compile(r"[^\W_]+"), re.compile(r"\d+|[^\W\d_]+")
_FILES_TRIED, _PAIRS_IN_PART = 200, 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(DepthOptions, TurnOptions, LabelOptions, CommonOptions):
    images: str | None = described(
        None, "In place of --input: the folder of the images.", path=True, exists=True, of_split=True
    )
    masks: str | None = described(
        None, "The folder of the masks, which may be the same.", path=True, exists=True, of_split=True
    )
    classes: str | tuple[str, ...] | None = described(
        None,
        "A class list, or a table with a value or a colour and a name on each line, like #804080,road.",
        path=True,
        exists=True,
    )
    mask_suffix: str | None = described(
        None, "How the masks' names end, where there are several kinds, such as _labelIds.png."
    )
    image_suffix: str | None = described(None, "Likewise, how the images' names end.")
    threshold: int | None = described(
        None, "For masks of one class with soft edges: a pixel of at least this value is 1, others 0.", low=1
    )
    image_set: str | None = described(
        None,
        "Converts only this set of ImageSets/Segmentation, or the images that this file lists.",
        path=True,
        of_split=True,
    )

    @property
    def path(self) -> str:
        if bool(self.images) != bool(self.masks):
            raise WrongOptions(f"{option('images')} and {option('masks')} go together", "Give both.")
        return self.masks or super().path


class PairedFolders(NamedTuple):
    images: str
    masks: str
    split: str = ""


class Pair(NamedTuple):
    name: str  # The image's, within its folder.
    image: str
    mask: str
    size: tuple[int, int] | None = None  # The mask's, unless it is damaged.


def recognises(path: str) -> bool:
    try:
        return anywhere.isdir(path) and bool(_folders_in(path))
    except DataError:  # Reading it names the cause.
        return False


def splits(path: str) -> list[str]:
    """The values that the option `split` may have."""
    found = _folders_in(path) if recognises(path) else []
    if len(found) == 1 and not found[0].split:
        return named_splits.whole_sets(_image_sets(found[0]))
    return list(dict.fromkeys(each.split for each in found if each.split))


def plan(options: Options, report: Report) -> Plan:
    chosen = _chosen_folders(options)
    pairs, lists, turned = [], [], False
    for folders in chosen:
        sets = {} if folders.split and options.image_set is None else _image_sets(folders)
        if not sets and not folders.split:
            named_splits.refuse_other_split(folders.images, options.split)
        listed = named_splits.chosen_set(sets, options.image_set, options.split)
        if listed:
            lists.append(listed)
        for pair in _pairs_in(folders, options, listed, report, has_sets=bool(sets)):
            size = None
            if header := pictures.header_at(pair.mask):
                orientation = 1 if options.apply_exif is False else _orientation(header)
                size = header.size[::-1] if orientation > 4 else header.size
                turned = turned or orientation > 1
            pairs.append(
                pair._replace(name=f"{folders.split}/{pair.name}" if chosen[1:] else pair.name, size=size)
            )
    if turned:  # Masks that have their photos' EXIF data are turned with them.
        options = dataclasses.replace(options, apply_exif=True)
    if not options.masks and options.classes is None:
        tables = (os.path.join(each, name) for each in (chosen[0].masks, options.path) for name in _TABLES)
        options = dataclasses.replace(options, classes=next(filter(anywhere.isfile, tables), None))
    if not chosen[1:] and not options.masks:
        options = dataclasses.replace(options, images=chosen[0].images, masks=chosen[0].masks)
    files = [path for pair in pairs for path in (pair.image, pair.mask)]
    tops = [path for each in chosen for path in (each.images, each.masks)]
    return Plan(
        options=options,
        parts=[pairs[start : start + _PAIRS_IN_PART] for start in range(0, len(pairs), _PAIRS_IN_PART)],
        files=[*sorted({*tops, *map(os.path.dirname, files)}), *files, *lists],
        columns=[IMAGE, SIZE, MASK],
        count=len(pairs),
        noun="image",
    )


def read(plan: Plan, part: list[Pair], columns: Collection[str], report: Report) -> Iterator[pa.RecordBatch]:
    names, images, masks, sizes = zip(*part, strict=True)
    files = {IMAGE: image_files(names, images), MASK: image_files(names, masks)}
    yield pa.record_batch({PLACE: named_places(images), SIZE: pa.array(sizes, SIZE_TYPE), **files})


def _orientation(header: Image.Image) -> int:
    try:
        return pictures.orientation_of(header)
    except Unusable:  # The mask is named when it is converted.
        return 1


def _image_sets(folders: PairedFolders) -> dict[str, str]:
    return named_splits.image_sets(folders.masks, folders.images, "Segmentation")


def _subfolders(folder: str) -> list[str]:
    return [entry.name for entry in entries(folder) if entry.is_dir()]


def _some_images(folder: str) -> list[str]:
    return list(filter(looks_like_image, itertools.islice(files_below(folder), _FILES_TRIED)))


def _folders_in(root: str, *, may_descend: bool = True) -> list[PairedFolders]:
    """Where the images and masks of each split lie."""
    names = _subfolders(root)
    known = [(images, masks) for masks, images in _KNOWN_FOLDERS.items() if {images, masks} <= set(names)]
    named = map(images_and_annotations, itertools.product(names, filter(holds_annotations, names)))
    found = []
    for images, masks in known or filter(None, named):
        is_one_split = len({split_of(images), split_of(masks)} - {None}) < 2
        folders = PairedFolders(os.path.join(root, images), os.path.join(root, masks), split_of(images) or "")
        if is_one_split and _some_images(folders.masks):
            found += _by_split(folders)
    if not found and may_descend:
        for name in filter(is_split, names):
            inner = _folders_in(os.path.join(root, name), may_descend=False)
            found += [each._replace(split=name) for each in inner]
    if not found and _has_both(root):
        found.append(PairedFolders(root, root))
    return found


def _has_both(folder: str) -> bool:
    """Whether about every other image in the folder itself is called a mask."""
    names = [entry.name for entry in entries(folder) if looks_like_image(entry.name)]
    masks = [name for name in names if _says_mask(name, -1) and not loose(name).endswith(".jpg")]
    return len(names) < 3 * len(masks) <= 2 * len(names)


def _by_split(folders: PairedFolders) -> list[PairedFolders]:
    """Each split that has a folder among the images, unless only the others have one among the masks."""
    inner, of_masks = splits_among(_subfolders(folders.images)), _subfolders(folders.masks)
    found = []
    for name in inner:
        alike = [each for each in of_masks if is_split(each) and split_of(each) == split_of(name)]
        if name in of_masks or alike:
            masks = os.path.join(folders.masks, name if name in of_masks else alike[0])
            found.append(PairedFolders(os.path.join(folders.images, name), masks, name))
    flat = [PairedFolders(os.path.join(folders.images, name), folders.masks, name) for name in inner]
    return found or flat or [folders]


def _chosen_folders(options: Options) -> list[PairedFolders]:
    for path in (options.path, options.images or options.path):
        if not anywhere.isdir(path):
            raise Refusal(path, "it is not a folder", "Check the path.")
    way_out = f"Name the two folders with {option('images')} and {option('masks')}."
    if options.images:
        given = PairedFolders(options.images, options.path)
        if len(set(_own_splits(given)) - {None}) > 1:
            both = f"{option('images', given.images)} and {option('masks', given.masks)}"
            raise Refusal("", f"{both} are of different splits", "Correct one.")
        found = [given] if options.image_set else _by_split(given)
    elif not (found := _folders_in(options.path)):
        raise Refusal(options.path, "no folders of images and masks are found in it", way_out)
    if names := dict.fromkeys(each.split for each in found if each.split):
        wanted = named_splits.chosen_splits(options.images or options.path, names, options.split)
        found = [each for each in found if each.split in wanted]
    for first, second in itertools.combinations(found, 2):
        if first.split == second.split:
            choices = " or ".join(f"{each.images} with {each.masks}" for each in (first, second))
            raise Refusal(options.path, f"its images and masks may be {choices}", way_out)
    return found


def _own_splits(folders: PairedFolders) -> list[str | None]:
    """The split that each of the two paths names, after the part that they share."""
    places = [anywhere.abspath(each) for each in (folders.images, folders.masks)]
    ends = (os.path.relpath(each, os.path.commonpath(places)).split(os.sep)[-2:] for each in places)
    return [split_of(" ".join(each)) for each in ends]


def _pairs_in(
    folders: PairedFolders, options: Options, listed: str | None, report: Report, *, has_sets: bool
) -> list[Pair]:
    """Gives each image its mask. `listed` is the image set, if only that is taken."""
    images, masks = _stems_in(folders, options)
    are_alike = 2 * len(set(images.values()) & set(masks.values())) > min(
        len(set(each.values())) for each in (images, masks)
    )
    image_keys, mask_keys = _keys(images, masks, are_alike=are_alike)
    namesakes, candidates = _by_key(image_keys), _by_key(mask_keys)
    pairs, problems = [], []
    for name in _in_set(listed, images, report) if listed else sorted(images):
        key, path = image_keys[name], os.path.join(folders.images, name)
        try:
            mask = _mask_for(name, namesakes[key], candidates.get(key, {}) if key else {})
            pairs.append(Pair(name, path, os.path.join(folders.masks, mask)))
        except Unusable as problem:
            problems.append(problem.at(path))
    spare = {name: _image_of(key, namesakes) for name, key in mask_keys.items() if key not in namesakes}
    extra = {mask: image for mask, image in spare.items() if image}
    if extra and not are_alike and 2 * len(extra) >= len(pairs):
        raise _several_kinds(folders.masks, extra)
    if not pairs:
        raise Refusal(
            "",
            f"No mask's name fits an image's: there are {min(images)} and {max(masks)}",
            f"Give both the same name, or say how they end with {option('image_suffix')} and "
            f"{option('mask_suffix')}." + (f" The first: {problems[0].text(option)}" if problems else ""),
        )
    # With image sets, as in VOC, only some images are meant to have masks.
    for each in problems:
        (report.pass_over if has_sets and not listed else report.leave_out)(each)
    split_of_images, split_of_masks = _own_splits(folders)
    serves_all_splits = split_of_images and not split_of_masks
    if not (listed or serves_all_splits):
        for name in spare:
            unpaired = Problem(os.path.join(folders.masks, name), "no image has its name")
            (report.pass_over if name in extra else report.leave_out)(unpaired)
    if not are_alike:
        report.note(f"Each image goes with its mask as {pairs[0].image} does with {pairs[0].mask}")
    return pairs


def _stem(name: str) -> str:
    """A file's loose name without its folder and extension. `a.jpg.png` has two of those."""
    stem = os.path.splitext(os.path.basename(name))[0]
    return loose(os.path.splitext(stem)[0] if looks_like_image(stem) else stem)


def _stems_in(folders: PairedFolders, options: Options) -> tuple[dict[str, str], dict[str, str]]:
    """The images and the masks, each with its stem, by its path within its folder."""
    images = _stems_below(folders.images, folders.masks, "image_suffix", options.image_suffix)
    masks = _stems_below(folders.masks, folders.images, "mask_suffix", options.mask_suffix)
    if not anywhere.samefile(folders.images, folders.masks):
        return images, masks
    if options.mask_suffix:
        chosen = set(masks)
    elif options.image_suffix:
        chosen = masks.keys() - images.keys()
    else:  # A mask's name is an image's and one more word, or it says "mask".
        stems = set(masks.values())
        shorter = {name: re.fullmatch(r"(.*)[\W_][^\W\d_]+", stem) for name, stem in masks.items()}
        chosen = {name for name, start in shorter.items() if start and start[1] in stems}
        chosen = chosen or {name for name in masks if _says_mask(name, -1) or _says_mask(name, 0)}
    if not chosen or images.keys() <= chosen:
        way_out = f"Say how the masks' names end, as with {option('mask_suffix', '.png')}."
        raise Refusal(folders.masks, "its images can't be told from its masks", way_out)
    return (
        {name: stem for name, stem in images.items() if name not in chosen},
        {name: stem for name, stem in masks.items() if name in chosen},
    )


def _says_mask(name: str, word: int) -> bool:
    words = _LETTERS_OR_DIGITS.findall(_stem(name))
    return bool(words) and (words[word] == "seg" or holds_annotations(words[word]))


def _stems_below(folder: str, other: str, suffix_option: str, suffix: str | None) -> dict[str, str]:
    """Of the images below `folder` that end in `suffix`, but for those of an `other` folder within it."""
    start, inner = len(os.path.join(folder, "")), os.path.join(os.path.relpath(other, folder), "")
    below = (path[start:] for path in files_below(folder) if looks_like_image(path))
    if not (names := [name for name in below if not name.startswith(inner)]):
        raise Refusal(
            folder,
            "it holds no image file",
            "Check the path, and save any arrays as PNG. For polygons, use `official-inputs convert coco` or "
            "`official-inputs convert yolo`.",
        )
    ending = loose(suffix or "")
    in_stem = ending.rpartition(".")[0] if looks_like_image(ending) else ending
    names = [name for name in names if loose(name).endswith(ending) or _stem(name).endswith(ending)]
    if not names:
        raise Refusal(folder, f"no file in it ends in {option(suffix_option, suffix)}", "Check that.")
    return {name: _stem(name).removesuffix(in_stem) or _stem(name) for name in names}


Key = tuple[str, ...]
Namesakes = dict[str, list[str]]  # Files with one key, by their loose folders.


def _keys(images: dict[str, str], masks: dict[str, str], *, are_alike: bool) -> list[dict[str, Key]]:
    """For both sides, what counts of each name: all of it if they `are_alike`, or else the shared words."""
    if are_alike:
        return [
            {name: tuple(re.split(r"([\W_])", stem)) for name, stem in side.items()}
            for side in (images, masks)
        ]
    sides = [{name: _WORD.findall(stem) for name, stem in side.items()} for side in (images, masks)]
    # First whole words such as leftImg8bit, and then letters that are joined to a number, as in img7.
    dropped = _one_sided([[words[1:] for words in side.values()] for side in sides])
    for side in sides:
        for name, words in side.items():
            side[name] = _LETTERS_OR_DIGITS.findall(" ".join(word for word in words if word not in dropped))
    dropped = {word for word in _one_sided([list(side.values()) for side in sides]) if word.isalpha()}
    return [
        {name: tuple(w for w in words if w not in dropped) for name, words in side.items()} for side in sides
    ]


def _one_sided(sides: Sequence[Sequence[Iterable[str]]]) -> set[str]:
    """The words that most names of one side have, and far fewer of the other's."""
    counts = [collections.Counter(word for words in side for word in set(words)) for side in sides]
    shares = [
        {word: n / len(side) for word, n in each.items()} for each, side in zip(counts, sides, strict=True)
    ]
    own = [
        {word for word, share in mine.items() if share > max(0.5, 2 * theirs.get(word, 0))}
        for mine, theirs in (shares, shares[::-1])
    ]
    # Numbers or splits that differ name other examples.
    have_numbers = all(any(map(str.isdecimal, words)) for words in own)
    dropped = own[0] | own[1]
    return set() if have_numbers or len(set(map(split_of, dropped)) - {None}) > 1 else dropped


def _by_key(keys: dict[str, Key]) -> dict[Key, Namesakes]:
    found: dict[Key, Namesakes] = {}
    for name, key in keys.items():
        found.setdefault(key, {}).setdefault(loose(os.path.dirname(name)), []).append(name)
    return found


def _mask_for(image: str, namesakes: Namesakes, masks: Namesakes) -> str:
    """The image's own among the `masks` that fit its name. Where a name repeats, the folders decide."""
    folder = loose(os.path.dirname(image))
    if not masks:
        raise Unusable("it has no mask")
    if rival := next((name for name in namesakes[folder] if name != image), None):
        raise Unusable(f"{rival} fits its mask too")
    near = masks.get(folder)
    if not near and len(namesakes) == len(masks) == 1 and (not folder or "" in masks):
        (near,) = masks.values()
    if not near:
        raise Unusable(f"its name's masks are in other folders, such as {next(iter(masks.values()))[0]}")
    if near[1:]:
        raise Unusable(f"its mask may be {near[0]} or {near[1]}")
    return near[0]


def _image_of(key: Key, images: dict[Key, Namesakes]) -> str | None:
    """An image whose name a further kind of mask, with this `key`, begins with."""
    start = next((key[:end] for end in range(len(key), 0, -1) if key[:end] in images), None)
    return next(iter(images[start].values()))[0] if start else None


def _several_kinds(folder: str, images_by_mask: dict[str, str]) -> Refusal:
    likely = max(images_by_mask, key=lambda mask: "label" in os.path.basename(mask).lower())
    own, image = (re.split(r"(?=[\W_])", os.path.basename(each)) for each in (likely, images_by_mask[likely]))
    ending = "".join(itertools.dropwhile(image.__contains__, own))
    way_out = f"Say how the names of those with the classes end, as in {option('mask_suffix', ending)}"
    return Refusal(folder, f"it has several kinds of mask, such as {likely}", way_out)


def _in_set(listed: str, names: Iterable[str], report: Report) -> list[str]:
    by_id = collections.defaultdict(list)
    for name in names:
        for key in {loose(os.path.splitext(name)[0]), _stem(name)}:
            by_id[key].append(name)
    chosen = set()
    for image_id in named_splits.read_image_set(listed):
        found = by_id.get(loose(image_id)) or by_id.get(loose(image_id.rpartition("/")[2]), [])
        if len(found) == 1:
            chosen.add(found[0])
        else:
            cause = f"it may be {found[0]} or {found[1]}" if found else "no image has that name"
            report.leave_out(Problem(f"{listed}, {image_id}", cause))
    return sorted(chosen)
