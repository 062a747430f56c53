"""Turns datasets, input functions, files and commands into values that can be compared."""

import contextlib
import hashlib
import io
import itertools
import os
import pathlib
import pprint
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from compatibility.releases import runs_code_after

# Up to this many whole numbers are kept as they are, so that a difference can be read.
_PLAIN_VALUES = 64
# More than any finite case has. An endless run that should end then differs, and doesn't hang.
_MOST_BATCHES = 500


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def host(index: int, hosts: int, replicas: int | None = None) -> tf.distribute.InputContext:
    """The context of host `index` of `hosts`. `replicas` counts those of all hosts: by default one each."""
    return tf.distribute.InputContext(hosts, index, replicas or hosts)


def batches(dataset: tf.data.Dataset, limit: int = _MOST_BATCHES, *, values: bool = True) -> dict[str, Any]:
    """A dataset's element spec and first batches. Without `values`, only their types and shapes count."""
    return {
        "element_spec": pprint.pformat(dataset.element_spec, width=10**6),
        "cardinality": int(dataset.cardinality()),
        "batches": [_tensors(batch, values) for batch in itertools.islice(dataset, limit)],
    }


def _tensors(batch: Any, values: bool) -> Any:
    if isinstance(batch, dict | tuple):
        items = batch.items() if isinstance(batch, dict) else enumerate(batch)
        return {str(key): _tensors(value, values) for key, value in items}
    return "; ".join(_tensor(part, values) for part in tf.nest.flatten(batch, expand_composites=True))


def _tensor(tensor: tf.Tensor, values: bool) -> str:
    array, form = np.asarray(tensor), f"{tensor.dtype.name}{tensor.shape.as_list()}"
    if not values:
        return form
    if tensor.dtype.is_integer and array.size <= _PLAIN_VALUES:
        return f"{form} {array.tolist()}"
    content = repr(array.tolist()).encode() if tensor.dtype == tf.string else array.tobytes()
    return f"{form} {digest(content)}"


def facts(fn: Any) -> dict[str, Any]:
    """What an input function says about its run. The wording of a refusal is free to change."""
    found = {}
    for name in ("num_examples", "steps_per_epoch", "num_steps", "fingerprint", "start_step", "seed"):
        try:
            found[name] = getattr(fn, name)
        except ValueError:
            found[name] = "refused"
    return found


def records_at(fn: Any, *steps: int) -> dict[str, str]:
    return {
        f"step {step}": " ".join(f"{os.path.basename(path)}:{number}" for path, number in fn.records_at(step))
        for step in steps
    }


def run(fn: Any, *hosts: Any, limit: int | None = None, values: bool = True) -> dict[str, Any]:
    """The facts of `fn`, and the batches of each of `hosts`, or else of the only host.

    By default, training gives 6 batches, and the other modes all of theirs.
    """
    limit = limit or (6 if fn.mode == "train" else _MOST_BATCHES)
    return facts(fn) | {"hosts": [batches(fn(each), limit, values=values) for each in hosts or [None]]}


def exact_split() -> dict[str, bool]:
    """The arguments with which `holdout` and `folds` make the plain split of the first two releases."""
    return {"exact": True, "group": False} if runs_code_after("bf81cc3") else {}


def file_versions(folder: pathlib.Path) -> dict[str, tuple[int, int]]:
    """Changes when any file under `folder` is added, removed or written again."""
    files = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in files.items()}


def contents(folder: pathlib.Path) -> dict[str, str]:
    return {path.name: digest(path.read_bytes()) for path in sorted(folder.iterdir())}


def command(*arguments: object, status: int = 0) -> str:
    """Runs `official-inputs` in this process, and returns its output. Another status is an error."""
    from official_inputs.cli.main import run as run_command

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        ended = run_command(list(map(str, arguments)))
    if ended != status:
        raise RuntimeError(f"{arguments} ended with status {ended}, not {status}:\n{err.getvalue()}")
    return out.getvalue()


@contextlib.contextmanager
def user_warnings() -> Iterator[list[str]]:
    """Collects the warnings that are meant for users. The list is filled when the block ends."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
