"""Keeps a fingerprint beside checkpoints, and says what changed when a resumed run has another."""

import json
import posixpath
from typing import Any

import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.input_fn import InputFn, order_facts
from official_inputs.storage import write_atomically

FINGERPRINT_VERSION = 1
_IN_WORDS = {"records": "the records are not the same", "weights": "the weights of the Mix are not the same"}


def path_in(folder: str) -> str:
    return posixpath.join(folder, "input_fingerprint.json")


def store(fn: InputFn, folder: str, first_step: int = 0) -> None:
    """`first_step` is the step of the input at which the checkpoints' own count is 0."""
    stored = {
        "version": FINGERPRINT_VERSION,
        "fingerprint": fn.fingerprint,
        "facts": order_facts(fn),
        "first_step": first_step,
    }
    write_atomically(path_in(folder), json.dumps(stored, indent=2) + "\n")


def compare(fn: InputFn, folder: str) -> int | None:
    """Warns if the run that left `folder` had other records at its steps. Returns its `first_step`."""
    path = path_in(folder)
    if not tf.io.gfile.exists(path):
        return None
    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            stored = json.loads(file.read())
        if stored["version"] > FINGERPRINT_VERSION:
            warn(f"{path} is from a newer release, so the input can't be compared with the earlier run's.")
            return None
        before, first_step = dict(stored["facts"]), int(stored["first_step"])
    except (ValueError, KeyError, TypeError):
        warn(f"{path} is damaged, so the input can't be compared with the earlier run's.")
        return None
    if changes := _changes(before, order_facts(fn)):
        warn(
            f"The input is not that of the run in {folder}: {'; '.join(changes)}. Steps now stand for other "
            "records, so in this epoch some examples will come twice and others not at all. To continue "
            "exactly, undo the change."
        )
    return first_step


def _changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = (name for name in now | before if before.get(name) != now.get(name))
    return [_IN_WORDS.get(name, f"{name} was {before.get(name)}, and is {now.get(name)}") for name in changed]
