"""Lines of text, or a parallel pair of files, as token ids.

Usage: official-inputs convert text --input=FILE [--target=FILE] --output=PREFIX [--tokenizer=FILE]

It writes PREFIX-00000-of-0000N.tfrecord, and the tokenizer as PREFIX.model or PREFIX_tokenizer.json.
Convert the training data first, and give that file to every other split with --tokenizer. For documents with
line breaks, for labels and for ids, see the --tokenize and --ids of convert csv, jsonl, parquet and records.

---

These rules also hold for the `--tokenize` and `--ids` of `convert csv`, `jsonl`, `parquet` and `records`.
docs/formats.md lists the records' features. A blank text, or a pair with a blank side, is left out and
reported. So is one of which the tokenizer keeps nothing. Tokenizing runs on all cores, and its memory doesn't
grow with the text.

**Lines.**

- A file is UTF-8, plain or gzipped.
- Only a line feed ends a line, with any carriage return just before it. A tab or a carriage return inside a
  line stays in its text.
- Files of unequal length are an error. Blank lines at the end don't count.
- A blank line in each file, at different places, may be a stray that shifts the pairs between them. That is
  refused if the lines' lengths agree as well without the blanks, or if they are the only two and one ends its
  file. Among many blanks, a shift of fewer than ten lines can't be told from chance.

**Text in a column.** `--tokenize=COLUMN` or `--tokenize=SOURCE,TARGET` takes each cell exactly as it is, with
its spaces and line breaks. The records hold no other column but those of `--columns`, which from CSV are kept
as text. For `convert records`, a column is a feature of `tf.train.Example`s, such as TFDS's `text`.

**Labelled text.** With `--label`, the records are for the parser `text_classification`, and
`PREFIX_classes.txt` is written too. For data that has no labels, pass `--label=''`, or only `--classes`.

- Names, such as `negative`, count from 0 in their sorted order, or in that of `--classes`. With `--classes`,
  a label may also stand for its name.
- Whole numbers from 0 up stay as they are. So stars from 1 to 5 make six classes, unless `--classes` lists
  the five.
- Whole numbers of which some are below 0 count from 0, in the order of the numbers.
- A Hugging Face `ClassLabel` stays as it is, with its names. -1 is no label.
- Fractions are float32, for regression.

A row with no text or no label is left out, and reported. If no row has a label, all are kept, for prediction.
A word among numbers, or a label that `--classes` lacks, stops the conversion.

A pair is laid out as the tokenizer's file says: for BERT, `[CLS] A [SEP] B [SEP]`. A SentencePiece model does
the same if it has those two tokens. With other tokenizers, any end token follows each text. The texts are
stored whole, so any length can be chosen later.

**Ids that are already there.** `--ids` takes the place of `--tokenize`.

- A row has a list of whole numbers, or text such as `5 6 7` or `[5, 6, 7]`.
- The ids stay as they are. Where `input_ids` has an `attention_mask` beside it, the padding is taken out.
- `--end_token` is added to each row that doesn't end with it. It is an id, or with `--tokenizer` a token.
- `--tokenizer` is optional. The ids are checked against it, and the records then name its padding and end.

**Packing.** With `--pack=LENGTH` a record holds several examples end to end, in up to `LENGTH` tokens on each
side. A text that is longer than that is split into several examples. A pair is cut, and keeps any end token.
Both are reported. Choosing what fits together takes far longer than tokenizing, so for a large corpus of
single texts, prefer `--join`.

**Joining.** With `--join=LENGTH` all texts are put end to end, each with its end token, and cut into rows of
exactly `LENGTH` tokens. So nothing is padding, and a text may go on in the next row. The last tokens, which
fill no row, are left out and reported. Positions and segments start anew with each text and each row. Neither
`--pack` nor `--join` goes with `--label`, `--classes` or `--columns`.

**Tokenizers.** The kind is told by the file's content, not its name. The tokenizer is stored beside the
records: a SentencePiece model as `PREFIX.model`, and any other as `PREFIX_tokenizer.json`, with any
`--end_token` in it.

- A Hugging Face `tokenizer.json` gives the ids of the `tokenizers` library, with the file's special tokens.
  Its own truncation and padding are not applied: the parsers cut and pad.
- A WordPiece `vocab.txt` gives BERT's ids: `[CLS]`, the pieces, `[SEP]`. It doesn't say whether text is
  lower-cased. It is, and loses its accents, if no token has a capital. The converter says so. For any other
  rule, give the model's `tokenizer.json`.
- A SentencePiece model gives the ids of the `sentencepiece` library, and its end token. No start token is
  added. It is stored unchanged, so it needs any `--end_token` again for each split.
- With none, a SentencePiece unigram model of at most `--vocab_size` pieces is trained. It serves both sides
  of a pair, and is learned from up to 20 million characters spread over the text. Id 0 is padding and 1 the
  end. It spells rare characters as bytes, and takes a tab or a line break for a space.

A special token that a text spells out, such as `[SEP]`, gets its id, as in the library.

**The end and the padding.** The converter prints both, and each record names them.

- The end is the token that the file puts after a text, or names as its `eos_token`. Otherwise it is
  `--end_token`, or there is none. BERT's is `[SEP]` and T5's `</s>`, and GPT-2 needs `--end_token`.
- The padding is the file's padding token, or a special token such as BERT's `[PAD]` or T5's `<pad>`.
  Otherwise it is the end, as for GPT-2, or there is none. Then the ids can't tell what is padding, so the
  parsers add masks.
- A SentencePiece model with no padding token is padded with 0, if that is a control token or, with masks,
  its unknown token.
"""

import os

from absl import flags

from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags
from official_inputs.cli.old_convert import tokenizing
from official_inputs.cli.old_convert.output_flags import define_output_flags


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
