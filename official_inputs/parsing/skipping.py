"""`on_error="skip"`: what takes a bad record's row, the log of those skipped, and when to give up."""

from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import asserted, rarely, require
from official_inputs.order.steps import Run
from official_inputs.parsing.built_in import Inputs
from official_inputs.parsing.failures import FailedBatch, Survey
from official_inputs.parsing.stacking import Work
from official_inputs.reading.reader import Rows
from official_inputs.reading.segments import LOST

_NEARLY_ALL = (
    ": the parser fails on this record and on nearly all others, so skipping would not help. "
    "Check the parser and its options."
)
_NOT_ROWS = (
    "A bad record cannot be left out, because the first axis of one of the tensors of the parser is not its "
    "rows. Use remainder=pad, which gives it weight 0."
)

# After so many names, the log has only a total, each time that it doubles.
_NAMES_LOGGED = 50
# The spares are in memory, so they can't show that most of the files are bad. So many records do.
_RECORDS_JUDGED = 1024


def mended(failed: FailedBatch, is_read: tf.Tensor, spares: Inputs, run: Run) -> tf.data.Dataset:
    """A dataset of one pair: the batch with its bad records replaced or left out, and their names.

    `spares` come from all over the source, for a batch that has no good record of its own.
    """

    def with_spares(own: Survey) -> tf.data.Dataset:
        own = own._replace(is_good=own.is_good & is_read)
        # Spares cost time, so they are tried only where most of the batch is bad.
        count = tf.where(2 * _count(own.is_good) > tf.size(is_read), 0, tf.size(spares.numbers))
        tried = spares.at(tf.range(count))
        return failed.survey(tried).flat_map(lambda found: _retry(failed, own, tried, found.is_good, run))

    return failed.survey(failed.work.inputs).flat_map(with_spares)


def _retry(
    failed: FailedBatch, own: Survey, spares: Inputs, is_spare: tf.Tensor, run: Run
) -> tf.data.Dataset:
    (inputs, is_real, length, _), stacker = failed.work, failed.stacker
    goes_on = (tf.size(is_spare) == 0) | (10 * _count(is_spare) > tf.size(is_spare))
    checked = failed.checked(own, goes_on, _NEARLY_ALL)
    candidates = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), checked, spares)
    # Without a good record, filling would fail before the check does.
    with tf.control_dependencies([checked.numbers]):
        is_good = tf.identity(tf.concat([own.is_good, is_spare], 0))
    filled = _filled(candidates, is_good, tf.size(is_real))
    inputs = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), filled, inputs)
    skipped = tf.boolean_mask(failed.names, is_real & ~own.is_good)

    def with_names(_: tf.Tensor, batch: Any) -> tuple[Any, tf.Tensor]:
        if run.training or run.pads:
            return batch, skipped
        rows = stacker.rows_per_record if stacker.parses else 1
        return _only_rows(batch, tf.repeat(own.is_good, rows)), skipped

    work = Work(inputs, is_real if run.training else is_real & own.is_good, length)
    return stacker.whole(work).enumerate().map(with_names)


def was_read(rows: Rows) -> tf.Tensor:
    records = rows.records
    is_serialized = tf.is_tensor(records) and records.dtype == tf.string and records.shape.rank == 1
    return records != LOST if is_serialized else tf.ones_like(rows.positions, tf.bool)


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32))


def _filled(candidates: Inputs, is_good: tf.Tensor, size: tf.Tensor) -> Inputs:
    """The first `size` inputs, each bad one replaced by a good one, or else by a spare from behind them."""
    own = tf.where(is_good[:size])[:, 0]
    donors = tf.cond(tf.size(own) > 0, lambda: own, lambda: tf.where(is_good)[:, 0])
    # From a random one on, or with one row a replica the first spare would take every slot.
    turns = tf.cumsum(tf.cast(~is_good[:size], tf.int64)) + candidates.seeds[0, 0] // 2
    fillers = tf.gather(donors, turns % tf.size(donors, tf.int64))
    return candidates.at(tf.where(is_good[:size], tf.range(tf.cast(size, tf.int64)), fillers))


def _only_rows(value: Any, keep: tf.Tensor) -> Any:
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
        return tf.gather(column, asserted(tf.where(keep)[:, 0], rows == tf.size(keep), [_NOT_ROWS]))

    return tf.nest.map_structure(pick, value)


def logged(batches: tf.data.Dataset, size: int, training: bool) -> tf.data.Dataset:
    """Takes pairs of a batch of `size` records and its skipped names. Logs those, and gives the batches.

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
        advice = " records were skipped too. Check that the files are sound, and that the parser fits."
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
