"""`on_error="skip"`: what takes a bad record's slot, and the log of those that were skipped."""

from typing import Any

import tensorflow as tf

from official_inputs.batching.failures import row_of
from official_inputs.batching.stacking import Inputs
from official_inputs.ops.checks import rarely, require

# After so many names, the log has only a total, each time that it doubles.
_NAMES_LOGGED = 50
# The spares are in memory, so they can't show that files have stopped being readable. A run of records does.
_RECORDS_JUDGED = 1024
_NOT_ROWS = (
    "A bad record cannot be left out, because the first axis of one of the tensors of the parser is not its "
    "rows. Use remainder=pad, which gives it weight 0."
)


def filled(pool: Inputs, is_good: tf.Tensor, size: tf.Tensor) -> Inputs:
    """The first `size` of `pool`, with good ones in place of the bad. Spares, which follow, come last."""
    own = tf.where(is_good[:size])[:, 0]
    donors = tf.cond(tf.size(own) > 0, lambda: own, lambda: tf.where(is_good)[:, 0])
    # From a random one on, or with one row a replica the first spare would take every slot.
    turns = (tf.cumsum(tf.cast(~is_good[:size], tf.int64)) + pool.seeds[0, 0] // 2) % tf.size(
        donors, tf.int64
    )
    return row_of(pool, tf.where(is_good[:size], tf.range(tf.cast(size, tf.int64)), tf.gather(donors, turns)))


def only_rows(value: Any, keep: tf.Tensor) -> Any:
    def pick(column: Any) -> Any:
        if isinstance(column, tf.SparseTensor):
            kept = tf.sparse.retain(column, tf.gather(keep, column.indices[:, 0]))
            counts = tf.cumsum(tf.cast(keep, tf.int64))
            indices = tf.concat([tf.gather(counts - 1, kept.indices[:, :1]), kept.indices[:, 1:]], 1)
            shape = tf.concat([counts[-1:], kept.dense_shape[1:]], 0)
            return tf.SparseTensor(indices, kept.values, tf.ensure_shape(shape, kept.dense_shape.shape))
        if column is None or column.shape.rank == 0:
            return column
        rows = tf.shape(column)[0] if isinstance(column, tf.Tensor) else tf.size(keep)
        return tf.gather(column, require(tf.where(keep)[:, 0], rows == tf.size(keep), lambda: [_NOT_ROWS]))

    return tf.nest.map_structure(pick, value)


def logged(batches: tf.data.Dataset, size: int, training: bool) -> tf.data.Dataset:
    """From pairs of a batch of `size` records and the names that it skipped, to the batches.

    It raises if four in five are skipped: of the latest records in training, and of all so far otherwise.
    """

    def note(known: tf.Tensor, total: tf.Tensor, names: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        now_known, now_total = tf.unique(tf.concat([known, names], 0)).y, total + tf.size(names, tf.int64)
        new = now_known[tf.size(known) : _NAMES_LOGGED]
        lines = "Skipped " + new + ": it is damaged, or the parser fails on it."
        has_doubled = tf.bitwise.bitwise_xor(total, now_total) > total
        summary = tf.as_string(now_total) + " records were skipped so far. Not all are named here."
        lines = tf.concat(
            [lines, summary[None][: tf.cast(has_doubled & (tf.size(now_known) > _NAMES_LOGGED), tf.int32)]], 0
        )
        advice = tf.where(
            total == 0, "\n`official-inputs check` lists all bad records with their causes.", ""
        )
        text = tf.strings.reduce_join(lines, separator="\n") + advice

        def log() -> tf.Tensor:
            with tf.control_dependencies([tf.raw_ops.PrintV2(input=text)]):
                return tf.identity(now_total)

        return now_known[:_NAMES_LOGGED], tf.cond(tf.size(lines) > 0, log, lambda: now_total)

    def judge(seen: tf.Tensor, bad: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
        advice = " records were skipped too. Check that the files can be read, and that the parser fits."
        is_bearable = (seen < _RECORDS_JUDGED) | (5 * bad < 4 * seen)
        return require(
            bad, is_bearable, lambda: [names[0], " is bad, and ", bad, " of the last ", seen, advice]
        )

    def step(state: tuple[tf.Tensor, ...], pair: tuple[Any, tf.Tensor]) -> tuple[Any, Any]:
        (known, total, seen, bad), (batch, names) = state, pair
        goes_on = tf.cast((seen < _RECORDS_JUDGED) | (not training), tf.int64)
        seen, bad = seen * goes_on + size, bad * goes_on + tf.size(names, tf.int64)
        noted = rarely(lambda: (*note(known, total, names), seen, judge(seen, bad, names)))
        return tf.cond(tf.size(names) > 0, noted, lambda: (known, total, seen, bad)), batch

    return batches.scan((tf.zeros([0], tf.string), *tf.unstack(tf.zeros([3], tf.int64))), step)
