"""The command: `python -m compatibility [check|list|keep]`."""

import argparse
import pathlib
import shutil
import sys
import tempfile
import textwrap

from benchmarks.network import enter_own_network
from compatibility.case import select
from compatibility.comparison import compare
from compatibility.processes import run_with
from compatibility.releases import CHECKOUT, RELEASES, extract

_LINES_FOR_A_CASE = 12


def check(patterns: list[str], checkout: pathlib.Path) -> int:
    """Compares today's code with each release. The status is 1 if any case differs."""
    chosen, status = select(patterns), 0
    for release in RELEASES:
        cases = [case for case in chosen if case.applies_to(release)]
        found = compare(release, checkout.resolve(), cases) if cases else {}
        for name, lines in found.items():
            print(f"\n{name} differs from {release}:")
            print(textwrap.indent("\n".join(lines[:_LINES_FOR_A_CASE]), "  "))
            if lines[_LINES_FOR_A_CASE:]:
                print(f"  And {len(lines) - _LINES_FOR_A_CASE} more.")
        print(f"\n{release}: {len(cases) - len(found)} of {len(cases)} cases are the same.")
        if found:
            print("These differ:", *found)
            status = 1
        if len(cases) < len(chosen):
            print(f"Cases left out, because their features are newer: {len(chosen) - len(cases)}.")
    return status


def list_cases() -> None:
    """Names all cases."""
    for case in select([]):
        print(case.name)


def keep(release: str) -> None:
    """Has a release write a tiny file of each format, into tests/released/."""
    target = CHECKOUT / "tests/released" / release
    if target.exists():
        raise SystemExit(f"{target} exists, and a release's files never change. To redo them, delete it.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = pathlib.Path(temporary)
        run_with(extract(release, scratch / "code"), scratch, "compatibility.samples", scratch / "samples")
        shutil.copytree(scratch / "samples", target)
    print(f"Wrote {target}.")


def main() -> int | None:
    parser = argparse.ArgumentParser(prog="python -m compatibility")
    commands = parser.add_subparsers(required=True)

    def command(name, function):
        added = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        added.set_defaults(function=function)
        return added

    checking = command("check", check)
    checking.add_argument("patterns", nargs="*", metavar="CASE", help="A case, its module, or a pattern.")
    checking.add_argument(
        "--checkout", type=pathlib.Path, default=CHECKOUT, help="Takes today's code from another folder."
    )
    command("list", list_cases)
    command("keep", keep).add_argument("release", choices=RELEASES)
    arguments = vars(parser.parse_args(sys.argv[1:] or ["check"]))
    enter_own_network()  # Where that is allowed, no case can reach another machine.
    return arguments.pop("function")(**arguments)


if __name__ == "__main__":
    sys.exit(main())
