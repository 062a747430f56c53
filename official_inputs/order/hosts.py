"""Which host takes which position."""

import abc
import dataclasses
from typing import TypeAlias

import tensorflow as tf

from official_inputs.errors import nearest_multiples
from official_inputs.order.hashing import derive

# An int64 scalar in a saved pipeline, whose hosts are chosen when it is loaded.
Count: TypeAlias = int | tf.Tensor


def is_one(count: Count) -> bool:
    """Whether that is known already, so that a stage can be left out."""
    return not tf.is_tensor(count) and count == 1


@dataclasses.dataclass(frozen=True)
class Host:
    """One of `count` input pipelines, which together feed `replicas` replicas."""

    index: Count
    count: Count
    replicas: int

    @classmethod
    def of(
        cls, context: tf.distribute.InputContext | None, batch_size: int, rows_per_record: int = 1
    ) -> "Host":
        if context is None:
            return cls(0, 1, 1)
        if not isinstance(context, tf.distribute.InputContext):
            raise ValueError(f"input_context={context!r} must be a tf.distribute.InputContext, or None.")
        index, count = context.input_pipeline_id, context.num_input_pipelines
        replicas = context.num_replicas_in_sync
        if not 0 <= index < count:
            raise ValueError(
                f"input_pipeline_id={index} is not one of num_input_pipelines={count}. Count them from 0."
            )
        if replicas < count or replicas % count:
            raise ValueError(
                f"num_replicas_in_sync={replicas} can't be spread over num_input_pipelines={count}. "
                f"It counts the replicas of all hosts: with one each, pass num_replicas_in_sync={count}."
            )
        if batch_size % (replicas * rows_per_record):
            whole = f" in whole records of {rows_per_record} rows" if rows_per_record > 1 else ""
            raise ValueError(
                f"global_batch_size={batch_size} can't be split over {replicas} replicas{whole}. "
                f"Use {nearest_multiples(batch_size, replicas * rows_per_record)}."
            )
        return cls(index, count, replicas)

    @property
    def local_replicas(self) -> Count:
        return self.replicas // self.count


@dataclasses.dataclass(frozen=True)
class Share(abc.ABC):
    """The positions in `[start, stop)` that `host` takes."""

    host: Host
    start: tf.Tensor
    stop: tf.Tensor

    @abc.abstractmethod
    def takes(self, positions: tf.Tensor) -> tf.Tensor: ...

    def between(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """The positions taken from `[low, high)`, ascending."""
        positions = tf.range(low, high)
        return positions if is_one(self.host.count) else tf.boolean_mask(positions, self.takes(positions))

    def may_take(self, positions: tf.Tensor, period: int) -> tf.Tensor:
        """False where no position is taken that differs from this one by a multiple of `period`."""
        return tf.ones_like(positions, tf.bool)


@dataclasses.dataclass(frozen=True)
class StridedShare(Share):
    """Every `host.count`-th position. In training this keeps each host to lanes of its own."""

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return positions % self.host.count == self.host.index

    def between(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        first = low + (self.host.index - low) % self.host.count
        return tf.range(tf.minimum(first, high), high, self.host.count)

    def may_take(self, positions: tf.Tensor, period: int) -> tf.Tensor:
        divisors = tf.range(1, period + 1, dtype=tf.int64)
        shared = (period % divisors == 0) & (self.host.count % divisors == 0)
        return (positions - self.host.index) % tf.reduce_max(tf.boolean_mask(divisors, shared)) == 0


@dataclasses.dataclass(frozen=True)
class SlicedShare(Share):
    """Each step cut into one slice a replica. Slice `k` goes to host `k % count`, as Keras joins them."""

    batch_size: int
    padded: bool

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        row = (positions - self.start) % self.batch_size
        step_rows = tf.constant(self.batch_size, tf.int64)
        if not self.padded:
            step_rows = tf.minimum(step_rows, self.stop - (positions - row))
        # The first `longer` slices have one row more than the others.
        shortest, longer = step_rows // self.host.replicas, step_rows % self.host.replicas
        slices = tf.maximum(row // (shortest + 1), (row - longer) // shortest)
        return slices % self.host.count == self.host.index


@dataclasses.dataclass(frozen=True)
class RotatingShare(Share):
    """Slices of whole steps, dealt from another host at each step.

    For a mixture: each replica gets the sources in proportion, and no host falls in step with their pattern.
    """

    batch_size: int

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        slices = positions % self.batch_size // (self.batch_size // self.host.replicas)
        first_host = derive(0, positions // self.batch_size) % self.host.count
        return (first_host + slices) % self.host.count == self.host.index
