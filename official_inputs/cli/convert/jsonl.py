"""Tables, text and lists of images in JSON Lines: an object on each line.

Usage: official-inputs convert jsonl --input=train.jsonl --output=PREFIX [--label=NAME | --tokenize=NAME]

Each key becomes a feature of its name, for the features parser. The images that file_name names are stored
for the classification parser, and --tokenize writes text for language_model or translation. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
Convert the training data first, and the rest with its --vocabulary.
"""

from absl import flags

from official_inputs.cli.convert import typed


def define_flags(values: flags.FlagValues) -> None:
    typed.define_flags(
        values, "A file in UTF-8, a pattern in quotes, or a folder. It may end in .gz or .zst."
    )


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    typed.check_flags(values, arguments, mixes_types=True)
    from official_inputs.convert.typed.json_lines import JsonReader, Wishes

    typed.convert(
        values, "jsonl", lambda selection, as_text: JsonReader(values.input, Wishes(as_text, selection.needs))
    )
