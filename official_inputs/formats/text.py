"""Lines of text, or a parallel pair of files, as token ids.

Usage: official-inputs convert text --input=FILE [--target=FILE] --output=PREFIX [--tokenizer=FILE]

It writes PREFIX-00000-of-0000N.tfrecord, and the tokenizer as PREFIX.model or PREFIX_tokenizer.json. Convert
the training data first: other splits take its tokenizer. For documents with line breaks, for labels and for
ids, see the --tokenize and --ids of convert csv, jsonl, parquet and records.
"""

import dataclasses
import re
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import counted
from official_inputs.files import anywhere
from official_inputs.files.text import MAY_BE_PACKED, first_lines, line_blocks, unpacked_name
from official_inputs.formats import jsonl
from official_inputs.formats.batches import PLACE, TEXTS, is_filled, places
from official_inputs.formats.inputs import first_file, input_files, with_split_column
from official_inputs.formats.options import CommonOptions, TokenOptions, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Problem, Refusal, Report, option
from official_inputs.terminal import quoted

ALSO_READS = ()
_LANGUAGE = r"\.(?!md|py|sh|gz|db|pt|pb)([a-z]{2}|src|tgt|trg|source|target)"
_NAME = re.compile(rf"({_LANGUAGE}|\.(txt|text|raw|tokens))" + MAY_BE_PACKED, re.IGNORECASE)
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
    if anywhere.isdir(given):
        for path in paths:
            stem, count = re.subn(rf"{_LANGUAGE}(?=(\.txt)?$)", "", unpacked_name(path))
            if count and (other := stems.setdefault(stem, path)) != path:
                raise Refusal(
                    given,
                    "its files may translate each other",
                    f"Say which way, as in {option('input', other)} {option('target', path)}, or give a "
                    "pattern to read them as single texts.",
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
