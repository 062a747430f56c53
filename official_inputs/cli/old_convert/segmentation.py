"""Images with a mask each, whose grey values, palette indexes or colours stand for classes.

Usage: official-inputs convert segmentation --images=FOLDER --masks=FOLDER --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_classes.txt and PREFIX_mask_values.csv, and lists what it
leaves out. For each further split, give --classes the first one's PREFIX_mask_values.csv.

---

It prints a table of what it made of the masks. Check that, since a wrong guess here trains without an error.
To name, join or ignore classes, edit `PREFIX_mask_values.csv`, and convert again with it as `--classes`.
docs/guides/segment-images.md trains on the records.

**The records.** They have Model Garden's keys: `image/encoded`, `image/format`, `image/filename`,
`image/height`, `image/width`, `image/segmentation/class/encoded` and `image/segmentation/class/format`. The
mask is an 8-bit grey PNG of labels, in which 255 marks pixels to ignore, so there can be 255 classes.
`PREFIX_classes.txt` has their names, with label 0 first.

**Which mask is an image's.** The one of the same name, with any extension. The names may also differ by words
that the whole set has, as `7_sat.jpg` and `7_mask.png` or `img7.jpg` and `seg7.png` do. The converter then
prints one pair. Subfolders are read too, and if both sides have them, they must agree. An image with no mask,
a mask with no image, a mask of another size and a TIFF mask of several pages are left out, and listed.

**What the values mean.** All masks are read before any is converted. Without `--classes`:

| The masks have | The labels are |
| --- | --- |
| Grey values, in one channel or three | Those values. 255 is ignored |
| Only black and white | 0 and 1 |
| A palette | Its indexes. If the palettes differ from file to file, its colours count |
| Colours | Numbered in sorted order: transparent, the greys from black up, then the others |
| Pascal VOC's colours | Its labels, with its borders ignored |

Where two readings fit, it stops and asks for `--classes` or `--threshold`:

- A few greys that are far apart, such as 0, 128 and 255, or values above 255.
- Edges that were smoothed, and JPEG files.
- Some masks with 1 and others with 255, or some grey and others in colour.

**Naming the classes.** `--classes` takes any of these forms. A table follows the rules for CSV files that all
converters share, and may have a header.

| Form | A line |
| --- | --- |
| Only names, for the values 0, 1, 2 and so on | `road` |
| A value and a name, in either order, as in Roboflow's `_classes.csv` | `7,road` |
| A colour and a name, in either order, as in CamVid | `#804080,road`, `road,128,64,128`, `128 64 128 road` |
| The same with colons, as in CVAT's `labelmap.txt` | `road:128,64,128::` |
| A value, a name and a colour | `7,road,128,64,128` |

Labels count from 0, in the order of the values, or for colours in that of the lines. Lines with the same name
share a label. The name `ignore` gives 255, and so does the value 255 if no line has it. With two classes, 0
and 1, white is 1.

A mask with a value that the file lacks is left out, and listed. If over a tenth of the masks have that value,
the conversion stops.
"""

from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags, require_paths
from official_inputs.cli.old_convert import annotated
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

if TYPE_CHECKING:
    from official_inputs.convert.segmentation.classes import MaskClasses
    from official_inputs.convert.segmentation.survey import Tally


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "images", "The folder of the images, with its subfolders.")
    define_path(values, "masks", "The folder of the masks, which may be that of the images.")
    classes = "A class list, or a table with a value or a colour and a name on each line, like #804080,road."
    define_path(values, "classes", classes)
    suffix = "How the masks' names end, where there are several kinds, such as _labelIds.png."
    flags.DEFINE_string("mask_suffix", None, suffix, flag_values=values)
    threshold = (
        "For masks of one class with soft edges: a pixel of at least this value is 1, and others are 0."
    )
    flags.DEFINE_integer("threshold", None, threshold, lower_bound=1, flag_values=values)
    image_set = "Converts only this set of ImageSets/Segmentation, or the images that this file lists."
    define_path(values, "image_set", image_set)
    annotated.define_photo_flags(values)
    define_output_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "images", "masks", "output")
    require_paths(values, "images", "masks", "classes")
    from official_inputs.convert import shards
    from official_inputs.convert.annotated_images import Reading
    from official_inputs.convert.segmentation import conversion, meanings
    from official_inputs.convert.segmentation.pairs import find_pairs
    from official_inputs.convert.segmentation.survey import survey_masks
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input("segmentation", values.masks)
    annotated.require_folders(values, "images", "masks")
    output = shards.Output(values.output, conversion.SUFFIXES, overwrite=values.overwrite)
    left_out: list[str] = []
    pairs = find_pairs(values.images, values.masks, values.mask_suffix, values.image_set, left_out)
    survey = survey_masks([pair.mask for pair in pairs], values.threshold)
    classes = meanings.classes_of(survey, values.classes)
    reading = Reading(values.apply_exif, values.bits)
    outcome = conversion.write_segmentation_records(
        pairs, left_out, classes, values.threshold, output, reading, values.num_shards
    )
    if not values.classes:
        _warn_of_other_splits(values.output, classes)
    say(*(f"Left out: {line}" for line in outcome.left_out))
    say(*_shares(classes, meanings.tally_for(survey, classes)))
    class_list, table = (quoted(values.output + suffix) for suffix in conversion.SUFFIXES)
    say(f"Wrote {counted(outcome.images, 'image')} with masks to {shards_pattern(values.output)}")
    say(f"The class list is {class_list}. Use num_classes={len(classes.names)}.")
    threshold = f" --threshold={values.threshold}" if values.threshold else ""
    say(f"Convert other splits with --classes={table}{threshold}")


def _warn_of_other_splits(prefix: str, classes: "MaskClasses") -> None:
    from official_inputs.convert import other_splits
    from official_inputs.convert.segmentation.classes import TABLE_SUFFIX, read_classes

    def by_spelling(each: "MaskClasses") -> dict[str, int]:
        return {each.spelled(code): label for code, label in each.labels.items()}

    def read(path: str) -> dict[str, int]:
        return by_spelling(read_classes(path, has_colours=classes.by_colour))

    labels = by_spelling(classes)
    other_splits.warn_of_other_labels(
        prefix, TABLE_SUFFIX, labels, read, "classes", are_own=classes.by_colour
    )


def _shares(classes: "MaskClasses", tally: "Tally") -> list[str]:
    """A table of the labels that occur."""
    codes: dict[int, list[int]] = {}
    for code in sorted(tally.first.keys() & classes.labels.keys()):
        codes.setdefault(classes.labels[code], []).append(code)
    lines = [f"Label  Pixels  {'In the masks':12}  Name"]
    for label, own in sorted(codes.items()):
        share = sum(tally.pixels[code] for code in own) / tally.pixels.total()
        lines.append(
            f"{label:5}  {share:6.1%}  {' '.join(map(classes.spelled, own)):12}  {classes.name_of(label)}"
        )
    return lines
