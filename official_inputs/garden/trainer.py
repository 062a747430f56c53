"""Model Garden's trainer, with an input that continues where the checkpoint left off."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import orbit
import tensorflow as tf
from official.core import base_trainer, config_definitions

from official_inputs.errors import warn
from official_inputs.frameworks import resuming
from official_inputs.frameworks.waiting import FetchClock, WaitMeter
from official_inputs.garden.held_out import Split
from official_inputs.garden.reading import SIDES
from official_inputs.garden.takeover import serving, steps
from official_inputs.garden.takeover.start_step import TaskInput, follower_of, starting_at
from official_inputs.input_fn import InputFn, timeline_of
from official_inputs.sources import Source

_LOG = logging.getLogger(__name__)
_WAY_OUT = (
    "To start anew, use another model_dir. To go on all the same, give train --allow_changed_input, or "
    "oi.garden.Trainer allow_changed_input=True."
)
INPUT_WAIT = "input_wait"
# Their steps run on other machines, where reading a clock would hold each of them up.
_UNTIMED = (tf.distribute.experimental.ParameterServerStrategy, tf.distribute.TPUStrategy)
_ON_SEVERAL_MACHINES = (
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.experimental.MultiWorkerMirroredStrategy,
    tf.distribute.experimental.ParameterServerStrategy,
    tf.distribute.TPUStrategy,
)


class Trainer(base_trainer.Trainer):
    """Hands the restored step to the task's input, and evaluates to the last example.

    It takes the arguments of Model Garden's `Trainer`. A task that builds its input with Model Garden's
    `InputReader` [gets ours in its place](docs/model-garden.md#how-the-takeover-works). Dropout goes by the
    step, so a resumed run has the same weights.

    From the second loop on, `train` also returns `input_wait`: the part of that loop's time, from 0 to 1, in
    which it waited for input. It is not measured on a TPU.

    Args:
        *args: Those of Model Garden's `Trainer`.
        **kwargs: Likewise.
        model_dir: The folder of the checkpoints, where it keeps the input's fingerprint and what is held out.
            By default the task's `logging_dir`.
        allow_changed_input: Goes on from a checkpoint although the input has changed in a way that
            [a resume can't make exact](docs/guides/change-a-run.md#let-a-resume-make-the-change). It is still
            refused to validate on records of a `holdout` that may have been trained on earlier.

    Raises:
        ValueError: Validation has records of the training data, and the config has no `allow_overlap`. Or
            the folder's checkpoint was made with another input or split. Nothing has been written then.
    """

    def __init__(
        self, *args: Any, model_dir: str | None = None, allow_changed_input: bool = False, **kwargs: Any
    ) -> None:
        self._task_inputs: dict[int, TaskInput] = {}  # By the id of their data config.
        self._hosts = 1
        super().__init__(*args, **kwargs)
        self._clock = None if isinstance(self.strategy, _UNTIMED) else FetchClock()
        # Called after each step of a validation, with the number of its steps, if that is known.
        self.on_validation_step: Callable[[int | None], None] = lambda total: None
        self._steps_to_validate: int | None = None
        self._model_dir, self._allows_change = model_dir or self.task.logging_dir, allow_changed_input
        self._input_step = 0
        self._has_trained = False
        self._resets = steps.EarlyResets()
        self._split = Split(self.config.task, self._sources())
        # Already now, since Orbit saves and deletes checkpoints even where it has nothing left to train.
        self._checked_step: int | None = None
        self._check_input(saved_step(self._model_dir) if self._model_dir else 0)

    def _sources(self) -> dict[str, Source | None]:
        """The sources that the task has opened, as `Split` takes them."""
        built = {name: self._task_inputs.get(id(self.config.task.get(name))) for name in SIDES}
        sources = {
            name: each.input_fn.source if each.input_fn else None for name, each in built.items() if each
        }
        # A filter may be what parts the two, and the config doesn't show it.
        is_filtered = any(each and each.kept for each in built.values())
        return {name: sources.get(name) for name in SIDES} if is_filtered else sources

    def _check_input(self, step: int) -> None:
        """Raises unless the input suits a checkpoint of `step`."""
        if step == self._checked_step:
            return
        folder, data = self._model_dir if step else None, self.config.task.get("train_data")
        allows_change = self._allows_change
        if (fn := self.input_fn_of(data)) and folder:
            task_input = self._input_of(data)
            self._resume(fn, folder, step, writes=False)
            task_input.follow = follower_of(fn, folder, step)
            # With added records, the held side may grow too. That it has none of the others is still checked.
            allows_change |= bool(task_input.follow) and timeline_of(fn).has_grown_at(step)
        self._split.check(folder, allow_change=allows_change, way_out=_WAY_OUT)
        self._checked_step = step

    def _resume(self, fn: InputFn, folder: str, step: int, *, writes: bool) -> None:
        data = self.config.task.train_data
        # Otherwise the task's steps aren't those of `fn`.
        is_in_step = not self._input_of(data).replays and (data.sharding or self._hosts == 1)
        options: dict[str, Any] = {
            "allow_change": self._allows_change,
            "makes_changes": is_in_step,
            "way_out": _WAY_OUT,
        }
        resuming.resume(fn, folder, step, writes=writes, **options)

    def distribute_dataset(
        self, dataset_or_fn: Callable[..., Any], *args: Any, start_step: int = 0, **kwargs: Any
    ) -> Any:
        if len(args) != 1 or not isinstance(args[0], config_definitions.DataConfig):
            with starting_at(start_step) as task_input:
                dataset = super().distribute_dataset(dataset_or_fn, *args, **kwargs)
            self._task_inputs |= {id(data): task_input for data in args[:1]}
            return dataset
        task_input = self._task_inputs.setdefault(id(args[0]), TaskInput(start_step))

        def build(input_context: tf.distribute.InputContext) -> tf.data.Dataset:
            self._hosts = input_context.num_input_pipelines if input_context else 1
            return serving.build(
                build_inputs, args[0], input_context, task_input, start_step=start_step, task=self.config.task
            )

        options = {"input_options": kwargs.pop("input_options", None)}
        build_inputs = functools.partial(dataset_or_fn, **kwargs) if kwargs else dataset_or_fn
        return super().distribute_dataset(build, **options)

    def _input_of(self, data_config: Any) -> TaskInput:
        return self._task_inputs.get(id(data_config), TaskInput(0))

    @property
    def _validation(self) -> TaskInput:
        return self._input_of(self.config.task.get("validation_data"))

    def input_fn_of(self, data_config: Any) -> InputFn | None:
        """The `InputFn` that the task made for a data config, or None if it made none.

        Args:
            data_config: The task's `train_data` or `validation_data`.
        """
        return self._input_of(data_config).input_fn

    def train(self, num_steps: tf.Tensor) -> Any:
        # Model Garden builds the input before it restores, so the step is known only now.
        step, data = int(self.global_step.numpy()), self.config.task.train_data
        is_first = not self._has_trained
        if is_first:
            self._begin_training(step)
        if id(data) in self._task_inputs and step != self._input_step:
            self.train_dataset = self.distribute_dataset(self.task.build_inputs, data, start_step=step)
        start = time.perf_counter()
        logs = super().train(num_steps)
        self._input_step = int(self.global_step.numpy())  # Reading it waits for the devices.
        seconds = time.perf_counter() - start
        fetches, waited = self._clock.take() if self._clock else (0, 0.0)
        if not fetches or is_first:  # The first loop traces and compiles.
            return logs
        if self._meter:
            self._meter.add(int(num_steps), seconds, waited)
        return {**(logs or {}), INPUT_WAIT: waited / seconds}

    @functools.cached_property
    def _meter(self) -> WaitMeter | None:
        fn = self.input_fn_of(self.config.task.train_data)
        return WaitMeter(fn, self._hosts) if fn else None

    def next_train_inputs(self, iterator: Any) -> Any:
        fetch = functools.partial(super().next_train_inputs, iterator)
        return self._clock.timed(fetch, after=lambda: self.global_step) if self._clock else fetch()

    def train_step(self, iterator: Any) -> None:
        data = self.config.task.get("train_data")
        with steps.seeded(self.task, self.global_step, (data and data.get("seed")) or 0):
            super().train_step(iterator)

    def _begin_training(self, step: int) -> None:
        self._check_input(step)  # The checkpoint may have come from another folder.
        fn = self.input_fn_of(self.config.task.train_data)
        if fn and self._model_dir and self.strategy.extended.should_checkpoint:
            self._split.store(self._model_dir, is_resumed=step > 0)
            self._resume(fn, self._model_dir, step, writes=True)
        self._has_trained = True

    def evaluate(self, num_steps: tf.Tensor) -> Any:
        if not self._has_trained and not self._checked_step:  # An evaluator may start before the run does.
            self._check_input(int(self.global_step.numpy()))
        if (fn := self._validation.input_fn) and not self._validation.rebatched:
            num_steps = tf.constant(_validation_steps(fn, int(num_steps)))
        self._resets.carry_out()
        self._steps_to_validate = int(num_steps) if int(num_steps) > 0 else None
        return super().evaluate(num_steps)

    def create_eval_loop_fn(self, has_state: bool) -> Callable[..., Any]:
        if not self._wants_static_shapes():
            return super().create_eval_loop_fn(has_state)

        # Given the batches and not their iterator, the step is traced for each size that they have.
        @tf.function
        def step(inputs: Any) -> Any:
            copy = tf.nest.map_structure(lambda x: x, inputs)  # A task may take keys out.
            return self.eval_step(iter([copy]))

        return orbit.utils.create_loop_fn(lambda iterator: step(next(iterator)))

    def _wants_static_shapes(self) -> bool:
        """Whether the task counts on `drop_remainder` for the batch size, and we keep the short batch."""
        options, data = self.config.trainer, self.config.task.validation_data
        if not self._validation.is_taken_over or not data.drop_remainder or options.eval_tf_while_loop:
            return False
        if not options.eval_tf_function or isinstance(self.strategy, _ON_SEVERAL_MACHINES):
            return False  # Workers that trace differently wait for each other for ever.
        specs = tf.nest.flatten(self.eval_dataset.element_spec, expand_composites=True)
        return all(spec.shape[1:].is_fully_defined() for spec in specs if spec is not None)

    def eval_step(self, iterator: Any) -> Any:
        if not self._validation.is_taken_over:
            return super().eval_step(iterator)
        sharded = self.config.task.validation_data.sharding
        with steps.exact(self.task, self.validation_loss, sharded=sharded):
            return super().eval_step(iterator)

    def eval_reduce(self, state: Any = None, step_outputs: Any = None) -> Any:
        if tf.executing_eagerly():  # Not with `eval_tf_while_loop`.
            self.on_validation_step(self._steps_to_validate)
        if state is not None or not self._validation.is_taken_over:
            return super().eval_reduce(state, step_outputs)
        with self._resets.put_off(self.task):
            return super().eval_reduce(state, step_outputs)


def saved_step(model_dir: str) -> int:
    """The step of the folder's latest checkpoint, or 0 if it has none."""
    key, checkpoint = "global_step/.ATTRIBUTES/VARIABLE_VALUE", tf.train.latest_checkpoint(model_dir)
    reader = checkpoint and tf.train.load_checkpoint(checkpoint)
    return int(reader.get_tensor(key)) if reader and reader.has_tensor(key) else 0


@functools.lru_cache(maxsize=1)  # So that it logs or warns at the first evaluation only.
def _validation_steps(fn: InputFn, asked: int) -> int:
    if fn.num_steps is None:
        return asked
    if not 0 <= asked < fn.num_steps:
        return fn.num_steps
    left_out = fn.num_examples - asked * fn.global_batch_size
    if left_out < fn.global_batch_size:
        _LOG.info(
            "validation_steps=%d would leave out %d of %d examples, so %d steps are run.",
            *(asked, left_out, fn.num_examples, fn.num_steps),
        )
        return fn.num_steps
    warn(
        f"validation_steps={asked} leaves out the last {left_out:,} of {fn.num_examples:,} examples. "
        "To count them all, set trainer.validation_steps=-1."
    )
    return asked
