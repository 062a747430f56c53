"""A table in CSV files, for the features parser, or its text as token ids.

Usage: official-inputs convert csv --input=train.csv --output=PREFIX [--label=NAME --categorical=A,B]

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json and PREFIX_vocabulary.json. Types, ids and
scaling are learned from the input, so convert the training data first, and the rest with its --vocabulary.
With --tokenize it writes text as `convert text` does, and with --label as well, for text_classification.
"""

from absl import flags

from official_inputs.cli.convert import tabular, text_columns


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
    text_columns.convert(values, lambda _: CsvTable(tabular.open_files(values, recipe)))
