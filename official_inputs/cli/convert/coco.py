"""Images with COCO annotations.

Usage: official-inputs convert coco --annotations=FILE.json --images=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
"""

from absl import flags

from official_inputs.cli.convert import annotated


def define_flags(values: flags.FlagValues) -> None:
    annotated.define_flags(values, "COCO's JSON file.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    annotated.check_flags("coco", values, arguments)
    from official_inputs.convert.coco import read_coco

    annotated.write(values, lambda ids: read_coco(values.annotations, values.images, ids))
