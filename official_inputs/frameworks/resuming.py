"""Continues an input at a restored step, and warns if it is not the input that the checkpoint was made with.

The fingerprint file beside the checkpoints lists each input of the run, and the step after which it took
over (docs/formats.md). So a checkpoint is always compared with its own input, however often a run restarts.
"""

import contextlib
import json
import posixpath
import weakref
from typing import Any

import tensorflow as tf

from official_inputs.batching import Batches
from official_inputs.compat.tensorflow import ANONYMOUS_RESOURCE
from official_inputs.errors import warn
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.input_fn import InputFn, pipeline_of

FINGERPRINT_VERSION = 1
_IN_WORDS = {
    "records": "the records are not the same",
    "weights": "the weights of the Mix are not the same",
    "buckets": "the parser gives other lengths, by which the Bucket groups the examples",
}


def resume(fn: InputFn, folder: str, steps_done: int, first_step: int = 0, *, writes: bool = True) -> int:
    """Compares `fn` with a restored checkpoint's input, and if `writes`, adds it to the fingerprint file.

    Args:
        steps_done: The restored checkpoint's count of steps, or 0 if there is none.
        first_step: The input's step when that count was 0, unless the file knows it.

    Returns:
        The step at which the input continues.
    """
    now = {"fingerprint": fn.fingerprint, "facts": pipeline_of(fn).facts()}
    with contextlib.suppress(tf.errors.OpError):  # Training names a damaged record, once it gets there.
        if parser_facts := pipeline_of(fn).parser_facts():
            now["parser"] = parser_facts
    path = _path_in(folder)
    stored: dict[str, Any] = {"version": FINGERPRINT_VERSION, **now, "first_step": first_step}
    if steps_done and status_if_there(path):
        content = read_bytes(path)
        try:
            found = json.loads(content)
            if found["version"] > FINGERPRINT_VERSION:
                warn(
                    f"{path} is from a newer release, so the input can't be compared with the earlier run's."
                )
                return first_step + steps_done
            stored = _continued(found, now, steps_done, folder)
        except (ValueError, KeyError, TypeError, AttributeError):
            warn(f"{path} is damaged, so the input can't be compared with the earlier run's.")
    if writes:
        write_atomically(path, json.dumps(stored, indent=2) + "\n")
    return stored["first_step"] + steps_done


def forget(folder: str) -> None:
    """Removes the fingerprint file, along with its checkpoints."""
    with contextlib.suppress(tf.errors.NotFoundError):
        tf.io.gfile.remove(_path_in(folder))


def _path_in(folder: str) -> str:
    return posixpath.join(folder, "input_fingerprint.json")


def _continued(stored: dict[str, Any], now: dict[str, Any], steps_done: int, folder: str) -> dict[str, Any]:
    """The file's content for a run that goes on with the input `now`. Warns if that is a change."""
    stored["first_step"] = int(stored["first_step"])
    # An input that took over at this checkpoint or later had no part in it.
    changes = [change for change in stored.pop("changes", []) if change["after_step"] < steps_done]
    before = changes[-1] if changes else stored
    parser = now.get("parser", {})
    differences = _differences(before["facts"], now["facts"]) or _differences(
        before.get("parser", parser), parser
    )
    if differences:
        warn(
            f"The input is not that of the run in {folder}: {'; '.join(differences)}. Steps now stand for "
            "other records, so in this epoch some examples will come twice and others not at all. To "
            "continue exactly, undo the change."
        )
        changes.append({"after_step": steps_done, **now})
    else:
        before |= now  # Files of the first release lack the parser's part.
    return stored | ({"changes": changes} if changes else {})


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = (name for name in now | before if before.get(name) != now.get(name))
    return [_IN_WORDS.get(name, f"{name} was {before.get(name)}, and is {now.get(name)}") for name in changed]


def late_start_of(fn: InputFn) -> "LateStart":
    """Makes `fn`'s later datasets read their start step late, and returns the object that sets it."""
    if not isinstance(fn._late_start, LateStart):
        fn._late_start = LateStart()
    return fn._late_start


class LateStart:
    """Makes datasets whose start step can be set later, since Keras builds its input before it restores."""

    def __init__(self) -> None:
        self._cells: weakref.WeakKeyDictionary[tf.data.Dataset, tf.Tensor] = weakref.WeakKeyDictionary()

    @property
    def is_awaited(self) -> bool:
        return bool(self._cells)

    def __call__(self, batches: Batches, default: int) -> tf.data.Dataset:
        # A bare variable on the host that reads: `tf.Variable` would be mirrored in a strategy's scope.
        cell = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=ANONYMOUS_RESOURCE)
        _assign(cell, default)
        # Only inside a dataset function is a variable read when the iterator starts.
        dataset = tf.data.Dataset.from_tensors(0).flat_map(lambda _: batches(_read(cell)))
        self._cells[dataset] = cell
        return dataset

    def set(self, step: int) -> None:
        """Sets the start of the datasets that were made since the last call."""
        while self._cells:
            _assign(self._cells.popitem()[1], step)


def _assign(cell: tf.Tensor, step: int) -> None:
    with tf.device(cell.device):
        tf.raw_ops.AssignVariableOp(resource=cell, value=tf.constant(step, tf.int64))


def _read(cell: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.raw_ops.ReadVariableOp(resource=cell, dtype=tf.int64), [])
