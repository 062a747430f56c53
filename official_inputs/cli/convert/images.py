"""Images in a folder for each class, or listed with their labels in a CSV file.

Usage: official-inputs convert images --input=FOLDER|FILE.csv --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, shuffled, and PREFIX_classes.txt, and lists what it leaves out.
For each further split, give --classes the first one's list, so that the labels agree. A CSV file's
other columns become features. A folder of bare images, or a list of bare paths, gives no labels.
"""

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.cli.image_flags import define_image_flags
from official_inputs.cli.paths import define_path, require_paths
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import counted, warn
from official_inputs.files.images.labelled import Asked
from official_inputs.terminal import quoted, say, shards_pattern


def define_flags(values: flags.FlagValues) -> None:
    source = "A folder with a folder for each class, or a CSV file with the columns path and label."
    define_path(values, "input", source)
    define_image_flags(values)
    define_output_flags(values)
    define_shrinking_flags(values)
    define_bits_flag(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    require_paths(values, "input", "images", "classes")
    from official_inputs.convert import classification, shards, shrinking
    from official_inputs.convert.wrong_command import refuse_other_input
    from official_inputs.files.images import class_lists, listing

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
        _compare_with_other_splits(values.output, output.prefix, classes)
    written = classification.write_classification_records(
        dataset,
        classes,
        output,
        shrinking.Shrinking(values.short_side, values.quality),
        values.bits,
        values.num_shards,
    )
    for line in written.left_out:
        say(f"Left out: {line}")
    if empty := [name for name in classes if name in dataset.class_names and not written.per_class[name]]:
        warn(f"No image is left for {listing.some_classes(empty)}. Each keeps its label.")
    images = counted(written.images, "image")
    anew, class_list = f"{written.encoded_anew:,} encoded anew", values.output + class_lists.CLASSES_SUFFIX
    say(f"Wrote {images} to {shards_pattern(values.output)} ({anew}, the rest as they were)")
    if not dataset.is_labelled:
        say("They have no labels, so read them in the mode predict.")
    else:
        several = " and is_multilabel=true" * (values.labels == "several")
        say(f"The class list is {quoted(class_list)}. Use num_classes={len(classes)}{several}.")


def _compare_with_other_splits(given_prefix: str, prefix: str, classes: list[str]) -> None:
    from official_inputs.convert import other_splits
    from official_inputs.files.images.class_lists import CLASSES_SUFFIX, read_class_list
    from official_inputs.files.images.listing import labels_of

    def read(path: str) -> dict[str, int]:
        return labels_of(read_class_list(path))

    if not other_splits.warn_of_other_labels(prefix, CLASSES_SUFFIX, labels_of(classes), read, "classes"):
        other_splits.warn_unless_training(given_prefix, "labels", "classes")
