"""Runs a module in a process that has one particular copy of `official_inputs`."""

import os
import pathlib
import subprocess
import sys
import tempfile

from compatibility.releases import CHECKOUT, extract


def run_with(release: str | None, folder: pathlib.Path, module: str, *arguments: object) -> None:
    """Runs `module` in `folder`, with an empty index folder, and a release's package or for None today's."""
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryFile("w+", errors="replace") as log:
        code = extract(release, pathlib.Path(temporary, release), "official_inputs") if release else CHECKOUT
        # Links to single packages, because the checkout holds both.
        search_path = pathlib.Path(temporary, "packages")
        search_path.mkdir()
        (search_path / "official_inputs").symlink_to(code / "official_inputs")
        (search_path / "compatibility").symlink_to(CHECKOUT / "compatibility")
        environment = os.environ | {
            "PYTHONPATH": str(search_path),
            "COMPATIBILITY_CODE": str(code),
            "COMPATIBILITY_RELEASE": release or "",
            "OFFICIAL_INPUTS_CACHE": f"{temporary}/index",
            "CUDA_VISIBLE_DEVICES": "",
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # Huge pages make tracing quicker on Linux.
        }
        command = [sys.executable, "-m", module, *map(str, arguments)]
        status = subprocess.run(command, cwd=folder, env=environment, stderr=log, check=False).returncode
        if status:
            log.seek(0)
            raise SystemExit(f"{log.read()[-6000:]}\n{module} ended with status {status}, running {code}.")


def refuse_other_copies() -> None:
    """Ends the process that `run_with` started if any module came from another copy of the package.

    An editable install supplies each top-level module that the wanted copy lacks, so all have to be checked.
    """
    wanted = pathlib.Path(os.environ["COMPATIBILITY_CODE"], "official_inputs").resolve()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "official_inputs":
            path = pathlib.Path(module.__file__ or next(iter(module.__path__))).resolve()
            if not path.is_relative_to(wanted):
                raise SystemExit(f"{name} was imported from {path}, and not from {wanted}.")
