"""Images with Pascal VOC annotations.

Usage: official-inputs convert voc --annotations=FOLDER --images=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
"""

from absl import flags

from official_inputs.cli.convert import annotated


def define_flags(values: flags.FlagValues) -> None:
    annotated.define_flags(values, "The folder of the XML files.")
    flags.DEFINE_string(
        "label_map", None, "The classes' ids. By default from 1, by name.", flag_values=values
    )


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    annotated.check_flags(values, arguments)
    from official_inputs.convert.voc import read_voc

    annotated.write(values, lambda: read_voc(values.annotations, values.images, values.label_map))
