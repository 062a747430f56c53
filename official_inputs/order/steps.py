"""Which positions make each step, and which host takes each of them."""

import abc
import dataclasses
import enum
from typing import TypeAlias

import tensorflow as tf

from official_inputs.errors import nearest_multiples
from official_inputs.order.hashing import derive
from official_inputs.order.shuffles import ceil_div

# More positions than any run reaches, with room left in an int64.
ENDLESS = 2**62

# An int64 scalar in a saved pipeline, whose hosts are chosen when it is loaded.
Count: TypeAlias = int | tf.Tensor


class Remainder(str, enum.Enum):
    """What a short last step becomes."""

    PARTIAL = "partial"
    PAD = "pad"
    DROP = "drop"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """What is asked of a source. Its sizes count records, where a table's batch size counts rows.

    Attributes:
        seed: Decides the order. None keeps that of the files.
        limit: Only so many of the first records are used.
        skips: Whether bad records are skipped.
        loops: Whether finite training goes on, with a pass over as many further epochs after each pass.
        takes_numbers: Whether the parser fetches the examples itself, so that rows need no records.
    """

    batch_size: int
    training: bool = True
    epochs: int | None = None  # None is endless.
    remainder: Remainder = Remainder.PARTIAL
    seed: int | None = None
    limit: int | None = None
    caches: bool = False
    skips: bool = False
    loops: bool = False
    takes_numbers: bool = False

    @property
    def pads(self) -> bool:
        return self.remainder is Remainder.PAD

    def schedule(self, num_examples: int) -> "Schedule":
        return Schedule(**vars(self), num_examples=num_examples)

    def share(self, host: "Host", start: tf.Tensor, stop: tf.Tensor) -> "Share":
        if self.training:
            return StridedShare(host, start, stop)
        return SlicedShare(host, start, stop, self.batch_size, padded=self.pads)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Run):
    """A run over a known number of examples, as *passes*. Each is cut into steps, with one remainder.

    Training is one pass over all its epochs. Otherwise each epoch is a pass.
    """

    num_examples: int

    def __post_init__(self) -> None:
        if (self.epochs or 1) * self.num_examples > ENDLESS:
            raise ValueError(f"epochs={self.epochs} is too many to count. Use math.inf for an endless run.")
        if self.steps_per_pass == 0:
            raise ValueError(
                f"remainder='drop' leaves no step: global_batch_size={self.batch_size} is more than the "
                f"{self.pass_size} examples. Use a smaller batch, or remainder='partial' or 'pad'."
            )

    def _steps_in(self, positions: int) -> int:
        drop = self.remainder is Remainder.DROP
        return positions // self.batch_size if drop else ceil_div(positions, self.batch_size)

    @property
    def pass_size(self) -> int:
        """The positions from the start of one pass to the start of the next."""
        if not self.training:
            return self.num_examples
        if self.epochs is None:
            return ENDLESS - ENDLESS % self.batch_size
        return self.epochs * self.num_examples

    @property
    def num_passes(self) -> int:
        if self.loops:
            return ENDLESS // self.pass_size
        return 1 if self.training else self.epochs or ENDLESS // self.pass_size

    @property
    def steps_per_pass(self) -> int:
        return self._steps_in(self.pass_size)

    @property
    def steps_per_epoch(self) -> int:
        return self._steps_in(self.num_examples)

    @property
    def num_steps(self) -> int | None:
        return None if self.epochs is None else self.last_start

    @property
    def rows_per_pass(self) -> int:
        """The positions of a pass that are given: all but a dropped remainder."""
        return min(self.pass_size, self.steps_per_pass * self.batch_size)

    @property
    def short_rows(self) -> int:
        """The rows of a pass's last step, or 0 if that is a whole one."""
        return self.rows_per_pass % self.batch_size

    @property
    def last_start(self) -> int:
        """The highest start step, from which nothing is left to give."""
        return self.num_passes * self.steps_per_pass

    def borrows(self, replicas: int) -> bool:
        """Whether the last step takes rows from the one before, so that no replica's batch is empty."""
        return self.remainder is Remainder.PARTIAL and 0 < self.short_rows < replicas

    def positions(self, step: int) -> range:
        number, step_in_pass = divmod(step, self.steps_per_pass)
        origin = number * self.pass_size
        start = origin + step_in_pass * self.batch_size
        return range(start, min(start + self.batch_size, origin + self.rows_per_pass))


def is_one(count: Count) -> bool:
    """Whether `count` is known to be 1 while tracing, so that a stage can be left out."""
    return not tf.is_tensor(count) and count == 1


@dataclasses.dataclass(frozen=True)
class Host:
    """One of `count` hosts, which together feed `replicas` replicas. A native one's graph may call Python."""

    index: Count
    count: Count
    replicas: int
    is_native: bool = False

    @classmethod
    def of(
        cls, context: tf.distribute.InputContext | None, batch_size: int, rows_per_record: int = 1
    ) -> "Host":
        """The host that `context` describes. Raises unless its replicas can split `batch_size`."""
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
        """Whether the host takes any of `position`, `position + period`, and so on. True if in doubt."""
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


@dataclasses.dataclass(frozen=True)
class ShiftedShare(Share):
    """The positions that lie `shift` beyond those of `outer`."""

    outer: Share
    shift: Count

    @classmethod
    def of(cls, outer: Share, shift: Count) -> "ShiftedShare":
        return cls(outer.host, outer.start + shift, outer.stop + shift, outer, shift)

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return self.outer.takes(positions - self.shift)

    def between(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        return self.outer.between(low - self.shift, high - self.shift) + self.shift

    def may_take(self, positions: tf.Tensor, period: int) -> tf.Tensor:
        return self.outer.may_take(positions - self.shift, period)
