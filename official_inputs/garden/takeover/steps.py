"""What `Trainer` adds to a task's steps: draws that go by the step, and a short batch at its true weight."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf
import tf_keras
from official.core import base_task

from official_inputs.compat.randomness import StatelessDraws
from official_inputs.compat.swapping import shadowed
from official_inputs.errors import as_seed
from official_inputs.garden.tasks import rows_of_all_workers

Function = Callable[..., Any]
Metric: TypeAlias = tf_keras.metrics.Metric


def seeded(task: base_task.Task, step: tf.Variable, seed: int) -> contextlib.AbstractContextManager[None]:
    """Inside the block, the task's `train_step` is `drawing_by_step`."""
    return shadowed(task, train_step=drawing_by_step(task.train_step, step, seed))


def exact(task: base_task.Task, loss: Metric, *, sharded: bool) -> contextlib.AbstractContextManager[None]:
    """Inside the block, the task's `validation_step` is `counting_rows`."""
    return shadowed(task, validation_step=counting_rows(task, loss, sharded=sharded))


def drawing_by_step(train_step: Function, step: tf.Variable, seed: int) -> Function:
    """`train_step`, with dropout and other random ops that depend on the seed, step and replica alone."""

    def make_seed() -> tf.Tensor:  # In 32 bits, for XLA.
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
        return tf.random.fold_in(tf.stack([as_seed(seed) % 2**31, replica]), tf.cast(step, tf.int32))

    def seeded_step(*args: Any, **kwargs: Any) -> Any:
        with StatelessDraws(make_seed):
            return train_step(*args, **kwargs)

    return seeded_step


def counting_rows(task: base_task.Task, validation_loss: Metric, *, sharded: bool) -> Function:
    """The task's `validation_step`, for batches that differ in size and lie on several workers.

    Unless the data is `sharded`, each worker has every example, and needs none of the others'.
    """
    validation_step = task.validation_step
    scores_on_host = type(task).aggregate_logs is not base_task.Task.aggregate_logs

    def counted_step(inputs: Any, model: tf_keras.Model, metrics: Sequence[Metric] = ()) -> Any:
        batched = [x for x in tf.nest.flatten(inputs) if _has_rows(x)]
        rows = tf.cast(tf.shape(batched[0])[0], tf.float32) if batched else tf.ones([])
        means = [metric for metric in metrics if type(metric) is tf_keras.metrics.Mean]
        before = [(tf.identity(mean.total), tf.identity(mean.count)) for mean in means]
        logs = dict(validation_step(inputs, model=model, metrics=metrics))
        for mean, (total, count) in zip(means, before, strict=True):
            # One value for a whole batch is that batch's mean.
            more = tf.cast(tf.where(mean.count == count + 1, rows - 1, 0.0), mean.dtype)
            mean.update_state(tf.math.multiply_no_nan(mean.total - total, tf.abs(tf.sign(more))), more)
        if task.loss in logs:  # The trainer goes on to count each of its values once.
            loss = logs[task.loss] = tf.where(rows > 0, tf.cast(logs[task.loss], tf.float32), 0.0)
            validation_loss.update_state(loss, rows / tf.maximum(tf.cast(tf.size(loss), tf.float32), 1.0) - 1)
        return tf.nest.map_structure(_of_all_workers, logs) if scores_on_host and sharded else logs

    return counted_step


def _of_all_workers(value: Any) -> Any:
    return rows_of_all_workers(value) if _has_rows(value) and value.dtype != tf.string else value


def _has_rows(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and bool(value.shape.rank)


class EarlyResets:
    """Model Garden's segmentation tasks reset their metrics after the first step, and so lose its batch."""

    def __init__(self) -> None:
        self._due: list[Metric] = []

    @contextlib.contextmanager
    def put_off(self, task: base_task.Task) -> Iterator[None]:
        """Inside the block, a reset of one of the task's own metrics waits for `carry_out`."""
        with contextlib.ExitStack() as stack:
            for metric in vars(task).values():
                if isinstance(metric, tf_keras.metrics.Metric):
                    note = functools.partial(self._due.append, metric)
                    stack.enter_context(shadowed(metric, reset_state=note, reset_states=note))
            yield

    def carry_out(self) -> None:
        while self._due:
            self._due.pop().reset_state()
