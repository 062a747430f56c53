"""A table in CSV files, for the features parser.

Usage: official-inputs convert csv --input=train.csv --output=PREFIX [--label=NAME --categorical=A,B]

It writes PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json and PREFIX_vocabulary.json. Types, ids and
scaling are learned from the input, so convert the training data first, and the rest with its --vocabulary.
"""

from absl import flags

from official_inputs.cli.convert import tabular


def define_flags(values: flags.FlagValues) -> None:
    tabular.define_flags(values, min_count=1)
    flags.DEFINE_list("header", [], "The columns' names, for files that have none.", flag_values=values)
    tabular.define_column_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    tabular.check_flags(values, arguments, *tabular.COLUMN_FLAGS)
    if len(set(values.header)) < len(values.header):
        raise flags.Error("--header has a name twice")
    from official_inputs.convert.tables.any_table import CsvRecipe

    tabular.convert(
        values, CsvRecipe(**{name: values[name].value for name in ("header", *tabular.COLUMN_FLAGS)})
    )
