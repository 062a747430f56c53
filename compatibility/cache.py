"""Keeps the releases' results and files between runs, under `build/compat/`."""

import hashlib
import importlib.metadata
import inspect
import pathlib
import shutil
import sys

from compatibility.case import Case
from compatibility.releases import CHECKOUT

# Those that have a part in a result.
_LIBRARIES = (
    "tensorflow",
    "tensorflow-datasets",
    "tensorflow-text",
    "tf-keras",
    "tf-models-official",
    "keras",
    "numpy",
    "pillow",
    "protobuf",
    "pyarrow",
    "pycocotools",
    "scikit-learn",
    "sentencepiece",
    "tokenizers",
)


def current_workspace() -> pathlib.Path:
    """The folder that all sides run in. It is new whenever the made-up data or a library has changed."""
    package, root = CHECKOUT / "compatibility", (CHECKOUT / "build/compat").resolve()
    shared = [package / "observing.py", *sorted(package.glob("data/*.py"))]
    libraries = map(importlib.metadata.version, _LIBRARIES)
    # Indexes and exported pipelines hold absolute paths, so a folder that has moved starts again too.
    workspace = root / _key(str(root), sys.version, *libraries, *(path.read_text() for path in shared))
    for outdated in set(root.glob("*")) - {workspace}:
        shutil.rmtree(outdated)
    workspace.mkdir(parents=True, exist_ok=True)
    return workspace


def released_folder(workspace: pathlib.Path, release: str, case: Case) -> pathlib.Path:
    """Where a release's result and files for `case` lie.

    Editing a module renews its own cases, and those of the modules that import from it.
    """
    own = inspect.getmodule(case.observe)
    modules = {own, *filter(None, map(inspect.getmodule, vars(own).values()))}
    sources = sorted(inspect.getsource(each) for each in modules if each.__name__.startswith("compatibility"))
    return workspace / release / f"{case.name}-{_key(*sources)}"


def files_in(folder: pathlib.Path) -> dict[pathlib.Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
