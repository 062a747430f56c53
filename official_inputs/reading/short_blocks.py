"""Reading where seeks are cheap: take a stretch of positions, read the blocks that they touch, and gather."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Part, RecordSet, seek_table
from official_inputs.files.storage import is_remote
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.checks import rarely
from official_inputs.ops.graphs import traced_once
from official_inputs.order.shuffles import Lanes, ShortBlockOrder, ceil_div
from official_inputs.order.steps import Host, Run, Share
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader, RecordFileReader, Rows
from official_inputs.reading.recovery import first_or_second, read_whole
from official_inputs.reading.segments import MAX_BUFFER_BYTES, Block, Segments, open_at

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


class _BlockRead(NamedTuple):
    """No more of a `Block` than a first try needs, in the shapes that its op takes."""

    path: tf.Tensor
    offset: tf.Tensor
    num_records: tf.Tensor
    buffer_bytes: tf.Tensor

    def open(self) -> tf.data.Dataset:
        return open_at(self.path, self.offset, self.buffer_bytes)


class ShortBlockReader(RecordFileReader):
    """Reads any block with one seek, from a table of their offsets."""

    graph_inputs = (
        *RecordFileReader.graph_inputs,
        "_block",
        "_is_single",
        "_block_offsets",
        "_stretch_rows",
        "_scattered",
    )

    def __init__(self, records: RecordSet, run: Run, *, singly: bool = False) -> None:
        """With `singly`, each record is a block, so that `order` may be replaced by any other."""
        super().__init__(records, run)
        extent = records.extent
        self._block = 1 if singly else extent.block_records
        self._is_single = self._block == 1
        self._scattered = None if any(is_remote(path) for path in records.record_files) else scattered_records
        lanes = Lanes.even(len(records), 1, 1) if singly else extent.short_block_lanes()
        self.order = ShortBlockOrder(lanes, run.seed, self._block)
        self.segments = Segments.of(records, f"runs with gaps of {self._block}", self._segment_beginnings)
        self._stretch_rows = min(extent.records_in(_STRETCH_BYTES), _STRETCH_BLOCKS * self._block)
        with tf.init_scope():
            self._block_offsets = tf.constant(seek_table(records, f"blocks of {self._block}", self._offsets))

    def _reopened(self, run: Run) -> BlockReader:
        kind = LongBlockReader if self.records.is_on_gcs else ShortBlockReader
        return kind(self.records, run)

    def records_at(self, numbers: tf.Tensor, host: Host) -> tf.Tensor:
        blocks = _Blocks(self.segments, self._block_offsets, tf.ones([], tf.int64))

        def by_seeking() -> tf.Tensor:
            return _read_singly(blocks, numbers, numbers, self.run.skips).get_single_element().records

        def by_any_means() -> tf.Tensor:
            if not (host.is_native and self._scattered):
                return by_seeking()
            segment, starts, ends = _bytes_of(blocks, numbers)
            (found,) = in_python(
                self._scattered,
                [blocks.segments.path(segment), starts, ends],
                [tf.TensorSpec([None], tf.string)],
            )
            # Only the graph's own way tells damage from storage that fails.
            return tf.cond(tf.size(found) > 0, lambda: found, rarely(by_seeking))

        return tf.ensure_shape(
            tf.cond(tf.size(numbers) > 0, by_any_means, lambda: tf.zeros([0], tf.string)), [None]
        )

    def _offsets(self) -> np.ndarray:
        offsets = [
            part.file.offsets(part.ordinals_at(np.arange(-start % self._block, len(part), self._block)))
            for part, start in zip(self.records.parts, self.records.starts, strict=False)
        ]
        return np.concatenate([*offsets, [0]])

    def _segment_beginnings(self, part: Part) -> np.ndarray:
        if isinstance(part.ordinals, range) or self._is_single:
            return np.zeros(1, np.int64)
        # In a subset, a gap longer than a block costs more to read than to seek over.
        return np.append(0, np.flatnonzero(np.diff(part.ordinals) > self._block) + 1)

    def read(self, share: Share) -> tf.data.Dataset:
        size, lanes = self._size, self.order.lanes
        if self.order.seed is None or self._is_single:
            length = ceil_div(self._stretch_rows * share.host.count, self._block) * self._block
            per_epoch = ceil_div(size, length)
        else:  # A round uses up the blocks that it touches.
            length, per_epoch = lanes.count * lanes.window, lanes.rounds
        blocks = _Blocks(self.segments, self._block_offsets, tf.convert_to_tensor(self._block, tf.int64))
        read = _read_singly if self._is_single else _read_blocks

        def read_stretch(start: tf.Tensor, positions: tf.Tensor) -> tf.data.Dataset:
            numbers = self._numbers_in_stretch(self._checked(positions, start))
            return read(blocks, positions, numbers, self.run.skips)

        found = self._ahead(self._stretches(share, length, per_epoch).flat_map(read_stretch))
        return found if self._is_single else found.flat_map(_picked)


def scattered_records(paths: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    from official_inputs.files.scattered import read_scattered  # Numba takes most of a second to load.

    return [np.array(read_scattered(paths, starts, ends), object)]


def _bytes_of(blocks: _Blocks, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For blocks of one record: each one's segment, its offset, and one at which it has surely ended."""
    segments = blocks.segments
    segment = segments.segment_of(numbers)
    is_last = numbers + 1 == segments.start(segment + 1)
    ends = tf.where(is_last, segments.end(segment), tf.gather(blocks.offsets, numbers + 1))
    return segment, tf.gather(blocks.offsets, numbers), ends


@traced_once
def _read_singly(blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, skips: bool) -> tf.data.Dataset:
    """The stretch's `Rows`, with a seek for each record. All other work is done once, for all of them."""
    segments = blocks.segments
    segment, offsets, ends = _bytes_of(blocks, numbers)
    ones, zeros = tf.ones_like(numbers), tf.zeros_like(numbers)
    pieces = _BlockRead(segments.path(segment)[:, None], offsets[:, None], ones, zeros)

    def again() -> tf.Tensor:
        records = _read_again(segments.block(segment, offsets, ends, zeros), ones)
        return records if skips else segments.unless_lost(records, records, numbers)

    def read(piece: _BlockRead) -> tf.Tensor:
        return piece.open().take(1).get_single_element()

    pool = first_or_second(pieces, read, again, _READS_IN_FLIGHT)
    return pool.map(lambda records: Rows(positions, numbers, records))


@traced_once
def _read_blocks(blocks: _Blocks, positions: tf.Tensor, numbers: tf.Tensor, skips: bool) -> tf.data.Dataset:
    """Reads the stretch's blocks into a pool. Gives it after `Rows` that hold indices into it as records."""
    segments, block_offsets, block_size = blocks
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
    pieces = _BlockRead(segments.path(segment)[:, None], offsets[:, None], counts, buffers)
    # Pieces of one length can be stacked, which moves their records where joining would copy them.
    width, slots = tf.reduce_max(lasts - firsts) + 1, tf.cast(piece_of_row, tf.int64)
    cells = slots * width + numbers - tf.gather(firsts, slots)

    def read(piece: _BlockRead, *span: tf.Tensor) -> tf.Tensor:
        # `get_single_element` in a parallel map costs a third less than `interleave` does.
        records = piece.open().batch(piece.num_records, drop_remainder=True).take(1).get_single_element()
        if not span:
            return _filled(records, piece.num_records, width)
        ordinals = segments.ordinal(segment, tf.minimum(span[0] + tf.range(width), span[1]))
        return tf.gather(records, ordinals - ordinals[0])  # What lies in a subset's gaps is not held.

    def again() -> tf.Tensor:
        in_piece = segments.ordinal(segment_of_row, numbers) - tf.gather(first_ordinals, slots)
        records = tf.gather(
            _read_again(segments.block(segment, offsets, ends, buffers), counts),
            slots * tf.reduce_max(counts) + in_piece,
        )
        blank = tf.zeros([tf.size(counts, tf.int64) * width], tf.string)
        pool = tf.reshape(tf.tensor_scatter_nd_update(blank, cells[:, None], records), [-1, width])
        return pool if skips else segments.unless_lost(pool, records, numbers)

    arguments = (pieces, firsts, lasts) if segments.has_gaps else pieces
    pool = first_or_second(arguments, read, again, _READS_IN_FLIGHT)
    return pool.map(lambda records: (Rows(positions, numbers, cells), tf.reshape(records, [-1])))


def _filled(records: tf.Tensor, count: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """`records`, of which there are `count`, and empty strings up to `width`."""
    return tf.raw_ops.PadV2(input=records, paddings=(width - count) * [[0, 1]], constant_values="")


def _read_again(blocks: Block, counts: tf.Tensor) -> tf.Tensor:
    """The blocks' records in one vector, with `LOST` for the damaged. Each is filled up to the longest."""
    width = tf.reduce_max(counts)
    each = tf.data.Dataset.from_tensor_slices((blocks, counts)).map(
        lambda block, count: _filled(read_whole(block, count), count, width)
    )
    return tf.reshape(each.batch(tf.size(counts, tf.int64)).get_single_element(), [-1])


@traced_once
def _picked(rows: Rows, pool: tf.Tensor) -> tf.data.Dataset:
    size = rows.size()

    def chunk(start: tf.Tensor) -> Rows:
        # Not slices, for each of which `rebatch` would log an error.
        own = rows.at(tf.range(start, tf.minimum(start + _PICKED_RECORDS, size)))
        return own._replace(records=tf.gather(pool, own.records))

    return tf.data.Dataset.range(0, size, _PICKED_RECORDS).map(chunk)
