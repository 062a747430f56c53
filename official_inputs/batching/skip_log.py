"""Logs the records that `on_error="skip"` passes over, and stops a run that skips nearly all."""

from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import rarely, require

# After so many names, the log has only a total, each time that it doubles.
_NAMES_LOGGED = 50
# The spares are in memory, so they can't show that files have stopped being readable. A run of records does.
_RECORDS_JUDGED = 1024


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
        sums_up = has_doubled & (tf.size(now_known) > _NAMES_LOGGED)
        lines = tf.concat([lines, summary[None][: tf.cast(sums_up, tf.int32)]], 0)
        advice = "\n`official-inputs check` lists all bad records with their causes."
        text = tf.strings.reduce_join(lines, separator="\n") + tf.where(total == 0, advice, "")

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
