"""Cuts records into batches when their number isn't known ahead."""

from typing import Any

import tensorflow as tf

from official_inputs.batching.steps import CANT_BORROW, slices
from official_inputs.ops.checks import require
from official_inputs.ops.datasets import ending_empty, no_rows
from official_inputs.order.hosts import Count, Host, is_one
from official_inputs.order.steps import Remainder
from official_inputs.reading.reader import PADDING, Rows


def length(stacked: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(stacked)[0], tf.int64)[0]


def nonempty(chunks: tf.data.Dataset, *message: str | Count) -> tf.data.Dataset:
    """`chunks`, or an error if there is none. Repeating nothing would spin for ever."""

    def goes_on(index: tf.Tensor, chunk: Any) -> tf.Tensor:
        has_rows = length(chunk) > 0
        return require(has_rows, has_rows | (index > 0), lambda: message)

    return ending_empty(chunks).enumerate().take_while(goes_on).map(lambda _, chunk: chunk)


def _padded(rows: Rows, size: Count) -> Rows:
    slots, count = tf.range(size, dtype=tf.int64), length(rows)
    rows = tf.nest.map_structure(lambda column: tf.gather(column, tf.minimum(slots, count - 1)), rows)
    return rows._replace(positions=tf.where(slots < count, rows.positions, PADDING))


def own_batches(
    chunks: tf.data.Dataset, host: Host, size: int, remainder: Remainder, *, endless: bool
) -> tf.data.Dataset:
    """`Rows` in batches of `size` from chunks of origins and records that are this host's alone."""

    def as_rows(index: tf.Tensor, chunk: tuple[tf.Tensor, Any]) -> Rows:
        origins, records = chunk
        count = origins.shape[0] or length(origins)
        positions = (index * step + tf.range(count, dtype=tf.int64)) * host.count + host.index
        return Rows(positions, tf.zeros_like(positions), records, origins)

    if endless:
        step = size
        return chunks.rebatch(size, drop_remainder=True).enumerate().map(as_rows)
    step = size * host.local_replicas
    alone = Host(0, 1, host.local_replicas)
    return sliced_batches(chunks.rebatch(step).enumerate().map(as_rows), alone, size, remainder)


def sliced_batches(rows: tf.data.Dataset, host: Host, size: int, remainder: Remainder) -> tf.data.Dataset:
    """This host's slices of each step, of `size` rows, from chunks of `Rows` that all hosts read alike."""
    batch_size = size * host.replicas
    steps = rows.rebatch(batch_size, drop_remainder=remainder is Remainder.DROP)
    if remainder is Remainder.DROP:
        steps = nonempty(steps, "remainder=drop leaves no step of ", batch_size, " rows. Use partial or pad.")
    elif remainder is Remainder.PAD:
        steps = steps.map(lambda step: _padded(step, batch_size))
    elif not is_one(host.replicas):
        steps = _borrowing(steps, host.replicas)
    if not is_one(host.replicas):
        steps = steps.flat_map(lambda step: slices(step, host.replicas, host.index, host.count))
    if remainder is Remainder.PARTIAL:
        return steps
    return steps.map(
        lambda batch: tf.nest.map_structure(lambda x: tf.ensure_shape(x, [size, *x.shape[1:]]), batch)
    )


def _borrowing(steps: tf.data.Dataset, replicas: Count) -> tf.data.Dataset:
    """Holds each step back until the next is known, and moves rows to a last one that is too short."""

    def hold(held: Rows, step: Rows) -> tuple[Rows, Rows]:
        count = length(step)
        kept = length(held) - (replicas - count)

        def lend() -> tuple[Rows, Rows]:
            cut = require(
                kept,
                kept >= replicas,
                lambda: [
                    "The last step has ",
                    count,
                    " rows for ",
                    replicas,
                    f" replicas, {CANT_BORROW}. Use remainder=pad.",
                ],
            )
            longer = tf.nest.map_structure(
                lambda before, last: tf.concat([before[cut:], last], 0), held, step
            )
            return longer, tf.nest.map_structure(lambda column: column[:cut], held)

        return tf.cond((count > 0) & (count < replicas), lend, lambda: (step, held))

    return ending_empty(steps).scan(no_rows(steps), hold).skip(1)
