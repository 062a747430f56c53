"""Continues an input at a restored step, and warns if it is not the input that the checkpoint was made with.

The fingerprint file beside the checkpoints lists each input of the run, and the step after which it took
over (docs/formats.md). So a checkpoint is always compared with its own input, however often a run restarts.
"""

import contextlib
import json
import posixpath
import weakref
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.input_fn import InputFn, pipeline_of

FINGERPRINT_VERSION = 1
_IN_WORDS = {
    "records": "the records are not the same",
    "weights": "the weights of the Mix are not the same",
    "buckets": "the parser gives other lengths, by which the Bucket groups the examples",
}
# The step at which each model's last `fit` ended, which a new optimizer would forget, and its `start_step`.
_steps_reached: "weakref.WeakKeyDictionary[Any, tuple[int, int]]" = weakref.WeakKeyDictionary()


class BackupOptions(NamedTuple):
    backup_dir: str
    save_freq: str | int
    delete_checkpoint: bool
    save_before_preemption: bool


def described(fn: InputFn) -> dict[str, Any]:
    """All that decides which records a step of `fn` stands for."""
    found = {"fingerprint": fn.fingerprint, "facts": pipeline_of(fn).facts()}
    with contextlib.suppress(tf.errors.OpError):  # Training names a damaged record, once it gets there.
        if parser_facts := pipeline_of(fn).parser_facts():
            found["parser"] = parser_facts
    return found


def resume(fn: InputFn, folder: str, steps_done: int, first_step: int = 0, *, writes: bool = True) -> int:
    """Compares `fn` with a restored checkpoint's input, and if `writes`, adds it to the fingerprint file.

    Args:
        steps_done: The restored checkpoint's count of steps, or 0 if there is none.
        first_step: The input's step when that count was 0, unless the file knows it.

    Returns:
        The step at which the input continues.
    """
    now, path = described(fn), _path_in(folder)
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
    if message := change_between(before, now, f"the run in {folder}"):
        warn(message)
        changes.append({"after_step": steps_done, **now})
    else:
        before |= now  # Files of the first release lack the parser's part.
    return stored | ({"changes": changes} if changes else {})


def change_between(before: dict[str, Any], now: dict[str, Any], earlier: str) -> str | None:
    """The warning if two `described` inputs differ. `earlier` says whose the first is."""
    parser = now.get("parser", {})
    differences = _differences(before["facts"], now["facts"]) or _differences(
        before.get("parser", parser), parser
    )
    if not differences:
        return None
    return (
        f"The input is not that of {earlier}: {'; '.join(differences)}. Steps now stand for other records, "
        "so in this epoch some examples will come twice and others not at all. To continue exactly, undo "
        "the change."
    )


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = (name for name in now | before if before.get(name) != now.get(name))
    return [_IN_WORDS.get(name, f"{name} was {before.get(name)}, and is {now.get(name)}") for name in changed]


def first_step_of_fit(model: Any, fn: InputFn, optimizer_steps: int) -> int:
    """Where the data of a `fit` starts if there is no backup. `BackupAndResume` has the rule as a table."""
    reached, earlier_start = _steps_reached.get(model, (optimizer_steps, 0))
    return reached if fn.start_step in (0, earlier_start) else fn.start_step


def note_end_of_fit(model: Any, fn: InputFn, step: int) -> None:
    _steps_reached[model] = step, fn.start_step
