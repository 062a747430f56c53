"""`Bucket`: steps whose examples are alike in length."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from official_inputs.batching.stacking import Inputs, Stacker
from official_inputs.errors import as_int, is_int
from official_inputs.ops.datasets import ending_empty
from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.hosts import Host
from official_inputs.order.shuffles import even_start
from official_inputs.order.steps import Remainder, Schedule
from official_inputs.reading.reader import PADDING, Rows


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Groups examples by length, so that at each step all replicas get the same, short padding.

    It gives up the file order and `records_at`. Each example comes once in its window, not at its own
    position. Every host reads and measures the whole of each window.

    Args:
        lengths: Ascending. A step is padded with zeros to the first that holds its longest example. An
            example that is longer than the last is a bad record.
        window: How many steps' examples are regrouped at a time.
    """

    lengths: Sequence[int]
    _: dataclasses.KW_ONLY
    window: int = 32

    def __post_init__(self) -> None:
        lengths = list(self.lengths) if isinstance(self.lengths, Iterable) else []
        if (
            not lengths
            or not all(map(is_int, lengths))
            or any(a >= b for a, b in itertools.pairwise([0, *lengths]))
        ):
            raise ValueError(
                f"lengths={self.lengths!r} must be whole numbers above 0 that ascend, such as [16, 32, 64]."
            )
        object.__setattr__(self, "lengths", tuple(map(int, lengths)))
        object.__setattr__(self, "window", as_int("window", self.window, minimum=1))


@dataclasses.dataclass(frozen=True)
class Regrouping:
    """Part of the stored order format. It moves serialized records, which are parsed like any others later.

    Attributes:
        steps: From a start step to the `Rows` of whole steps, as one host with one replica would get them.
        shuffles: Whether the steps of a window come in a random order, or from short to long.
    """

    bucket: Bucket
    steps: Callable[[tf.Tensor], tf.data.Dataset]
    schedule: Schedule
    host: Host
    stacker: Stacker
    seed: int
    shuffles: bool

    @property
    def _borrows(self) -> bool:
        return self.schedule.borrows(self.host.replicas)

    def batches(self, start_step: tf.Tensor) -> tf.data.Dataset:
        """`Rows` with their `lengths`, for this host's replicas in turn."""
        schedule, window = self.schedule, self.bucket.window
        steps = schedule.steps_per_pass
        # A last step that borrows rows shares its window with the step that lends them.
        last_window = (steps - 1 - self._borrows) // window * window

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            first_step = tf.maximum(start_step - number * steps, 0)
            start = tf.minimum(first_step // window * window, last_window)
            edges = tf.stack([start, last_window, steps]) + number * steps
            spans = tf.data.Dataset.from_tensor_slices((edges[:-1], edges[1:], [window, steps - last_window]))
            batches = spans.filter(lambda start, stop, _: start < stop).flat_map(self._span)
            return batches.skip((first_step - start) * self.host.local_replicas)

        return tf.data.Dataset.range(start_step // steps, schedule.num_passes).flat_map(one_pass)

    def _span(self, start: tf.Tensor, stop: tf.Tensor, window: tf.Tensor) -> tf.data.Dataset:
        window = tf.cast(window, tf.int64)
        # The steps are slices of larger tensors, for each of which `rebatch` would log an error.
        steps = self.steps(start).take(stop - start).map(lambda rows: tf.nest.map_structure(_copy, rows))
        windows = steps.rebatch(window * self.schedule.batch_size)
        first_steps = tf.data.Dataset.range(start, stop, window)
        by_length = windows.flat_map(self._sorted).prefetch(1)
        return tf.data.Dataset.zip(first_steps, by_length).flat_map(self._cut)

    def _sorted(self, rows: Rows) -> tf.data.Dataset:
        """The window by ascending bucket."""
        size, lengths = tf.size(rows.positions, tf.int64), self.bucket.lengths
        slots = tf.range(size)

        def singly(rows: Rows) -> tf.data.Dataset:
            measured = tf.data.Dataset.from_tensor_slices((slots, Inputs.of(rows, self.seed))).map(
                lambda slot, one: (slot, self.stacker.length_of(one)), num_parallel_calls=tf.data.AUTOTUNE
            )
            return ending_empty(measured.ignore_errors().batch(size))

        def sort(good: tf.Tensor, found: tf.Tensor) -> Rows:
            found = tf.tensor_scatter_nd_update(tf.fill([size], lengths[-1] + 1), good[:, None], found)
            buckets = tf.searchsorted(lengths, tf.minimum(found, lengths[-1]), out_type=tf.int64)
            # A bad record goes with its neighbour, or the bad ones would make whole batches. It counts as
            # long, so that any other can fill in.
            groups = tf.where(found > lengths[-1], tf.roll(buckets, 1, 0), buckets)
            groups = tf.where(rows.positions == PADDING, tf.cast(len(lengths), tf.int64), groups)
            order = tf.argsort(groups * size + slots)
            labelled = rows._replace(lengths=tf.gather(lengths, buckets))
            return tf.nest.map_structure(lambda column: tf.gather(column, order), labelled)

        window = tf.data.Dataset.from_tensors(rows)
        measured = window.flat_map(singly)
        if lengths_of := self.stacker.lengths_of:  # Far cheaper, and it fails only if a record is bad.
            at_once = window.map(lambda rows: (slots, lengths_of(rows.records)))
            measured = at_once.ignore_errors().concatenate(measured)
        return measured.take(1).map(sort)

    def _cut(self, first_step: tf.Tensor, rows: Rows) -> tf.data.Dataset:
        schedule, host = self.schedule, self.host
        size = tf.size(rows.positions, tf.int64)
        starts = tf.range(0, size, schedule.batch_size, dtype=tf.int64)
        count = tf.size(starts, tf.int64)
        is_last = (first_step + count) % schedule.steps_per_pass == 0
        if self._borrows:
            starts = tf.where(is_last, tf.minimum(starts, size - host.replicas), starts)
        stops = tf.concat([starts[1:], [size]], 0)

        order = tf.range(count)
        if self.shuffles:  # Short and padded steps stay at the end.
            moved = count - tf.cast(is_last, tf.int64) * (bool(schedule.short_rows) + self._borrows)
            key = derive(root_key(self.seed, Purpose.BUCKETS), first_step)
            order = tf.concat([permute(order[:moved], moved, key), order[moved:]], 0)
        is_static = not (schedule.short_rows and schedule.remainder is Remainder.PARTIAL)
        shape = [schedule.batch_size // host.replicas if is_static else None]

        def batch(step: tf.Tensor, replica: tf.Tensor) -> Rows:
            start, stop = starts[step], stops[step]
            low, high = (
                start + even_start(part, stop - start, host.replicas) for part in (replica, replica + 1)
            )
            own = tf.nest.map_structure(lambda column: tf.ensure_shape(column[low:high], shape), rows)
            return own._replace(lengths=tf.zeros_like(own.lengths) + tf.reduce_max(rows.lengths[start:stop]))

        replicas = tf.range(host.local_replicas, dtype=tf.int64) * host.count + host.index
        pairs = tf.repeat(order, host.local_replicas), tf.tile(replicas, [count])
        return tf.data.Dataset.from_tensor_slices(pairs).map(batch)


def _copy(column: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DeepCopy(x=column)
