"""The released commits, and their code."""

import pathlib
import subprocess

# Oldest first. After adding one, run `python -m compatibility keep COMMIT` and commit the files.
RELEASES = ("3cec985",)

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]


def extract(commit: str, folder: pathlib.Path) -> pathlib.Path:
    """Puts the commit's `official_inputs` package into a new `folder`, and returns that folder."""
    archive = subprocess.run(
        ["git", "-C", CHECKOUT, "archive", commit, "official_inputs"], capture_output=True, check=False
    )
    if archive.returncode:
        raise SystemExit(
            f"git can't give the release {commit} ({archive.stderr.decode().strip()}). This needs a clone "
            "with its history. In a shallow one, run `git fetch --unshallow`."
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
