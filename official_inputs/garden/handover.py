"""Carries the restored step to a task's input, past a `build_inputs` that has no argument for it."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.input_fn import InputFn, dataset_from


@dataclasses.dataclass
class Handover:
    """The step goes one way, and the input function that was used comes back."""

    start_step: int
    input_fn: InputFn | None = None
    rebatched: bool = False  # Whether the task makes batches of its own, so that the steps may differ.
    each: Callable[..., Any] | None = None  # What such a task then does to one record.


_current: contextvars.ContextVar[Handover | None] = contextvars.ContextVar("handover", default=None)


@contextlib.contextmanager
def starting_at(step: int) -> Iterator[Handover]:
    handover = Handover(step)
    token = _current.set(handover)
    try:
        yield handover
    finally:
        _current.reset(token)


def note_each(each: Callable[..., Any] | None) -> None:
    if handover := _current.get():
        handover.each = each


def dataset_of(
    fn: InputFn, input_context: tf.distribute.InputContext | None, rebatched: bool
) -> tf.data.Dataset:
    """`fn(input_context)`, from the step that a trainer is handing over, if one is."""
    handover = _current.get()
    if handover is None:
        if fn.mode == "train":
            warn(
                "No oi.garden.Trainer is building this training input, so after a restart it begins again "
                "with the same examples. Pass trainer_cls=oi.garden.Trainer to create_trainer."
            )
        return dataset_from(fn, 0, input_context)
    handover.input_fn, handover.rebatched = handover.input_fn or fn, rebatched
    return dataset_from(fn, handover.start_step, input_context)
