"""Reads all records, lists all damage, and sums up what is there.

Usage: official-inputs check FILES...|FOLDER [--parser=NAME] [--against=FILES] [--json]
       official-inputs check --experiment=NAME [--mode=eval]

With a parser, it also lists each record that the parser fails on, and why. The status is 1 if anything
is listed. Data that is no records is read as `convert` would read it, and not stored. With
--bucket_lengths, which may be auto, it prints the lengths and the padding to expect.
"""

import json
from typing import TYPE_CHECKING

import tqdm
from absl import flags

from official_inputs.cli import pipeline_flags
from official_inputs.cli.common_flags import define_cluster, define_paths
from official_inputs.terminal import printable

if TYPE_CHECKING:
    from official_inputs.inspection.inputs import Damage

JSON_VERSION = 1


def define_flags(values: flags.FlagValues) -> None:
    against = (
        "Another split's files, with a pattern in quotes, to count the records in both. It may be repeated."
    )
    define_paths(values, "against", against)
    flags.DEFINE_bool("json", False, "Prints the damage and the summary as JSON.", flag_values=values)
    define_cluster(values)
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
        from official_inputs.files.spreading import on_cluster
        from official_inputs.inspection.checking import check, has_failed, report_text

        with on_cluster(values.cluster):
            summary = check(pipeline, values.against, report)
    if values.json:
        print(json.dumps({"version": JSON_VERSION, "damage": kept, **summary}, indent=2))
    else:
        print(report_text(summary, found))
    return int(has_failed(summary, found))
