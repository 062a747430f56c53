"""Existing records, written anew for speed: resharded, decompressed, and with smaller images.

Usage: official-inputs convert records --input=FILES --output=PREFIX [--short_side=288]

It keeps every record and feature, and their order. Sizes, areas and masks follow the image.
With --tokenize or --ids, it instead writes one feature's text or token ids as `convert text` does.

---

It prints the sizes before and after. A class list, label map or tokenizer beside the shards is copied. A run
on the new files may have another order, so switch between runs and not within one. For `--tokenize` and
`--ids`, the rules are under `convert text`.

**Without `--short_side` and `--quality`**, records of any kind are resharded and decompressed, and keep their
bytes.

**With either**, it writes the JPEGs that decode fastest: baseline, with 4:2:0 colour. Records in the layouts
of Model Garden, the Object Detection API and TFDS change like this, and the parsers read them with no option:

- `image/encoded` or `image` becomes smaller, in 8-bit grey or colour. As in the parsers, alpha and EXIF
  orientation are ignored.
- `image/height`, `width`, `format`, `channels` and `key/sha256` are those of the new image.
- `image/object/area` and `objects/area` are scaled with the image.
- A PNG of the image's size, under any key, and a numerical `mask` are resized by nearest neighbour, so ids
  stay ids. A mask thinner than a new pixel may vanish.
- Normalised boxes and keypoints, and all else, stay the same. Features of your own that count pixels are not
  scaled.

A record that can't be shrunk rightly is copied as it is, and listed: one with a damaged image, with boxes in
pixels, or with a 16-bit image that uses only its lower bits.

**For COCO evaluation, keep the original validation records.** Predicted boxes are in the stored image's
pixels, so against an annotation file made for the old sizes, the scores are wrong and far too low. Without
`annotation_file`, the shrunk records are their own ground truth and agree with themselves. But more objects
then count as small, and the scores can't be compared with published ones.
"""

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags, require_matches
from official_inputs.cli.old_convert import text_columns
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.cli.old_convert.pixel_flags import define_shrinking_flags
from official_inputs.errors import counted, warn
from official_inputs.terminal import say, shards_pattern


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "input", "A path, a pattern in quotes, name@N or a folder.")
    define_output_flags(values)
    define_shrinking_flags(values)
    text_columns.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    text_columns.check_flags(values, ("short_side", "quality"), ("label", "columns"))
    require_matches(values.input)
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input("records", values.input)
    from official_inputs.convert import records, shards, shrinking
    from official_inputs.files.finding import find_files
    from official_inputs.sources.indexed import records_of
    from official_inputs.sources.tfrecords import TFRecords

    paths = find_files(values.input)
    if own := records.shards_among(paths, values.output):
        raise ValueError(
            f"--output={values.output} would replace {own[0]}, which --input names. Choose another."
        )
    if text_columns.are_wanted(values):
        from official_inputs.convert.text.tables import RecordTable

        text_columns.convert(
            values, lambda names: RecordTable(paths, set(names) - set(values.columns) if values.ids else ())
        )
        return
    companions = records.companions_of(paths)
    output = shards.Output(values.output, companions, overwrite=values.overwrite)
    source, asked = records_of(TFRecords(paths)), shrinking.Shrinking(values.short_side, values.quality)
    rewritten = records.rewrite_records(source, output, companions, asked, values.num_shards)

    for line in rewritten.unchanged:
        say(f"Copied as it is: {line}")
    images = f", with {counted(rewritten.images, 'image')} encoded anew" if asked else ""
    say(f"Wrote {counted(len(source), 'record')} to {shards_pattern(values.output)}{images}")
    say(f"Before: {_size(paths)}", f"After:  {_size(rewritten.paths)}")
    if rewritten.has_boxes and rewritten.images and values.short_side:
        say(
            "A COCO annotation file for the old sizes doesn't fit these images. To score against one, "
            "evaluate on the old records."
        )
    if set(rewritten.paths) & set(find_files(values.input)):
        warn(f"{values.input} now names the new files too. Move them, or each record will be read twice.")


def _size(paths: list[str]) -> str:
    import tensorflow as tf
    import tqdm

    size = sum(tf.io.gfile.stat(path).length for path in paths)
    return f"{tqdm.tqdm.format_sizeof(size, 'B')} in {counted(len(paths), 'file')}"
