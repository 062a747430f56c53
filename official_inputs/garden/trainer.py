"""Model Garden's trainer, with an input that continues where the checkpoint left off."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import orbit
import tensorflow as tf
from official.core import base_trainer, config_definitions

from official_inputs.compat.swapping import shadowed
from official_inputs.errors import warn
from official_inputs.frameworks import resuming
from official_inputs.garden import steps, takeover
from official_inputs.garden.start_step import TaskInput, starting_at
from official_inputs.input_fn import InputFn

_LOG = logging.getLogger(__name__)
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
    step, so a resumed run has the same weights. It warns if the input has changed since the checkpoint.

    Args:
        *args, **kwargs: Those of Model Garden's `Trainer`.
        model_dir: Where the input's fingerprint is kept. By default the task's `logging_dir`.
    """

    def __init__(self, *args: Any, model_dir: str | None = None, **kwargs: Any) -> None:
        self._task_inputs: dict[int, TaskInput] = {}  # By the id of their data config.
        super().__init__(*args, **kwargs)
        self._model_dir = model_dir or self.task.logging_dir
        self._input_step = 0
        self._fingerprint_is_kept = False
        self._resets = steps.EarlyResets()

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
            return takeover.build(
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
        if fn := self.input_fn_of(data):
            self._keep_fingerprint(fn, step)
            if step != self._input_step:
                self.train_dataset = self.distribute_dataset(self.task.build_inputs, data, start_step=step)
        elif step != self._input_step:
            _LOG.warning(
                "The model continues at step %d, but its input starts again, because %s doesn't build it "
                "with an InputReader that this package can serve.",
                step,
                type(self.task).__name__,
            )
        logs = super().train(num_steps)
        self._input_step = step + int(num_steps)
        return logs

    def train_step(self, iterator: Any) -> None:
        data = self.config.task.get("train_data")
        seeded = steps.drawing_by_step(
            self.task.train_step, self.global_step, (data and data.get("seed")) or 0
        )
        with shadowed(self.task, train_step=seeded):
            super().train_step(iterator)

    def _keep_fingerprint(self, fn: InputFn, step: int) -> None:
        if self._model_dir and self.strategy.extended.should_checkpoint and not self._fingerprint_is_kept:
            resuming.resume(fn, self._model_dir, step)
            self._fingerprint_is_kept = True

    def evaluate(self, num_steps: tf.Tensor) -> Any:
        if (fn := self._validation.input_fn) and not self._validation.rebatched:
            num_steps = tf.constant(_validation_steps(fn, int(num_steps)))
        self._resets.carry_out()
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
        counted = steps.counting_rows(self.task, self.validation_loss, sharded=sharded)
        with shadowed(self.task, validation_step=counted):
            return super().eval_step(iterator)

    def eval_reduce(self, state: Any = None, step_outputs: Any = None) -> Any:
        if state is not None or not self._validation.is_taken_over:
            return super().eval_reduce(state, step_outputs)
        with self._resets.put_off(self.task):
            return super().eval_reduce(state, step_outputs)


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
