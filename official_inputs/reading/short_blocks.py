"""Reading where seeks are cheap: take a stretch of positions, read the blocks that they touch, and gather."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import rarely
from official_inputs.ops.datasets import ending_empty
from official_inputs.order.geometry import ceil_div
from official_inputs.order.hosts import Share
from official_inputs.order.shuffles import ShortBlockOrder
from official_inputs.reading.reader import Reader, Rows, stretches
from official_inputs.reading.runs import MAX_BUFFER_BYTES, Runs, open_records, salvage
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


class _Piece(NamedTuple):
    """What a block has in one run. The path and the offset are vectors of one, as the op takes them."""

    path: tf.Tensor
    offset: tf.Tensor
    num_records: tf.Tensor
    buffer_bytes: tf.Tensor

    def open(self) -> tf.data.Dataset:
        return open_records(self.path, "", self.offset, self.buffer_bytes)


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
        positions = stretches(share, size, length, per_epoch)
        if self._block == 1:
            return positions.flat_map(self._read_singly).prefetch(1)
        return positions.flat_map(self._read_blocks).prefetch(1).flat_map(_picked)

    def _read_singly(self, positions: tf.Tensor) -> tf.data.Dataset:
        """`Rows`. Here each op counts once for each record, so all that can be is done for the stretch."""
        numbers = self._numbers_in_stretch(positions)
        paths, offsets = self.runs.path(self.runs.run_of(numbers)), tf.gather(self._block_offsets, numbers)
        pieces = _Piece(paths[:, None], offsets[:, None], tf.ones_like(numbers), tf.zeros_like(numbers))

        def read(piece: _Piece) -> tf.Tensor:
            return piece.open().take(1).get_single_element()

        return self._pool(pieces, read, numbers, tf.range(tf.size(numbers))).map(
            lambda pool: Rows(positions, numbers, pool)
        )

    def _read_blocks(self, positions: tf.Tensor) -> tf.data.Dataset:
        """`Rows` that hold their records' cells in a pool, and that pool."""
        runs, block, numbers = self.runs, self._block, self._numbers_in_stretch(positions)
        run_of_row = runs.run_of(numbers)
        firsts, piece_of_row = tf.unique(tf.maximum(numbers // block * block, runs.start(run_of_row)))

        run, blocks = runs.run_of(firsts), firsts // block
        block_stops, run_stops = (blocks + 1) * block, runs.start(run + 1)
        offsets = tf.where(
            firsts == runs.start(run), runs.offset(run), tf.gather(self._block_offsets, blocks)
        )
        ends = tf.where(run_stops <= block_stops, runs.end(run), tf.gather(self._block_offsets, blocks + 1))
        first_rows = runs.row(run, firsts)
        counts = runs.row(run, tf.minimum(block_stops, run_stops) - 1) + 1 - first_rows
        # Pieces of one length can be stacked, which moves their records where joining would copy them.
        width = tf.reduce_max(counts)
        shifts = tf.range(tf.size(counts, tf.int64)) * width - first_rows
        cells = runs.row(run_of_row, numbers) + tf.gather(shifts, piece_of_row)

        def read(piece: _Piece) -> tf.Tensor:
            # `get_single_element` in a parallel map costs a third less than `interleave` does.
            records = piece.open().batch(piece.num_records, drop_remainder=True).take(1).get_single_element()
            return _padded(records, piece, width)

        # A buffer of just the piece's size: the default reads many times too much.
        buffers = tf.minimum(ends - offsets, MAX_BUFFER_BYTES)
        pieces = _Piece(runs.path(run)[:, None], offsets[:, None], counts, buffers)
        return self._pool(pieces, read, numbers, cells).map(
            lambda pool: (Rows(positions, numbers, cells), pool)
        )

    def _pool(
        self, pieces: _Piece, read: Callable[[_Piece], tf.Tensor], numbers: tf.Tensor, cells: tf.Tensor
    ) -> tf.data.Dataset:
        """One vector of all pieces. If one has failed, all are read again with care."""
        count = tf.size(pieces.num_records, tf.int64)

        def read_again() -> tf.Tensor:
            pool = _salvage_each(pieces)
            return self._unless_lost(pool, tf.gather(pool, cells), numbers)

        def whole(found: tf.Tensor) -> tf.Tensor:
            is_whole = tf.shape(found, tf.int64)[0] == count
            return tf.cond(is_whole, lambda: tf.reshape(found, [-1]), rarely(read_again))

        found = tf.data.Dataset.from_tensor_slices(pieces).map(read, num_parallel_calls=_READS_IN_FLIGHT)
        return ending_empty(found.ignore_errors().batch(count)).take(1).map(whole)


def _picked(rows: Rows, pool: tf.Tensor) -> tf.data.Dataset:
    chunks = tf.data.Dataset.from_tensors(rows).rebatch(_PICKED_RECORDS)
    return chunks.map(lambda chunk: chunk._replace(records=tf.gather(pool, chunk.records)))


def _padded(records: tf.Tensor, piece: _Piece, width: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.PadV2(
        input=records, paddings=(width - piece.num_records) * [[0, 1]], constant_values=""
    )


def _salvage_each(pieces: _Piece) -> tf.Tensor:
    def read(slot: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        piece = _Piece(*(tf.gather(column, slot) for column in pieces))
        return slot + 1, found.write(
            slot, _padded(salvage(piece.open().skip, piece.num_records), piece, width)
        )

    count, width = tf.size(pieces.num_records), tf.reduce_max(pieces.num_records)
    empty = tf.TensorArray(tf.string, count, infer_shape=False, element_shape=[None])
    return tf.while_loop(lambda slot, _: slot < count, read, (0, empty))[1].concat()
