"""Reads all records, lists all damage, and sums up what is there.

Usage: official-inputs check FILES...|FOLDER [--parser=NAME] [--against=FILES] [--json]
       official-inputs check --experiment=NAME [--mode=eval]

With a parser, it also lists each record that the parser fails on, and why. The status is 1 if anything
is listed. Data that is no records is read as `convert` would read it, and not stored. With
--bucket_lengths, which may be auto, it prints the lengths and the padding to expect.

---

**Naming the pipeline.** `check`, `preview`, `bench` and `export` take either files and a parser, or an
experiment. Files are paths, patterns, `name@N` or folders, or one path in any format.

| With | Go these flags |
| --- | --- |
| Files | `--parser`, `--params`, `--global_batch_size`, `--seed`, `--split`, and those for rows and buckets |
| Images | Also `--classes`, `--labels`, `--images`, `--path_column` and `--label_column` |
| Other formats | Also `--convert`, for the converter's options |
| `--experiment` | `--config_file`, `--params_override`, `--train_data`, `--validation_data`, `--model_dir` |

An experiment has the modes `train` and `eval`. No model is built. Its task has to be a built-in one, or to
read TFRecord files or TFDS with an `InputReader`, ours or Model Garden's.

**Damage.** `check` reads every byte of every file, and goes on after damage. Each problem is one line on
standard output.

| It lists | Then it reads |
| --- | --- |
| Each missing shard of a `-of-N` set, and each name that matches nothing | The other files |
| A file that can't be read, with the storage's message | The next file |
| A file that is no TFRecord file, is cut short, or has a damaged header or compression | The next file |
| Each record that fails its checksum | The next record |
| Of any other format, each image, row or object that is left out, and the cause | The next one |
| Each segmentation mask that doesn't fit | The next record |
| With a parser, each record that it fails on, and the cause | The next record |

A record also fails if it is longer than the last bucket length, or gives other shapes than the rest.
`classification` decodes whole images here, since a crop may miss the damage. An experiment needs sound files
to make its parser, so mend those and check again. Its files are read whole, even where it takes only a part
of them.

**Masks.** Every mask is decoded, and each class's pixels and masks are counted. A mask is listed if:

- its size is not its image's, or not that in `image/height` and `image/width`;
- its values would be misread: it is in colour, has a coloured palette, has other than 8 bits, or is no PNG;
- it has a label beyond the class list beside the records, or with `--parser=segmentation`, beyond
  `num_classes`.

**Duplicates.** Two records with images are equal if the images' bytes are, whatever their labels. Other
records are equal if all their features are. Duplicates, and records that `--against` shares, don't change the
status. Finding them takes 8 bytes of memory for each record, and twice that at the end.

**The summary** covers the records whose checksums hold. `--json` prints it as one object with the keys below.
A *spread* is `{"min", "mean", "max"}`, and what doesn't apply is `null`.

- `version`: 1.
- `damage`: for each problem its `kind` (`missing`, `unreadable`, `file`, `record`, `left out`, `mask` or
  `parser`), `file`, `record` (its number in the file, which other formats lack) and `message`.
- `files`, `records`, `bytes`, `record_bytes`: counts, the records' uncompressed size, and its spread.
- `examples`: how many records have a feature of a `tf.train.Example`, or a feature list with values.
- `features`: for each `key` and `type`, the `records` that have values, spreads of their `length` and
  `values` (for bytes, of the sizes), and how many are `not_finite`.
- `feature_lists`: the names of a `SequenceExample`'s feature lists.
- `sequences`: as `features`, for the feature lists that have values. `frames` is the spread of their frames,
  and `length` that of the values in a frame.
- `buckets`: with a `Bucket`, its `lengths`, whether they were `chosen`, the share of `steps` at each, the
  `padding` as a share of all cells, and the `window`, `global_batch_size` and number of `examples` that this
  is for. `others` has `lengths`, `steps` and `padding` for other choices.
- `classes`: the `key`, and `counts` with each class's `label`, `name` and `count`. The key is the parser's
  `label_field_key` or `label`, or else the usual one. Labels are as stored.
- `images`: `formats` with their counts, and spreads of `height` and `width`, all from the images' headers.
  `other` counts raw pixels and what is no image.
- `boxes`: their `count`, the `records_without` any, spreads of `per_record`, `height` and `width`, and how
  many are `empty` or reach `outside`.
- `masks`: their `key` and `count`, how many are `all_ignored`, and `classes` with each stored value's
  `label`, `name`, `pixels`, the `masks` that have it, and whether it is `ignored`.
- `duplicates`, `shared`: the `count` of records equal to an earlier one, or to one in `--against`. The
  `first` 1,000 have `file`, `record` and `same_as`.
- `parser`: how many records it `failed` on, and the reason if it was `not_tried`.
"""

import json
from typing import TYPE_CHECKING

import tqdm
from absl import flags

from official_inputs.cli import pipeline_flags
from official_inputs.cli.common_flags import define_cluster, define_paths
from official_inputs.terminal import printable

if TYPE_CHECKING:
    from official_inputs.inspection.inputs import Damage

JSON_VERSION = 1


def define_flags(values: flags.FlagValues) -> None:
    against = (
        "Another split's files, with a pattern in quotes, to count the records in both. It may be repeated."
    )
    define_paths(values, "against", against)
    flags.DEFINE_bool("json", False, "Prints the damage and the summary as JSON.", flag_values=values)
    define_cluster(values)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
    found, kept = 0, []

    def report(damage: "Damage") -> None:
        nonlocal found
        found += 1
        if values.json:
            kept.append(damage._asdict())
        else:
            with tqdm.tqdm.external_write_mode():  # Keeps the line clear of the progress bar.
                print(printable(damage.message), flush=True)

    # What is missing is listed with the rest, unless there is nothing else to check.
    is_alone = len(arguments) == 1 and "," not in arguments[0] and not values.json
    with pipeline_flags.opened(values, arguments, needs_files=is_alone) as pipeline:
        from official_inputs.files.spreading import on_cluster
        from official_inputs.inspection.checking import check, has_failed, report_text

        with on_cluster(values.cluster):
            summary = check(pipeline, values.against, report)
    if values.json:
        print(json.dumps({"version": JSON_VERSION, "damage": kept, **summary}, indent=2))
    else:
        print(report_text(summary, found))
    return int(has_failed(summary, found))
