"""Runs the tutorial as its reader does, with nothing cut short. `make test-tutorial` calls it."""

import os
import pathlib
import re
import subprocess
import sys

from tests.docs.pages import TUTORIAL, examples_of


def test_the_tutorial_runs_and_prints_what_it_says(tmp_path):
    path = f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "OFFICIAL_INPUTS_CACHE": str(tmp_path / ".index")}
    for block in examples_of(TUTORIAL):
        done = subprocess.run(
            [*([sys.executable, "-c"] if block.language == "python" else ["bash", "-ec"]), block.code],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(block.code, done.stdout, sep="\n")
        assert bool(done.returncode) == ("# fails" in block.code)
        if block.printed and "--model_dir" in block.code:  # A model's numbers differ between processors.
            block = block._replace(printed=re.sub(r"\d+(\.\d+)?", "...", block.printed))
        block.check_output(done.stdout)
