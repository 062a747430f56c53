"""Passes the start step to a task's input, since `build_inputs` has no argument for it."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from official_inputs.errors import warn
from official_inputs.input_fn import InputFn, dataset_from


@dataclasses.dataclass
class TaskInput:
    """The calls of a task's `build_inputs` for one data config: the step to start at, and what they used."""

    start_step: int
    input_fn: InputFn | None = None
    rebatched: bool = False  # Whether the task makes batches of its own, so that the steps may differ.
    each: Callable[..., Any] | None = None  # What such a task then does to one record.
    is_taken_over: bool = False  # Whether the task asked for Model Garden's reader, and got ours.
    replays: bool = False  # Whether a step has no fixed records, so that a resume reads up to it.
    kept: dict[int, Any] = dataclasses.field(default_factory=dict)  # The records that each filter let pass.
    filters_met: int = 0  # So far in this call.


_current: contextvars.ContextVar[TaskInput | None] = contextvars.ContextVar("task_input", default=None)


@contextlib.contextmanager
def starting_at(step: int, earlier: TaskInput | None = None) -> Iterator[TaskInput]:
    """Inputs that are built inside this block start at `step`, and are noted in what it yields.

    That is `earlier`, if the same input has been built before.
    """
    task_input = earlier or TaskInput(step)
    task_input.start_step, task_input.filters_met = step, 0
    token = _current.set(task_input)
    try:
        yield task_input
    finally:
        _current.reset(token)


def current_input() -> TaskInput:
    """That of the enclosing `starting_at`, or one that nobody reads."""
    return _current.get() or TaskInput(0)


def dataset_of(
    fn: InputFn, input_context: tf.distribute.InputContext | None, rebatched: bool
) -> tf.data.Dataset:
    """`fn`'s dataset, from the step of the enclosing `starting_at`, or from step 0 if there is none."""
    task_input = _current.get()
    if task_input is None:
        if fn.mode == "train":
            warn(
                "No oi.garden.Trainer is building this training input, so after a restart it begins again "
                "with the same examples. Pass trainer_cls=oi.garden.Trainer to create_trainer."
            )
        return dataset_from(fn, 0, input_context)
    task_input.input_fn, task_input.rebatched = task_input.input_fn or fn, rebatched
    return dataset_from(fn, task_input.start_step, input_context)
