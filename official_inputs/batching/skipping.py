"""`on_error="skip"`: what takes a bad record's slot."""

import dataclasses
from typing import Any

import tensorflow as tf

from official_inputs.batching.failures import FailedBatch, Survey
from official_inputs.batching.stacking import Inputs, Work
from official_inputs.ops.checks import asserted
from official_inputs.reading.pieces import LOST
from official_inputs.reading.reader import Rows

_NEARLY_ALL = (
    ": the parser fails on this record and on nearly all others, so skipping would not help. "
    "Check the parser and its options."
)
_NOT_ROWS = (
    "A bad record cannot be left out, because the first axis of one of the tensors of the parser is not its "
    "rows. Use remainder=pad, which gives it weight 0."
)


@dataclasses.dataclass(frozen=True)
class Skipping:
    """How to go on after a bad record.

    Attributes:
        spares: Records from all over the source, for a batch that has no good one.
        training: Whether the record that takes a bad one's slot counts as real.
        pads: Whether that slot stays in the batch all the same, with weight 0.
    """

    spares: Rows
    training: bool
    pads: bool

    def mended(self, failed: FailedBatch, is_read: tf.Tensor, seed: int) -> tf.data.Dataset:
        """A dataset of one pair: the batch with its bad records replaced, and their names."""
        spares = Inputs.of(self.spares, seed)

        def with_spares(own: Survey) -> tf.data.Dataset:
            own = own._replace(is_good=own.is_good & is_read)
            # Spares cost time, so they are tried only where most of the batch is bad.
            count = tf.where(2 * _count(own.is_good) > tf.size(is_read), 0, tf.size(spares.numbers))
            tried = spares.at(tf.range(count))
            return failed.survey(tried).flat_map(lambda found: self._retry(failed, own, tried, found.is_good))

        return failed.survey(failed.work.inputs).flat_map(with_spares)

    def _retry(
        self, failed: FailedBatch, own: Survey, spares: Inputs, is_spare: tf.Tensor
    ) -> tf.data.Dataset:
        (inputs, is_real, length), stacker = failed.work, failed.stacker
        goes_on = (tf.size(is_spare) == 0) | (10 * _count(is_spare) > tf.size(is_spare))
        checked = failed.checked(own, goes_on, _NEARLY_ALL)
        pool = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), checked, spares)
        # Without a good record, filling would fail before the check does.
        with tf.control_dependencies([checked.numbers]):
            is_good = tf.identity(tf.concat([own.is_good, is_spare], 0))
        filled = _filled(pool, is_good, tf.size(is_real))
        inputs = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), filled, inputs)
        skipped = tf.boolean_mask(failed.names, is_real & ~own.is_good)

        def with_names(_: tf.Tensor, batch: Any) -> tuple[Any, tf.Tensor]:
            if self.training or self.pads:
                return batch, skipped
            rows = stacker.rows_per_record if stacker.parses else 1
            return _only_rows(batch, tf.repeat(own.is_good, rows)), skipped

        work = Work(inputs, is_real if self.training else is_real & own.is_good, length)
        return stacker.whole(work).enumerate().map(with_names)


def was_read(rows: Rows) -> tf.Tensor:
    records = rows.records
    is_serialized = tf.is_tensor(records) and records.dtype == tf.string and records.shape.rank == 1
    return records != LOST if is_serialized else tf.ones_like(rows.positions, tf.bool)


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32))


def _filled(pool: Inputs, is_good: tf.Tensor, size: tf.Tensor) -> Inputs:
    """The first `size` of `pool`, with good ones in place of the bad. Spares, which follow, come last."""
    own = tf.where(is_good[:size])[:, 0]
    donors = tf.cond(tf.size(own) > 0, lambda: own, lambda: tf.where(is_good)[:, 0])
    # From a random one on, or with one row a replica the first spare would take every slot.
    turns = tf.cumsum(tf.cast(~is_good[:size], tf.int64)) + pool.seeds[0, 0] // 2
    fillers = tf.gather(donors, turns % tf.size(donors, tf.int64))
    return pool.at(tf.where(is_good[:size], tf.range(tf.cast(size, tf.int64)), fillers))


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
