"""Tables, text and images in Parquet files, such as Hugging Face's datasets.

Usage: official-inputs convert parquet --input='data/train-*.parquet' --output=PREFIX [--label=NAME]

Each column becomes a feature of its name, for the features parser. A column of images and its classes are
stored for the classification parser, and --tokenize writes text for language_model or translation. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
Convert the training data first, and the rest with its --vocabulary.
"""

from absl import flags

from official_inputs.cli.convert import typed


def define_flags(values: flags.FlagValues) -> None:
    typed.define_flags(values, "A Parquet or Arrow file, a pattern in quotes, or a folder.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    typed.check_flags(values, arguments)
    from official_inputs.convert.typed.parquet import ParquetReader

    typed.convert(values, "parquet", lambda *_: ParquetReader(values.input))
