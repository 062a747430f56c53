"""Images with Pascal VOC annotations.

Usage: official-inputs convert voc --annotations=FOLDER --images=FOLDER --output=PREFIX [--image_set=train]

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.

---

The records, and what is left out, are as for `convert coco`.

- The XML files in subfolders are read too. Folders that are splits are refused.
- Without `--image_set`, all images are converted.
- Class names are numbered from 1 in sorted order, over all XML files, so all image sets agree.
- A file goes with the image of the same name, or else with the one in its `<filename>`. Two files that name
  the same image are both converted, with a warning.
- Coordinates are taken as they stand. A box with CVAT's attribute `rotation` becomes the upright box around
  the turned one.
- `difficult` is stored, and such an object counts neither for nor against a model.
"""

from absl import flags

from official_inputs.cli.common_flags import define_path
from official_inputs.cli.old_convert import annotated


def define_flags(values: flags.FlagValues) -> None:
    annotated.define_flags(values, "The folder of the XML files, with its subfolders.")
    image_set = "Converts only this set of ImageSets/Main, such as train, or the images that this file lists."
    define_path(values, "image_set", image_set)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    annotated.check_flags("voc", values, arguments)
    from official_inputs.convert.voc import read_voc

    annotated.write(
        values,
        lambda ids: read_voc(values.annotations, values.images, ids, values.image_set),
        numbers_classes=not values.image_set,
    )
