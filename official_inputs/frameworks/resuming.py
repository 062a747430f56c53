"""Continues an input at a restored step, and refuses one that the checkpoint was not made with.

The fingerprint file beside the checkpoints lists each input of the run, and the step after which it took
over (docs/formats.md). So a checkpoint is always compared with its own input, however often a run restarts.
"""

import contextlib
import json
import posixpath
import weakref
from typing import Any

import tensorflow as tf

from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.input_fn import InputFn, pipeline_of

FINGERPRINT_VERSION = 1
_IN_WORDS = {
    "records": "the records are not the same",
    "weights": "the weights of the Mix are not the same",
    "buckets": "the parser gives other lengths, by which the Bucket groups the examples",
}
_WAY_OUT = "To start anew, use another folder. To go on all the same, pass allow_changed_input=True."
# The step at which each model's last `fit` ended, which a new optimizer would forget, and its `start_step`.
_steps_reached: "weakref.WeakKeyDictionary[Any, tuple[int, int]]" = weakref.WeakKeyDictionary()


def described(fn: InputFn) -> dict[str, Any]:
    """All that decides which records a step of `fn` stands for."""
    found = {"fingerprint": fn.fingerprint, "facts": pipeline_of(fn).facts()}
    with contextlib.suppress(tf.errors.OpError):  # Training names a damaged record, once it gets there.
        if parser_facts := pipeline_of(fn).parser_facts():
            found["parser"] = parser_facts
    if fn.source._is_split_by_content:
        found["split"] = "by content"
    return found


def resume(
    fn: InputFn,
    folder: str,
    steps_done: int,
    first_step: int = 0,
    *,
    writes: bool = True,
    allow_change: bool = False,
    way_out: str = _WAY_OUT,
) -> int:
    """Compares `fn` with a restored checkpoint's input, and adds it to the fingerprint file.

    Args:
        fn: The input that the run is to go on with.
        folder: That of the checkpoints.
        steps_done: The restored checkpoint's count of steps, or 0 if there is none.
        first_step: The input's step when that count was 0, unless the file knows it.
        writes: False only compares.
        allow_change: Goes on although the input has changed, or can't be compared.
        way_out: The sentences that end a refusal.

    Returns:
        The step at which the input continues.

    Raises:
        ValueError: The input has changed, or can't be compared. Nothing is written then.
    """
    now, path = described(fn), path_in(folder)
    stored: dict[str, Any] = {"version": FINGERPRINT_VERSION, **now, "first_step": first_step}
    refusal = None
    if steps_done and status_if_there(path):
        content, unknown = read_bytes(path), "so the input can't be compared with the earlier run's."
        try:
            found = json.loads(content)
            if found["version"] > FINGERPRINT_VERSION:
                refusal, writes = f"{path} is from a newer release, {unknown}", False
            else:
                stored, refusal = _continued(found, now, steps_done, folder)
        except (ValueError, KeyError, TypeError, AttributeError):
            refusal = f"{path} is damaged, {unknown}"
    if refusal and not allow_change:
        raise ValueError(f"{refusal} {way_out}")
    if writes:
        write_atomically(path, json.dumps(stored, indent=2) + "\n")
    return stored["first_step"] + steps_done


def refuse_change(fn: InputFn, before: dict[str, Any], earlier: str, way_out: str) -> None:
    """Raises unless `fn` is the input that was `described` as `before`. `earlier` says whose that is."""
    if change := change_between(before, described(fn), earlier):
        raise ValueError(f"{change} {way_out}")


def forget(folder: str) -> None:
    """Removes the fingerprint file, along with its checkpoints."""
    with contextlib.suppress(tf.errors.NotFoundError):
        tf.io.gfile.remove(path_in(folder))


def path_in(folder: str) -> str:
    return posixpath.join(folder, "input_fingerprint.json")


def _continued(
    stored: dict[str, Any], now: dict[str, Any], steps_done: int, folder: str
) -> tuple[dict[str, Any], str | None]:
    """The file's content for a run that goes on with the input `now`, and what has changed, if anything."""
    stored["first_step"] = int(stored["first_step"])
    # An input that took over at this checkpoint or later had no part in it.
    changes = [change for change in stored.pop("changes", []) if change["after_step"] < steps_done]
    before = changes[-1] if changes else stored
    if change := change_between(before, now, f"the run in {folder}"):
        changes.append({"after_step": steps_done, **now})
    else:
        before |= now  # Files of the first release lack the parser's part.
    return stored | ({"changes": changes} if changes else {}), change


def change_between(before: dict[str, Any], now: dict[str, Any], earlier: str) -> str | None:
    """Says how two `described` inputs differ, if they do. `earlier` says whose the first is."""
    parser = now.get("parser", {})
    differences = _differences(before["facts"], now["facts"]) or _differences(
        before.get("parser", parser), parser
    )
    if not differences:
        return None
    advice = "To continue exactly, undo the change."
    if "split" in now and "split" not in before and _IN_WORDS["records"] in differences:
        advice = (
            "If that run took a side of a plain holdout or folds, it was split by the records' numbers: "
            "to continue exactly, give the split exact=True, group=False."
        )
    return (
        f"The input is not that of {earlier}: {'; '.join(differences)}. Its steps would stand for other "
        f"records, so some examples would come twice and others not at all. {advice}"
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
