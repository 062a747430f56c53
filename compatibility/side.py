"""One side of the comparison: runs cases with the `official_inputs` of this process, and stores the results.

Its working folder is the workspace. The arguments are `release` or a folder for today's results, and then
the names of the cases.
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


def run_release(case: Case) -> None:
    """A failure ends the process: a case that the release can't run is wrong, and must not be cached."""
    folder = released_folder(pathlib.Path.cwd(), case)
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "files").mkdir(parents=True)
    if case.files:
        case.files(folder / "files")
    seen = _observe(case)
    refuse_other_copies()
    (folder / "partial.json").write_text(seen)
    (folder / "partial.json").rename(folder / "seen.json")


def run_today(case: Case, results: pathlib.Path) -> None:
    try:
        (results / f"{case.name}.json").write_text(_observe(case))
    except Exception:
        (results / f"{case.name}.error").write_text(traceback.format_exc())
    refuse_other_copies()


def _observe(case: Case) -> str:
    tf.random.set_seed(None)  # Training sets it, and no result may depend on the cases before.
    if not case.files:
        return json.dumps(case.observe())
    with tempfile.TemporaryDirectory() as temporary:
        written = released_folder(pathlib.Path.cwd(), case) / "files"
        return json.dumps(case.observe(shutil.copytree(written, pathlib.Path(temporary, "files"))))


def main(results: str, *names: str) -> None:
    cases = all_cases()
    gc.disable()  # Tracing makes millions of objects, and each collection would go through all of them.
    for name in names:
        print(f"  {name:48}", end="", flush=True)
        faulthandler.dump_traceback_later(_SECONDS_FOR_A_CASE, exit=True)
        began = time.perf_counter()
        gc.freeze()
        with contextlib.redirect_stdout(sys.stderr):  # Orbit and TFDS print their progress.
            if results == "release":
                run_release(cases[name])
            else:
                run_today(cases[name], pathlib.Path(results))
        gc.collect()
        print(f"{time.perf_counter() - began:5.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
