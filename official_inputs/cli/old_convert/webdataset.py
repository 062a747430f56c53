"""WebDataset's tar shards, in which files like 001.jpg and 001.cls are one sample.

Usage: official-inputs convert webdataset --input='train-{000..099}.tar' --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, in the samples' order, and lists what it leaves out. An image and
its label get the keys that the classification parser reads, and other files those of their extensions.

---

The tar files may be compressed with gzip, bzip2 or xz, and may lie in a bucket. They are read twice: first
for each feature's kind and the classes, so that a fault shows before anything is written.
docs/guides/read-webdataset.md has an example.

**What each file becomes.** A sample's name ends at the first dot of a file's name, and the rest is the
*field*. The name is stored as `__key__`. Samples need no photo.

- The photo (`jpg`, `png`, `webp` and so on) is stored as `convert images` stores it: `image/encoded`, with
  its format, file name, height and width.
- The photo's label is `image/class/label`, and `image/class/text` if the classes have names.
- `cls`, `cls2`, `class`, `count`, `index`, `inx` and `id` are a number, or else the text.
- `json` gives a feature for each value, such as `json/caption` and `json/size/width`. A list of like objects
  gives a list for each of their keys, and a list of equally long lists one flat list. `null` leaves the
  feature out.
- `npy` and `npz` give the values one after another, as `npy` or `npz/NAME`. With several axes, there is
  `npy/shape` too.
- Any of these with `.gz` is unpacked first.
- Any other field, such as `txt`, `flac` or `seg.png`, keeps its bytes. Pickles and `pth` files are never
  loaded.

A feature has one kind in all records. Whole numbers become floats if any sample has a fraction there, and
floats have 32 bits. Values that mix numbers and text, or lists of uneven lists, are stored as bytes: the file
as it is, or the value's JSON.

**Labels.** By default the label is the first there is of `cls`, `class`, `json/label`, `json/labels`,
`json/class` and `json/cls`, or else the only field like `output.cls`.

- Whole numbers stay as they are.
- Names are numbered in sorted order, and listed in `PREFIX_classes.txt`.
- A list, such as `[0, 2]`, gives several labels, for the parser's `is_multilabel=True`.
- If every label is -1, as in a test set, or some have fractions, the field stays a plain feature, and the
  images get no labels.

**Faults.** A sample that lacks the photo or the label that others have, or has a damaged file, is left out
and listed. Hidden files, such as macOS's `._001.jpg`, are passed over. The conversion stops if:

- A tar file is cut short or has a damaged header, or a name in `{000..099}` is missing.
- A sample's files are not neighbours, as after a plain `tar cf`. Pack with `tar --sort=name`.
- Names have a dot before the extension, like `cat.17.jpg`, whose sample would be `cat`. Rename them.
- A folder holds several splits. Of a pattern that matches several, it only warns.
- A sample has both `jpg` and `png`, and there is no `--image_field`. Of `jpg` and `seg.png`, it takes the
  first.
"""

from absl import flags

from official_inputs.cli.common_flags import (
    define_path,
    define_paths,
    refuse_arguments,
    require_flags,
    require_paths,
)
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.cli.old_convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

_KEYS_SHOWN = 20


def define_flags(values: flags.FlagValues) -> None:
    define_paths(
        values,
        "input",
        "A tar file, a folder of them, or a pattern with * or {000..099}. It may be repeated.",
    )
    image = "The photo's extension, such as jpg or left.png, where a sample has several images."
    flags.DEFINE_string("image_field", None, image, flag_values=values)
    label = (
        "The label's extension, or its place in the JSON, such as json/breed. By default cls or json/label."
    )
    flags.DEFINE_string("label_field", None, label, flag_values=values)
    classes = "A class list, which names labels that are numbers, or numbers those that are names."
    define_path(values, "classes", classes)
    define_output_flags(values)
    define_shrinking_flags(values)
    define_bits_flag(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    require_paths(values, "classes")
    from official_inputs.convert import other_splits, shards
    from official_inputs.convert.shrinking import Shrinking
    from official_inputs.convert.webdataset import conversion, samples, survey
    from official_inputs.convert.wrong_command import refuse_other_input
    from official_inputs.info import class_lists

    refuse_other_input("webdataset", values.input[0])
    paths = samples.find_shards(values.input)
    output = shards.Output(values.output, [class_lists.CLASSES_SUFFIX], overwrite=values.overwrite)
    known = class_lists.read_class_list(values.classes) if values.classes else []
    left_out: list[str] = []
    plan = survey.plan_for(paths, values.image_field, values.label_field, known, left_out)
    shrinking = Shrinking(values.short_side, values.quality)
    if not plan.image_fields and (shrinking or values.bits):
        raise ValueError(
            "--short_side, --quality and --bits are for images, and the samples have none. Drop them."
        )
    outcome = conversion.write_samples(paths, plan, shrinking, values.bits, output, values.num_shards)
    if plan.labels and not known:
        other_splits.warn_of_other_classes(values.output, plan.classes)

    say(*(f"Left out: {line}" for line in left_out + outcome.left_out))
    contents = f"{counted(outcome.images, 'sample')} of {counted(len(paths), 'tar file')}"
    say(f"Wrote {contents} to {shards_pattern(values.output)}")
    if keys := sorted(plan.kinds.keys() - {plan.label_key, *plan.image_fields}):
        more = f" and {len(keys) - _KEYS_SHOWN:,} more" * (len(keys) > _KEYS_SHOWN)
        say(f"The {'other ' * bool(plan.image_fields)}features are {', '.join(keys[:_KEYS_SHOWN])}{more}.")
    if plan.label_key:
        class_list = f"The class list is {quoted(values.output + class_lists.CLASSES_SUFFIX)}. "
        several = " and is_multilabel=true" * plan.is_multilabel
        say(f"{class_list * bool(plan.classes)}Use num_classes={plan.num_classes}{several}.")
