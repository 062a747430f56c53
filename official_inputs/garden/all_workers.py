"""Brings every worker's results together, for scores that are computed on the host, such as AP and BLEU."""

from typing import Any

import tensorflow as tf


def rows_of_all_workers(rows: Any, fill: int = 0) -> Any:
    """In a validation step, adds the other workers' rows to a structure of `[rows, ...]` tensors.

    A trainer hands a task only the results of its own process's replicas. Afterwards, those hold each row of
    the step once: the first replica has them all. Rows of unequal shape are padded with `fill`.
    """
    strategy, context = tf.distribute.get_strategy(), tf.distribute.get_replica_context()
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return rows  # One process sees all replicas.
    if (own_replicas := len(strategy.extended.worker_devices)) == strategy.num_replicas_in_sync:
        return rows
    columns = tf.nest.flatten(rows)
    shapes = context.all_gather([tf.shape(column, tf.int64)[None] for column in columns], 0)

    def sendable(column: tf.Tensor, shapes: tf.Tensor) -> tf.Tensor:
        missing = tf.unstack(tf.reduce_max(shapes, 0) - tf.shape(column, tf.int64), column.shape.rank)
        # Collectives take few types.
        wide = tf.cast(column, tf.float32 if column.dtype.is_floating else tf.int64)
        return tf.pad(wide, [[0, 0], *([0, each] for each in missing[1:])], constant_values=fill)

    gathered = context.all_gather(list(map(sendable, columns, shapes)), 0)
    is_first = tf.cast(context.replica_id_in_sync_group % own_replicas == 0, tf.int32)
    kept = [
        tf.cast(whole[: is_first * tf.shape(whole)[0]], column.dtype)
        for whole, column in zip(gathered, columns, strict=True)
    ]
    return tf.nest.pack_sequence_as(rows, kept)
