"""Tables, text and images in Parquet files, such as Hugging Face's datasets.

Usage: official-inputs convert parquet --input='data/train-*.parquet' --output=PREFIX [--label=NAME]

Each column becomes a feature of its name, for the features parser. A column of images and its classes are
stored for the classification parser, and --tokenize writes text for language_model or translation. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
Convert the training data first, and the rest with its --vocabulary.

---

It needs pyarrow. docs/guides/read-parquet-and-jsonl.md has examples. `--label`, `--categorical`, `--scale`
and `--text` apply to each value of a list. The rules of `convert csv` for other splits, many rows to a record
and the stored files hold here too, and `convert parquet` and `jsonl` take each other's vocabulary. For
`--tokenize` and `--ids`, the rules are under `convert text`.

**The input.** It is local, and a folder has to hold one split. Files are read a few megabytes at a time, so
memory doesn't grow with the rows.

- Arrow and Feather files are read too, and so is a split's folder from Hugging Face's `save_to_disk`.
- A folder's name such as `year=2024` becomes a column.
- A pandas index with a name is a column. One without is left out.
- The folder of a Delta Lake, Hudi or Iceberg table is refused, since its files also hold deleted rows. Export
  the current rows first.

**What each column becomes.** `PREFIX_schema.json` describes the features for the `features` parser.

- Whole numbers and booleans are int64. So are durations, in the column's own unit.
- Floats and decimals are float32, which keeps about seven digits. `--text` keeps all.
- Text and bytes keep their bytes. Text that looks like a number stays text.
- Dates and times are text, such as `2020-01-31 12:00:00.000Z`. A time with a zone is in UTC.
- A list or a tensor has its values one after another. The schema has each length that all training rows
  share, and otherwise -1. Lists of lists of several lengths also get the inner lengths, as `NAME_lengths`.
- A struct or an object gives a feature for each field, such as `answers/text`. A list of structs gives a list
  for each field, and a map `NAME/key` and `NAME/value`.
- A null, a NaN or a missing key is 0 or empty text. If the training data has any, each split also gets
  `NAME_is_blank`, which is 1 there. A null list is empty.

**Images.** An image and its label are stored as `convert images` stores them, with the other columns beside
them. The class names go to `PREFIX_classes.txt`.

- The image is a Hugging Face `Image`, a column of image files' bytes, or paths under `file_name`, `image`,
  `img` or `image_path`. Paths start from the table's folder, as in `metadata.jsonl`. `--image` chooses
  another, and with `--image=''` every column is stored as it is.
- The label is a `ClassLabel`, or a column named `label`, `labels` or `class`. `--label` chooses another. A
  list gives several labels. A `ClassLabel` of -1, as in test sets, gives a record with no label.
- A row whose image is missing or damaged is left out, and listed.
- Boxes and masks are kept as plain columns, and `--short_side` doesn't resize them.
"""

from absl import flags

from official_inputs.cli.old_convert import typed


def define_flags(values: flags.FlagValues) -> None:
    typed.define_flags(values, "A Parquet or Arrow file, a pattern in quotes, or a folder.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    typed.check_flags(values, arguments)
    from official_inputs.convert.typed.parquet import ParquetReader

    typed.convert(values, "parquet", lambda *_: ParquetReader(values.input))
