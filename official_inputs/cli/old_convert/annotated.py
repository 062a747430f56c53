"""What the converters of annotated images share."""

import os
from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags, require_paths
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.cli.old_convert.pixel_flags import define_bits_flag
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

if TYPE_CHECKING:
    from collections.abc import Callable

    from official_inputs.convert.detection import AnnotatedSet


def define_flags(values: flags.FlagValues, annotations: str) -> None:
    define_path(values, "annotations", annotations)
    define_path(values, "images", "The folder of the images.")
    define_label_map_flag(values)
    define_photo_flags(values)
    define_output_flags(values)


def define_label_map_flag(values: flags.FlagValues) -> None:
    define_path(values, "label_map", "The classes' ids by name, such as the first split's label map.")


def define_photo_flags(values: flags.FlagValues) -> None:
    turned = (
        "Photos were annotated as their EXIF data turns them, or with --noapply_exif as they are stored. It "
        "counts only where the annotated size doesn't tell."
    )
    flags.DEFINE_bool("apply_exif", None, turned, flag_values=values)
    define_bits_flag(values)


def check_flags(command: str, values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "annotations", "images", "output")
    require_paths(values, "annotations", "label_map")
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input(command, values.annotations)
    require_folders(values, "images")


def require_folders(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if values[name].value and not os.path.isdir(values[name].value):
            raise ValueError(f"--{name}={values[name].value} is not a folder. Check the path.")


def write(
    values: flags.FlagValues,
    read: "Callable[[dict[str, int] | None], AnnotatedSet]",
    *,
    numbers_classes: bool = False,
    is_map_needed: bool = True,
) -> None:
    """Converts what `read` gives for the ids in `--label_map`. Without those, it may number the classes.

    Unless `is_map_needed`, all splits get the same ids by themselves.
    """
    from official_inputs.convert import annotated_images, detection, other_splits, shards
    from official_inputs.info import class_lists
    from official_inputs.info.label_maps import read_label_map

    def ids_in(path: str) -> dict[str, int]:
        return {class_lists.class_name(name): number for name, number in read_label_map(path).items()}

    suffix = detection.LABEL_MAP_SUFFIX
    output = shards.Output(values.output, [suffix], overwrite=values.overwrite)
    dataset = read(ids_in(values.label_map) if values.label_map else None)
    reading = annotated_images.Reading(values.apply_exif, values.bits)
    outcome = detection.write_detection_records(dataset, output, reading, values.num_shards)
    if not values.label_map:
        ids = {name: number for number, name in dataset.class_names.items()}
        other_splits.warn_of_other_labels(
            values.output, suffix, ids, ids_in, "label_map", are_own=numbers_classes, noun="class ids"
        )
    for line in outcome.left_out:
        say(f"Left out: {line}")
    contents = f"{counted(outcome.images, 'image')} with {counted(outcome.objects, 'object')}"
    label_map, num_classes = quoted(values.output + suffix), max(dataset.class_names, default=0) + 1
    say(f"Wrote {contents} to {shards_pattern(values.output)}")
    say(f"The label map is {label_map}. Use num_classes={num_classes}.")
    if is_map_needed and not values.label_map:
        say(f"Convert other splits with --label_map={label_map}")
