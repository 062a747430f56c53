"""Criteo's click logs, for the click_logs parser.

Usage: official-inputs convert criteo --input=train.txt --output=PREFIX [--rows_per_record=1000]

It takes the original tab-separated form, or CSV with a header, and writes PREFIX-00000-of-0000N.tfrecord and
PREFIX_vocabulary.json. Ids and scaling are learned from the input, so convert the training data first.
"""

import dataclasses
import re
from collections.abc import Sequence

from official_inputs.errors import counted
from official_inputs.files.text import first_lines
from official_inputs.formats import csv
from official_inputs.formats.inputs import first_file
from official_inputs.formats.options import VocabularyOptions, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Refusal, Report

ALSO_READS = ("csv", "text")
COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
_NAMES = ["label", *COUNTS, *CATEGORIES]

read = csv.read


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(VocabularyOptions, csv.DialectOptions):
    min_count: int = described(10, "A rarer category gets no id of its own.", low=1)


def recognises(path: str) -> bool:
    lines = first_lines(file) if (file := first_file(path)) else []
    return bool(lines) and _is_criteo(re.split("[\t,;]", lines[0].rstrip("\r\n").replace('"', "")))


def _is_criteo(cells: list[str]) -> bool:
    if {"I13", "C26"} <= {cell.strip().upper() for cell in cells}:
        return True
    hashes = [cell for cell in cells[-len(CATEGORIES) :] if cell]
    return (
        len(cells) in (39, 40) and bool(hashes) and all(re.fullmatch("[0-9a-f]{8}", cell) for cell in hashes)
    )


def plan(options: Options, report: Report) -> Plan:
    return csv.plan_files(options, report, _names)


def _names(first_row: Sequence[str]) -> Sequence[str] | None:
    is_header = first_row[0][:1].isalpha() or "I1" in map(str.upper, first_row)
    if len(first_row) < len(_NAMES) - 1 or (any(first_row[len(_NAMES) :]) and not is_header):
        raise Refusal(
            "",
            f"The first row has {counted(len(first_row), 'cell')}",
            "Criteo's logs have a label, 13 counts and 26 categories, under no header or under label, I1 to "
            "I13 and C1 to C26. For other tables, use `convert csv`.",
        )
    return None if is_header else _NAMES[-len(first_row) :]  # The test set has no labels.
