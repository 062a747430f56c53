"""The JSON that `check` prints. It may gain keys, and its messages are free to change."""

import json

from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.observing import command


def _check(*arguments, status=0):
    report = json.loads(command("check", *arguments, "--json", status=status))
    for damage in report["damage"]:
        damage["message"] = type(damage["message"]).__name__
    return report


@case(may_grow=True)
def summaries():
    return {
        "photos": _check(examples.photos(), "--parser=classification", f"--against={examples.scenes()}"),
        "scenes": _check(examples.scenes()),
        "table": _check(examples.table()),
        "duplicates": _check(numbered.small(), numbered.gzipped(), f"--against={numbered.deflated()}"),
    }


@case(may_grow=True)
def damage():
    not_records, missing = f"{numbered.lines()}/part-0.txt", f"{numbered.small()}/missing"
    return {
        "files": _check(numbered.damaged(), not_records, missing, status=1),
        "parser": _check(examples.photos(), "--parser=classification", "--params=num_classes=4", status=1),
    }
