"""Shows what the model gets at a step: a contact sheet of images, or a table.

Usage: official-inputs preview FILES...|FOLDER --parser=NAME [--step=N] [--output=FILE.png]
       official-inputs preview --experiment=NAME [--mode=eval]
       official-inputs preview --model_dir=RUN --step=N

Images are shown as they are after augmentation, with their labels, boxes and masks. Data that
is no records, such as a folder of images or a COCO file, needs no --parser.
"""

import functools
import shutil

from absl import flags

from official_inputs.cli import pipeline_flags
from official_inputs.cli.common_flags import define_overwrite, define_path, require_paths
from official_inputs.terminal import quoted


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("step", 0, "The step to show, counted from 0.", lower_bound=0, flag_values=values)
    flags.DEFINE_integer("count", 16, "How many of its examples to show.", lower_bound=1, flag_values=values)
    define_path(values, "output", "The file for the contact sheet.", "preview.png")
    define_overwrite(values)
    names = "A label map, or a text file with a name on each line, for records that don't name their classes."
    define_path(values, "class_names", names)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if not values.output.lower().endswith(".png"):
        raise flags.Error(f"--output={values.output} must end in .png")
    require_paths(values, "class_names")
    with pipeline_flags.opened(values, arguments, finds_parser=True) as pipeline:
        from official_inputs.inspection.previewing import preview

        output = functools.cache(lambda: pipeline_flags.destination(values, arguments, "preview"))
        if values["output"].present:  # Otherwise there may be no sheet to write.
            output()
        width = shutil.get_terminal_size((120, 24)).columns
        text, sheet = preview(
            pipeline,
            values.step,
            values.count,
            values.class_names,
            width,
            prints_without=bool(values.model_dir),
        )
    if sheet:
        output().write(sheet)
        text += f"\n\nWrote {quoted(values.output)}"
    elif values["output"].present:
        text += f"\n\nThe step holds no images, so {quoted(values.output)} was not written."
    print(text)
