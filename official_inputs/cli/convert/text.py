"""Lines of text, or a parallel pair of files, as token ids.

Usage: official-inputs convert text --input=FILE [--target=FILE] --output=PREFIX [--tokenizer=FILE]

It writes PREFIX-00000-of-0000N.tfrecord, and the tokenizer as PREFIX.model or PREFIX_tokenizer.json.
Convert the training data first, and give that file to every other split with --tokenizer. For documents with
line breaks, for labels and for ids, see the --tokenize and --ids of convert csv, jsonl, parquet and records.
"""

import os

from absl import flags

from official_inputs.cli.convert import tokenizing
from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.paths import define_path
from official_inputs.cli.usage import refuse_arguments, require_flags


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "input", "One example a line, in UTF-8, plain or gzipped.")
    define_path(values, "target", "The translation of each line of --input.")
    tokenizing.define_flags(values)
    define_output_flags(values)


def _paths(values: flags.FlagValues) -> list[str]:
    paths = []
    for name in ("input", "target"):
        if values[name].value is not None:
            paths.append(values[name].value)
            if not os.path.isfile(paths[-1]):  # It is read more than once, so a pipe won't do.
                raise ValueError(f"--{name}={values[name].value} is not a regular file. Check the path.")
    return paths


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    tokenizing.check_flags(values, is_pair=bool(values.target))
    from official_inputs.convert.wrong_command import refuse_other_input

    for path in filter(None, (values.input, values.target)):
        refuse_other_input("text", path)
    paths = _paths(values)
    from official_inputs.convert.text.lines import LineCorpus

    tokenizing.convert(values, lambda _: (LineCorpus(paths), None), "line")
