"""One side of the comparison: runs cases with the `official_inputs` of this process, and stores the results.

Its working folder is the workspace. The arguments are the word `release` or a folder for today's results,
and then the cases, each as `RELEASE:CASE`.
"""

import contextlib
import faulthandler
import gc
import json
import pathlib
import shutil
import sys
import tempfile
import time
import traceback

import tensorflow as tf

from compatibility.cache import released_folder
from compatibility.case import Case, all_cases
from compatibility.processes import refuse_other_copies

# Far more than any case takes. One that hangs ends the process, with its stack.
_SECONDS_FOR_A_CASE = 600


def run_release(case: Case, folder: pathlib.Path) -> None:
    """A failure ends the process: a case that the release can't run is wrong, and must not be cached."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "files").mkdir(parents=True)
    if case.files:
        case.files(folder / "files")
    seen = _observe(case, folder)
    refuse_other_copies()
    (folder / "partial.json").write_text(seen)
    (folder / "partial.json").rename(folder / "seen.json")


def run_today(case: Case, folder: pathlib.Path, results: pathlib.Path) -> None:
    results.mkdir()
    try:
        (results / "seen.json").write_text(_observe(case, folder))
    except Exception:
        (results / "error.txt").write_text(traceback.format_exc())
    refuse_other_copies()


def _observe(case: Case, folder: pathlib.Path) -> str:
    tf.random.set_seed(None)  # Training sets it, and no result may depend on the cases before.
    if not case.files:
        return json.dumps(case.observe())
    with tempfile.TemporaryDirectory() as temporary:
        written = folder / "files"
        return json.dumps(case.observe(shutil.copytree(written, pathlib.Path(temporary, "files"))))


def main(results: str, *trials: str) -> None:
    cases = all_cases()
    gc.disable()  # Tracing makes millions of objects, and each collection would go through all of them.
    for trial in trials:
        release, name = trial.split(":")
        print(f"  {trial:56}", end="", flush=True)
        faulthandler.dump_traceback_later(_SECONDS_FOR_A_CASE, exit=True)
        began = time.perf_counter()
        folder = released_folder(pathlib.Path.cwd(), release, cases[name])
        gc.freeze()
        with contextlib.redirect_stdout(sys.stderr):  # Orbit and TFDS print their progress.
            if results == "release":
                run_release(cases[name], folder)
            else:
                run_today(cases[name], folder, pathlib.Path(results, trial))
        gc.collect()
        print(f"{time.perf_counter() - began:5.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
