"""What `convert coco` and `convert voc` share."""

import os
from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import counted

if TYPE_CHECKING:
    from collections.abc import Callable

    from official_inputs.convert.detection import AnnotatedSet


def define_flags(values: flags.FlagValues, annotations: str) -> None:
    flags.DEFINE_string("annotations", None, annotations, flag_values=values)
    flags.DEFINE_string("images", None, "The folder of the images.", flag_values=values)
    define_output_flags(values)


def check_flags(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "annotations", "images", "output")
    if not os.path.exists(values.annotations):
        raise ValueError(f"--annotations={values.annotations} doesn't exist. Check the path.")
    if not os.path.isdir(values.images):
        raise ValueError(f"--images={values.images} is not a folder. Check the path.")


def write(values: flags.FlagValues, read: "Callable[[], AnnotatedSet]") -> None:
    from official_inputs.convert import detection, shards

    output = shards.Output(values.output, [detection.LABEL_MAP_SUFFIX], overwrite=values.overwrite)
    dataset = read()
    written = detection.write_detection_records(dataset, output, values.num_shards)
    for line in written.left_out:
        print(f"Left out: {line}")
    contents = f"{counted(written.images, 'image')} with {counted(written.objects, 'object')}"
    print(f"Wrote {contents} to {values.output}-*")
    num_classes = max(dataset.class_names, default=0) + 1
    print(f"The label map is {values.output}{detection.LABEL_MAP_SUFFIX}. Use num_classes={num_classes}.")
