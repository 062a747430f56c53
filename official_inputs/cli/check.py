"""Reads all records, lists all damage, and sums up what is there.

Usage: official-inputs check FILES...|FOLDER [--parser=NAME] [--against=FILES] [--json]
       official-inputs check --experiment=NAME [--mode=eval]

With a parser, it also lists each record that the parser fails on, and why. The status is 1 if anything
is listed. A folder or CSV file of images is read as `convert images` would read it. With
--bucket_lengths, which may be auto, it prints the lengths and the padding to expect.
"""

import json
from typing import TYPE_CHECKING

import tqdm
from absl import flags

from official_inputs.cli import pipeline_flags
from official_inputs.cli.paths import define_paths
from official_inputs.errors import counted
from official_inputs.inspection.summary_text import summary_text
from official_inputs.terminal import printable

if TYPE_CHECKING:
    from official_inputs.inspection.whole_files import Damage

JSON_VERSION = 1


def define_flags(values: flags.FlagValues) -> None:
    against = "Another split's files, with a pattern in quotes. Counts the records that are in both."
    define_paths(values, "against", against)
    flags.DEFINE_bool("json", False, "Prints the damage and the summary as JSON.", flag_values=values)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> int:
    found, kept = 0, []

    def report(damage: "Damage") -> None:
        nonlocal found
        found += 1
        if values.json:
            kept.append(damage._asdict())
        else:
            with tqdm.tqdm.external_write_mode():  # Keeps the line clear of the progress bar.
                print(printable(damage.message), flush=True)

    # What is missing is listed with the rest, unless there is nothing else to check.
    is_alone = len(arguments) == 1 and "," not in arguments[0] and not values.json
    with pipeline_flags.opened(values, arguments, needs_files=is_alone) as pipeline:
        from official_inputs.inspection.bucket_padding import bucket_summary, bucket_text
        from official_inputs.inspection.checking import check

        summary = check(pipeline, values.against, report)
        obstacle = summary["parser"] and summary["parser"]["not_tried"]
        summary["buckets"] = bucket_summary(pipeline) if summary["parser"] and not obstacle else None
    if values.json:
        print(json.dumps({"version": JSON_VERSION, "damage": kept, **summary}, indent=2))
    else:
        print("\n" * bool(found) + summary_text(summary), end="\n\n")
        if summary["buckets"]:
            print("\n".join(bucket_text(summary["buckets"])), end="\n\n")
        print(_verdict(found, bool(summary["parser"]), obstacle))
    return int(bool(found or obstacle))


def _verdict(found: int, has_parser: bool, obstacle: str | None) -> str:
    damage = f"Found {counted(found, 'problem')}, listed at the top." if found else "Found no damage."
    if obstacle:
        return f"{damage}\nThe parser could not be tried: {printable(obstacle)}"
    if not has_parser:
        return f"{damage} With --parser, each record is decoded too."
    return damage if found else f"{damage} The parser takes every record."
