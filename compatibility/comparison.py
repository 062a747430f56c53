"""Runs the cases with the releases and with today's code, and finds those that differ."""

import json
import pathlib
import tempfile

from compatibility.cache import current_workspace, files_in, released_folder
from compatibility.case import Case
from compatibility.differences import differences
from compatibility.processes import run_with
from compatibility.releases import RELEASES


def compare(cases: list[Case]) -> dict[str, list[str]]:
    """The differences between the releases and today's code, by `RELEASE:CASE`. Most are empty."""
    workspace = current_workspace()
    for release in RELEASES:
        own = {
            each.name: released_folder(workspace, release, each) for each in cases if release in each.releases
        }
        if missing := [
            f"{release}:{name}" for name, folder in own.items() if not (folder / "seen.json").exists()
        ]:
            print("Filling the cache:", flush=True)
            run_with(release, workspace, "compatibility.side", "release", *missing)
    trials = {
        f"{release}:{each.name}": (each, folder)
        for each in cases
        for release, folder in _distinct_folders(workspace, each).items()
    }
    with tempfile.TemporaryDirectory() as results:
        print("Today's code:", flush=True)
        run_with(None, workspace, "compatibility.side", results, *trials)
        return {name: _differences_of(*trial, pathlib.Path(results, name)) for name, trial in trials.items()}


def _distinct_folders(workspace: pathlib.Path, case: Case) -> dict[str, pathlib.Path]:
    """Each release's folder, unless an earlier one wrote and saw the very same."""
    distinct: dict[str, pathlib.Path] = {}
    for release in case.releases:
        folder = released_folder(workspace, release, case)
        if all(files_in(folder) != files_in(earlier) for earlier in distinct.values()):
            distinct[release] = folder
    return distinct


def _differences_of(case: Case, released: pathlib.Path, today: pathlib.Path) -> list[str]:
    if (error := today / "error.txt").exists():
        return [f"It fails today.\n{error.read_text()}"]
    before, now = (json.loads((folder / "seen.json").read_text()) for folder in (released, today))
    return list(differences(before, now, may_grow=case.may_grow))
