"""Reading where seeks are cheap: take a stretch of positions, read the blocks that they touch, and gather."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.graphs import traced_once
from official_inputs.order.geometry import ceil_div
from official_inputs.order.hosts import Share
from official_inputs.order.shuffles import ShortBlockOrder
from official_inputs.reading.pieces import MAX_BUFFER_BYTES, Piece, salvage
from official_inputs.reading.reader import Reader, Rows, stretches, unless_lost
from official_inputs.reading.runs import Runs, RunTables
from official_inputs.sources.index import refuse_changed
from official_inputs.sources.record_set import Part, RecordSet
from official_inputs.sources.seek_tables import kept

# Where the order leaves the choice, a host reads about this much at a time. A stretch costs a millisecond.
_STRETCH_BYTES = 8 * 2**20
_STRETCH_BLOCKS = 256
# Enough to hide the latency of a network disk.
_READS_IN_FLIGHT = 16
# Records are copied out of the pool so many at a time, so that they are still in the cache when parsed.
_PICKED_RECORDS = 2**15


class _Blocks(NamedTuple):
    runs: RunTables
    offsets: tf.Tensor  # Where each block begins.
    size: tf.Tensor  # In records.


class ShortBlockReader(Reader):
    """Holds one offset for each block."""

    def __init__(self, records: RecordSet, seed: int | None, *, tolerant: bool = False) -> None:
        extent = records.extent
        self._block = extent.block_records
        order = ShortBlockOrder(extent.block_lanes(), seed, self._block)
        super().__init__(
            records, order, Runs(records, f"with gaps of {self._block}", self._run_places), tolerant=tolerant
        )
        self._stretch_rows = min(extent.records_in(_STRETCH_BYTES), _STRETCH_BLOCKS * self._block)
        with tf.init_scope():
            self._block_offsets = tf.constant(kept(records, f"blocks of {self._block}", self._offsets))

    def _offsets(self) -> np.ndarray:
        offsets = [
            part.file.offsets(part.rows_at(np.arange(-start % self._block, len(part), self._block)))
            for part, start in zip(self.records.parts, self.records.starts, strict=False)
        ]
        return np.concatenate([*offsets, [0]])

    def _run_places(self, part: Part) -> np.ndarray:
        if isinstance(part.rows, range) or self._block == 1:
            return np.zeros(1, np.int64)
        # In a subset, a gap longer than a block costs more to read than to seek over.
        return np.append(0, np.flatnonzero(np.diff(part.rows) > self._block) + 1)

    def rows(self, share: Share) -> tf.data.Dataset:
        refuse_changed(part.file for part in self.records.parts)
        size, lanes = len(self.records), self.order.lanes
        if self.order.seed is None or self._block == 1:
            length = ceil_div(self._stretch_rows * share.host.count, self._block) * self._block
            per_epoch = ceil_div(size, length)
        else:  # A round uses up the blocks that it touches.
            length, per_epoch = lanes.count * lanes.window, lanes.rounds
        blocks = _Blocks(self.runs.tables, self._block_offsets, tf.constant(self._block, tf.int64))
        read = _read_singly if self._block == 1 else _read_blocks
        found = stretches(share, size, length, per_epoch).flat_map(
            lambda positions: read(blocks, positions, self._numbers_in_stretch(positions), self.tolerant)
        )
        return found.prefetch(1) if self._block == 1 else found.prefetch(1).flat_map(_picked)


@traced_once
def _read_singly(
    blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, tolerant: bool
) -> tf.data.Dataset:
    """`Rows`. Here each op counts once for each record, so all that can be is done for the stretch."""
    runs = blocks.runs
    paths, offsets = runs.path(runs.run_of(numbers)), tf.gather(blocks.offsets, numbers)
    pieces = Piece(paths[:, None], offsets[:, None], tf.ones_like(numbers), tf.zeros_like(numbers))

    def again() -> tf.Tensor:
        records = _salvaged(pieces)
        return records if tolerant else unless_lost(records, records, numbers, runs)

    pool = _pool(pieces, lambda piece: piece.open().take(1).get_single_element(), again)
    return pool.map(lambda records: Rows(positions, numbers, records))


@traced_once
def _read_blocks(
    blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, tolerant: bool
) -> tf.data.Dataset:
    """`Rows` that hold their records' cells in a pool, and that pool."""
    runs, block_offsets, block_size = blocks
    run_of_row = runs.run_of(numbers)
    firsts, piece_of_row = tf.unique(tf.maximum(numbers // block_size * block_size, runs.start(run_of_row)))

    run, block = runs.run_of(firsts), firsts // block_size
    block_stops, run_stops = (block + 1) * block_size, runs.start(run + 1)
    offsets = tf.where(firsts == runs.start(run), runs.offset(run), tf.gather(block_offsets, block))
    ends = tf.where(run_stops <= block_stops, runs.end(run), tf.gather(block_offsets, block + 1))
    lasts, first_rows = tf.minimum(block_stops, run_stops) - 1, runs.row(run, firsts)
    counts = runs.row(run, lasts) + 1 - first_rows
    # A buffer of just the piece's size: the default reads many times too much.
    buffers = tf.minimum(ends - offsets, MAX_BUFFER_BYTES)
    pieces = Piece(runs.path(run)[:, None], offsets[:, None], counts, buffers)
    # Pieces of one length can be stacked, which moves their records where joining would copy them.
    width, slots = tf.reduce_max(lasts - firsts) + 1, tf.cast(piece_of_row, tf.int64)
    cells = slots * width + numbers - tf.gather(firsts, slots)

    def read(piece: Piece, *span: tf.Tensor) -> tf.Tensor:
        # `get_single_element` in a parallel map costs a third less than `interleave` does.
        records = piece.open().batch(piece.num_records, drop_remainder=True).take(1).get_single_element()
        if not span:
            return piece.filled(records, width)
        rows = runs.row(run, tf.minimum(span[0] + tf.range(width), span[1]))
        return tf.gather(records, rows - rows[0])  # What lies in a subset's gaps is not held.

    def again() -> tf.Tensor:
        rows = runs.row(run_of_row, numbers) - tf.gather(first_rows, slots)
        records = tf.gather(_salvaged(pieces), slots * tf.reduce_max(counts) + rows)
        blank = tf.zeros([tf.size(counts, tf.int64) * width], tf.string)
        pool = tf.reshape(tf.tensor_scatter_nd_update(blank, cells[:, None], records), [-1, width])
        return pool if tolerant else unless_lost(pool, records, numbers, runs)

    pool = _pool((pieces, firsts, lasts) if runs.has_gaps else pieces, read, again)
    return pool.map(lambda records: (Rows(positions, numbers, cells), tf.reshape(records, [-1])))


def _pool(arguments: Any, read: Callable[..., tf.Tensor], again: Callable[[], tf.Tensor]) -> tf.data.Dataset:
    """What `read` gives for each row of `arguments`, stacked, or if any fails, what `again` gives."""
    count = tf.shape(tf.nest.flatten(arguments)[0], tf.int64)[0]
    found = tf.data.Dataset.from_tensor_slices(arguments).map(read, num_parallel_calls=_READS_IN_FLIGHT)
    # Unlike a branch of `tf.cond`, this is not optimized before the first batch, but only once it is needed.
    second_try = tf.data.Dataset.range(1).map(lambda _: again())
    return found.ignore_errors().batch(count, drop_remainder=True).concatenate(second_try).take(1)


def _salvaged(pieces: Piece) -> tf.Tensor:
    return salvage(pieces, "", tf.constant(0, tf.int64))


@traced_once
def _picked(rows: Rows, pool: tf.Tensor) -> tf.data.Dataset:
    size = tf.size(rows.positions, tf.int64)

    def chunk(start: tf.Tensor) -> Rows:
        # Not slices, for each of which `rebatch` would log an error.
        slots = tf.range(start, tf.minimum(start + _PICKED_RECORDS, size))
        own = tf.nest.map_structure(lambda column: tf.gather(column, slots), rows)
        return own._replace(records=tf.gather(pool, own.records))

    return tf.data.Dataset.range(0, size, _PICKED_RECORDS).map(chunk)
