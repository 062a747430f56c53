"""Keeps a release's results and files between runs, under `build/compat/`."""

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
    "numpy",
    "pillow",
    "protobuf",
    "pyarrow",
    "pycocotools",
    "sentencepiece",
)


def workspace_of(release: str) -> pathlib.Path:
    """The folder that both sides run in. It is new whenever the shared code or a library has changed."""
    shared = sorted(
        path for path in (CHECKOUT / "compatibility").rglob("*.py") if path.parent.name != "cases"
    )
    libraries = map(importlib.metadata.version, _LIBRARIES)
    # Indexes and exported pipelines hold absolute paths, so a checkout that has moved starts again too.
    key = _key(str(CHECKOUT), sys.version, *libraries, *(path.read_text() for path in shared))
    workspace = CHECKOUT / "build/compat" / f"{release}-{key}"
    for outdated in set(workspace.parent.glob(f"{release}-*")) - {workspace}:
        shutil.rmtree(outdated)
    workspace.mkdir(parents=True, exist_ok=True)
    return workspace


def released_folder(workspace: pathlib.Path, case: Case) -> pathlib.Path:
    """Where the release's result and files for `case` lie. Editing a module renews only its own cases."""
    return workspace / "released" / f"{case.name}-{_key(inspect.getsource(inspect.getmodule(case.observe)))}"


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
