"""Images with a mask each, whose grey values, palette indexes or colours stand for classes.

Usage: official-inputs convert segmentation --images=FOLDER --masks=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_classes.txt and PREFIX_mask_values.csv, and lists what it
leaves out. For each further split, give --classes the first one's PREFIX_mask_values.csv.
"""

from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.convert import annotated
from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.paths import define_path, require_paths
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

if TYPE_CHECKING:
    from official_inputs.convert.segmentation.classes import MaskClasses
    from official_inputs.convert.segmentation.survey import Tally


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "images", "The folder of the images.")
    define_path(values, "masks", "The folder of the masks, which may be that of the images.")
    classes = "A class list, or a table with a value or a colour and a name on each line, like #804080,road."
    define_path(values, "classes", classes)
    suffix = "How the masks' names end, where there are several kinds, such as _labelIds.png."
    flags.DEFINE_string("mask_suffix", None, suffix, flag_values=values)
    threshold = (
        "For masks of one class with soft edges: a pixel of at least this value is 1, and others are 0."
    )
    flags.DEFINE_integer("threshold", None, threshold, lower_bound=1, flag_values=values)
    image_set = "Converts only this set of ImageSets/Segmentation, or the images that this file lists."
    define_path(values, "image_set", image_set)
    annotated.define_photo_flags(values)
    define_output_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "images", "masks", "output")
    require_paths(values, "images", "masks", "classes")
    from official_inputs.convert import shards
    from official_inputs.convert.annotated_images import Reading
    from official_inputs.convert.segmentation import conversion, meanings
    from official_inputs.convert.segmentation.pairs import find_pairs
    from official_inputs.convert.segmentation.survey import survey_masks
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input("segmentation", values.masks)
    annotated.require_folders(values, "images", "masks")
    output = shards.Output(values.output, conversion.SUFFIXES, overwrite=values.overwrite)
    left_out: list[str] = []
    pairs = find_pairs(values.images, values.masks, values.mask_suffix, values.image_set, left_out)
    survey = survey_masks([pair.mask for pair in pairs], values.threshold)
    classes = meanings.classes_of(survey, values.classes)
    reading = Reading(values.apply_exif, values.bits)
    written = conversion.write_segmentation_records(
        pairs, classes, values.threshold, output, reading, values.num_shards
    )
    if not values.classes:
        _warn_of_other_splits(values.output, output.prefix, classes)
    say(*(f"Left out: {line}" for line in left_out + written.left_out))
    say(*_shares(classes, meanings.tally_for(survey, classes)))
    class_list, table = (quoted(values.output + suffix) for suffix in conversion.SUFFIXES)
    say(f"Wrote {counted(written.images, 'image')} with masks to {shards_pattern(values.output)}")
    say(f"The class list is {class_list}. Use num_classes={len(classes.names)}.")
    threshold = f" --threshold={values.threshold}" if values.threshold else ""
    say(f"Convert other splits with --classes={table}{threshold}")


def _warn_of_other_splits(given: str, prefix: str, classes: "MaskClasses") -> None:
    from official_inputs.convert import other_splits
    from official_inputs.convert.segmentation.classes import TABLE_SUFFIX, read_classes

    def by_spelling(each: "MaskClasses") -> dict[str, int]:
        return {each.spelled(code): label for code, label in each.labels.items()}

    def read(path: str) -> dict[str, int]:
        return by_spelling(read_classes(path, has_colours=classes.by_colour))

    suffix = TABLE_SUFFIX
    was_compared = other_splits.warn_of_other_labels(prefix, suffix, by_spelling(classes), read, "classes")
    if classes.by_colour and not was_compared:
        other_splits.warn_unless_training(given, "labels", "classes")


def _shares(classes: "MaskClasses", tally: "Tally") -> list[str]:
    """A table of the labels that occur."""
    codes: dict[int, list[int]] = {}
    for code in sorted(tally.first.keys() & classes.labels.keys()):
        codes.setdefault(classes.labels[code], []).append(code)
    lines = [f"Label  Pixels  {'In the masks':12}  Name"]
    for label, own in sorted(codes.items()):
        share = sum(tally.pixels[code] for code in own) / tally.pixels.total()
        lines.append(
            f"{label:5}  {share:6.1%}  {' '.join(map(classes.spelled, own)):12}  {classes.name_of(label)}"
        )
    return lines
