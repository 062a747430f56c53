"""Images in a folder for each class, or listed with their labels in a CSV file.

Usage: official-inputs convert images --input=FOLDER|FILE.csv --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, shuffled, and PREFIX_classes.txt, and lists what it leaves out.
For each further split, give --classes the first one's list, so that the labels agree.
"""

import os
from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.convert.shrinking_flags import define_shrinking_flags
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import DataError, counted, warn

if TYPE_CHECKING:
    from official_inputs.convert.classification import LabelledSet


def define_flags(values: flags.FlagValues) -> None:
    source = "A folder with a folder for each class, or a CSV file with the columns path and label."
    flags.DEFINE_string("input", None, source, flag_values=values)
    images = "The folder that a CSV file's paths start from. By default the file's own."
    flags.DEFINE_string("images", None, images, flag_values=values)
    classes = "A class list to take the labels from. By default classes are numbered in sorted order."
    flags.DEFINE_string("classes", None, classes, flag_values=values)
    define_output_flags(values)
    define_shrinking_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    for name in ("input", "images", "classes"):
        if values[name].value:
            values[name].value = os.path.expanduser(values[name].value)  # Shells leave a ~ after = as it is.
            if not os.path.exists(values[name].value):
                raise ValueError(f"--{name}={values[name].value} doesn't exist. Check the path.")
    if values.images and os.path.isdir(values.input):
        raise flags.Error("--images goes with a CSV file, and --input is a folder")
    from official_inputs.convert import class_lists, classification, shards, shrinking

    output = shards.Output(values.output, [class_lists.CLASSES_SUFFIX], overwrite=values.overwrite)
    dataset = _read(values)
    classes = _classes(values, dataset, output.prefix)
    written = classification.write_classification_records(
        dataset, classes, output, shrinking.Shrinking(values.short_side, values.quality), values.num_shards
    )
    for line in written.left_out:
        print(f"Left out: {line.encode(errors='backslashreplace').decode()}")  # A name may not be UTF-8.
    if empty := [name for name in classes if name in dataset.class_names and not written.per_class[name]]:
        warn(f"No image is left for {_some(empty)}. Each keeps its label.")
    images = counted(written.per_class.total(), "image")
    print(
        f"Wrote {images} to {values.output}-*: {written.encoded_anew:,} encoded anew, the rest as they were."
    )
    print(f"The class list is {values.output}{class_lists.CLASSES_SUFFIX}. Use num_classes={len(classes)}.")


def _read(values: flags.FlagValues) -> "LabelledSet":
    from official_inputs.convert.image_folders import read_image_folders
    from official_inputs.convert.image_tables import read_image_table

    if os.path.isdir(values.input):
        return read_image_folders(values.input)
    return read_image_table(values.input, values.images or os.path.dirname(values.input) or ".")


def _classes(values: flags.FlagValues, dataset: "LabelledSet", prefix: str) -> list[str]:
    from official_inputs.convert import class_lists

    if values.classes:
        classes = class_lists.read_class_list(values.classes)
        if unknown := sorted({image.class_name for image in dataset.images} - set(classes)):
            raise DataError(
                f"{values.input} has {_some(unknown)}, which {values.classes} lacks. Correct the name, or "
                "add it at the end of the list."
            )
        return classes
    classes = class_lists.in_label_order(dataset.class_names)
    if len(classes) == 1:
        warn(f"{classes[0]!r} is the only class. If it holds the classes' folders, give that as --input.")
    for path in class_lists.lists_that_disagree(prefix, classes):
        warn(f"{path} gives these classes other labels. To share them, pass --classes={path}.")
    return classes


def _some(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return f"the {'classes' if names[1:] else 'class'} {shown}"
