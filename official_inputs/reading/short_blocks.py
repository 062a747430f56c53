"""Reading where seeks are cheap: take a stretch of positions, read the blocks that they touch, and gather."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.index import refuse_changed
from official_inputs.files.record_set import Part, RecordSet, seek_table
from official_inputs.ops import native
from official_inputs.ops.graphs import traced_once
from official_inputs.order.shuffles import ShortBlockOrder, ceil_div
from official_inputs.order.steps import Run, Share
from official_inputs.reading.reader import BlockReader, Rows
from official_inputs.reading.segments import MAX_BUFFER_BYTES, Piece, Segments, salvage

# Where the order leaves the choice, a host reads about this much at a time. A stretch costs a millisecond.
_STRETCH_BYTES = 8 * 2**20
_STRETCH_BLOCKS = 256
# Enough to hide the latency of a network disk.
_READS_IN_FLIGHT = 16
# Records are copied out of the pool so many at a time, so that they are still in the cache when parsed.
_PICKED_RECORDS = 2**15


class _Blocks(NamedTuple):
    segments: Segments
    offsets: tf.Tensor  # Where each block begins.
    size: tf.Tensor  # In records.
    is_native: bool  # Whether our own op reads them.


class ShortBlockReader(BlockReader):
    """Reads any block with one seek, from a table of their offsets."""

    def __init__(self, records: RecordSet, run: Run) -> None:
        super().__init__(records, run)
        extent = records.extent
        self._block, self._is_native = extent.block_records, False
        self.order = ShortBlockOrder(extent.short_block_lanes(), run.seed, self._block)
        self.segments = Segments.of(records, f"runs with gaps of {self._block}", self._segment_beginnings)
        self._stretch_rows = min(extent.records_in(_STRETCH_BYTES), _STRETCH_BLOCKS * self._block)
        with tf.init_scope():
            self._block_offsets = tf.constant(seek_table(records, f"blocks of {self._block}", self._offsets))

    def natively(self) -> "ShortBlockReader":
        if (
            self.run.caches
            or not native.reads_records()
            or any("://" in file.path for file in self.indexes())
        ):
            return self
        reader = copy.copy(self)
        reader._is_native = True
        return reader

    def _offsets(self) -> np.ndarray:
        offsets = [
            part.file.offsets(part.ordinals_at(np.arange(-start % self._block, len(part), self._block)))
            for part, start in zip(self.records.parts, self.records.starts, strict=False)
        ]
        return np.concatenate([*offsets, [0]])

    def _segment_beginnings(self, part: Part) -> np.ndarray:
        if isinstance(part.ordinals, range) or self._block == 1:
            return np.zeros(1, np.int64)
        # In a subset, a gap longer than a block costs more to read than to seek over.
        return np.append(0, np.flatnonzero(np.diff(part.ordinals) > self._block) + 1)

    def read(self, share: Share) -> tf.data.Dataset:
        refuse_changed(part.file for part in self.records.parts)
        size, lanes = len(self.records), self.order.lanes
        if self.order.seed is None or self._block == 1:
            length = ceil_div(self._stretch_rows * share.host.count, self._block) * self._block
            per_epoch = ceil_div(size, length)
        else:  # A round uses up the blocks that it touches.
            length, per_epoch = lanes.count * lanes.window, lanes.rounds
        blocks = _Blocks(
            self.segments, self._block_offsets, tf.constant(self._block, tf.int64), self._is_native
        )
        read = _read_singly if self._block == 1 else _read_blocks
        found = self._stretches(share, length, per_epoch).flat_map(
            lambda positions: read(blocks, positions, self._numbers_in_stretch(positions), self.run.skips)
        )
        return found.prefetch(1) if self._block == 1 else found.prefetch(1).flat_map(_picked)


@traced_once
def _read_singly(blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, skips: bool) -> tf.data.Dataset:
    """The stretch's `Rows`, with a seek for each record. All other work is done once, for all of them."""
    segments = blocks.segments
    paths, offsets = segments.path(segments.segment_of(numbers)), tf.gather(blocks.offsets, numbers)
    pieces = Piece(paths[:, None], offsets[:, None], tf.ones_like(numbers), tf.zeros_like(numbers))

    def again() -> tf.Tensor:
        records = _salvaged(pieces)
        return records if skips else segments.unless_lost(records, records, numbers)

    def read(piece: Piece) -> tf.Tensor:
        if blocks.is_native:
            return tf.reshape(native.read_records(*piece, width=1), [])
        return piece.open().take(1).get_single_element()

    pool = _pool(pieces, read, again)
    return pool.map(lambda records: Rows(positions, numbers, records))


@traced_once
def _read_blocks(blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, skips: bool) -> tf.data.Dataset:
    """Reads the stretch's blocks into a pool. Gives it after `Rows` that hold indices into it as records."""
    segments, block_offsets, block_size, is_native = blocks
    segment_of_row = segments.segment_of(numbers)
    firsts, piece_of_row = tf.unique(
        tf.maximum(numbers // block_size * block_size, segments.start(segment_of_row))
    )

    segment, block = segments.segment_of(firsts), firsts // block_size
    block_stops, segment_stops = (block + 1) * block_size, segments.start(segment + 1)
    offsets = tf.where(
        firsts == segments.start(segment), segments.offset(segment), tf.gather(block_offsets, block)
    )
    ends = tf.where(segment_stops <= block_stops, segments.end(segment), tf.gather(block_offsets, block + 1))
    lasts, first_ordinals = tf.minimum(block_stops, segment_stops) - 1, segments.ordinal(segment, firsts)
    counts = segments.ordinal(segment, lasts) + 1 - first_ordinals
    # A buffer of just the piece's size: the default reads many times too much.
    buffers = tf.minimum(ends - offsets, MAX_BUFFER_BYTES)
    pieces = Piece(segments.path(segment)[:, None], offsets[:, None], counts, buffers)
    # Pieces of one length can be stacked, which moves their records where joining would copy them.
    width, slots = tf.reduce_max(lasts - firsts) + 1, tf.cast(piece_of_row, tf.int64)
    cells = slots * width + numbers - tf.gather(firsts, slots)

    def read(piece: Piece, *span: tf.Tensor) -> tf.Tensor:
        if is_native:
            records = native.read_records(*piece, width=piece.num_records if span else width)
        else:  # `get_single_element` in a parallel map costs a third less than `interleave` does.
            records = piece.open().batch(piece.num_records, drop_remainder=True).take(1).get_single_element()
        if not span:
            return records if is_native else piece.filled(records, width)
        ordinals = segments.ordinal(segment, tf.minimum(span[0] + tf.range(width), span[1]))
        return tf.gather(records, ordinals - ordinals[0])  # What lies in a subset's gaps is not held.

    def again() -> tf.Tensor:
        in_piece = segments.ordinal(segment_of_row, numbers) - tf.gather(first_ordinals, slots)
        records = tf.gather(_salvaged(pieces), slots * tf.reduce_max(counts) + in_piece)
        blank = tf.zeros([tf.size(counts, tf.int64) * width], tf.string)
        pool = tf.reshape(tf.tensor_scatter_nd_update(blank, cells[:, None], records), [-1, width])
        return pool if skips else segments.unless_lost(pool, records, numbers)

    pool = _pool((pieces, firsts, lasts) if segments.has_gaps else pieces, read, again)
    return pool.map(lambda records: (Rows(positions, numbers, cells), tf.reshape(records, [-1])))


def _pool(arguments: Any, read: Callable[..., tf.Tensor], again: Callable[[], tf.Tensor]) -> tf.data.Dataset:
    """Maps `read` over `arguments` and stacks the results. If any call fails, gives `again()` instead."""
    count = tf.shape(tf.nest.flatten(arguments)[0], tf.int64)[0]
    found = tf.data.Dataset.from_tensor_slices(arguments).map(read, num_parallel_calls=_READS_IN_FLIGHT)
    # Unlike a branch of `tf.cond`, this is not optimized before the first batch, but only once it is needed.
    second_try = tf.data.Dataset.range(1).map(lambda _: again())
    return found.ignore_errors().batch(count, drop_remainder=True).concatenate(second_try).take(1)


def _salvaged(pieces: Piece) -> tf.Tensor:
    return salvage(pieces, "", tf.constant(0, tf.int64))


@traced_once
def _picked(rows: Rows, pool: tf.Tensor) -> tf.data.Dataset:
    size = rows.size()

    def chunk(start: tf.Tensor) -> Rows:
        # Not slices, for each of which `rebatch` would log an error.
        own = rows.at(tf.range(start, tf.minimum(start + _PICKED_RECORDS, size)))
        return own._replace(records=tf.gather(pool, own.records))

    return tf.data.Dataset.range(0, size, _PICKED_RECORDS).map(chunk)
