"""Images with COCO annotations.

Usage: official-inputs convert coco --annotations=FILE.json --images=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord and PREFIX_label_map.pbtxt, and lists what it leaves out.

---

Model Garden reads the records too. docs/guides/detect-objects.md trains on them.

**What is left out.** Each annotation that is left out is listed with its file and the reason: a missing
image, another size than the annotations say, an unknown class, an empty box. If none is usable, the
conversion fails. A panoptic file is refused. Two entries that name the same image file are both converted,
with a warning.

**What each annotation becomes.**

- Category ids stay the same. If one is 0, which is the background in records, all move up by one. A negative
  one needs a `--label_map`.
- A category with no name is named by its id.
- A polygon or an RLE mask becomes a mask. One that is unusable, such as runs that don't fill the image, is
  listed, and its object keeps its box.
- A shape with no `bbox` gets the box around the shape.
- A box with CVAT's attribute `rotation` becomes the upright box around the turned one.
- `iscrowd` is stored as `image/object/is_crowd`, and `difficult`, `ignore` or `attributes.difficult` as
  `image/object/difficult`. Such objects count neither for nor against a model.
"""

from absl import flags

from official_inputs.cli.old_convert import annotated


def define_flags(values: flags.FlagValues) -> None:
    annotated.define_flags(values, "COCO's JSON file.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    annotated.check_flags("coco", values, arguments)
    from official_inputs.convert.coco import read_coco

    annotated.write(values, lambda ids: read_coco(values.annotations, values.images, ids))
