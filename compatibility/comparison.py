"""Runs both sides for one release, and finds the cases that differ."""

import json
import pathlib
import tempfile

from compatibility import releases
from compatibility.cache import released_folder, workspace_of
from compatibility.case import Case
from compatibility.differences import differences
from compatibility.processes import run_with


def compare(release: str, checkout: pathlib.Path, cases: list[Case]) -> dict[str, list[str]]:
    """The differences between `release` and the code in `checkout`, for each case that has any."""
    workspace = workspace_of(release)
    expected = {case.name: released_folder(workspace, case) / "seen.json" for case in cases}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = pathlib.Path(temporary)
        if missing := [name for name, path in expected.items() if not path.exists()]:
            code = releases.extract(release, scratch / release)
            print(f"Release {release}:", flush=True)
            run_with(code, workspace, "compatibility.side", "release", *missing)
        print(f"Today's code, in {checkout}:", flush=True)
        run_with(checkout, workspace, "compatibility.side", scratch, *expected)
        found = {case.name: _differences_of(case, expected[case.name], scratch) for case in cases}
    return {name: lines for name, lines in found.items() if lines}


def _differences_of(case: Case, expected: pathlib.Path, results: pathlib.Path) -> list[str]:
    if (error := results / f"{case.name}.error").exists():
        return [f"It fails today.\n{error.read_text()}"]
    released, today = (json.loads(path.read_text()) for path in (expected, results / f"{case.name}.json"))
    return list(differences(released, today, may_grow=case.may_grow))
