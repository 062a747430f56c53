"""Images in a folder for each class, or listed with their labels in a CSV file.

Usage: official-inputs convert images --input=FOLDER|FILE.csv --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, shuffled, and PREFIX_classes.txt, and lists what it leaves out.
For each further split, give --classes the first one's list, so that the labels agree. A CSV file's
other columns become features. A folder of bare images, or a list of bare paths, gives no labels.

---

These rules hold wherever a folder or a list of images is read: here, in `oi.Images`, in `check`, `preview`
and `bench`, and in a data config. docs/guides/read-images.md has examples.

**The records.** They are shuffled, in the same way on any machine. Model Garden reads them too: they hold
`image/encoded`, `image/format`, `image/filename`, `image/height`, `image/width`, `image/class/label` and
`image/class/text`.

**The classes.** `PREFIX_classes.txt` has label 0's name on the first line. Without `--classes`, names are
sorted, by value if all are numbers. So a split that lacks a class gets other labels, unless it is given the
first split's list.

**Folders.** Each folder in the one that you give is a class, with all that lies below it. Links are followed.
Hidden files, `__MACOSX` and `Thumbs.db` are passed over. Folders that are splits, such as `train_images/` and
`test_images/`, or images and their annotations, such as `images/` and `masks/`, are refused. If those really
are your classes, list them in `--classes`.

**Lists.** A list follows the rules for CSV files and for finding images that all converters share. A label is
a name even if it is a number. These forms are read:

| Form | Example |
| --- | --- |
| A header that names both columns. A title above it is ignored | `id,img,label` |
| Two columns. One known name is enough, or no header | `id,breed` or `cats/1.jpg,cat` |
| A path, a space and a label | `cats/1.jpg 0` |
| A column of 0 and 1 for each class, as in Roboflow's `_classes.csv` | `filename, cat, dog` |

In the last form a row needs exactly one 1, unless there are several labels. The columns are found by their
names, in any letter case and in the plural too, and the command prints which it took:

- The label is in the first there is of `label`, `class`, `class_name`, `category` and `target`.
- The path is in the first there is of `path`, `file_path`, `image_path`, `file_name`, `file`, `image` and
  `image_name`, and then `img`, `photo`, `picture` and the like.
- Without those, the path is in the column that names files: `image_id`, `id` or another. If two do, it asks
  for `--path_column`.

**A list's other columns.** Each that has a name becomes a feature of that name:

- `int64` if all its cells are whole numbers.
- `float`, of 32 bits, if all are numbers with a point for decimals. Ids too long for that, such as
  `12345678901.0`, are `int64`.
- Otherwise `bytes`: the text as it is, in UTF-8. That includes codes such as `007`, and `1.021` in a list
  that has decimal commas.
- A blank cell leaves the key out of that record. Among numbers, so do `NA`, `N/A`, `NaN`, `null` and `None`.

**Several labels.** With `--labels=several`, an image has any number of classes, and a blank cell means none.
Read them with the parser's `is_multilabel=true`. They may be written as:

- A cell, or a folder's name, that lists them: `cat dog`, `No Finding|Mass` or `"cat, dog"`. Cells are parted
  at the first of `|`, `;` and `,` that any of them has, and otherwise at spaces. A cell that is one of
  `--classes` as a whole is never parted.
- A list as Python or JSON writes it: `['cat', 'dog']`.
- A row for each label: `1.jpg,cat` and `1.jpg,dog`. Other columns are taken from the first.
- A column of 0 and 1 for each class: `filename,cat,dog`. Every such column is a class.

**No labels.** A folder with no folders in it, a list of only paths and a list whose labels are all blank give
records without `image/class/label` and `image/class/text`. Read them in the mode `predict`. `--labels=none`
does the same for a folder whose folders are no classes, and for a list whose other columns are no labels.

**What becomes of each file.** The content decides, not the extension. Each image is decoded once, so damage
shows now and not in training. Colour profiles are not applied.

| File | Becomes |
| --- | --- |
| JPEG (CMYK too), PNG (palette and 16-bit too), GIF, WebP | The same bytes |
| A photo with an EXIF orientation | Turned upright. A JPEG is encoded anew at quality 95 |
| An image with transparent pixels | A PNG of it on white. TensorFlow would show the hidden colours |
| TIFF, BMP, PPM, JPEG 2000 | An 8-bit PNG of the first page. Of 16 bits the upper 8 are kept |
| AVIF, if your Pillow reads it | A JPEG of quality 95 |
| Cut short, empty, missing, too large, or no image | Left out, and listed with the cause |
| HEIC, DICOM, a 12-bit JPEG, floating-point pixels | Left out, and listed with the cause |

**The largest image.** It may have 178,956,970 pixels, such as 16,384 by 10,922. That is 512 MiB of colour,
where TensorFlow's JPEG decoder stops too. The parsers and the converters read the size from the header, and
refuse a larger image before they decode it. Shrink it, or cut it into tiles. For an animation, the limit
applies to one frame.
"""

from absl import flags

from official_inputs.cli.image_flags import define_image_flags
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.cli.old_convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.cli.paths import define_path, require_paths
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import counted, warn
from official_inputs.files.images.labelled import Asked
from official_inputs.terminal import quoted, say, shards_pattern


def define_flags(values: flags.FlagValues) -> None:
    source = "A local folder with a folder for each class, or a CSV file with the columns path and label."
    define_path(values, "input", source)
    define_image_flags(values)
    define_output_flags(values)
    define_shrinking_flags(values)
    define_bits_flag(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    require_paths(values, "input", "images", "classes")
    from official_inputs.convert import classification, other_splits, shards, shrinking
    from official_inputs.convert.wrong_command import refuse_other_input
    from official_inputs.files.images import listing
    from official_inputs.info import class_lists

    asked = Asked(values.labels or "one", values.images, values.path_column, values.label_column)
    try:
        listing.refuse_unused(values.input, asked)
    except ValueError as error:
        raise flags.Error(str(error)) from None
    refuse_other_input("images", values.input)
    output = shards.Output(values.output, [class_lists.CLASSES_SUFFIX], overwrite=values.overwrite)
    known = class_lists.read_class_list(values.classes) if values.classes else []
    dataset = listing.list_images(values.input, asked, known)
    classes = listing.classes_of(values.input, dataset, known, values.classes)
    if classes and not known:
        other_splits.warn_of_other_classes(values.output, classes)
    outcome, written_classes = classification.write_classification_records(
        values.input,
        dataset,
        classes,
        output,
        shrinking.Shrinking(values.short_side, values.quality),
        values.bits,
        values.num_shards,
    )
    for line in outcome.left_out:
        say(f"Left out: {line}")
    if empty := [name for name in classes if name in dataset.class_names and name not in written_classes]:
        warn(f"No image is left for {listing.some_classes(empty)}. Each keeps its label.")
    images = counted(outcome.images, "image")
    anew, class_list = f"{outcome.encoded_anew:,} encoded anew", values.output + class_lists.CLASSES_SUFFIX
    say(f"Wrote {images} to {shards_pattern(values.output)} ({anew}, the rest as they were)")
    if not dataset.is_labelled:
        say("They have no labels, so read them in the mode predict.")
    else:
        several = " and is_multilabel=true" * (values.labels == "several")
        say(f"The class list is {quoted(class_list)}. Use num_classes={len(classes)}{several}.")
