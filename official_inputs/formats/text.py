"""Lines of text, or a parallel pair of files, as token ids.

Usage: official-inputs convert text --input=FILE [--target=FILE] --output=PREFIX [--tokenizer=FILE]

It writes PREFIX-00000-of-0000N.tfrecord, and the tokenizer as PREFIX.model or PREFIX_tokenizer.json. Convert
the training data first: other splits take its tokenizer. For documents with line breaks, for labels and for
ids, see the --tokenize and --ids of convert csv, jsonl, parquet and records.

---

These rules also hold for the `--tokenize` and `--ids` of those converters. docs/formats.md lists the records'
features. A blank text is passed over. One that has a label or a translation counts as lost, and so does a
text of which the tokenizer keeps nothing. Tokenizing runs on all cores, and its memory doesn't grow with the
number of texts.

**Lines.**

- A file is UTF-8, and may end in `.gz`, `.bz2`, `.lz4` or `.zst`. The files of a folder or a pattern follow
  each other in sorted order, and those of `--target` go with them one by one.
- Only a line feed ends a line, with any carriage return just before it. In a file that has no line feed, a
  carriage return does.
- The files of a pair have equally many lines. Blank lines at the end don't count.
- A blank line opposite a text is a missing translation. But if both files have equally many of those, they
  may be strays that shift the lines between them, and `--blank_lines` has to say which they are.

**Text in a column.** `--tokenize=COLUMN` or `--tokenize=SOURCE,TARGET` takes each cell exactly as it is, with
its spaces and line breaks. The records hold no other column but those of `--columns`, which from CSV are kept
as text. For `convert records`, a column is a feature of `tf.train.Example`s, such as TFDS's `text`.

**Labelled text.** With `--label`, the records are for the parser `text_classification`, and
`PREFIX_classes.txt` is written too. For data that has no labels, pass `--label=''`, or only `--classes`.

- Names, such as `negative`, count from 0 in their sorted order, or in that of `--classes`. With `--classes`,
  a label may also stand for its name.
- Whole numbers stay as they are. But those that run from 1 with no gap, as stars do, or of which some are
  below 0, count from 0 in their order.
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
Both are reported. A pair takes the room of its longer side. Single texts need neither `--pack` nor `--join`,
since `oi.Pack` does both while reading.

**Joining.** With `--join=LENGTH` all texts are put end to end, each with its end token, and cut into rows of
exactly `LENGTH` tokens. So nothing is padding, and a text may go on in the next row. The last tokens, which
fill no row, are left out and reported. Positions and segments start anew with each text and each row. With a
tokenizer that adds no token, name an `--end_token`, or pass `--end_token=''` for none. Neither
`--pack` nor `--join` goes with `--label`, `--classes` or `--columns`.

**Conversations.** `--chat=COLUMN` of `convert jsonl` and `parquet` takes lists of `role` and `content`, and
gives the ids that `transformers` makes with the same template.

- The template is in the `chat_template.jinja` or `tokenizer_config.json` beside `--tokenizer`. It runs in
  Jinja's sandbox, and is stored as `PREFIX_tokenizer_config.json`.
- The records' `loss_mask` is 1 on the assistant's turns, each with the special token that ends it.
- A conversation that the template fails on, that has no such turn, or that has tool calls is left out.

**Tokenizers.** The kind is told by the file's content, not its name. The tokenizer is stored beside the
records: a SentencePiece model as `PREFIX.model`, and any other as `PREFIX_tokenizer.json`, with any
`--end_token` in it.

- A Hugging Face `tokenizer.json` gives the ids of the `tokenizers` library, with the file's special tokens.
  Its own truncation and padding are not applied: the parsers cut and pad.
- A WordPiece `vocab.txt` gives BERT's ids: `[CLS]`, the pieces, `[SEP]`. It doesn't say whether text is
  lower-cased. It is, and loses its accents, if no token has a capital. The converter says so. For any other
  rule, give the model's `tokenizer.json`.
- A SentencePiece model gives the ids of the `sentencepiece` library, and its end token. No start token is
  added. A text of over a million characters is given to the library in parts, which end between words.
  Where two ways to split a word score alike, it may get the other.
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

import dataclasses
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted
from official_inputs.files import anywhere
from official_inputs.files.text import first_lines, line_blocks, unpacked_name
from official_inputs.formats import jsonl
from official_inputs.formats.batches import PLACE, TEXTS, is_filled, places
from official_inputs.formats.inputs import first_file, input_files, with_split_column
from official_inputs.formats.options import CommonOptions, TokenOptions, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Problem, Refusal, Report, option
from official_inputs.terminal import quoted

ALSO_READS = ()
_LANGUAGE = r"\.(?!md|py|sh|gz|db|pt|pb)([a-z]{2}|src|tgt|trg|source|target)"
_NAME = re.compile(rf"({_LANGUAGE}|\.(txt|text|raw|tokens))(\.(gz|bz2|lz4|zst))?$", re.IGNORECASE)
_SYNTAX = re.compile(r"\.([ct]sv|jsonl?|ndjson|xml|ya?ml)$", re.IGNORECASE)
_NO_LINES = pa.array([], pa.large_string())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TokenOptions, CommonOptions):
    target: str | None = described(None, "The translation of each line of --input.", path=True, of_split=True)
    blank_lines: str | None = described(
        None,
        "In a pair of files, a blank line is a missing translation, or a stray that counts as no line.",
        choices=("missing", "stray"),
        of_split=True,
    )


def recognises(path: str) -> bool:
    file = first_file(path)
    if not file or _SYNTAX.search(unpacked_name(file)):
        return False
    lines = first_lines(file)
    if lines and all(re.fullmatch(r'\s*\{\s*".*\}\s*', line) for line in lines[:2]):  # JSON Lines.
        return False
    return bool(_NAME.search(file)) or (bool(lines) and "\0" not in lines[0] and not anywhere.isdir(path))


def plan(options: Options, report: Report) -> Plan:
    if jsonl.recognises(options.path):  # Text may be anything, so a name that says "text" has the last word.
        report.note(
            f"{options.path} seems to be JSON Lines, whose syntax is tokenized too. For its values, use "
            f"`official-inputs convert jsonl --input={quoted(options.path)} --tokenize=COLUMN`."
        )
    sides = [_files(options, given) for given in filter(None, [options.path, options.target])]
    if len(sides[0]) != len(sides[-1]):
        cause = f"it names {counted(len(sides[0]), 'file')}, and {option('target')} {len(sides[1]):,}"
        raise Refusal(options.path, cause, "Give each file its translation.")
    found = Plan(
        options=options,
        parts=list(zip(*sides, strict=True)),
        files=[path for paths in sides for path in paths],
        columns=TEXTS[: len(sides)],
        noun="pair" if options.target else "line",
    )
    return with_split_column(found, read)


def _files(options: Options, given: str) -> list[str]:
    if anywhere.exists(given) and not (anywhere.isfile(given) or anywhere.isdir(given)):
        raise Refusal(given, "it is not a regular file, and may be read twice", "Save the text to a file.")
    paths = input_files(options, _NAME, given)
    stems: dict[str, str] = {}
    for path in paths if anywhere.isdir(given) else ():
        stem, count = re.subn(rf"{_LANGUAGE}(?=(\.txt)?$)", "", unpacked_name(path))
        if count and (other := stems.setdefault(stem, path)) != path:
            raise Refusal(
                given,
                "its files may translate each other",
                f"Say which way, as in {option('input', other)} {option('target', path)}, or give a pattern "
                "to read them as single texts.",
            )
    return paths


def read(
    plan: Plan, part: tuple[str, ...], columns: Collection[str], report: Report
) -> Iterator[pa.RecordBatch]:
    are_strays = plan.options.blank_lines == "stray" and len(part) > 1
    files = [_LineReader(path, drops_blanks=are_strays) for path in part]
    done = kept = first_blank = 0
    first_alone = [0] * len(part)  # For each file, its first blank line opposite a text.
    while count := min(filter(None, (file.waiting() for file in files)), default=0):
        sides, filled, numbers = zip(*(file.take(count) for file in files), strict=True)
        has_text = np.any(filled, axis=0)
        first_blank = first_blank or _first(~has_text, done)
        first_alone = [
            at or _first(has_text & ~own, done) for at, own in zip(first_alone, filled, strict=True)
        ]
        done, kept = done + count, kept + int(has_text.sum())
        batch = pa.record_batch([*sides, places(f"{part[0]}, line", numbers[0])], [*plan.columns, PLACE])
        yield batch if has_text.all() else batch.filter(has_text)
    if part[1:]:
        _check_pairing(files, first_alone, plan.options)
    # Editors add and drop blank lines at the end, so those don't count.
    if blanks := max(file.last_text for file in files) - kept:
        cause = "it is blank" if blanks == 1 else f"it is the first of {blanks:,} blank lines"
        report.pass_over(Problem(f"{part[0]}, line {first_blank:,}", cause))


def _first(mask: np.ndarray, done: int) -> int:
    return done + int(mask.argmax()) + 1 if mask.any() else 0


class _LineReader:
    """One file's lines, of which any number can be taken.

    Attributes:
        count, texts: How many have been taken, and how many of those are not blank.
        last_text: How many there are up to the last of those.
    """

    def __init__(self, path: str, *, drops_blanks: bool) -> None:
        self.path, self._blocks, self._drops_blanks = path, line_blocks(path), drops_blanks
        self._lines, self._numbers = _NO_LINES, np.zeros(0, np.int64)
        self.count = self.texts = self.last_text = self._read = 0

    def waiting(self) -> int:
        """How many can be taken at once. It is 0 at the end."""
        while not len(self._lines) and (lines := next(self._blocks, None)) is not None:
            self._numbers, self._read = self._read + 1 + np.arange(len(lines)), self._read + len(lines)
            self._lines = lines
            if self._drops_blanks:
                filled = is_filled(lines)
                self._lines, self._numbers = pc.filter(lines, filled), self._numbers[filled]
        return len(self._lines)

    def take(self, count: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """The lines, which of them have text, and their numbers. After the end they are blank."""
        if not len(self._lines):
            numbers, self._read = self._read + 1 + np.arange(count), self._read + count
            return pa.array([""] * count, pa.large_string()), np.zeros(count, bool), numbers
        lines, self._lines = self._lines[:count], self._lines[count:]
        numbers, self._numbers = self._numbers[:count], self._numbers[count:]
        if (filled := is_filled(lines)).any():
            self.last_text = self.count + count - int(filled[::-1].argmax())
        self.count, self.texts = self.count + count, self.texts + int(filled.sum())
        return lines, filled, numbers


def _check_pairing(files: list[_LineReader], first_alone: list[int], options: Options) -> None:
    one, other = files
    if_strays = f"If blank lines are strays, which count as no lines, pass {option('blank_lines', 'stray')}."
    if one.count != other.count and one.last_text != other.last_text:
        raise Refusal(
            "",
            f"{one.path} has {counted(one.count, 'line')} and "
            f"{other.path} has {counted(other.count, 'line')}",
            "Each line of one has to translate the same line of the other. "
            + (if_strays if one.texts == other.texts else "Look for where they part."),
        )
    if one.texts == other.texts and all(first_alone) and not options.blank_lines:
        raise Refusal(
            "",
            f"{one.path} has a blank line at {first_alone[0]:,} and {other.path} at {first_alone[1]:,}, "
            "so the lines between them may be paired wrongly",
            f"{if_strays} If they are missing translations, pass {option('blank_lines', 'missing')}.",
        )
