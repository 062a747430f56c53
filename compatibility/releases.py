"""The released commits, and their files."""

import os
import pathlib
import subprocess

# Oldest first. After adding one, run `python -m compatibility keep COMMIT` and commit the files.
RELEASES = ("3cec985", "bf81cc3")

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]


def extract(commit: str, folder: pathlib.Path, *paths: str) -> pathlib.Path:
    """Puts the commit's `paths` into a new `folder`, and returns that folder."""
    archive = subprocess.run(
        ["git", "-C", CHECKOUT, "archive", commit, *paths], capture_output=True, check=False
    )
    if archive.returncode:
        raise SystemExit(
            f"git can't give the release {commit} ({archive.stderr.decode().strip()}). This needs a clone "
            "with its history. In a shallow one, run `git fetch --unshallow`."
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def runs_code_after(release: str) -> bool:
    """Returns whether this process has today's `official_inputs`, or that of a release after `release`."""
    running = os.environ.get("COMPATIBILITY_RELEASE")
    return not running or RELEASES.index(running) > RELEASES.index(release)
