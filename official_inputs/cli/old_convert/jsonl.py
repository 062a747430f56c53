"""Tables, text and lists of images in JSON Lines: an object on each line.

Usage: official-inputs convert jsonl --input=train.jsonl --output=PREFIX [--label=NAME | --tokenize=NAME]

Each key becomes a feature of its name, for the features parser. The images that file_name names are stored
for the classification parser, and --tokenize writes text for language_model or translation. It writes
PREFIX-00000-of-0000N.tfrecord, PREFIX_schema.json, PREFIX_vocabulary.json and any PREFIX_classes.txt.
Convert the training data first, and the rest with its --vocabulary.

---

It has the flags of `convert parquet`, and its rules for columns and images.

- Each line is one object, in UTF-8. Blank lines, a byte-order mark and any line ends make no difference.
- A file may end in `.gz`, `.bz2`, `.lz4` or `.zst`.
- A file that is one array of objects is read too, but whole, so it has to fit in memory.
- Lines may have different keys. Types are found from all lines, and one fraction makes a key's numbers
  floats. `NaN` counts as `null`, and `Infinity` is refused.
- A line that is not JSON, a key given twice, or a key that changes its type stops the conversion, with the
  line's number. `--text=KEY` stores such a key as text, and `--drop=KEY` leaves it out.
"""

from absl import flags

from official_inputs.cli.old_convert import typed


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
