"""Keeps a fingerprint beside checkpoints, and says what changed when a resumed run has another."""

import json
import posixpath
from typing import Any

import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.input_fn import InputFn, order_facts
from official_inputs.storage import write_atomically

FINGERPRINT_VERSION = 1
_FILE_NAME = "input_fingerprint.json"


def fingerprint_path(folder: str) -> str:
    return posixpath.join(folder, _FILE_NAME)


def store_fingerprint(fn: InputFn, folder: str) -> None:
    stored = {"version": FINGERPRINT_VERSION, "fingerprint": fn.fingerprint, "facts": order_facts(fn)}
    write_atomically(fingerprint_path(folder), json.dumps(stored, indent=2) + "\n")


def compare_fingerprint(fn: InputFn, folder: str, step: int) -> None:
    """Warns if the run that left `folder` at `step` read other records at its steps than `fn` does."""
    path = fingerprint_path(folder)
    if not tf.io.gfile.exists(path):
        return
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            stored = json.loads(file.read())
        if stored["version"] > FINGERPRINT_VERSION:
            warn(f"{path} is from a newer release, so the input can't be compared with the earlier run's.")
            return
        changes = _changes(dict(stored["facts"]), order_facts(fn))
    except (ValueError, KeyError, TypeError):
        warn(f"{path} is damaged, so the input can't be compared with the earlier run's.")
        return
    if changes:
        warn(
            f"The input is not that of the run that left {folder} at step {step}: {'; '.join(changes)}. "
            "Steps now stand for other records, so in this epoch some examples will come twice and others "
            "not at all. To continue exactly, undo the change."
        )


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = [name for name in now if before.get(name) != now[name]]
    return [
        "the records are not the same"
        if name == "records"
        else f"{name} was {before.get(name)}, and is {now[name]}"
        for name in changed
    ]
