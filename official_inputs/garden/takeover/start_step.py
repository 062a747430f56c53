"""Starts a task's input at the restored step, since `build_inputs` has no argument for that."""

import contextlib
import contextvars
import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import orbit
import tensorflow as tf
from official.core import base_task, base_trainer
from official.core.config_definitions import DataConfig

from official_inputs.errors import warn
from official_inputs.frameworks import resuming
from official_inputs.input_fn import InputFn, dataset_from, is_changing, timeline_of

Context: TypeAlias = tf.distribute.InputContext | None

_ENDLESS = tf.data.INFINITE_CARDINALITY
# An endless input is said to have this many. If tf.data works out the same for what the task makes of it,
# each of our batches becomes one of the task's.
_NOMINAL_BATCHES = 2**40
_WAY_OUT = (
    "Train with oi.garden.Trainer or a subclass, or tell oi.garden.InputReader how many steps of this input "
    "are done, with start_step=."
)


@dataclasses.dataclass
class TaskInput:
    """The calls of a task's `build_inputs` for one data config: the step to start at, and what they used."""

    start_step: int
    input_fn: InputFn | None = None
    rebatched: bool = False  # Whether the task makes batches of its own, so that the steps may differ.
    each: Callable[..., Any] | None = None  # What such a task then does to one record.
    is_taken_over: bool = False  # Whether the task is written for Model Garden's reader and its batches.
    is_counted: bool = False  # Whether the input is said to have `_NOMINAL_BATCHES`.
    replays: bool = False  # Whether a step has no fixed records, so that a resume reads up to it.
    from_start: dict[int, tf.data.Dataset] = dataclasses.field(default_factory=dict)  # Then each host's.
    kept: dict[int, Any] = dataclasses.field(default_factory=dict)  # The records that each filter let pass.
    follow: Callable[[InputFn], Any] | None = None  # Gives an input the changes that resumes have made.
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


def is_placed() -> bool:
    """Whether there is an enclosing `starting_at`."""
    return _current.get() is not None


def build_from(
    step: int, build_inputs: Callable[..., Any], data: DataConfig, context: Context, task_input: TaskInput
) -> tf.data.Dataset:
    """What a task's `build_inputs` returns from `step` on. `task_input` notes how it was made."""
    host = context.input_pipeline_id if context else 0
    # Built again, a shuffle of the task's own would get another seed.
    if host not in task_input.from_start:
        task_input.is_counted = bool(data.is_training) and tf.executing_eagerly()
        takes_context = "input_context" in inspect.getfullargspec(build_inputs).args  # Orbit's rule.
        with starting_at(0 if task_input.replays else step, task_input):
            built = build_inputs(data, input_context=context) if takes_context else build_inputs(data)
        if not task_input.is_counted or not isinstance(built, tf.data.Dataset):
            return built
        if task_input.input_fn and int(built.cardinality()) in (_NOMINAL_BATCHES, _ENDLESS):
            return built.apply(tf.data.experimental.assert_cardinality(_ENDLESS))
        task_input.replays = True
        if task_input.input_fn and task_input.start_step:  # It has to be built again, from step 0.
            return build_from(step, build_inputs, data, context, task_input)
        task_input.from_start[host] = built
    if not step:
        return task_input.from_start[host]
    warn(
        f"This task {'regroups its examples' if task_input.input_fn else 'reads its data by itself'}, so a "
        "step stands for no fixed records. To go on where it was, its input first reads through the "
        f"{step:,} earlier steps."
    )
    return task_input.from_start[host].skip(step * local_replicas(context))


def counted(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Marks `batches` as one for each replica and step, so that `build_from` notices any regrouping."""
    nominal = tf.data.experimental.assert_cardinality(_NOMINAL_BATCHES)
    return batches.apply(nominal) if current_input().is_counted else batches


def local_replicas(context: Context) -> int:
    return context.num_replicas_in_sync // context.num_input_pipelines if context else 1


@tf.autograph.experimental.do_not_convert
def dataset_of(fn: InputFn, input_context: Context, rebatched: bool) -> tf.data.Dataset:
    """`fn`'s dataset, from the step of the enclosing `starting_at`, or else as its trainer needs it."""
    if task_input := _current.get():
        if task_input.follow:
            task_input.follow(fn)
        task_input.input_fn, task_input.rebatched = task_input.input_fn or fn, rebatched
        return counted(dataset_from(fn, task_input.start_step, input_context))
    if fn.mode == "train":
        _watch_for_restart(fn)
    return dataset_from(fn, 0, input_context)


def follower_of(fn: InputFn, folder: str | None, step: int) -> Callable[[InputFn], Any] | None:
    """If `fn` goes on from a checkpoint with changes: what gives those to an input that is built again."""
    if not (folder and is_changing(fn) and timeline_of(fn).resumed_at):
        return None
    return lambda again: again is fn or resuming.resume(again, folder, step, writes=False, quiet=True)


def _watch_for_restart(fn: InputFn) -> None:
    """Looks among the callers for another trainer than ours, or else for a task with checkpoints."""
    callers = [(frame.f_locals.get("self"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)]
    for caller, method in callers:
        if isinstance(caller, orbit.AbstractTrainer) and method == "__init__":
            _before_first_step(caller, fn)
            return
    for caller, _ in callers:
        folder = caller.logging_dir if isinstance(caller, base_task.Task) else None
        if folder and tf.train.latest_checkpoint(folder):
            raise ValueError(
                f"{folder} has a checkpoint, but this training input would begin again with the same "
                f"examples, since it can't tell which step is restored. {_WAY_OUT}"
            )
    warn(
        "No oi.garden.Trainer or other trainer is building this training input, so it starts at step 0. "
        "If you restore a checkpoint, give oi.garden.InputReader its step, with start_step=."
    )


def _before_first_step(trainer: Any, fn: InputFn) -> None:
    """A trainer builds its input before its checkpoint is restored, so the step is known only later."""

    def train(num_steps: tf.Tensor) -> Any:
        # Orbit's controller makes its own counter the step of summaries.
        counter = getattr(trainer, "global_step", tf.summary.experimental.get_step())
        _continue_at(0 if counter is None else int(tf.convert_to_tensor(counter)), trainer, fn)
        del trainer.train
        return trainer.train(num_steps)

    vars(trainer).setdefault("train", train)


def _continue_at(step: int, trainer: Any, fn: InputFn) -> None:
    takes_one_batch = all(
        getattr(type(trainer), name, None) is getattr(base_trainer.Trainer, name)
        for name in ("train_step", "next_train_inputs")
    )
    if not takes_one_batch:
        if step:
            raise ValueError(
                f"The model continues at step {step}, but its input would begin again with the same "
                f"examples: how many batches {type(trainer).__name__} has taken is unknown. {_WAY_OUT}"
            )
        return
    if folder := trainer.task.logging_dir:
        way_out = "To start anew, use another folder."
        resuming.resume(fn, folder, step, writes=trainer.strategy.extended.should_checkpoint, way_out=way_out)
    if step:
        build_inputs, data, noted = trainer.task.build_inputs, trainer.config.task.train_data, TaskInput(step)
        noted.follow = follower_of(fn, folder, step)
        trainer.train_dataset = trainer.distribute_dataset(
            lambda input_context: build_from(step, build_inputs, data, input_context, noted)
        )
