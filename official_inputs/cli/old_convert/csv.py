r"""A table in CSV files, for the features parser, or its text as token ids.

Usage: official-inputs convert csv --input=train.csv --output=PREFIX [--label=NAME --categorical=A,B]

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json and PREFIX_vocabulary.json. Types, ids and
scaling are learned from the input, so convert the training data first, and the rest with its --vocabulary.
With --tokenize it writes text as `convert text` does, and with --label as well, for text_classification.

---

docs/guides/read-tables.md has an example. For `--tokenize` and `--ids`, the rules are under `convert text`.

**The input.** It follows the rules for CSV files that all converters share. Several files may have their
columns in any order, and a row may have up to 2 MiB. Accents get one spelling (NFC). Among numbers, `NA`,
`N/A`, `#N/A`, `NaN`, `null`, `None`, `\N` and `?` count as blank. A title, a row of another length, or a
number like `1,234` or `$5` stops the conversion with the file, the row and the way out. Nothing is written
then.

**What each column becomes.** It is a feature of its name, and `PREFIX_schema.json` describes them all. Unless
a flag names the column:

- It is int64 if all its numbers are whole, and otherwise float32, which keeps about seven digits.
- It is text if most of its cells aren't numbers (dates, for one), or if whole numbers have leading zeros, as
  postcodes do.
- A first column of numbers with no name, as pandas writes its index, is left out.

A blank number becomes 0, which after `--scale` is the mean. If a column has blanks in the training data, each
split also gets `NAME_is_blank`, which is 1 there.

Where float32 makes different numbers equal, as it does timestamps with fractions, there is a warning.
`--scale` takes off the mean before it rounds, which keeps more. `--text`, or whole numbers such as
milliseconds, keep every digit.

**Other splits.** A first pass learns from the input, and stores that as `PREFIX_vocabulary.json`. With
`--vocabulary`, nothing is learned, so the types, ids and scaling are the training data's. The label may then
be absent, and further columns are left out.

**Many rows to a record.** With `--rows_per_record`, a record's rows always stay together, so shuffle a sorted
file first. Last rows that don't fill a record are left out. The converter says how many, and gives the
nearest size that keeps all. For exact evaluation, use that size.

**Memory and time.** Memory doesn't grow with the rows, only with the vocabularies. To keep it so, a column
with more than twice `--max_vocabulary` categories (and more than 200,000) forgets its rarest on the way, so
its counts near the cut are approximate. `--num_shards` costs one more pass.

**The stored files.** `PREFIX_schema.json` has `version` (1) and `columns`, which is a schema for the
`features` parser. `PREFIX_vocabulary.json` has `version` (1), `converter` (`"csv"`, `"criteo"`, `"parquet"`
or `"jsonl"`) and a list of `columns`. A file of another version is refused.

| A column's key | Default | Meaning |
| --- | --- | --- |
| `name` | | Its name in the header. Letter case may differ there |
| `kind` | | `whole`, `float`, `scaled`, `count` (a signed logarithm), `text`, `category`, `class`, `image` |
| `label` | `false` | Whether it is a label |
| `marks_blanks` | `false` | Whether `NAME_is_blank` is written |
| `offset`, `scale` | `0`, `1` | A float is stored as `(x - offset) / scale` |
| `values` | | The texts in the order of their ids: from 1 for `category`, and from 0 for `class` |
| `shape` | | For lists: the length at each depth, or -1 for any |
| `names` | | The classes of whole numbers that are labels already |
"""

from absl import flags

from official_inputs.cli.old_convert import tabular, text_columns


def define_flags(values: flags.FlagValues) -> None:
    tabular.define_flags(values, min_count=1)
    flags.DEFINE_list("header", [], "The columns' names, for files that have none.", flag_values=values)
    tabular.define_column_flags(values)
    text_columns.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    tabular.check_flags(values, arguments, *tabular.COLUMN_FLAGS)
    text_columns.check_flags(values, tabular.NOT_FOR_TEXT, ["columns"])
    if len(set(values.header)) < len(values.header):
        raise flags.Error("--header has a name twice")
    from official_inputs.convert.tables.any_table import CsvRecipe

    recipe = CsvRecipe(**{name: values[name].value for name in ("header", *tabular.COLUMN_FLAGS)})
    if not text_columns.are_wanted(values):
        tabular.convert(values, recipe)
        return
    from official_inputs.convert.text.tables import CsvTable
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input("csv", values.input)
    sides = values.tokenize or values.ids
    text_columns.convert(values, lambda _: CsvTable(tabular.open_files(values, recipe), verbatim=sides))
