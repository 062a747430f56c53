"""Images in a folder for each class, or listed with their labels in a CSV file.

Usage: official-inputs convert images --input=FOLDER|FILE.csv --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, shuffled, and PREFIX_classes.txt, and lists what it leaves out.
For each further split, give --classes the first one's list, so that the labels agree.
"""

import os
from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.cli.paths import define_path, require_paths
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import DataError, counted, warn
from official_inputs.terminal import quoted, say, shards_pattern

if TYPE_CHECKING:
    from official_inputs.files.images.labelled import LabelledSet


def define_flags(values: flags.FlagValues) -> None:
    source = "A folder with a folder for each class, or a CSV file with the columns path and label."
    define_path(values, "input", source)
    images = "The folder that a CSV file's paths start from. By default the file's own."
    define_path(values, "images", images)
    classes = "A class list to take the labels from. By default classes are numbered in sorted order."
    define_path(values, "classes", classes)
    for held in ("path", "label"):
        meaning = f"The CSV file's column of {held}s, where its header doesn't show that."
        flags.DEFINE_string(f"{held}_column", None, meaning, flag_values=values)
    define_output_flags(values)
    define_shrinking_flags(values)
    define_bits_flag(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    require_paths(values, "input", "images", "classes")
    for name in ("images", "path_column", "label_column"):
        if values[name].value and os.path.isdir(values.input):
            raise flags.Error(f"--{name} goes with a CSV file, and --input is a folder")
    from official_inputs.convert import classification, shards, shrinking
    from official_inputs.files.images import class_lists

    output = shards.Output(values.output, [class_lists.CLASSES_SUFFIX], overwrite=values.overwrite)
    known = class_lists.read_class_list(values.classes) if values.classes else []
    dataset = _read(values, known)
    classes = _classes(values, dataset, known, output.prefix)
    written = classification.write_classification_records(
        dataset,
        classes,
        output,
        shrinking.Shrinking(values.short_side, values.quality),
        values.bits,
        values.num_shards,
    )
    for line in written.left_out:
        say(f"Left out: {line}")
    if empty := [name for name in classes if name in dataset.class_names and not written.per_class[name]]:
        warn(f"No image is left for {_some(empty)}. Each keeps its label.")
    images = counted(written.per_class.total(), "image")
    anew, class_list = f"{written.encoded_anew:,} encoded anew", values.output + class_lists.CLASSES_SUFFIX
    say(f"Wrote {images} to {shards_pattern(values.output)} ({anew}, the rest as they were)")
    say(f"The class list is {quoted(class_list)}. Use num_classes={len(classes)}.")


def _read(values: flags.FlagValues, known: list[str]) -> "LabelledSet":
    from official_inputs.files.images.image_columns import Named
    from official_inputs.files.images.image_folders import read_image_folders
    from official_inputs.files.images.image_tables import read_image_table

    if os.path.isdir(values.input):
        return read_image_folders(values.input, known)
    folder = values.images or os.path.dirname(values.input) or "."
    return read_image_table(values.input, folder, Named(values.path_column, values.label_column))


def _classes(values: flags.FlagValues, dataset: "LabelledSet", known: list[str], prefix: str) -> list[str]:
    from official_inputs.convert import other_splits
    from official_inputs.files.images import class_lists

    if known:
        if unknown := sorted({image.class_name for image in dataset.images} - set(known)):
            raise DataError(
                f"{values.input} has {_some(unknown)}, which {values.classes} lacks. Correct the name, or "
                "add it at the end of the list."
            )
        return known
    classes = class_lists.in_label_order(dataset.class_names)
    if len(classes) == 1:
        warn(f"{classes[0]!r} is the only class. If it holds the classes' folders, give that as --input.")

    def read(path: str) -> dict[str, int]:
        return _labels(class_lists.read_class_list(path))

    if not other_splits.warn_of_other_labels(
        prefix, class_lists.CLASSES_SUFFIX, _labels(classes), read, "classes"
    ):
        other_splits.warn_unless_training(values.output, "labels", "classes")
    return classes


def _labels(classes: list[str]) -> dict[str, int]:
    return {name: label for label, name in enumerate(classes)}


def _some(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"the {'classes' if names[1:] else 'class'} {shown}"
