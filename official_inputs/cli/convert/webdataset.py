"""WebDataset's tar shards, in which files like 001.jpg and 001.cls are one sample.

Usage: official-inputs convert webdataset --input='train-{000..099}.tar' --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, in the samples' order, and lists what it leaves out. An image and
its label get the keys that the classification parser reads, and other files those of their extensions.
"""

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.cli.paths import define_path, define_paths, require_paths
from official_inputs.cli.usage import refuse_arguments, require_flags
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
    from official_inputs.convert import shards
    from official_inputs.convert.shrinking import Shrinking
    from official_inputs.convert.webdataset import conversion, samples, survey
    from official_inputs.convert.wrong_command import refuse_other_input
    from official_inputs.files.images import class_lists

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
    written = conversion.write_samples(paths, plan, shrinking, values.bits, output, values.num_shards)
    if plan.labels and not known:
        _warn_of_other_splits(values.output, output.prefix, plan.labels)

    say(*(f"Left out: {line}" for line in left_out + written.left_out))
    contents = f"{counted(written.images, 'sample')} of {counted(len(paths), 'tar file')}"
    say(f"Wrote {contents} to {shards_pattern(values.output)}")
    if keys := sorted(plan.kinds.keys() - {plan.label_key, *plan.image_fields}):
        more = f" and {len(keys) - _KEYS_SHOWN:,} more" * (len(keys) > _KEYS_SHOWN)
        say(f"The {'other ' * bool(plan.image_fields)}features are {', '.join(keys[:_KEYS_SHOWN])}{more}.")
    if plan.label_key:
        class_list = f"The class list is {quoted(values.output + class_lists.CLASSES_SUFFIX)}. "
        several = " and is_multilabel=true" * plan.is_multilabel
        say(f"{class_list * bool(plan.classes)}Use num_classes={plan.num_classes}{several}.")


def _warn_of_other_splits(given: str, prefix: str, labels: dict[str, int]) -> None:
    from official_inputs.convert import other_splits
    from official_inputs.files.images import class_lists

    def read(path: str) -> dict[str, int]:
        return {name: label for label, name in enumerate(class_lists.read_class_list(path))}

    if not other_splits.warn_of_other_labels(prefix, class_lists.CLASSES_SUFFIX, labels, read, "classes"):
        other_splits.warn_unless_training(given, "labels", "classes")
