"""Criteo's click logs, for the click_logs parser.

Usage: official-inputs convert criteo --input=train.txt --output=PREFIX [--rows_per_record=1000]

It takes the original tab-separated form, or CSV with a header, and writes PREFIX-00000-of-0000N.tfrecord and
PREFIX_vocabulary.json. Ids and scaling are learned from the input, so convert the training data first, and
the rest with its --vocabulary.

---

The tab-separated files may lack the label. A CSV file has the header `label`, `I1` to `I13` and `C1` to
`C26`. The converter prints `num_ids` and `vocab_sizes` for the parser. The rules of `convert csv` for the
input, other splits, many rows to a record, memory and the vocabulary file hold here too.

A record has `label`, and in `feat_ids` and `feat_vals` one entry for each of the 39 fields:

- The 13 counts have the ids 0 to 12. The value is `sign(x) * log(1 + abs(x))`, over its largest magnitude in
  the training data. A blank is 0.
- The 26 categories have the ids from 13, field after field: first one for rare and unknown categories, then
  the others. The value is 1. A blank is a category.
"""

from absl import flags

from official_inputs.cli.old_convert import tabular


def define_flags(values: flags.FlagValues) -> None:
    tabular.define_flags(values, min_count=10)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    tabular.check_flags(values, arguments)
    from official_inputs.convert.tables.criteo import CriteoRecipe

    tabular.convert(values, CriteoRecipe())
