"""Images with YOLO's boxes or polygons, as Ultralytics, Roboflow and Darknet lay them out.

Usage: official-inputs convert yolo --input=data.yaml --split=train --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.
Class 0 becomes 1, since 0 is the background in records. An image with no label file has no objects.

---

The records are as for `convert coco`. Splits agree without a `--label_map`.

**Finding the files.** The classes' names are those in `--input`, or else in a `classes.txt`, `*.names` or
`_darknet.labels` beside it. The label files are in the images' folder with `labels` in place of `images`, or
else beside the images. Paths from another machine, such as `/content/pets/train/images`, are looked for
beside `--input`. A `download:` entry is never run.

**What each line of a label file becomes.**

- A class, the centre's x and y, the width and the height, as fractions of the image: a box.
- A class and three or more points, of a polygon or a turned box: a mask with its area, and the box around it.
  Plain boxes in such a set get no mask.
- A box and keypoints, with `kpt_shape` in `data.yaml`: the box.
- The same as another line: one object.
- Pixels in place of fractions, a score at the end, or a class with no name: left out, and listed. So is a
  label file with no image.

**It stops** if no image has a label file (except in a test split), if `nc` is not the number of names, or if
the labels seem to count from 1.

**It warns** if:

- Many boxes reach outside their images, as corners taken for a centre do.
- All polygons have equally many points, as keypoints without `kpt_shape` do.
- Most images have no label file.
- The split has the same path as `train`.
"""

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags, require_paths
from official_inputs.cli.old_convert import annotated
from official_inputs.cli.old_convert.output_flags import define_output_flags


def define_flags(values: flags.FlagValues) -> None:
    define_path(
        values, "input", "The dataset's data.yaml, Darknet's .data file, a list of images, or a folder."
    )
    split = "The split to convert, such as train, val or test. It is needed if there are several."
    flags.DEFINE_string("split", None, split, flag_values=values)
    classes = "A file with a class's name on each line, where the dataset's own is not found or is wrong."
    define_path(values, "classes", classes)
    labels = "The folder of the label files, if they are neither in a folder `labels` nor beside the images."
    define_path(values, "labels", labels)
    annotated.define_label_map_flag(values)
    annotated.define_photo_flags(values)
    define_output_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    require_paths(values, "input", "classes", "label_map")
    annotated.require_folders(values, "labels")
    from official_inputs.convert.wrong_command import refuse_other_input
    from official_inputs.convert.yolo.dataset import read_yolo
    from official_inputs.convert.yolo.layouts import read_layout

    refuse_other_input("yolo", values.input)
    layout = read_layout(values.input, values.split, values.classes)
    annotated.write(values, lambda ids: read_yolo(layout, values.labels, ids), is_map_needed=False)
