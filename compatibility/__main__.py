"""The command: `python -m compatibility [check|list|keep]`."""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import textwrap

from benchmarks.network import enter_own_network
from compatibility.cache import files_in
from compatibility.case import Case, all_cases, select
from compatibility.comparison import compare
from compatibility.processes import run_with
from compatibility.releases import CHECKOUT, RELEASES

_LINES_FOR_A_CASE = 12
_PROGRAMS = "programs"


def check(patterns: list[str]) -> int:
    """Tries today's code on each release's stored data and programs. The status is 1 if any fails."""
    patterns = patterns or ["*", _PROGRAMS]
    cases = select([pattern for pattern in patterns if pattern != _PROGRAMS])
    failures = _check_cases(cases) if cases else []
    if _PROGRAMS in patterns and not _programs_run():
        failures.append(_PROGRAMS)
    print(f"\nThese fail: {', '.join(failures)}." if failures else "\nAll passed.")
    return int(bool(failures))


def _check_cases(cases: list[Case]) -> list[str]:
    """Prints how the cases differ from the releases', and returns the names of those that do."""
    compared = compare(cases)
    found = {name: lines for name, lines in compared.items() if lines}
    for name, lines in found.items():
        print(f"\n{name} differs:")
        print(textwrap.indent("\n".join(lines[:_LINES_FOR_A_CASE]), "  "))
        if lines[_LINES_FOR_A_CASE:]:
            print(f"  And {len(lines) - _LINES_FOR_A_CASE} more.")
    print(f"\n{len(compared) - len(found)} of {len(compared)} results are the releases'.\n", flush=True)
    return list(found)


def _programs_run() -> bool:
    # As in `make test`, these two make tracing quicker.
    quicker = {"TF_ENABLE_ONEDNN_OPTS": "0", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    command = [sys.executable, "-m", "pytest", "tests/docs/released.py"]
    return subprocess.run(command, cwd=CHECKOUT, env=os.environ | quicker, check=False).returncode == 0


def list_cases() -> None:
    """Names all cases."""
    print(*all_cases(), _PROGRAMS, sep="\n")


def keep(release: str) -> None:
    """Has a release write a tiny file of each format into tests/released/, unless that has its equal."""
    kept = CHECKOUT / "tests/released"
    if (target := kept / release).exists():
        raise SystemExit(f"{target} exists, and a release's files never change. To redo them, delete it.")
    with tempfile.TemporaryDirectory() as temporary:
        samples = pathlib.Path(temporary, "samples")
        run_with(release, samples.parent, "compatibility.samples", samples)
        for folder in [*samples.glob("converted/*"), *filter(pathlib.Path.is_dir, samples.iterdir())]:
            earlier = (kept / each / folder.relative_to(samples) for each in RELEASES)
            if files_in(folder) in map(files_in, earlier):
                shutil.rmtree(folder)
        shutil.copytree(samples, target)
    print(f"Wrote {target}.")


def main() -> int | None:
    parser = argparse.ArgumentParser(prog="python -m compatibility")
    commands = parser.add_subparsers(required=True)

    def command(name, function):
        added = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        added.set_defaults(function=function)
        return added

    command("check", check).add_argument(
        "patterns", nargs="*", metavar="CASE", help=f"A case, its module, a pattern, or `{_PROGRAMS}`."
    )
    command("list", list_cases)
    command("keep", keep).add_argument("release", choices=RELEASES)
    arguments = vars(parser.parse_args(sys.argv[1:] or ["check"]))
    enter_own_network()  # Where that is allowed, no case can reach another machine.
    return arguments.pop("function")(**arguments)


if __name__ == "__main__":
    sys.exit(main())
