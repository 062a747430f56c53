"""Writes annotated images as TFRecord files.

Usage: official-inputs convert coco --annotations=FILE.json --images=FOLDER --output=PREFIX
       official-inputs convert voc --annotations=FOLDER --images=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
"""

import os

from absl import flags

from official_inputs.errors import counted, suggestion

FORMATS = ("coco", "voc")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "annotations", None, "COCO's JSON file, or the folder of VOC's XML files.", flag_values=values
    )
    flags.DEFINE_string("images", None, "The folder of the images.", flag_values=values)
    flags.DEFINE_string("output", None, "The start of the written files' names.", flag_values=values)
    flags.DEFINE_string(
        "label_map", None, "For voc: the classes' ids. By default from 1, by name.", flag_values=values
    )
    flags.DEFINE_integer(
        "num_shards", None, "By default one for each 128 MiB.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_bool("overwrite", False, "Replace the files of an earlier run.", flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if len(arguments) != 1 or arguments[0] not in FORMATS:
        raise flags.Error(f"Name one format to convert. {suggestion(' '.join(arguments), FORMATS)}")
    for name in ("annotations", "images", "output"):
        if not values[name].value:
            raise flags.Error(f"--{name} is required")
    if values.label_map and arguments[0] == "coco":
        raise flags.Error("--label_map is for voc, since COCO's file has ids of its own")
    if not os.path.exists(values.annotations):
        raise ValueError(f"--annotations={values.annotations} doesn't exist. Check the path.")
    if not os.path.isdir(values.images):
        raise ValueError(f"--images={values.images} is not a folder. Check the path.")
    from official_inputs.convert import coco, detection, shards, voc

    output = shards.Output(values.output, [detection.LABEL_MAP_SUFFIX], overwrite=values.overwrite)
    if arguments[0] == "coco":
        dataset = coco.read_coco(values.annotations, values.images)
    else:
        dataset = voc.read_voc(values.annotations, values.images, values.label_map)
    written = detection.write_detection_records(dataset, output, values.num_shards)
    for line in written.left_out:
        print(f"Left out: {line}")
    contents = f"{counted(written.images, 'image')} with {counted(written.objects, 'object')}"
    print(f"Wrote {contents} to {values.output}-*")
    num_classes = max(dataset.class_names, default=0) + 1
    print(f"The label map is {values.output}{detection.LABEL_MAP_SUFFIX}. Use num_classes={num_classes}.")
