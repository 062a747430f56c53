"""Criteo's click logs, for the click_logs parser.

Usage: official-inputs convert criteo --input=train.txt --output=PREFIX [--rows_per_record=1000]

It takes the original tab-separated form, or CSV with a header, and writes PREFIX-00000-of-0000N.tfrecord and
PREFIX_vocabulary.json. Ids and scaling are learned from the input, so convert the training data first, and
the rest with its --vocabulary.
"""

from absl import flags

from official_inputs.cli.convert import tabular


def define_flags(values: flags.FlagValues) -> None:
    tabular.define_flags(values, min_count=10)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    tabular.check_flags(values, arguments)
    from official_inputs.convert.tables.criteo import CriteoRecipe

    tabular.convert(values, CriteoRecipe())
