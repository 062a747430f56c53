"""What a worker sends: each batch with its number, and once the splits are used up, how many it has sent."""

from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops.datasets import ticks
from official_inputs.order.steps import ENDLESS

# Trainers share a job only if they agree on this.
MESSAGE_VERSION = 1
NO_BATCH = -1
NO_WORKER = 0
_NOTICE_SECONDS = 0.1


class Header(NamedTuple):
    """A message's int64 scalars. One with `NO_BATCH` is a *notice*, and one with `NO_WORKER` a *tick*.

    Attributes:
        job: Tells this job's messages from any other's.
        worker: Names the worker, anew after a restart.
        serial: Counts that worker's earlier messages in this job.
        sent: Counts its batches in this job, with this one.
        number: The batch's place among the host's batches, counted from step 0.
    """

    job: Any = 0
    worker: Any = NO_WORKER
    serial: Any = 0
    sent: Any = 0
    number: Any = NO_BATCH


class Packing:
    """Turns batches of `spec` into plain tensors, which travel with the fewest copies, and back."""

    def __init__(self, spec: Any) -> None:
        self._spec, self.part_specs = spec, tf.nest.flatten(spec, expand_composites=True)

    def parts(self, batch: Any) -> tuple[tf.Tensor, ...]:
        return tuple(part for part in tf.nest.flatten(batch, expand_composites=True) if part is not None)

    def unboxed(self, box: tf.Tensor) -> Any:
        types, shapes = [each.dtype for each in self.part_specs], [each.shape for each in self.part_specs]
        parts = tf.raw_ops.OptionalGetValue(optional=box, output_types=types, output_shapes=shapes)
        shaped = list(map(tf.ensure_shape, parts, shapes))
        return tf.nest.pack_sequence_as(self._spec, shaped, expand_composites=True)


def boxed(parts: tuple[tf.Tensor, ...]) -> tf.Tensor:
    """One scalar that shares the memory of `parts`."""
    return tf.raw_ops.OptionalFromValue(components=list(parts))


def messages(numbered: tf.data.Dataset, packing: Packing, job: int) -> tf.data.Dataset:
    """Endless pairs of a stacked `Header` and a batch's parts, from pairs of a number and a batch.

    A dispatcher would end the job only when every worker that it ever had is done, even a dead one. So the
    trainers end it, and since each of them needs the notice, it is repeated.
    """

    def notices(split: tf.Tensor) -> tf.data.Dataset:
        nothing = tuple(tf.constant([], each.dtype) for each in packing.part_specs)
        return ticks(_NOTICE_SECONDS).map(lambda _: (NO_BATCH - split, nothing))

    def stamped(state: tuple[tf.Tensor, ...], pair: tuple[tf.Tensor, Any]) -> tuple[Any, Any]:
        (worker, serial, sent), (number, parts) = state, pair
        is_batch = tf.cast(number >= 0, tf.int64)
        # No other worker gets the split that this one began with, so its first number will do for a name.
        worker, sent = tf.where(serial == 0, number + is_batch, worker), sent + is_batch
        header = Header(tf.constant(job, tf.int64), worker, serial, sent, tf.maximum(number, NO_BATCH))
        return (worker, serial + 1, sent), (tf.stack(header), parts)

    batches = numbered.map(lambda number, batch: (number, packing.parts(batch)))
    # The dispatcher hands out the elements of every outermost dataset, so each worker takes one of these.
    endless = batches.concatenate(tf.data.Dataset.range(ENDLESS).flat_map(notices))
    return endless.scan((tf.constant(0, tf.int64),) * 3, stamped)
