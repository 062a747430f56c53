"""What `convert csv` and `convert criteo` share, and what `convert parquet` and `jsonl` take of it."""

import codecs
import re
from typing import TYPE_CHECKING, Any

from absl import flags

from official_inputs.cli.common_flags import (
    define_path,
    refuse_arguments,
    require_flags,
    require_matches,
    require_paths,
)
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.terminal import quoted, say

if TYPE_CHECKING:
    from official_inputs.convert.shards import Output
    from official_inputs.convert.tables.conversion import Conversion, Recipe
    from official_inputs.convert.tables.files import TableFiles


COLUMN_FLAGS = {
    "label": (
        "Columns to predict. They may have no blanks, and other splits may lack them. Text becomes classes "
        "from 0, in sorted order. With --tokenize, one column."
    ),
    "categorical": (
        "Columns whose values become ids from 1, the most frequent first. Id 0 is for rare and unknown ones."
    ),
    "scale": "Columns of numbers to bring to mean 0 and standard deviation 1.",
    "text": "Columns that stay text, although they look like numbers.",
}
NOT_FOR_TEXT = (
    "categorical",
    "scale",
    "text",
    "rows_per_record",
    "vocabulary",
    "min_count",
    "max_vocabulary",
)


def define_column_flags(values: flags.FlagValues) -> None:
    for name, meaning in COLUMN_FLAGS.items():
        flags.DEFINE_list(name, [], meaning, flag_values=values)


def define_table_flags(values: flags.FlagValues, min_count: int) -> None:
    positive: dict[str, Any] = {"flag_values": values, "lower_bound": 1}
    rows = "The rows in each record. Many are read much faster. Give the source the same number."
    flags.DEFINE_integer("rows_per_record", 1, rows, **positive)
    reuse = "For other splits: the training data's PREFIX_vocabulary.json."
    define_path(values, "vocabulary", reuse)
    flags.DEFINE_integer("min_count", min_count, "A rarer category gets no id of its own.", **positive)
    most = "The most categories of a column. The most frequent get ids."
    flags.DEFINE_integer("max_vocabulary", 1_000_000, most, **positive)


def define_flags(values: flags.FlagValues, min_count: int) -> None:
    here: dict[str, Any] = {"flag_values": values}
    define_path(
        values, "input", "A local file, a pattern in quotes, or a folder. Files may end in .gz or .bz2."
    )
    define_output_flags(values)
    define_table_flags(values, min_count)
    separator = "The character between cells. By default a comma, a tab, ; or |, whichever fits."
    flags.DEFINE_string("separator", None, separator, **here)
    above = "The number of lines above the table in each file, such as a title."
    flags.DEFINE_integer("skip_rows", 0, above, lower_bound=0, **here)
    flags.DEFINE_bool("decimal_comma", False, "Numbers are written like 12,5, and not 12.5.", **here)
    flags.DEFINE_string("encoding", "utf-8", "The files' text encoding, such as cp1252 or utf-16.", **here)
    quotes = (
        "Quotation marks enclose cells, as in CSV. With --noquotes they are plain text, as in many TSV files."
    )
    flags.DEFINE_bool("quotes", None, quotes, **here)


def check_table_flags(values: flags.FlagValues, arguments: list[str], *for_learning: str) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    for name in ("min_count", "max_vocabulary", *for_learning):
        if values.vocabulary and values[name].present:
            raise flags.Error(f"--{name} is for the training data. With --vocabulary, that file decides")
    require_paths(values, "vocabulary")
    require_matches(values.input)


def check_flags(values: flags.FlagValues, arguments: list[str], *for_learning: str) -> None:
    if values.separator == r"\t":
        values.separator = "\t"
    if values.separator is not None and not re.fullmatch(r"[\t !#-~]", values.separator):
        raise flags.Error(r"--separator must be one ASCII character, or '\t' for a tab")
    try:
        codecs.lookup(values.encoding)
    except LookupError:
        raise flags.Error(f"--encoding={values.encoding} is unknown. Try cp1252 or utf-16") from None
    check_table_flags(values, arguments, *for_learning)


def open_files(values: flags.FlagValues, recipe: "Recipe") -> "TableFiles":
    from official_inputs.convert.tables.files import TableFiles
    from official_inputs.convert.tables.layout import Dialect

    dialect = Dialect(
        separator=values.separator,
        skip_rows=values.skip_rows,
        decimal_comma=values.decimal_comma,
        encoding=values.encoding,
        quotes=values.quotes,
    )
    return TableFiles(values.input, dialect, recipe.names)


def convert(values: flags.FlagValues, recipe: "Recipe") -> None:
    from official_inputs.convert.other_splits import warn_unless_training
    from official_inputs.convert.shards import Output
    from official_inputs.convert.tables.conversion import Conversion
    from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX, read_vocabulary
    from official_inputs.convert.tables.learning import Limits, learn
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input(recipe.converter, values.input)
    output = Output(values.output, [VOCABULARY_SUFFIX, *recipe.suffixes], overwrite=values.overwrite)
    files = open_files(values, recipe)
    if values.vocabulary:
        encodings = read_vocabulary(values.vocabulary, recipe.converter)
    else:
        warn_unless_training(values.output, "types, ids and scaling", "vocabulary")
        limits = Limits(values.min_count, values.max_vocabulary)
        encodings = learn(files, recipe.learners(files.names, limits))
    write(values, Conversion(recipe, files, encodings, values.rows_per_record), output)


def write(values: flags.FlagValues, conversion: "Conversion", output: "Output") -> None:
    from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX

    conversion.write(output, values.num_shards)
    say(*conversion.report(values.output))
    if values.rows_per_record > 1:
        say(f"Read the records with rows_per_record={values.rows_per_record}.")
    if not values.vocabulary:
        say(f"Convert other splits with --vocabulary={quoted(values.output + VOCABULARY_SUFFIX)}")
