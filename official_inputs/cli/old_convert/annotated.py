"""What the converters of annotated images share."""

import os

from absl import flags

from official_inputs.cli.old_convert.pixel_flags import define_bits_flag


def define_photo_flags(values: flags.FlagValues) -> None:
    turned = (
        "Photos were annotated as their EXIF data turns them, or with --noapply_exif as they are stored. It "
        "counts only where the annotated size doesn't tell."
    )
    flags.DEFINE_bool("apply_exif", None, turned, flag_values=values)
    define_bits_flag(values)


def require_folders(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if values[name].value and not os.path.isdir(values[name].value):
            raise ValueError(f"--{name}={values[name].value} is not a folder. Check the path.")
