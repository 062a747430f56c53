"""Reading where seeks are cheap: take a stretch of positions, read the blocks that they touch, and gather."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.ops.checks import rarely, require
from official_inputs.ops.datasets import ending_empty
from official_inputs.order.geometry import ceil_div
from official_inputs.order.hosts import Share
from official_inputs.order.shuffles import ShortBlockOrder
from official_inputs.reading.reader import Reader, Rows, stretches
from official_inputs.reading.runs import LOST, Runs, count_readable, open_records, salvage, until_failure
from official_inputs.sources.index import refuse_changed
from official_inputs.sources.record_set import Part, RecordSet
from official_inputs.sources.seek_tables import kept

# Where the order leaves the choice, a host reads about this much at a time. A stretch costs a millisecond.
_STRETCH_BYTES = 8 * 2**20
_STRETCH_BLOCKS = 256
# Enough to hide the latency of a network disk.
_READS_IN_FLIGHT = 16


class _Piece(NamedTuple):
    """What a block has in one run. `slot` counts the pieces of a stretch."""

    slot: tf.Tensor
    run: tf.Tensor
    first_row: tf.Tensor
    offset: tf.Tensor
    num_records: tf.Tensor
    num_bytes: tf.Tensor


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
        return stretches(share, size, length, per_epoch).flat_map(self._read_stretch).prefetch(1)

    def _read_stretch(self, positions: tf.Tensor) -> tf.data.Dataset:
        numbers = self._numbers_in_stretch(positions)
        read = self._read_singly if self._block == 1 else self._read_blocks
        return read(numbers).map(lambda records: Rows(positions, numbers, records))

    def _read_singly(self, numbers: tf.Tensor) -> tf.data.Dataset:
        """Here each op counts once for each record, so all that can be is done for the whole stretch."""
        runs, run = self.runs, self.runs.run_of(numbers)
        slots = tf.range(tf.size(numbers, tf.int64))

        def read(slot: tf.Tensor, path: tf.Tensor, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return slot, open_records(path, "", offset, buffer_bytes=0).take(1).get_single_element()

        def all_there(found: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            def message() -> list[tf.Tensor | str]:
                lost = tf.reduce_sum(tf.cast(found == slots[: tf.size(found)], tf.int64))
                return runs.unreadable(run[lost], runs.row(run[lost], numbers[lost]))

            if self.tolerant:
                return tf.tensor_scatter_nd_update(tf.fill(tf.shape(slots), LOST), found[:, None], records)
            return require(records, tf.size(found) == tf.size(slots), message)

        pieces = (slots, runs.path(run)[:, None], tf.gather(self._block_offsets, numbers)[:, None])
        found = tf.data.Dataset.from_tensor_slices(pieces).map(read, num_parallel_calls=_READS_IN_FLIGHT)
        batches = found.ignore_errors(log_warning=not self.tolerant).batch(tf.size(slots, tf.int64))
        return ending_empty(batches).take(1).map(all_there)

    def _read_blocks(self, numbers: tf.Tensor) -> tf.data.Dataset:
        runs, block = self.runs, self._block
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

        pieces = _Piece(tf.range(tf.size(run)), run, first_rows, offsets, counts, ends - offsets)
        shifts = tf.cumsum(counts, exclusive=True) - first_rows
        cells = runs.row(run_of_row, numbers) + tf.gather(shifts, piece_of_row)
        pool = self._read_pieces(tf.data.Dataset.from_tensor_slices(pieces)).rebatch(tf.reduce_sum(counts))
        return pool.map(lambda records: tf.gather(records, cells))

    def _read_pieces(self, pieces: tf.data.Dataset) -> tf.data.Dataset:
        def open_piece(piece: _Piece) -> tf.data.Dataset:
            # A buffer of just the piece's size: the default reads many times too much.
            return self.runs.open(piece.run, piece.offset, piece.num_bytes)

        def read(piece: _Piece) -> tuple[tf.Tensor, tf.Tensor]:
            # `get_single_element` in a parallel map costs a third less than `interleave` does.
            whole = open_piece(piece).batch(piece.num_records, drop_remainder=True)
            return piece.slot[None], whole.take(1).get_single_element()

        def checked(piece: _Piece, found: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            def message() -> list[tf.Tensor | str]:
                return self.runs.unreadable(
                    piece.run, piece.first_row + count_readable(open_piece(piece), piece.num_records)
                )

            slots, records = found
            return require(records, tf.reduce_any(slots == piece.slot), message)

        def read_or_salvage(piece: _Piece) -> tf.Tensor:
            count = piece.num_records
            tries = until_failure(open_piece(piece).batch(count, drop_remainder=True), 1)
            _, records = ending_empty(tries.batch(1)).take(1).get_single_element()
            mend = rarely(lambda: salvage(open_piece(piece).skip, tf.constant(0, tf.int64), count))
            return tf.cond(tf.size(records) > 0, lambda: records[0], mend)

        if self.tolerant:
            return pieces.map(read_or_salvage, num_parallel_calls=_READS_IN_FLIGHT)
        found = pieces.map(read, num_parallel_calls=_READS_IN_FLIGHT).ignore_errors(log_warning=True)
        return tf.data.Dataset.zip(pieces, ending_empty(found)).map(checked)
