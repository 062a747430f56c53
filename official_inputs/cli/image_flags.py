"""The flags that say how to read a folder or list of images."""

from absl import flags

from official_inputs.cli.paths import define_path
from official_inputs.formats.images import LABELS


def define_image_flags(values: flags.FlagValues) -> None:
    classes = "For images: a class list to take the labels from. By default classes go in sorted order."
    define_path(values, "classes", classes)
    labels = "For images: how many each has, by default one. With several, cat|dog or `cat dog` is parted."
    flags.DEFINE_enum("labels", None, LABELS, labels, flag_values=values)
    define_list_flags(values, "a CSV file")


def define_list_flags(values: flags.FlagValues, kind: str) -> None:
    define_path(values, "images", f"The folder that {kind}'s paths start from. By default the file's own.")
    for held in ("path", "label"):
        meaning = f"The CSV file's column of {held}s, where its header doesn't show that."
        flags.DEFINE_string(f"{held}_column", None, meaning, flag_values=values)
